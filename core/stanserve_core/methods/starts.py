"""Where chains start: initial values and the inverse metric."""

import math
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from stanserve_core.methods.base import refuse
from stanserve_core.results.fits import Fit
from stanserve_core.results.nesting import by_name
from stanserve_core.stan.data import check_parameters
from stanserve_core.stan.models import Model
from stanserve_core.stan.tuples import for_cmdstan

T = TypeVar("T")
OneInit = Annotated[float, Field(ge=0, le=1e6)] | dict[str, Any]
Inits = OneInit | list[dict[str, Any]]
INITS = (
    "A radius r, to start uniformly within (-r, r) on the unconstrained scale; or values for some of the "
    "parameters; or one such object a chain."
)


def _check_count(values: list[Any], chains: int, name: str) -> None:
    if len(values) != chains:
        raise refuse(f"options.{name} has {len(values)} entries for {chains} chains. Give one a chain.")


def for_each_chain(value: T | list[T], chains: int, name: str) -> list[T]:
    if not isinstance(value, list):
        return [value] * chains
    _check_count(value, chains, name)
    return value


def check_inits(inits: Inits, model: Model, chains: int) -> Inits:
    if isinstance(inits, list):
        _check_count(inits, chains, "inits")
        each = enumerate(inits, 1)
        return [check_parameters(model, values, f"the inits of chain {chain}") for chain, values in each]
    return check_parameters(model, inits, "the inits") if isinstance(inits, dict) else inits


def from_fit(fit: Fit, model: Model, chains: int) -> list[dict[str, Any]]:
    """A different late draw of the parameters for each chain, as far as the fit has that many."""
    parameters = fit.parameters(model)
    layout = fit.draws.layout
    rounds = math.ceil(chains / layout.chains)
    rows = [layout.draws - 1 - turn * layout.draws // rounds for turn in range(rounds)]
    values = fit.draws.matrix(parameters, rows)
    return [by_name(parameters, values[chain % layout.chains, chain // layout.chains]) for chain in range(chains)]


def init_argument(inits: Inits, chain: int, model: Model) -> tuple[str, dict[str, Any]]:
    """CmdStan's argument for a chain (from 0), and the files that it names."""
    own = inits[chain] if isinstance(inits, list) else inits
    if not isinstance(own, dict):
        return f"init={own!r}", {}
    return "init=inits.json", {"inits.json": for_cmdstan(own, model.signature.parameters)}


def check_metric(given: Any, metric: str | None, chains: int) -> tuple[str, list[Any]]:
    """The kind of metric, and an inverse metric for each chain."""

    def bare(value: Any) -> Any:  # As CmdStan saves one.
        return value.get("inv_metric") if isinstance(value, dict) else value

    given = bare(given)
    objects = isinstance(given, list) and any(isinstance(entry, dict) for entry in given)
    try:
        values = np.array([bare(entry) for entry in given] if objects else given)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "if" or not 1 <= values.ndim <= 3 or not values.size:
        raise refuse("options.inv_metric must be a vector or a square matrix of numbers, or one a chain.")
    metric = metric or ("diag_e" if values.ndim - objects == 1 else "dense_e")
    rank = {"diag_e": 1, "dense_e": 2}.get(metric, -9)
    if values.ndim - rank not in (0, 1):
        raise refuse("options.inv_metric must be a vector for metric diag_e, or a matrix for dense_e.")
    valid = bool(np.isfinite(values).all())
    if rank == 1:
        valid = valid and bool((values > 0).all())
    else:
        valid = valid and values.shape[-1] == values.shape[-2] and np.allclose(values, values.mT, atol=0)
        valid = valid and bool((np.linalg.eigvalsh(values) > 0).all())
    if not valid:
        wanted = "positive" if rank == 1 else "a symmetric, positive definite matrix"
        raise refuse(f"options.inv_metric must be {wanted} for metric {metric}.")
    each = values.astype(float).tolist()
    return metric, for_each_chain(each, chains, "inv_metric") if values.ndim > rank else [each] * chains
