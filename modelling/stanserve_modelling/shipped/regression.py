"""The priors, intercept and noise of `linear_regression`. Left to the data, they agree with least squares."""

import math
from typing import Any

import numpy as np

from stanserve_common.problems import invalid_data
from stanserve_modelling.diagnostics.stated_priors import StatedPrior
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.shipped.design import EPSILON, Design, constant_columns
from stanserve_modelling.shipped.rules import (
    START_DISTANCES,
    WIDTH,
    Choice,
    Given,
    Rule,
    centred,
    describe,
    prior_on,
    widening,
)

_MOST_PRIORS_SHOWN = 12


def _choose(given: Given) -> Choice:
    n, inputs, outputs = given.whole("n"), given.whole("N", 1), given.whole("M", 1)
    if n == 0 and inputs * outputs > 10**6:
        raise invalid_data("With no rows, N times M may be at most 1,000,000.", "N")
    x, y = given.finite("x", n, inputs), given.finite("y", n, outputs)
    noise_sd, strength = given.positive("noise_sd"), _strength(given)
    ridge = given.whole("ridge", 0, 1) if "ridge" in given else int(strength is None)
    fit_intercept = _fit_intercept(given, x)
    if n < 2:
        given.require(["lambda", "noise_sd"], "It takes at least two rows to scale the priors and estimate the noise.")
    key = (fit_intercept, x.shape)
    design = given.memory[key] = given.memory.get(key) or Design(x, bool(fit_intercept))
    estimates, residuals = design.least_squares(y)
    noise = np.full(outputs, noise_sd) if noise_sd else _estimate_noise(given, design, y, estimates, residuals)

    if strength is None:
        rates = _weak_rates(design, y, noise) / (1 if noise_sd else widening(design.residual_freedom))
        penalty = 0.5 * rates**2 if ridge else rates
        priors = _describe_weak(rates, ridge)
    else:
        # The inverse of the prior's standard deviation.
        rate = math.sqrt(2 * strength) if ridge else strength / math.sqrt(2)
        rates, penalty = np.full(estimates.shape, rate), np.zeros(estimates.shape)
        priors = {"A": _describe(rate if ridge else strength, ridge)}
        if strength:
            estimates, noise = _shrink(design, estimates, residuals, noise, rate, noise_is_known=bool(noise_sd))
    directions, loadings = design.collinear_directions((rates * noise).min(axis=1))

    if fit_intercept:
        priors["intercept"] = "flat"
    if not noise_sd:
        priors["sigma"] = "flat on log(sigma)"
    derived = {"lambda": 0.0, "ridge": ridge, "noise_sd": 0.0, "fit_intercept": fit_intercept}
    derived_arrays = {"A_size": estimates.shape, "scaled_penalty": penalty, "A_offset": estimates}
    derived_arrays |= {"n_collinear": directions.shape[1], "directions": directions, "loadings": loadings}
    starts = [] if noise_sd else _starts(design, y, estimates, noise, rates, directions.shape[1], fit_intercept)
    return Choice(
        priors, derived | derived_arrays, starts, {("lambda",): _penalty(strength, ridge)} if strength else {}
    )


def _penalty(strength: float, ridge: int) -> StatedPrior:
    if ridge:
        return prior_on("A", "normal", 0, (2 * strength) ** -0.5)
    return prior_on("A", "double_exponential", 0, 1 / strength)


def _strength(given: Given) -> float | None:
    return 0.0 if given.values.get("lambda") == 0 else given.positive("lambda")


def _fit_intercept(given: Given, x: Floats) -> int:
    if "fit_intercept" not in given:
        return int(len(x) > 0 and len(constant_columns(x)) == 0)
    chosen = given.whole("fit_intercept", 0, 1)
    if chosen and len(x) == 0:
        raise invalid_data(
            "The intercept has a flat prior, so it needs a row. Set fit_intercept to 0.", "fit_intercept"
        )
    return chosen


def _estimate_noise(given: Given, design: Design, y: Floats, estimates: Floats, residuals: Floats) -> Floats:
    noise = np.sqrt((residuals**2).sum(axis=0) / max(design.residual_freedom, 1))
    exact = noise <= 8 * EPSILON * (np.abs(y).max(axis=0) + design.magnitudes @ np.abs(estimates))
    if design.residual_freedom < 1 or exact.any():
        reason = f"x fits column {exact.argmax() + 1} of y exactly, which leaves nothing to estimate the noise from."
        given.require(["noise_sd"], reason)
    return np.asarray(noise)


def _weak_rates(design: Design, y: Floats, noise: Floats) -> Floats:
    """Return the inverse of each coefficient's prior scale. A column that serves as the intercept has 0."""
    deviations = centred(y)[1] if design.is_centred else y
    spreads = np.maximum(np.sqrt((deviations**2).mean(axis=0)), noise)
    rates = np.outer(design.own_spreads, 1 / (WIDTH * spreads))
    if design.intercept_column is not None:
        rates[design.intercept_column] = 0
    return rates


def _shrink(
    design: Design, estimates: Floats, residuals: Floats, noise: Floats, rate: float, *, noise_is_known: bool
) -> tuple[Floats, Floats]:
    """Return the ridge estimates under a prior with standard deviation 1 / rate, and the noise that goes with them."""
    left, singular, right = np.linalg.svd(design.root, full_matrices=False)
    fitted, singular = left.T @ (design.root @ estimates), singular[:, None]
    for _ in range(0 if noise_is_known else 20):
        lost = (rate * noise) ** 2 / (singular**2 + (rate * noise) ** 2)
        squares = (residuals**2).sum(axis=0) + ((lost * fitted) ** 2).sum(axis=0)
        noise = np.sqrt(squares / np.maximum(len(residuals) - (1 - lost).sum(axis=0), 1))
    return right.T @ (singular * fitted / (singular**2 + (rate * noise) ** 2)), noise


def _starts(
    design: Design, y: Floats, estimates: Floats, noise: Floats, rates: Floats, n_collinear: int, fit_intercept: int
) -> list[dict[str, Any]]:
    """Return every parameter's start, since each is sampled in units of sigma."""
    precisions = (design.root**2).sum(axis=0)[:, None] / noise**2 + rates**2
    widths = np.where(precisions > 0, precisions, 1) ** -0.5 / math.sqrt(len(estimates))
    starts = []
    for distance in START_DISTANCES:
        coefficients = estimates + distance * widths
        start = {"sigma": noise * math.exp(distance / math.sqrt(2 * len(y))), "A": coefficients}
        start["collinear"] = np.zeros((n_collinear, len(noise)))
        if fit_intercept:
            start["intercept"] = y.mean(axis=0) - design.means @ coefficients + distance * noise / math.sqrt(len(y))
        starts.append(start)
    return starts


def _describe(rate: float, ridge: int) -> str:
    return describe("normal" if ridge else "double_exponential", 0, 1 / rate) if rate else "flat"


def _describe_weak(rates: Floats, ridge: int) -> dict[str, str]:
    if rates.size <= _MOST_PRIORS_SHOWN:
        return {f"A[{j + 1},{k + 1}]": _describe(rate, ridge) for (j, k), rate in np.ndenumerate(rates)}
    return {"A": f"from {_describe(rates.max(), ridge)} to {_describe(rates.min(), ridge)}, by the columns' scales"}


RULE = Rule(
    _choose,
    required=("n", "N", "M", "x", "y"),
    optional=("lambda", "ridge", "noise_sd", "fit_intercept"),
    internal=("A_size", "scaled_penalty", "A_offset", "n_collinear", "directions", "loadings"),
)
