"""The survival curve of outcomes that are censored in any way, and how far their hazard is from a model's."""

import numpy as np
import scipy.special
from numpy.typing import NDArray

from stanserve_modelling.outputs.layout import Floats

_MOST_STEPS, _TOLERANCE = 5000, 1e-8
# The share of the events by the end of each stage. Families differ most at the ends, so those stages are short.
STAGES = (0.04, 0.3, 0.8, 1)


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


def hazard_deviance(shares: Floats, is_event: NDArray[np.bool_]) -> Floats:
    """Compare the events in each of a few stages with those that the rows at risk should have had, in each draw.

    `shares` is each row's chance of an event by its own time, as [row, draw]. Under the draw that made the data, the
    result is about chi-squared with a degree of freedom for each stage, however the rows were censored.
    """
    hazards = -np.log1p(-np.clip(shares, 0, 1 - 1e-16))
    events = hazards[is_event]
    ends = np.quantile(events, STAGES, axis=0, method="lower")
    ends[-1] = np.inf
    observed = np.diff([(events <= end).sum(axis=0) for end in ends], axis=0, prepend=0)
    expected = np.diff([np.minimum(hazards, end).sum(axis=0) for end in ends], axis=0, prepend=0)
    return np.asarray(2 * scipy.special.kl_div(observed, expected).sum(axis=0))
