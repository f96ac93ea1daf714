"""Pareto-smoothed importance sampling for leave-one-out, on whole arrays of [observation, draw]."""

import math

import numpy as np

from stanserve_modelling.outputs.layout import Floats

# A logarithm costs far more than a product, so one is taken of this many factors.
_FACTORS = 16
_PRIOR_WEIGHT, _PRIOR_K = 10, 0.5


@np.errstate(all="ignore")
def leave_one_out(log_lik: Floats, efficiency: float) -> tuple[Floats, Floats, Floats]:
    """Return each observation's log predictive density when it is left out, that without smoothing, and Pareto k."""
    count, size = log_lik.shape[1], _tail_size(log_lik.shape[1], efficiency)
    parted = np.partition(log_lik, size, axis=1)
    lowest = np.sort(parted[:, : size + 1], axis=1)
    least = lowest[:, :1]
    ratios = least - lowest[:, ::-1]
    smoothed, k = _smoothed(ratios)
    rest = least - parted[:, size:]
    body = np.exp(rest, out=rest).sum(axis=1)
    # Outside the tail, a weight times its likelihood is the same in every draw.
    gains = smoothed - ratios[:, 1:]
    top = np.maximum(gains.max(axis=1), 0)
    total = top + np.log((count - size) * np.exp(-top) + np.exp(gains - top[:, None]).sum(axis=1))
    density = least[:, 0] + total - np.log(body + np.exp(smoothed).sum(axis=1))
    plain = least[:, 0] + math.log(count) - np.log(body + np.exp(ratios[:, 1:]).sum(axis=1))
    is_finite = np.isfinite(log_lik.sum(axis=1))
    return np.where(is_finite, density, np.nan), plain, np.where(is_finite, k, np.inf)


@np.errstate(all="ignore")
def leave_one_out_weights(log_lik: Floats) -> Floats:
    """Return weights of draws that are about independent. They add to 1, and are equal where they cannot be found."""
    ratios = np.nan_to_num(log_lik.min(axis=1, keepdims=True) - log_lik)
    tail = np.argsort(ratios, axis=1)[:, -_tail_size(log_lik.shape[1], 1) - 1 :]
    np.put_along_axis(ratios, tail[:, 1:], _smoothed(np.take_along_axis(ratios, tail, axis=1))[0], axis=1)
    weights = np.exp(ratios - ratios.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _tail_size(count: int, efficiency: float) -> int:
    return min(int(3 * math.sqrt(count / efficiency)) if count * efficiency > 225 else count // 5, count - 1)


def _smoothed(ratios: Floats) -> tuple[Floats, Floats]:
    """Return a smoothed tail and its k, from rising log ratios that start with the cutoff and end with 0.

    A tail that is too flat to fit stays as it is, and its k is NaN.
    """
    cutoff, tail = np.exp(ratios[:, :1]), ratios[:, 1:]
    k, scale = _fit_pareto(np.exp(tail) - cutoff)
    k[tail[:, 0] == tail[:, -1]] = np.nan
    shares = np.arange(0.5, tail.shape[1]) / tail.shape[1]
    smoothed = np.log(cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * np.log1p(-shares)))
    return np.where((np.isfinite(k) & (scale > 0))[:, None], np.minimum(smoothed, 0), tail), k


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Zhang and Stephens' estimate of a generalised Pareto's shape and scale, for each sorted row."""
    count = excess.shape[1]
    points = 30 + int(math.sqrt(count))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = spacing / (3 * excess[:, int(count / 4 + 0.5) - 1, None]) + 1 / excess[:, -1:]
    shapes = _sum_of_logs(grid, excess) / count
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (grid * weights).sum(axis=1) / weights.sum(axis=1)
    k = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (count * k + _PRIOR_WEIGHT * _PRIOR_K) / (count + _PRIOR_WEIGHT), -k / rate


def _sum_of_logs(grid: Floats, excess: Floats) -> Floats:
    """Return the sum of log(1 - point * excess), as [row, point]."""
    padded = np.zeros((excess.shape[1] + -excess.shape[1] % _FACTORS, len(excess), 1))
    padded[: excess.shape[1], :, 0] = excess.T
    product = np.ones((len(padded) // _FACTORS, *grid.shape))
    for part in padded.reshape(_FACTORS, -1, len(excess), 1):
        factor = part * grid
        product *= np.subtract(1, factor, out=factor)
    total = np.log(product).sum(axis=0)
    for row in np.flatnonzero(np.isinf(total).any(axis=1)):  # The product overflowed.
        total[row] = np.log1p(-grid[row, :, None] * excess[row]).sum(axis=1)
    return np.asarray(total)
