"""The decisions of our own warmup that need all the chains: when it ends, and which chains start again."""

import functools
from collections.abc import Sequence

from stanserve_worker.chains.events import Window

# The lengths that warmup may have, unless the request gives one.
LENGTHS = (100, 150, 220, 320, 470, 700, 1000)
MOST_RESTARTS = 6
# From this far below, a chain only creeps along a cliff, however fast its density rises.
_CLIFF = 1e6
_EARLY_REFITS = (4, 8, 12, 18, 26, 37, 53)


def last_refit(length: int) -> int:
    """Return the iteration after which only the step size is tuned."""
    return length - min(50, length // 4)


@functools.lru_cache(64)
def refits(length: int | None) -> tuple[int, ...]:
    """Return the iterations after which the metric is fitted. A warmup that settles early follows a longer one's."""
    last = last_refit(length or LENGTHS[-1])
    usual = [*_EARLY_REFITS, *map(last_refit, LENGTHS)]
    while usual[-1] < last:
        usual.append(usual[-1] * 3 // 2)
    return (*(each for each in usual if 1.2 * each <= last), last) if last >= _EARLY_REFITS[0] else ()


def checks(length: int | None) -> list[tuple[int, int]]:
    """Return the iterations at which the chains are compared, each with the length of a warmup that settles there."""
    return [(last_refit(each), each) for each in LENGTHS if last_refit(each) in refits(length)]


def has_settled(windows: Sequence[Window]) -> bool:
    """Say whether more warmup is unlikely to repay its cost, for every chain."""
    return all(
        abs(window.rise) <= 1.5 * window.spread + 1 and window.gain < 1.2 and window.ess >= 10 for window in windows
    )


def thinning(windows: Sequence[Window]) -> int:
    """Return how many iterations each draw should take, so that slow chains still give enough effective ones."""
    rate = sum(window.ess for window in windows) / max(1, sum(window.draws for window in windows))
    return 1 if not windows or rate >= 0.2 else 2 if rate >= 0.16 else 3


def stranded(windows: Sequence[Window], parameters: int) -> list[int]:
    """Return the places of the chains that are stuck where the posterior has next to no mass.

    Density alone cannot tell: a low, wide mode may hold as much as a tall, narrow one. So a chain must also be far
    below in density times volume, which estimates the mass around it.
    """
    margin = 25 + parameters / 2
    best = max(windows, key=lambda window: window.log_density + window.log_volume)

    def is_stranded(window: Window) -> bool:
        gap = best.log_density - window.log_density
        is_catching_up = gap < min(2 * window.rise, _CLIFF)
        return min(gap, gap + best.log_volume - window.log_volume) > margin and not is_catching_up

    return [place for place, window in enumerate(windows) if is_stranded(window)]
