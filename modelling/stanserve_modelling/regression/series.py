"""Places each row of ar() in its series, at a whole number of steps in time."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from stanserve_common.formulas.terms import Autoregression
from stanserve_common.problems import clip, invalid_data
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.frame import label_of
from stanserve_modelling.regression.coding.variables import Integers, Variables

# A time may be this share of a step away from its place, as a month's date is.
_LEEWAY = 0.15
_MOST_STEPS = 2**31
_DAYS_IN_A_MONTH = 365.2425 / 12


class Clock(BaseModel):
    origin: float
    step: float

    @classmethod
    def fitting(cls, times: Floats) -> Self:
        """Return the longest step that all the times keep to, or else the usual one."""
        if not len(gaps := np.diff(distinct := np.unique(times))):
            raise invalid_data("ar() needs rows at two or more times.")
        usual = float(gaps[gaps < (1 + _LEEWAY) * gaps.min()].mean())
        steps = [usual]
        if (distinct == np.round(distinct)).all() and np.abs(distinct).max() < 2**53:
            exact, months = float(np.gcd.reduce(gaps.astype(np.int64))), round(usual / _DAYS_IN_A_MONTH)
            is_calendar = months and abs(usual - months * _DAYS_IN_A_MONTH) < 2.5 and exact < gaps.min()
            steps = [*[months * _DAYS_IN_A_MONTH] * bool(is_calendar), exact]
        clocks = [cls(origin=distinct[-1], step=step) for step in steps]
        return next((clock for clock in clocks if clock.keeps(distinct).all()), clocks[0])

    def keeps(self, times: Floats) -> Any:
        steps = (times - self.origin) / self.step
        return (np.abs(steps - np.round(steps)) < _LEEWAY) & (np.abs(steps) < _MOST_STEPS)


@dataclass(frozen=True)
class Series:
    """One number for each row, which sorts by series and then by time, and whose differences are steps."""

    places: Integers

    @classmethod
    def read(cls, ar: Autoregression, variables: Variables, clock: Clock) -> Self:
        times, frame = variables.numbers(ar.time), variables.frame
        if variables.is_fitting:
            _require_elapsed_time(str(ar.time), times)
        for place in np.flatnonzero(~clock.keeps(times))[:1]:
            time = frame.columns[ar.time.text][place] if ar.time.kind == "name" else times[place]
            raise invalid_data(
                f"In row {frame.rows[place]}, {clip(str(ar.time))} is {label_of(time)}, but must be a whole number of "
                f"steps from the other times, which are {_step(ar, variables, clock)} apart. Round it to a period."
            )
        series = variables.groups(ar.group)[1] if ar.group else 0
        found = cls(4 * _MOST_STEPS * series + np.round((times - clock.origin) / clock.step).astype(np.int64))
        order = found.order
        for repeat in np.flatnonzero(np.diff(found.places[order]) == 0)[: int(variables.is_fitting)]:
            advice = "" if ar.group else f" If there are several, name their column: ar({clip(str(ar.time))}, shop)."
            first, second = frame.rows[order[repeat : repeat + 2]]
            raise invalid_data(f"Rows {first} and {second} have the same {clip(str(ar.time))} in one series.{advice}")
        if variables.is_fitting:
            _note_gaps(ar, variables, clock, steps_between(found.sorted_places[:-1], found.sorted_places[1:]))
        return found

    @functools.cached_property
    def order(self) -> Integers:
        return np.argsort(self.places, kind="stable")

    @functools.cached_property
    def sorted_places(self) -> Integers:
        return self.places[self.order]


def _require_elapsed_time(name: str, times: Floats) -> None:
    """From 202012 to 202101 would be 89 steps, over which any correlation fades."""

    def are_within(values: Floats, least: int, most: int) -> bool:
        return bool(((values >= least) & (values <= most) & (values == np.floor(values))).all())

    has_periods = are_within(times // 100, 1800, 2200) and are_within(times % 100, 1, 53)
    has_days = are_within(times // 10_000, 1800, 2200) and are_within(times // 100 % 100, 1, 12)
    if has_periods or (has_days and are_within(times % 100, 1, 31)):
        raise invalid_data(
            f"{clip(name)} holds numbers such as {times[0]:.0f}, which look like dates and would jump at each new "
            "year. For ar(), write them as 2020-03 or 2020-03-31, or count the periods from the first."
        )


def _step(ar: Autoregression, variables: Variables, clock: Clock) -> str:
    is_date = ar.time.kind == "name" and ar.time.text in variables.coding.dates
    return f"{clock.step:.4g}" + (" day" if clock.step == 1 else " days") * is_date


def _note_gaps(ar: Autoregression, variables: Variables, clock: Clock, steps: Integers) -> None:
    """One stray date makes a weekly series a daily one, and so changes what its correlation means."""
    if gaps := int((steps > 1).sum()):
        variables.note(
            f"ar[1] is the correlation over a step of {_step(ar, variables, clock)} in {clip(str(ar.time))}. It fades "
            f"over longer gaps, as before {gaps:,} of the {len(steps) + 1:,} rows. If neighbouring rows should be one "
            "step apart, as trading days are, number them and give ar() that column."
        )


def steps_between(earlier: Integers, later: Integers) -> Integers:
    """Return the steps from some places to others, or -1 where the second is not in the same series from then on."""
    steps = later - earlier
    return np.where((steps >= 0) & (steps < 2 * _MOST_STEPS), steps, -1)
