"""Places each row of ar() in its series, at a whole number of steps in time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from stanserve_common.formulas.terms import Autoregression
from stanserve_common.problems import clip, invalid_data
from stanserve_modelling.outputs.layout import Floats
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
        rule = f"a whole number of steps from the other times, which are {clock.step:.4g} apart. Round it to a period"
        frame.require(clock.keeps(times), str(ar.time), times, rule)
        series = variables.groups(ar.group)[1] if ar.group else 0
        found = cls(4 * _MOST_STEPS * series + np.round((times - clock.origin) / clock.step).astype(np.int64))
        order = found.order
        for repeat in np.flatnonzero(np.diff(found.places[order]) == 0)[: int(variables.is_fitting)]:
            advice = "" if ar.group else f" If there are several, name their column: ar({clip(str(ar.time))}, shop)."
            first, second = frame.rows[order[repeat : repeat + 2]]
            raise invalid_data(f"Rows {first} and {second} have the same {clip(str(ar.time))} in one series.{advice}")
        return found

    @property
    def order(self) -> Integers:
        return np.argsort(self.places, kind="stable")


def steps_between(earlier: Integers, later: Integers) -> Integers:
    """Return the steps from some places to others, or -1 where the second is not in the same series from then on."""
    steps = later - earlier
    return np.where((steps >= 0) & (steps < 2 * _MOST_STEPS), steps, -1)
