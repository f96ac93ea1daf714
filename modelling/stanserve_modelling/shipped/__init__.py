"""Works out the inputs that a fit of a shipped model leaves out, from its data, once, when it is submitted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from stanserve_common.problems import Notice, StanserveError
from stanserve_core.jobs import inputs
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.diagnostics.stated_priors import StatedPriors
from stanserve_modelling.programs.data import Data, read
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


@dataclass(frozen=True)
class Derived:
    """What the service adds to one job's data."""

    data: Data = field(default_factory=dict)
    starts: list[dict[str, Any]] = field(default_factory=list)
    priors: dict[str, str] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)

    def lines(self) -> Data:
        """Return what the job's stored input gains."""
        return inputs.derived_lines(self.data, self.starts)


class Deriver:
    """Derives the inputs of one job, or of each item of a batch, whose common data is then read only once."""

    def __init__(self, model: Model, common: Data) -> None:
        self._rule = RULES[model.priors] if model.priors else None
        self._defaults = model.defaults
        self._common = _arrays(common) if self._rule else {}
        self._memory: dict[Any, Any] = {}
        self._of_common_data: Derived | None = None

    def derive(self, own: Data) -> Derived:
        """Return what to add to the common data with `own` laid over it, or refuse that data."""
        if own:
            return self._derive(own)
        self._of_common_data = self._of_common_data or self._derive({})
        return self._of_common_data

    def _derive(self, own: Data) -> Derived:
        if self._rule is None:
            return Derived()
        given = Given(self._common | _arrays(own), {} if "x" in own else self._memory)
        try:
            with np.errstate(all="raise", under="ignore"):
                choice = self._rule.choose(given)
        except ArithmeticError:
            detail = "The data or its priors are too large or too small to square. Express them in other units."
            raise StanserveError("invalid_data", detail) from None
        data = {name: orjson.dumps(np.asarray(v).tolist()) for name, v in choice.inputs.items() if name not in given}
        starts = [{name: np.asarray(v).tolist() for name, v in start.items() if np.size(v)} for start in choice.starts]
        if not given.values[self._rule.size]:
            return Derived(data, starts, choice.priors, [PRIOR_ONLY])
        stated = [prior for names, prior in choice.settable.items() if any(self._is_set(given, name) for name in names)]
        return Derived(data | StatedPriors(priors=stated).line(), starts, choice.priors)

    def _is_set(self, given: Given, name: str) -> bool:
        """Stored and repeated requests hold the model's fixed defaults too, so it is the value that tells."""
        return name in given and float(given.values[name]) != self._defaults.get(name)


def _arrays(data: Data) -> dict[str, Any]:
    return {name: np.array(read(data, name), dtype=np.float64) for name in data}
