"""Codes a smooth term: one curve, or one for each level of its `by`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanserve_common.formulas.smooths import Smooth
from stanserve_common.problems import clip
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.penalised import USUAL_K, free_columns, smooth_splines, usual_period
from stanserve_modelling.regression.coding.variables import Variables


@dataclass(frozen=True)
class Wiggles:
    """A smooth's penalised columns, whose coefficients are independent and normal, with one standard deviation."""

    label: str
    x: Floats  # As [row, column].


@dataclass(frozen=True)
class Curve:
    term: str
    free: dict[str, Floats]  # The columns that are not penalised, by label.
    wiggles: Wiggles


def most_columns(smooth: Smooth, variables: Variables) -> int:
    count = len(variables.levels(smooth.by)) if smooth.by and variables.is_factor(smooth.by) else 1
    return count * (smooth.k or USUAL_K)


def curves(smooth: Smooth, variables: Variables, prefix: str) -> Iterator[Curve]:
    """`prefix` tells its splines from those of another parameter's smooths."""
    values, known, free = variables.numbers(smooth.variable), variables.coding.splines, free_columns(smooth)
    # As in mgcv, a curve is centred, unless it is the coefficient of a number.
    is_centred = smooth.by is None or variables.is_factor(smooth.by)
    for label, by in _multipliers(smooth, variables):
        own = by != 0
        if prefix + label not in known:
            period = _period(smooth, values, variables)
            known[prefix + label] = smooth_splines(smooth, label, values[own], by[own], period, len(values))
        inside = known[prefix + label].at(values[own]) * by[own, None]
        columns = np.zeros((len(values), inside.shape[1]), order="F")
        columns[own] = inside
        largest = np.abs(columns).max(axis=1)
        variables.frame.require(largest < 1e100, label, largest, "below 1e100")
        parts = {f"{label}[{('constant', 'linear')[place]}]": columns[:, place] for place in range(is_centred, free)}
        yield Curve(smooth.term, parts, Wiggles(label, columns[:, free:]))


def _multipliers(smooth: Smooth, variables: Variables) -> Iterator[tuple[str, Floats]]:
    if smooth.by is None:
        yield smooth.term, np.ones(len(variables.frame))
    elif variables.is_factor(smooth.by):
        for place, level in enumerate(variables.levels(smooth.by)):
            yield f"{smooth.term}[{level}]", (variables.codes(smooth.by) == place).astype(float)
    else:
        by = variables.numbers(smooth.by)
        if variables.is_fitting and not by.any():
            variables.frame.require(by != 0, str(smooth.by), by, f"other than 0 in some rows, for {clip(smooth.term)}")
        yield smooth.term, by


def _period(smooth: Smooth, values: Floats, variables: Variables) -> float | None:
    if smooth.basis != "cc" or smooth.period:
        return smooth.period
    period = usual_period(values)
    variables.note(
        f"{clip(smooth.label)} repeats every {period:g}, its range and one step. To change that, give `period`."
    )
    return period
