"""Works out the inputs that a fit of a shipped model leaves out, from its data."""

from typing import Any

import numpy as np
import orjson

from stanserve_common.problems import StanserveError
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.diagnostics.stated_priors import StatedPriors
from stanserve_modelling.programs.data import Completed, Data, read
from stanserve_modelling.programs.models import Model
from stanserve_modelling.shipped import (
    bernoulli,
    gaussian_mixture,
    hierarchical_normal,
    normal,
    normal_mixture,
    regression,
)
from stanserve_modelling.shipped.rules import Given, Rule

# By the name that a model.toml gives as `priors`.
RULES: dict[str, Rule] = {
    "bernoulli": bernoulli.RULE,
    "gaussian_mixture": gaussian_mixture.RULE,
    "hierarchical_normal": hierarchical_normal.RULE,
    "linear_regression": regression.RULE,
    "normal": normal.RULE,
    "normal_mixture": normal_mixture.RULE,
}
# The line that tells the derived inputs from the user's own, and has values for chains to start from.
_DERIVED = ".derived"
_DEFAULT_RADIUS = 2


def with_rule(model: Model) -> Model:
    """Return a named model with a record of which of its inputs its rule for priors derives."""
    if model.priors is None:
        return model
    unusable = f"The model {model.name} is unusable"
    if model.priors not in RULES:
        raise StanserveError("invalid_program", f"{unusable}: priors must be one of {', '.join(RULES)}.")
    rule = RULES[model.priors]
    for needed in (*rule.required, *rule.optional, *rule.internal):
        if needed not in model.signature.inputs:
            raise StanserveError("invalid_program", f"{unusable}: the priors of {model.priors} need an input {needed}.")
    derived = [optional for optional in rule.optional if optional not in model.defaults]
    return model.model_copy(update={"derived": derived, "internal": list(rule.internal)})


class Deriver:
    """Derives the inputs of one job, or of each item of a batch, whose common data is then read only once."""

    def __init__(self, model: Model, common: Data) -> None:
        self._rule = RULES[model.priors or ""]
        self._defaults = model.defaults
        self._common = _arrays({name: value for name, value in common.items() if name in model.signature.inputs})
        self._memory: dict[Any, Any] = {}
        self._of_common_data: Completed | None = None

    def derive(self, own: Data) -> Completed:
        """Return what to add to the common data with `own` laid over it, or refuse that data."""
        if own:
            return self._derive(own)
        self._of_common_data = self._of_common_data or self._derive({})
        return self._of_common_data

    def _derive(self, own: Data) -> Completed:
        given = Given(self._common | _arrays(own), {} if "x" in own else self._memory)
        try:
            with np.errstate(all="raise", under="ignore"):
                choice = self._rule.choose(given)
        except ArithmeticError:
            detail = "The data or its priors are too large or too small to square. Express them in other units."
            raise StanserveError("invalid_data", detail) from None
        data = {name: orjson.dumps(np.asarray(v).tolist()) for name, v in choice.inputs.items() if name not in given}
        starts = [{name: np.asarray(v).tolist() for name, v in start.items() if np.size(v)} for start in choice.starts]
        stated = [prior for names, prior in choice.settable.items() if any(self._is_set(given, name) for name in names)]
        has_observations = bool(given.values[self._rule.size])
        data |= StatedPriors(priors=stated if has_observations else []).line()
        data |= {_DERIVED: orjson.dumps({"names": list(data), "starts": starts})} if data else {}
        return Completed(data, choice.priors, [] if has_observations else [PRIOR_ONLY])

    def _is_set(self, given: Given, name: str) -> bool:
        """Stored and repeated requests hold the model's fixed defaults too, so it is the value that tells."""
        return name in given and float(given.values[name]) != self._defaults.get(name)


def _arrays(data: Data) -> dict[str, Any]:
    return {name: np.array(read(data, name), dtype=np.float64) for name in data}


def as_sent(data: Data) -> Data:
    """Return the data without what was derived, which would be wrong for any other data."""
    derived = {_DERIVED, *(read(data, _DERIVED)["names"] if _DERIVED in data else ())}
    return {name: value for name, value in data.items() if name not in derived}


def without_record_of_derived(data: Data) -> Data:
    """Return the data with what was derived as plain inputs, as a prediction keeps them."""
    return {name: value for name, value in data.items() if name != _DERIVED}


def with_starts(inits: Any, data: Data, chains: int | None) -> Any:
    """Fill in the parameters that `inits` does not name. A radius of the user's own choosing stands."""
    starts = read(data, _DERIVED)["starts"] if _DERIVED in data else []
    if not starts or not (isinstance(inits, dict | list) or inits == _DEFAULT_RADIUS):
        return inits
    inits = inits if isinstance(inits, dict | list) else {}
    if isinstance(inits, dict) and chains is None:
        return starts[0] | inits
    each = inits if isinstance(inits, list) else [inits] * (chains or 1)
    return [starts[chain % len(starts)] | own for chain, own in enumerate(each)]
