"""How long a try draws. The chains are only ever judged at lengths that are fixed in advance."""

import math
from collections.abc import Iterator

from stanserve_core.options.metrics import OWN_METRICS
from stanserve_core.options.sample import SampleOptions
from stanserve_modelling.diagnostics.verdict import MAX_R_HAT, Symptoms, Verdict, needed_ess

# Fewer draws than this a chain would too often miss the rare divergences that reveal a biased fit.
_FEWEST_DRAWS = 250
_GROWTH = 1.25
# An estimate from a short run is rough, so no step goes further than this.
_LONGEST_LEAP = 8
# Among so many columns, the largest R-hat of well-mixed chains often passes the limit by chance, and seldom passes
# this. Its excess over 1 falls in proportion to the length.
_MANY_COLUMNS, _CHANCE_R_HAT, _LONGER = 1000, 1.016, 1.5


def _lengths(options: SampleOptions) -> Iterator[int]:
    draws = _FEWEST_DRAWS
    while draws * options.thin < options.iter_sampling:
        yield draws * options.thin
        draws = math.ceil(draws * _GROWTH)
    yield options.iter_sampling


def _at_least(options: SampleOptions, wanted: float) -> int:
    return next((length for length in _lengths(options) if length >= wanted), options.iter_sampling)


def first_length(options: SampleOptions, done: int = 0) -> int:
    """Return the iterations at which chains that have done so many are first judged."""
    if options.target_ess is None:
        return options.iter_sampling
    # The log density is judged too, and it never has more effective draws than draws.
    return _at_least(options, max(done, options.target_ess / options.chains * options.thin))


def next_length(options: SampleOptions, length: int, symptoms: Symptoms) -> int | None:
    """Return the iterations at which to judge the chains next, or None to stop."""
    if (
        options.target_ess is None
        or length >= options.iter_sampling
        or symptoms.has_separate_modes
        or symptoms.is_stuck
    ):
        return None
    shortfall = needed_ess(options.chains, options.target_ess) / (symptoms.ess or math.inf)
    if shortfall <= 1 and (symptoms.r_hat or 1) < MAX_R_HAT:
        return None
    return _at_least(options, max(length + 1, length * min(shortfall, _LONGEST_LEAP)))


def length_against_chance(options: SampleOptions, length: int, verdict: Verdict, columns: int) -> int | None:
    """Return a greater length, once, if all that fails is an R-hat that chance explains among so many columns.

    The limit stays as it is, and every draw is kept, so a column that truly disagrees still fails.
    """
    is_marginal = [each.code for each in verdict.failures] == ["high_r_hat"] and columns >= _MANY_COLUMNS
    is_allowed = options.metric in OWN_METRICS and options.effort >= _LONGER and length == options.iter_sampling
    return (
        int(length * _LONGER) if is_marginal and is_allowed and (verdict.symptoms.r_hat or 1) < _CHANCE_R_HAT else None
    )
