"""Statistics of [row, draw] residuals, each of which gives one number for every draw."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from stanserve_modelling.diagnostics.checks.replicated import Places
from stanserve_modelling.outputs.layout import Floats

_MOST_LEVELS = 30
_REACH = 2.5  # In mean distances from the median, which is 2 sd of a normal.


def average(values: Any, weights: Floats) -> Floats:
    return np.asarray(weights @ values / weights.sum())


def sd(values: Floats, weights: Floats) -> Floats:
    return np.sqrt(average((values - average(values, weights)) ** 2, weights))


def skewness(values: Floats, weights: Floats) -> Floats:
    """Far values are pulled in first, or heavy tails would pass for skew on whichever side has the farthest."""
    values = values - np.median(values, axis=0)
    reach = _REACH * average(np.abs(values), weights)
    values = np.clip(values, -reach, reach)
    centred = values - average(values, weights)
    squares = centred * centred
    return np.asarray(average(squares * centred, weights) / average(squares, weights) ** 1.5)


def kurtosis(values: Floats, weights: Floats) -> Floats:
    squares = (values - average(values, weights)) ** 2
    return np.asarray(average(squares * squares, weights) / average(squares, weights) ** 2)


def autocorrelation(values: Floats, order: Places) -> Floats:
    centred = values[order] - values.mean(axis=0)
    return np.asarray((centred[1:] * centred[:-1]).sum(axis=0) / (centred * centred).sum(axis=0))


def shapes_of(column: NDArray[Any], degree: int) -> Floats:
    """Return orthonormal [shape, row] contrasts: polynomials of a number's ranks, or a factor's commonest levels."""
    distinct, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if column.dtype == object:
        common = np.argsort(-counts, kind="stable")[: min(len(distinct) - 1, _MOST_LEVELS)]
        basis = np.column_stack([np.ones(len(column)), codes[:, None] == common])
    else:
        basis = np.polynomial.legendre.legvander(centred_ranks(column), min(degree, len(distinct) - 1))
    return np.asarray(np.linalg.qr(basis)[0][:, 1:].T)


def centred_ranks(values: Floats) -> Floats:
    """Return the ranks along the rows, between -1 and 1. Ties share theirs."""
    return np.asarray((2 * scipy.stats.rankdata(values, axis=0) - 1) / len(values) - 1)


def along(values: Floats, shapes: Floats, weights: Floats) -> Floats:
    """Return the share of the squares that the shapes explain, which too much spread alone does not raise."""
    weighted = shapes * weights
    sums = weighted @ values - np.outer(weighted.sum(axis=1), average(values, weights))
    return np.asarray((sums**2).sum(axis=0) / _squares(values, weights))


def _squares(values: Floats, weights: Floats) -> Floats:
    return np.asarray(np.einsum("i,ij,ij->j", weights, values, values))


def along_ranks(values: Floats, ranks: Floats, weights: Floats) -> Floats:
    """Return about the share of the squares that a cubic explains, in ranks that differ from draw to draw."""
    squares = ranks * ranks
    legendre: tuple[Any, ...] = (1, ranks, 1.5 * squares - 0.5, (2.5 * squares - 1.5) * ranks)
    total = sum((2 * degree + 1) * (weights @ (values * each)) ** 2 for degree, each in enumerate(legendre))
    return np.asarray(total / _squares(values, weights))
