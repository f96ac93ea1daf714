"""Checks the inverse metric that a request gives: one of Stan's, or a low-rank one."""

from typing import Any

import numpy as np

from stanserve_common.problems import invalid_request
from stanserve_core.options.starts import for_each_chain
from stanserve_modelling.outputs.layout import Floats

OWN_METRICS = ("auto", "low_rank")
LOW_RANK_PARTS = ("scales", "directions", "stretches")


def is_low_rank(given: Any) -> bool:
    """Say whether an `inv_metric` is a low-rank one, or a list of them."""
    first = given[0] if isinstance(given, list) and given else given
    return isinstance(first, dict) and "scales" in first


def check_low_rank(given: Any, chains: int) -> list[dict[str, Floats]]:
    """Return each chain's scales, directions (one in each row) and stretches, and the hierarchy that they are for."""
    return [_check_one_low_rank(each) for each in for_each_chain(given, chains, "inv_metric")]


def _check_one_low_rank(given: Any) -> dict[str, Floats]:
    try:
        scales, directions, stretches = (np.array(given[name], dtype=float) for name in LOW_RANK_PARTS)
        directions = directions.reshape(len(stretches), len(scales))
        sizes = np.concatenate([scales, stretches])
        hierarchy = np.array(given.get("hierarchy", ()), dtype=float)  # The sampler checks what its numbers mean.
        is_valid = given.keys() <= {*LOW_RANK_PARTS, "hierarchy"} and hierarchy.ndim == 1
        is_valid = (
            is_valid
            and bool(np.isfinite(hierarchy).all())
            and sizes.ndim == 1
            and len(scales) >= max(1, len(stretches))
        )
        is_valid = is_valid and bool(np.isfinite(sizes).all() and (sizes > 0).all())
        is_valid = is_valid and np.allclose(directions @ directions.T, np.eye(len(stretches)), atol=1e-6)
    except (LookupError, TypeError, ValueError, OverflowError):
        is_valid = False
    if not is_valid:
        raise invalid_request(
            "A low-rank options.inv_metric has positive `scales`, orthonormal `directions` of the same length, and "
            "one positive number in `stretches` for each direction. Any `hierarchy` is the list that a fit exported."
        )
    return {"scales": scales, "directions": directions, "stretches": stretches, "hierarchy": hierarchy}


def check_stans(given: Any, metric: str | None, chains: int) -> tuple[str, list[Floats]]:
    """Return the kind of metric, and an inverse metric for each chain."""

    def bare(value: Any) -> Any:  # As CmdStan saves one.
        return value.get("inv_metric") if isinstance(value, dict) else value

    given = bare(given)
    objects = isinstance(given, list) and any(isinstance(entry, dict) for entry in given)
    try:
        values = np.array([bare(entry) for entry in given] if objects else given)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "if" or not 1 <= values.ndim <= 3 or not values.size:
        raise invalid_request(
            "options.inv_metric must be a vector or a square matrix of numbers, or one for each chain."
        )
    metric = metric or ("diag_e" if values.ndim - objects == 1 else "dense_e")
    rank = {"diag_e": 1, "dense_e": 2}.get(metric, -9)
    if values.ndim - rank not in (0, 1):
        raise invalid_request("options.inv_metric must be a vector for metric diag_e, or a matrix for dense_e.")
    valid = bool(np.isfinite(values).all())
    if rank == 1:
        valid = valid and bool((values > 0).all())
    else:
        valid = valid and values.shape[-1] == values.shape[-2] and np.allclose(values, values.mT, atol=0)
        valid = valid and bool((np.linalg.eigvalsh(values) > 0).all())
    if not valid:
        wanted = "positive" if rank == 1 else "a symmetric, positive definite matrix"
        raise invalid_request(f"options.inv_metric must be {wanted} for metric {metric}.")
    values = values.astype(float)
    return metric, for_each_chain(list(values), chains, "inv_metric") if values.ndim > rank else [values] * chains
