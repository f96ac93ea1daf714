"""Predictive measures over arrays of [observation, draw] log likelihoods."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import scipy

from stanserve_common.problems import Notice, listed
from stanserve_common.summary import Evaluation, Row, finite_or_none
from stanserve_modelling.diagnostics.importance import leave_one_out
from stanserve_modelling.outputs.layout import Floats, Layout


def pointwise(log_lik: Floats, efficiency: float | None) -> dict[str, Floats]:
    """Each observation's terms. Without the draws' relative efficiency, only those for held-out data."""
    with np.errstate(all="ignore"):
        top = np.nan_to_num(log_lik.max(axis=1), neginf=0, posinf=0)
        shifted = log_lik - top[:, None]
        found = {"density": top + np.log(np.exp(shifted, out=shifted).mean(axis=1))}
        if efficiency is not None:
            found["loo"], plain, found["pareto_k"] = leave_one_out(log_lik, efficiency)
            found["cv"] = -plain
            found["variance"] = log_lik.var(axis=1)
    return found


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
        found.p_loo = finite_or_none((density - points["loo"]).sum())
    found.pointwise_elpd_loo = list(map(finite_or_none, points["loo"]))
    found.pareto_k = list(map(finite_or_none, points["pareto_k"]))
    return found


def stacking_weights(elpd: Floats) -> Floats:
    """For [fit, observation], the mixture of the fits that predicts best."""
    densities = np.exp(elpd - elpd.max(axis=0))

    def loss(weights: Floats) -> tuple[float, Floats]:
        mixed = np.maximum(weights @ densities, 1e-100)
        return -np.log(mixed).mean(), -(densities / mixed).mean(axis=1)

    count = len(elpd)
    whole = scipy.optimize.LinearConstraint(np.ones(count), 1, 1)
    start, bounds = np.full(count, 1 / count), [(1e-12, 1)] * count
    found = scipy.optimize.minimize(loss, start, jac=True, method="SLSQP", bounds=bounds, constraints=whole, tol=1e-13)
    return np.asarray(found.x / found.x.sum())


def standard_error(terms: Floats, groups: Sequence[int] | None = None) -> float:
    """Return the standard error of the terms' sum, dividing by n - 1 as R's loo does. A group, from 1, counts once."""
    if groups is not None:
        terms = np.bincount(groups, terms)[1:].astype(float)
    return math.sqrt(len(terms) * terms.var(ddof=1)) if len(terms) > 1 else 0.0


def pareto_warnings(pareto_k: Floats, names: list[str], draws: int, remedy: str) -> list[Notice]:
    limit = min(1 - 1 / math.log10(draws), 0.7)
    high = [names[index] for index in np.argsort(-pareto_k) if pareto_k[index] > limit]
    if not high:
        return []
    message = (
        f"Pareto k is above {limit:.2f} for {len(high)} of {len(names)} observations ({listed(high, 20)}), so "
        f"this estimate of cross-validation is unreliable. {remedy}, or evaluate on held-out data."
    )
    return [Notice(code="high_pareto_k", message=message)]


def relative_efficiency(summary: Iterable[Row], layout: Layout) -> float:
    """Return the mean over variables of the mean's effective sample size, as a share of the draws, as ArviZ does."""
    sizes = [(row.sd / row.mcse_mean) ** 2 for row in summary if row.name != "lp__" and row.sd and row.mcse_mean]
    return float(np.mean(sizes)) / layout.chains / layout.draws if sizes and layout.chains > 1 else 1.0


def fold_of_each_row(rows: int, folds: int, seed: int) -> np.typing.NDArray[np.int64]:
    """Deal the rows out at random. NumPy promises that this generator's stream will never change."""
    return np.asarray(np.random.RandomState(seed).permutation(rows) % folds)
