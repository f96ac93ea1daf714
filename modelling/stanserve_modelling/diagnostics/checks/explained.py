"""Bayesian R-squared, as brms's bayes_R2 has it: var(expected) / (var(expected) + var(residual)) in each draw."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stanserve_common.checks import Estimate
from stanserve_modelling.outputs.layout import Floats

_ROUNDING = 1e-12


@np.errstate(all="ignore")
def r_squared(y: Floats, weights: Floats, expected: Iterable[Floats]) -> Estimate | None:
    """`expected` gives the rows in order, in pieces of [row, draw]. Both it and `y` must vary."""
    weights, done = weights / weights.sum(), 0
    centre = weights @ y
    y, moments = y - centre, list[Any]([0, 0, 0])
    for piece in expected:
        rows, shifted = slice(done, done := done + len(piece)), piece - centre
        own = weights[rows] @ shifted, weights[rows] @ shifted**2, (weights[rows] * y[rows]) @ shifted
        moments = [total + each for total, each in zip(moments, own, strict=True)]
    explained = np.maximum(moments[1] - moments[0] ** 2, 0)
    shares = explained / (explained + np.maximum(weights @ y**2 - 2 * moments[2] + explained, 0))
    if not (np.ptp(y) and np.isfinite(shares).all()) or shares.max() < _ROUNDING:
        return None
    lower, upper = np.quantile(shares, [0.025, 0.975])
    return Estimate(mean=shares.mean(), lower=lower, upper=upper)
