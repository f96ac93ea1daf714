"""Posterior summaries for many columns at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). The tail ESS is the smaller of
those at the 5% and 95% quantiles, as in R's posterior package; ArviZ 1 uses 5.5% and 94.5%.
Arrays are [column, chain, draw]. An undefined statistic is NaN.
"""

import functools

import numpy as np
import scipy  # Its modules load on first use, so an API goes without them.
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stanserve_modelling.outputs.layout import Floats

QUANTILES = {"q2.5": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q97.5": 0.975}
NAMES = ("mean", "mcse_mean", "sd", *QUANTILES, "ess_bulk", "ess_tail", "r_hat")
FEWEST_DRAWS = 4
_FIRST_LAGS = 24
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
            normal, folded = _normal_scores(halves)
            found["r_hat"][varying] = np.fmax(_r_hat(normal), _r_hat(folded))
            found["ess_bulk"][varying] = _ess(normal)
            found["ess_tail"][varying] = np.minimum(*(_ess((halves <= q[:, None, None]).astype(float)) for q in tails))
            found["mcse_mean"][varying] = found["sd"][varying] / np.sqrt(_ess(halves))
    return found


def within_rounding(lowest: Floats, highest: Floats) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        return np.asarray(highest - lowest <= _ROUNDING * np.abs(highest))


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
    return np.asarray(scipy.special.ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4)))


def _normal_scores(draws: Floats) -> tuple[Floats, Floats]:
    """The rank-normalised values of the draws, and of their distances from their median."""
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    offsets = size * np.arange(len(flat))[:, None]
    order = np.argsort(flat, axis=1) + offsets
    ordered = flat.take(order)

    # Outwards from the median, the distances form two ascending runs, which a stable sort only has to merge.
    outwards = np.concatenate([np.arange(size // 2)[::-1], np.arange(size // 2, size)])
    median = (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2
    distances = np.abs(ordered.take(outwards, axis=1) - median[:, None])
    merged = np.argsort(distances, axis=1, kind="stable") + offsets
    folded = _scores(distances.take(merged), order.take(outwards, axis=1).take(merged))
    return _scores(ordered, order).reshape(draws.shape), folded.reshape(draws.shape)


def _scores(ordered: Floats, places: NDArray[np.intp]) -> Floats:
    """Each sorted value's normal score, put in its place. Ties share their mean rank."""
    count, size = ordered.shape
    starts_tie = np.ones(ordered.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts_tie[:, 1:])
    starts = np.flatnonzero(starts_tie)
    lengths = np.diff(starts, append=ordered.size)
    below = np.tile(np.arange(size), count).take(starts)
    scores = np.empty(ordered.size)
    scores[places.ravel()] = _score_table(size).take(2 * below + lengths - 1).take(starts_tie.cumsum() - 1)
    return scores


def _r_hat(draws: Floats) -> Floats:
    length = draws.shape[2]
    between = draws.mean(axis=2).var(axis=1, ddof=1)
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(between / within + (length - 1) / length))


def _ess(draws: Floats) -> Floats:
    """Most columns are settled by their first few lags, which cost a fraction of a Fourier transform."""
    count, chains, length = draws.shape
    means = draws.mean(axis=2, keepdims=True)
    between = means.var(axis=1, ddof=1)
    lags = min(_FIRST_LAGS, length)
    padded = np.zeros((count, chains, length + lags))
    centred = np.subtract(draws, means, out=padded[:, :, :length])
    shifted = sliding_window_view(padded.reshape(count, -1), chains * (length + lags) - lags + 1, axis=1)
    ess, unsettled = _geyer(np.vecdot(shifted, shifted[:, :1]), between, chains, length)
    if unsettled.any():
        ess[unsettled], _ = _geyer(_lagged_products(centred[unsettled]), between[unsettled], chains, length)
    return ess


def _lagged_products(centred: Floats) -> Floats:
    """For each column and every lag, the sum over chains and draws."""
    length = centred.shape[2]
    padded = scipy.fft.next_fast_len(2 * length, real=True)
    spectra = scipy.fft.rfft(centred, padded, axis=2).view(np.float64)
    squares = np.einsum("ijk,ijk->ik", spectra, spectra)
    return np.asarray(scipy.fft.irfft(squares[:, ::2] + squares[:, 1::2], padded)[:, :length])


def _geyer(products: Floats, between: Floats, chains: int, length: int) -> tuple[Floats, NDArray[np.bool_]]:
    """The effective sample size by the initial monotone sequence, and whether it needs more lags than given."""
    size = chains * length
    covariance = products / size
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + between
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1

    # Sum pairs of lags until one pair is not positive.
    possible = max(0, (length - 3) // 2)
    last = min(possible, products.shape[1] // 2 - 1)
    pairs = correlation[:, 0 : 2 * last + 1 : 2] + correlation[:, 1 : 2 * last + 2 : 2]
    ends = pairs <= 0
    unsettled = np.asarray(~ends.any(axis=1) & (last < possible))
    ends[:, last] = True
    end, each = ends.argmax(axis=1), np.arange(len(products))
    summed = np.where(np.arange(last + 1) < end[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    closing = correlation[each, 2 * end]
    closing = np.where((closing > 0) | (pairs[each, end] >= 0), closing, 0)
    time = np.maximum(2 * summed - 1 + closing, 1 / np.log10(size))
    return np.asarray(np.where(total[:, 0] > 0, size / time, size)), unsettled
