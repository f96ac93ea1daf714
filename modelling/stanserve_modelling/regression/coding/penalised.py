"""The splines of a penalised smooth, in the form of a mixed model.

Each kind is found as its values at some knots from 0 to 1, in columns whose squared coefficients sum to the penalty.
"""

from typing import Any

import numpy as np
import scipy

from stanserve_common.formulas.smooths import Smooth
from stanserve_common.problems import clip, invalid_data
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.bases import Splines

USUAL_K = 10  # As in mgcv.
_THIN_PLATE_KNOTS = 300  # Three times the largest k. mgcv takes 2,000, which moves a curve by far less than its error.
_SMALLEST_EIGENVALUE = 1e-12  # Relative to the largest. Below it, rounding decides the eigenvector.
# The middle half of the values spans a seventh of the range of a million normals, and a thirteenth of exponentials.
_CROWDED = 1 / 20
_CLOSEST = 1e-10  # Values that differ by less of their range are one, as 0.3 and 0.1 + 0.2 are.


def usual_period(values: Floats) -> float:
    """Return the range and one more step, so that December is followed by January, and is not tied to it."""
    distinct = _distinct(values)
    return float(np.ptp(distinct) + np.median(np.diff(distinct))) if len(distinct) > 1 else 1.0


def free_columns(smooth: Smooth) -> int:
    """Return how many of its splines are not penalised: a constant, and a straight line unless it is cyclic."""
    return 1 if smooth.basis == "cc" else 2


def smooth_splines(smooth: Smooth, label: str, values: Floats, by: Floats, period: float | None, rows: int) -> Splines:
    """Return the free splines and then the penalised ones, for the values at which `by`, their factor, is not 0.

    Times `by`, the penalised ones are orthogonal to the free ones and each other, and their squares sum to `rows`.
    """
    start, width = float(values.min()), period or float(np.ptp(values)) or 1.0
    x = (values - start) / width
    distinct = _distinct(np.round(x, 12) % 1 if period else x)
    k = _size(smooth, label, len(distinct))
    knots, wiggles = _cyclic(distinct, k) if period else _natural(smooth, label, distinct, k)
    free = [np.ones(len(knots))] + ([] if period else [(knots - x.mean()) / x.std()])
    ends = "periodic" if period else "natural"
    spline = scipy.interpolate.make_interp_spline(knots, np.column_stack([*free, wiggles]), bc_type=ends)
    raw = Splines(
        start=start, width=width, knots=spline.t.tolist(), coefficients=spline.c.tolist(), is_cyclic=bool(period)
    )
    return raw.combined(_rotation(raw.at(values) * by[:, None], len(free), rows))


def _rotation(columns: Floats, free: int, rows: int) -> Floats:
    """Adding a free spline costs no penalty, and neither does a rotation of the others."""
    root: Any = np.linalg.qr(columns, mode="r")
    _, sizes, turn = np.linalg.svd(root[free:, free:])
    weights = np.eye(columns.shape[1])
    weights[:free, free:] = -np.linalg.solve(root[:free, :free], root[:free, free:])
    weights[:, free:] = weights[:, free:] @ turn.T * np.sqrt(rows) / np.linalg.norm(sizes)
    return weights


def _distinct(values: Floats) -> Floats:
    found = np.unique(values)
    return np.compress(np.append(True, np.diff(found) > _CLOSEST * np.ptp(found)), found)


def _size(smooth: Smooth, label: str, distinct: int) -> int:
    most = distinct + (smooth.basis == "cc")  # A cycle's last knot is its first.
    if distinct < 3:
        raise invalid_data(
            f"{clip(label)} needs at least 3 different values of {clip(str(smooth.variable))}, but has {distinct}. "
            "Write it as a plain term."
        )
    if smooth.k and smooth.k > most:
        raise invalid_data(
            f"{clip(label)} has k = {smooth.k}, but only {distinct} different values. "
            f"Make k at most {most}, or leave it out."
        )
    return smooth.k or min(USUAL_K, most)


def _spread(distinct: Floats, count: int) -> Floats:
    return np.quantile(distinct, np.linspace(0, 1, count))


def _natural(smooth: Smooth, label: str, distinct: Floats, k: int) -> tuple[Floats, Floats]:
    is_crowded = smooth.basis is None and np.ptp(np.quantile(distinct, [0.25, 0.75])) < _CROWDED
    if smooth.basis != "cr" and not is_crowded:
        knots = distinct if len(distinct) <= _THIN_PLATE_KNOTS else _spread(distinct, _THIN_PLATE_KNOTS)
        if (wiggles := _thin_plate(knots, k)) is not None:
            return knots, wiggles
        if smooth.basis:
            raise invalid_data(f'The values in {clip(label)} are too uneven for bs = "tp". Leave out bs.')
    knots = _spread(distinct, k) if smooth.basis else _spread_into_tails(distinct, k)
    return knots, _cubic(knots, is_local=smooth.basis is None)


def _spread_into_tails(distinct: Floats, count: int) -> Floats:
    """Return quantiles at even normal scores, since even shares would leave nearly the whole range to one cubic."""
    shares = scipy.special.ndtr(np.linspace(1, -1, count) * scipy.special.ndtri(1 / len(distinct)))
    places = np.arange(count) + (shares - shares[0]) / np.ptp(shares) * (len(distinct) - count)
    knots: Floats = distinct[np.round(places).astype(int)]
    return knots


def _thin_plate(knots: Floats, k: int) -> Floats | None:
    """Wood (2003): the k leading eigenvectors of the full thin-plate spline."""
    roots, vectors = np.linalg.eigh(np.abs(knots[:, None] - knots) ** 3)
    leading = np.argsort(-np.abs(roots))[:k]
    roots, vectors = roots[leading], vectors[:, leading]
    allowed = np.linalg.qr(vectors.T @ np.vander(knots, 2), mode="complete").Q[:, 2:]
    penalties, directions = np.linalg.eigh(allowed.T * roots @ allowed)
    if penalties[0] < _SMALLEST_EIGENVALUE * abs(roots[0]):
        return None
    wiggles: Floats = vectors * roots @ allowed @ directions / np.sqrt(penalties)
    return wiggles


def _overlaps(weights: Floats) -> Floats:
    """Return the matrix of a weighted integral of a squared broken line, for its values at the knots of a cycle."""
    following = np.roll(np.eye(len(weights)), 1, axis=1) * weights[:, None] / 6
    overlaps: Floats = np.diag(weights + np.roll(weights, 1)) / 3 + following + following.T
    return overlaps


def _cubic(knots: Floats, *, is_local: bool) -> Floats:
    """The penalty is the integral of the squared second derivative, which is a broken line.

    `is_local` measures that by the gap between knots. Otherwise a bend where values crowd would cost millions of times
    as much as one in their tail.
    """
    gaps = np.diff(knots)
    penalty = _overlaps(gaps**4 if is_local else gaps)[1:, 1:]
    turns = _overlaps(gaps)[1:, 1:] @ np.linalg.inv(np.linalg.cholesky(penalty)).T
    return _running_sums(gaps[:, None] * _running_sums(turns))


def _cyclic(distinct: Floats, k: int) -> tuple[Floats, Floats]:
    knots = _spread(np.append(distinct, 1), k)
    gaps = np.diff(knots)
    root = np.linalg.cholesky(_overlaps(gaps))
    # Round a cycle, the changes of slope add up to nothing, and so do the changes of height.
    slopes = np.cumsum(root @ scipy.linalg.null_space(root.sum(axis=0)[None]), axis=0)
    heights = _running_sums(gaps[:, None] * (slopes - gaps @ slopes))
    heights[-1] = 0
    return knots, heights


def _running_sums(steps: Floats) -> Floats:
    return np.cumulative_sum(steps, axis=0, include_initial=True)
