"""Posterior summaries for many columns at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as ArviZ computes them.
Arrays are [column, chain, draw]. An undefined statistic is NaN.
"""

import functools

import numpy as np
from scipy import fft, special

from stanserve_core.results.transposer import Floats

QUANTILES = {"q2.5": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q97.5": 0.975}
NAMES = ("mean", "mcse_mean", "sd", *QUANTILES, "ess_bulk", "ess_tail", "r_hat")
FEWEST_DRAWS = 4
# A correlation matrix's diagonal wobbles by this much, and is constant all the same.
_ROUNDING = 8 * np.finfo(float).eps


def describe(draws: Floats) -> dict[str, Floats]:
    count, _, length = draws.shape
    found = {name: np.full(count, np.nan) for name in NAMES}
    ordered = np.sort(draws.reshape(count, -1), axis=1)
    lowest, highest = ordered[:, 0], ordered[:, -1]
    with np.errstate(all="ignore"):
        for name, share in QUANTILES.items():
            found[name] = np.where(np.isnan(highest), np.nan, _quantile(ordered, share))

        # Scaling by a power of two is exact, and keeps the squares of 1e-200 and 1e200 in range.
        finite = np.isfinite(lowest) & np.isfinite(highest)
        _, exponent = np.frexp(np.where(finite, np.maximum(-lowest, highest), 1))
        scaled = np.ldexp(draws, -exponent[:, None, None])
        mean = np.where(lowest == highest, lowest, np.ldexp(scaled.mean(axis=(1, 2)), exponent))
        found["mean"] = np.where(finite, mean, np.nan)
        if ordered.shape[1] > 1:
            sd = np.where(lowest == highest, 0, np.ldexp(scaled.std(axis=(1, 2), ddof=1), exponent))
            found["sd"] = np.where(finite, sd, np.nan)

        varying = finite & ~within_rounding(lowest, highest)
        if length >= FEWEST_DRAWS and varying.any():
            tails = [np.ldexp(_quantile(ordered, share), -exponent)[varying] for share in (0.05, 0.95)]
            halves = _split(scaled[varying])
            normal, median = _normal_scores(halves)
            folded, _ = _normal_scores(np.abs(halves - median[:, None, None]))
            found["r_hat"][varying] = np.fmax(_r_hat(normal), _r_hat(folded))
            found["ess_bulk"][varying] = _ess(normal)
            found["ess_tail"][varying] = np.minimum(*(_ess((halves <= q[:, None, None]).astype(float)) for q in tails))
            found["mcse_mean"][varying] = found["sd"][varying] / np.sqrt(_ess(halves))
    return found


def within_rounding(lowest: Floats, highest: Floats) -> np.typing.NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        return np.asarray(highest - lowest <= _ROUNDING * np.abs(highest))


def ebfmi(energy: Floats) -> Floats:
    """For each chain of [chain, draw], how much of the energy's spread one transition covers."""
    with np.errstate(all="ignore"):
        spread = np.square(energy - energy.mean(axis=1, keepdims=True)).sum(axis=1)
        return np.asarray(np.square(np.diff(energy, axis=1)).sum(axis=1) / spread)


def _quantile(ordered: Floats, share: float) -> Floats:
    below, fraction = divmod(share * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + (fraction > 0)]
    return np.where(low == high, low, low + (high * fraction - low * fraction))


def _split(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    return np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)


@functools.lru_cache(maxsize=1)
def _score_table(size: int) -> Floats:
    """The normal score of each rank from 1 to `size`, in steps of a half for ties."""
    return np.asarray(special.ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4)))


def _normal_scores(draws: Floats) -> tuple[Floats, Floats]:
    """The draws' rank-normalised values, and their medians."""
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    order = np.argsort(flat, axis=1)
    order += size * np.arange(len(flat))[:, None]
    ordered = flat.take(order)

    starts_tie = np.ones(flat.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts_tie[:, 1:])
    starts = np.flatnonzero(starts_tie)
    lengths = np.diff(starts, append=flat.size)
    scores = np.empty(flat.size)
    scores[order.ravel()] = _score_table(size).take(2 * (starts % size) + lengths - 1).repeat(lengths)
    return scores.reshape(draws.shape), (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2


def _r_hat(draws: Floats) -> Floats:
    length = draws.shape[2]
    between = draws.mean(axis=2).var(axis=1, ddof=1)
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(between / within + (length - 1) / length))


def _ess(draws: Floats) -> Floats:
    count, chains, length = draws.shape
    means = draws.mean(axis=2)
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(draws - means[:, :, None], padded, axis=2).view(np.float64)
    squares = np.einsum("ijk,ijk->ik", spectra, spectra)
    covariance = fft.irfft(squares[:, ::2] + squares[:, 1::2], padded)[:, :length] / (chains * length)
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1

    # Geyer's initial monotone sequence: sum pairs of lags until one pair is not positive.
    last = max(0, (length - 3) // 2)
    pairs = correlation[:, 0 : 2 * last + 1 : 2] + correlation[:, 1 : 2 * last + 2 : 2]
    ends = pairs <= 0
    ends[:, last] = True
    end, each = ends.argmax(axis=1), np.arange(count)
    summed = np.where(np.arange(last + 1) < end[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    closing = correlation[each, 2 * end]
    closing = np.where((closing > 0) | (pairs[each, end] >= 0), closing, 0)
    size = chains * length
    time = np.maximum(2 * summed - 1 + closing, 1 / np.log10(size))
    return np.asarray(np.where(total[:, 0] > 0, size / time, size))
