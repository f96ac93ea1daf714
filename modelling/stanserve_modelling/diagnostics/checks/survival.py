"""The survival curve of outcomes that are censored in any way."""

import numpy as np

from stanserve_modelling.outputs.layout import Floats

_MOST_STEPS, _TOLERANCE = 5000, 1e-8


def survival(y: Floats, censored: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return times, and the share that is above each. `censored` has each row's interval, or NaN.

    This is Turnbull's estimate, which under right-censoring alone is Kaplan and Meier's.
    """
    is_exact = np.isnan(censored[:, 0])
    lower, upper = np.where(is_exact, np.nextafter(y, -np.inf), censored[:, 0]), np.where(is_exact, y, censored[:, 1])
    times = np.unique(upper)
    first, last = times.searchsorted(lower, "right"), times.searchsorted(upper, "right")
    masses, size = np.full(len(times), 1 / len(times)), len(times) + 1
    for _ in range(_MOST_STEPS):
        totals = np.append(0, masses.cumsum())
        claims = weights / weights.sum() / np.maximum(totals[last] - totals[first], 1e-15)
        before, masses = (
            masses,
            masses * (np.bincount(first, claims, size) - np.bincount(last, claims, size)).cumsum()[:-1],
        )
        if np.abs(masses - before).sum() < _TOLERANCE:
            break
    is_finite = np.isfinite(times)
    return times[is_finite], (1 - masses.cumsum())[is_finite]
