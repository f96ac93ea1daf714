"""Finds the columns whose tails are too heavy for a mean or its error to be trusted.

Pareto k is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), over both tails, as in R's posterior package.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stanserve_common.problems import Notice, listed
from stanserve_modelling.outputs.layout import Floats

# Above this, a mean needs thousands of effective draws, and soon more than any run has: 10 ** (1 / (1 - k)).
_HEAVY = 0.7
# Above this there is no variance. NUTS cuts a Cauchy's far tails short, to a k of 0.55 at times, so this limit applies
# to the outer fifths of the draws, but only if both exceed it, which spares a lognormal.
_NO_VARIANCE = 0.5
# Fewer draws than this have too short a tail to fit.
_FEWEST_DRAWS = 400
# Only a column with a draw so many standard deviations out is fitted, which spares nearly all the cost. The furthest
# of 4,000 normal draws is at about 4, and of a Cauchy's at 10 to 60.
_OUTLYING = 7
# A heavy tail goes on: its furthest draw is well beyond the last hundredth. A small, distant cluster's is not.
_LAST_SHARE, _REACH = 0.01, 2
# How many times as far from the median as a quartile both 2.5% tails are: 2.9 for a normal, and 12.7 for a Cauchy.
_LONG = 5
# The weak prior of the published estimate: worth so many draws, and centred here.
_PRIOR_DRAWS, _PRIOR_K = 10, 0.5


def heavy(draws: Floats, described: dict[str, Floats]) -> Floats:
    """Return Pareto k for each column of [column, chain, draw] in which it is too high, and NaN for the others."""
    found, size = np.full(len(draws), np.nan), draws[0].size
    if size < _FEWEST_DRAWS:
        return found
    with np.errstate(all="ignore"):
        furthest = np.maximum(draws.max(axis=(1, 2)) - described["mean"], described["mean"] - draws.min(axis=(1, 2)))
        for column in np.flatnonzero((furthest > _OUTLYING * described["sd"]) & (described["ess_tail"] > 0)):
            ordered = np.sort(draws[column], axis=None) - described["q50"][column]
            sides = [side for side in (ordered, -ordered[::-1]) if side[-1] > _REACH * side[-int(_LAST_SHARE * size)]]
            found[column] = _too_high(sides, described["ess_tail"][column])
    return found


def are_long(described: dict[str, Floats]) -> NDArray[np.bool_]:
    """Say which columns have heavy tails, even if the chains have not been far into them."""
    median = described["q50"]
    is_low = median - described["q2.5"] > _LONG * (median - described["q25"])
    is_high = described["q97.5"] - median > _LONG * (described["q75"] - median)
    return np.asarray(np.isfinite(described["pareto_k"]) | (is_low & is_high))


def _too_high(sides: Sequence[Floats], ess: float) -> float:
    if far := [k for side in sides if (k := pareto_k(side, ess)) > _HEAVY]:
        return max(far)
    broad = [k for side in sides if (k := pareto_k(side, 0)) > _NO_VARIANCE] if len(sides) == 2 else []
    return max(broad) if len(broad) == 2 else math.nan


def pareto_k(ordered: Floats, ess: float) -> float:
    """Return the shape of the upper tail of sorted draws, by Zhang and Stephens's fit, or NaN if it is mostly ties."""
    size = len(ordered)
    # The fewer the effective draws, the more of them make up the tail.
    length = int(3 * size / math.sqrt(ess)) if ess > 225 else size // 5
    tail = ordered[-length:] - ordered[-length - 1]
    quartile = tail[int(length / 4 + 0.5) - 1]
    # A chain that rejects a move repeats a draw, but most draws of a discrete tail are repeats.
    if quartile <= 0 or np.count_nonzero(np.diff(tail)) < length / 4:
        return math.nan
    points = 30 + int(math.sqrt(length))
    rates = 1 / tail[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    likelihoods = length * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(likelihoods - likelihoods.max()))
    return float((np.log1p(-rate * tail).sum() + _PRIOR_DRAWS * _PRIOR_K) / (length + _PRIOR_DRAWS))


def remarks(labels: Sequence[str], shapes: Floats) -> Iterator[Notice]:
    """`shapes` is NaN for the columns that are not to be named."""
    if count := np.count_nonzero(np.isfinite(shapes)):
        worst = np.argsort(-shapes, kind="stable")[:count]
        k = shapes[worst[0]]
        yield Notice(
            code="heavy_tail",
            message=f"The tails of {listed((labels[i] for i in worst), 5)} are so heavy (Pareto k up to {k:.2f}) that "
            "a mean converges very slowly, if it exists. Do not trust mean, mcse_mean or sd there: use the median and "
            "quantiles, or tighten the priors.",
        )
