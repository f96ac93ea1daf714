"""Times several sides in turn, checks that they agree, and prints the tables."""

import os
import statistics
import time
from dataclasses import dataclass

US = "stanserve"
# Of the difference between two means. Among a million comparisons, chance exceeds this once in 500 runs.
_MOST_STANDARD_ERRORS = 6


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    ess: float


def timed(action, *arguments, **options):
    started = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - started, result


def assert_agree(ours, theirs, who):
    """Times are only worth comparing for the same posterior. lp__ may differ by a constant."""
    names = theirs.keys() - {"lp__"}
    assert names and names <= ours.keys(), f"{who} has other variables"
    for name in names:
        one, other = ours[name], theirs[name]
        allowed = _MOST_STANDARD_ERRORS * (one.error**2 + other.error**2) ** 0.5
        assert abs(one.mean - other.mean) <= max(allowed, 1e-12), f"{who} disagrees on {name}: {other}, not {one}"


def alternate(sides, rounds, action):
    """Each side's seconds and result in each round. The first side is ours, and who starts a round rotates.

    `action(side, round)` is timed, and gives a list of fits.
    """
    runs = {side.name: [] for side in sides}
    for number in range(rounds):
        for side in sides[number % len(sides) :] + sides[: number % len(sides)]:
            os.sync()  # No side pays for what the one before left unwritten.
            runs[side.name].append(timed(action, side, number))
        for side in sides[1:]:
            for ours, theirs in zip(runs[sides[0].name][-1][1], runs[side.name][-1][1], strict=True):
                if False not in (ours.converged, theirs.converged):  # Otherwise the standard errors mean little.
                    assert_agree(ours.posterior, theirs.posterior, side.name)
    return runs


def measured(runs, measure=lambda seconds, fits: seconds):
    return {name: [measure(*run) for run in own] for name, own in runs.items()}


def ratio(values, peer, ours=US):
    return statistics.median(values[ours]) / statistics.median(values[peer])


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 10 else f"{value:#.2g}"


def spread(values):
    """The median and the range."""
    ends = f" ({figure(min(values))}-{figure(max(values))})" if len(values) > 1 else ""
    return figure(statistics.median(values)) + ends


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


class Table:
    """A column for each side. A peer's cell ends in our median divided by its own."""

    def __init__(self, title, peers):
        self._peers = [peer.name for peer in peers]
        heading(title, "runs", US, *self._peers)

    def add(self, work, values, scale=1):
        def cell(name):
            return spread([scale * value for value in values[name]])

        peers = [f"{cell(name)}: **{figure(ratio(values, name))}**" if name in values else "" for name in self._peers]
        line(work, len(values[US]), cell(US), *peers)
