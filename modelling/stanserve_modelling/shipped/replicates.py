"""Replicates of a shipped model's observations, worked out from its parameters, so that a check needs no other job."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.diagnostics.checks.replicated import (
    Places,
    Replicated,
    draw_count,
    sample_rows,
    table_order,
    thinned,
)
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.programs.models import Model


@dataclass(frozen=True)
class _Fitted:
    data: Data
    draws: Draws
    rows: Places
    column: int  # Of an outcome that is a matrix.

    def given(self, name: str) -> Floats:
        return np.array(read(self.data, name), dtype=float)

    def drawn(self, name: str, columns: Places | None = None) -> Floats:
        variables = [each for each in self.draws.layout.variables if each.name == name]
        return thinned(self.draws, variables, draw_count(len(self.rows)), columns)


@dataclass(frozen=True)
class _Mixture:
    """Normal components, each with a weight, a mean and an sd that broadcast to [row, draw]."""

    components: list[tuple[Any, Any, Any]]
    predictors: dict[str, Any] = field(default_factory=dict)


def _normal(fit: _Fitted) -> _Mixture:
    return _Mixture([(1, fit.drawn("mu"), np.sqrt(fit.drawn("vari")))])


def _gaussian_mixture(fit: _Fitted) -> _Mixture:
    first, second = fit.drawn("ratio")
    return _Mixture([(first, 0, 1), (second, fit.drawn("mu"), 1)])


def _normal_mixture(fit: _Fitted) -> _Mixture:
    return _Mixture(list(zip(fit.drawn("weight"), fit.drawn("mu"), fit.drawn("sigma"), strict=True)))


def _hierarchical_normal(fit: _Fitted) -> _Mixture:
    return _Mixture([(1, fit.drawn("theta", fit.rows), fit.given("sigma")[fit.rows, None])])


def _linear_regression(fit: _Fitted) -> _Mixture:
    x, own = fit.given("x")[fit.rows], np.array([fit.column])
    mean = x @ fit.drawn("A", fit.column * x.shape[1] + np.arange(x.shape[1])) + fit.drawn("intercept", own).sum(axis=0)
    predictors = {f"x[,{place}]": column for place, column in enumerate(x.T, 1)}
    return _Mixture([(1, mean, fit.given("noise_sd") or fit.drawn("sigma", own))], predictors)


# Each model's outcome, the outputs that its replicates need, and their distribution if that is not Bernoulli's.
_MODELS: dict[str, tuple[str, set[str], Callable[[_Fitted], _Mixture] | None]] = {
    "bernoulli": ("x", {"theta"}, None),
    "normal": ("x", {"mu", "vari"}, _normal),
    "gaussian_mixture": ("x", {"ratio", "mu"}, _gaussian_mixture),
    "normal_mixture": ("x", {"weight", "mu", "sigma"}, _normal_mixture),
    "hierarchical_normal": ("y", {"theta"}, _hierarchical_normal),
    "linear_regression": ("y", {"A", "intercept", "sigma"}, _linear_regression),
}


def outcomes(model: Model, data: Data, draws: Draws) -> list[str]:
    """Return the names of what can be replicated. An operator's own model may borrow a rule, but not its likelihood."""
    if model.name != model.priors or model.name not in _MODELS:
        return []
    name, needed, _ = _MODELS[model.name]
    kept = {each.name for each in (*draws.layout.variables, *draws.layout.empty_parameters)}
    if not (needed <= kept and (values := read(data, name))):
        return []
    width = np.size(values[0])
    return [name] if width == 1 else [f"{name}[,{place + 1}]" for place in range(width)]


@np.errstate(all="ignore")
def replicated(model: Model, data: Data, draws: Draws, outcome: str) -> Replicated:
    name, _, distribution = _MODELS[model.name or ""]
    column, whole = outcomes(model, data, draws).index(outcome), np.array(read(data, name), dtype=float)
    rows, random = sample_rows(np.arange(len(whole))), np.random.default_rng(0)
    fit, y = _Fitted(data, draws, rows, column), whole.reshape(len(whole), -1)[rows, column]
    zeros, weights, orders = np.zeros((len(rows), draw_count(len(rows)))), np.ones(len(rows)), table_order(y)
    if distribution is None:
        chance = zeros + fit.drawn("theta")
        flips = random.random(zeros.shape) < chance
        return Replicated(outcome, "binary", y, flips.astype(float), weights, len(whole), chance, orders=orders)
    mixture, left, noise = distribution(fit), random.random(zeros.shape), random.standard_normal(zeros.shape)
    replicates, expected, below, log_density = zeros, zeros, zeros, zeros - np.inf
    for weight, mean, sd in mixture.components:
        replicates, left = np.where(left >= 0, mean + sd * noise, replicates), left - weight
        z = (y[:, None] - mean) / sd
        expected, below = expected + weight * mean, below + weight * scipy.special.ndtr(z)
        log_density = np.logaddexp(log_density, np.log(weight / sd / np.sqrt(2 * np.pi)) - z**2 / 2)
    return Replicated(
        *(outcome, "continuous", y, replicates, weights, len(whole), expected, (below, below), log_density),
        predictors=mixture.predictors,
        orders=orders,
    )
