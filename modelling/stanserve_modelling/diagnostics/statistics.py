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
    ordered, order = _sorted(np.ascontiguousarray(draws, dtype=float).reshape(count, -1))
    lowest, highest = ordered[:, 0], ordered[:, -1]
    with np.errstate(all="ignore"):
        for name, share in QUANTILES.items():
            found[name] = np.where(np.isnan(highest), np.nan, quantile(ordered, share))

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
            own = slice(None) if varying.all() else varying
            tails = [np.ldexp(quantile(ordered, share), -exponent)[own] for share in (0.05, 0.95)]
            halves = _split(scaled[own])
            flat = halves.reshape(len(halves), -1)
            is_sorted = flat.shape == ordered.shape
            ranked, places = (np.ldexp(ordered, -exponent[:, None]), order) if is_sorted else _sorted(flat)
            median = (ranked[:, flat.shape[1] // 2 - 1] + ranked[:, flat.shape[1] // 2]) / 2
            normal = _scores(ranked, places).reshape(halves.shape)
            folded = _scores(*_sorted(np.abs(flat - median[:, None]))).reshape(halves.shape)
            found["r_hat"][own] = np.fmax(_r_hat(normal), _r_hat(folded))
            found["ess_bulk"][own] = _ess(normal)
            found["ess_tail"][own] = np.minimum(*(_ess((halves <= q[:, None, None]).astype(float)) for q in tails))
            found["mcse_mean"][own] = found["sd"][own] / np.sqrt(_ess(halves))
    return found


def within_rounding(lowest: Floats, highest: Floats) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        return np.asarray(highest - lowest <= _ROUNDING * np.abs(highest))


def quantile(ordered: Floats, share: float) -> Floats:
    """Of each row of sorted values."""
    below, fraction = divmod(share * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + (fraction > 0)]
    return np.where(low == high, low, low + (high * fraction - low * fraction))


def _split(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    even = np.delete(draws, half, axis=2) if draws.shape[2] % 2 else draws
    return even.reshape(len(draws), -1, half)


def _sorted(values: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Each row in order, and the places of its values in the flattened array.

    Each value carries its place in its last bits, since NumPy sorts values several times sooner than places.
    """
    count, size = values.shape
    last_bits, offsets = (1 << size.bit_length()) - 1, size * np.arange(count)[:, None]
    bits = values.view(np.int64)
    order = bits >> 63
    order &= np.iinfo(np.int64).max  # As integers, negative doubles run backwards.
    order ^= bits
    order &= ~last_bits
    order |= np.arange(size)
    order.sort(axis=1)
    order &= last_bits
    order += offsets
    ordered = values.take(order)
    # What differs only in those bits may be out of order, which a stable sort mends in about one pass.
    if len(rows := np.flatnonzero(~(ordered[:, :-1] <= ordered[:, 1:]).all(axis=1))):
        order[rows] = order.take(np.argsort(ordered[rows], axis=1, kind="stable") + offsets[rows])
        ordered[rows] = values.take(order[rows])
    return ordered, order


@functools.lru_cache(maxsize=1)
def _score_table(size: int) -> Floats:
    """The normal score of each rank from 1 to `size`, in steps of a half for ties."""
    return np.asarray(scipy.special.ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4)))


def _scores(ordered: Floats, places: NDArray[np.intp]) -> Floats:
    """Each sorted value's normal score, put in its place. Ties share their mean rank."""
    size = ordered.shape[1]
    table, scores = _score_table(size), np.empty(ordered.size)
    scores[places.ravel()] = np.tile(table[::2], len(ordered))
    repeats = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:, 1:])
    firsts, lasts = np.flatnonzero(np.diff(repeats.ravel(), append=False)).reshape(-1, 2).T
    lengths = lasts - firsts + 1
    tied = np.repeat(firsts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    scores[places.take(tied)] = np.repeat(table[2 * (firsts % size) + lengths - 1], lengths)
    return scores


def _r_hat(draws: Floats) -> Floats:
    length = draws.shape[2]
    means = draws.mean(axis=2)
    between, centred = means.var(axis=1, ddof=1), (draws - means[:, :, None]).reshape(len(draws), -1)
    within = np.vecdot(centred, centred) / (draws.shape[1] * (length - 1))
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
