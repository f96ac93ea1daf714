"""Predictive measures over arrays of [observation, draw] log likelihoods."""

import math

import numpy as np
import scipy

from stanserve_common.summary import Evaluation, finite_or_none
from stanserve_modelling.diagnostics.standard_error import standard_error
from stanserve_modelling.outputs.layout import Floats


def pointwise(log_lik: Floats, efficiency: float | None) -> dict[str, Floats]:
    """Each observation's terms. Without the draws' relative efficiency, only those for held-out data."""
    log_count = math.log(log_lik.shape[1])
    with np.errstate(all="ignore"):
        found = {"density": scipy.special.logsumexp(log_lik, axis=1) - log_count}
        if efficiency is not None:
            found["cv"] = scipy.special.logsumexp(-log_lik, axis=1) - log_count
            found["variance"] = log_lik.var(axis=1)
            smoothed = [_smoothed_weights(row, efficiency) for row in log_lik]
            found["loo"] = scipy.special.logsumexp(log_lik + np.array([weights for weights, _ in smoothed]), axis=1)
            found["pareto_k"] = np.array([k for _, k in smoothed])
    return found


def _smoothed_weights(log_lik: Floats, efficiency: float) -> tuple[Floats, float]:
    from arviz_stats.base import array_stats  # It loads much of SciPy, which only this method needs.

    if not np.isfinite(log_lik).all():
        return np.full_like(log_lik, np.nan), math.inf
    try:
        weights, k = array_stats.psislw(log_lik, r_eff=efficiency)
    except ValueError:  # The largest weights are all equal, so there is no tail to smooth.
        return -log_lik - scipy.special.logsumexp(-log_lik), math.nan
    return weights, float(k)


def totals(points: dict[str, Floats]) -> Evaluation:
    density = points["density"]
    found = Evaluation(observations=len(density), log_predictive_density=list(map(finite_or_none, density)))
    with np.errstate(all="ignore"):
        if "loo" not in points:
            found.test_loss = finite_or_none(-density.mean())
            return found
        found.training_loss = finite_or_none(-density.mean())
        found.cv_loss = finite_or_none(points["cv"].mean())
        found.waic_loss = finite_or_none(points["variance"].mean() - density.mean())
        found.elpd_loo = finite_or_none(points["loo"].sum())
        found.elpd_loo_se = finite_or_none(standard_error(points["loo"]))
        if "kfold" in points:
            found.elpd_kfold = finite_or_none(points["kfold"].sum())
            found.elpd_kfold_se = finite_or_none(standard_error(points["kfold"]))
            found.pointwise_elpd_kfold = list(map(finite_or_none, points["kfold"]))
        found.p_loo = finite_or_none((density - points["loo"]).sum())
    found.pointwise_elpd_loo = list(map(finite_or_none, points["loo"]))
    found.pareto_k = list(map(finite_or_none, points["pareto_k"]))
    return found
