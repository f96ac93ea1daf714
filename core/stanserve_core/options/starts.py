"""Where chains start: their initial values."""

import math
from typing import Annotated, Any, TypeVar

from pydantic import Field

from stanserve_common.problems import invalid_request
from stanserve_core.results.fits import Fit
from stanserve_modelling.outputs.nesting import by_name
from stanserve_modelling.programs.data import check_parameters
from stanserve_modelling.programs.models import Model

T = TypeVar("T")
OneInit = Annotated[float, Field(ge=0, le=1e6)] | dict[str, Any]
Inits = OneInit | list[dict[str, Any]]
INITS = (
    "A radius r, to start uniformly within (-r, r) on the unconstrained scale; or values for some of the "
    "parameters; or one such object for each chain."
)


def for_each_chain(value: T | list[T], chains: int, name: str) -> list[T]:
    if not isinstance(value, list):
        return [value] * chains
    if len(value) != chains:
        raise invalid_request(f"options.{name} has {len(value)} entries for {chains} chains. Give one for each chain.")
    return value


def check_inits(inits: Inits, model: Model, chains: int) -> Inits:
    if isinstance(inits, list):
        each: list[Any] = for_each_chain(inits, chains, "inits")
        return [check_parameters(model, own, f"the inits of chain {chain}") for chain, own in enumerate(each, 1)]
    return check_parameters(model, inits, "the inits") if isinstance(inits, dict) else inits


def is_of_other_shape(fit: Fit, model: Model) -> bool:
    """Say whether both are generated programs, but differ. They then share only some parameters, and no metric."""
    return bool(model.computed) and fit.job.model == model.name and fit.job.model_id != model.public_id


def from_fit(fit: Fit, model: Model, chains: int) -> list[dict[str, Any]]:
    """Return a different late draw of the parameters for each chain, as far as the fit has that many."""
    layout = fit.draws.layout
    shared = [each for each in layout.variables if each.name in model.signature.parameters and each.shape.width]
    parameters = shared if is_of_other_shape(fit, model) else fit.parameters(model)
    rounds = math.ceil(chains / layout.chains)
    rows = [layout.draws - 1 - turn * layout.draws // rounds for turn in range(rounds)]
    values = fit.draws.matrix(parameters, rows)
    return [by_name(parameters, values[chain % layout.chains, chain // layout.chains]) for chain in range(chains)]
