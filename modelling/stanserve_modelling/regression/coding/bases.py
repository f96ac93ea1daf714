"""Functions of one variable that a fit keeps, so that new rows get the same columns: R's poly and ns."""

from typing import Any, Self

import numpy as np
import scipy
from pydantic import BaseModel

from stanserve_common.problems import clip, invalid_data
from stanserve_modelling.outputs.layout import Floats


class Polynomials(BaseModel):
    """Orthonormal on the fitted values, and kept as their three-term recurrence."""

    centre: float
    width: float
    count: int
    shifts: list[float]
    norms: list[float]

    @classmethod
    def of(cls, values: Floats, degree: int) -> Self:
        found = cls(centre=values.mean(), width=np.ptp(values), count=len(values), shifts=[], norms=[])
        x = (values - found.centre) / found.width
        before, last = np.zeros(len(x)), np.full(len(x), len(x) ** -0.5)
        for _ in range(degree):
            found.shifts.append(float(x @ last**2))
            rest = (x - found.shifts[-1]) * last - (found.norms or [0])[-1] * before
            found.norms.append(float(np.linalg.norm(rest)))
            before, last = last, rest / found.norms[-1]
        return found

    def at(self, values: Floats) -> Floats:
        x = (values - self.centre) / self.width
        columns = [np.zeros(len(x)), np.full(len(x), self.count**-0.5)]
        for shift, norm, earlier in zip(self.shifts, self.norms, [0, *self.norms], strict=False):
            columns.append(((x - shift) * columns[-1] - earlier * columns[-2]) / norm)
        return np.column_stack(columns[2:])


class Splines(BaseModel):
    """Cubic splines on a range. Outside it they go on in straight lines, or repeat."""

    start: float
    width: float
    knots: list[float]  # SciPy's, for the range taken as 0 to 1.
    coefficients: list[list[float]]  # As [B-spline, column].
    is_cyclic: bool = False

    def at(self, values: Floats) -> Floats:
        x = (values - self.start) / self.width
        spline = scipy.interpolate.BSpline(self.knots, self.coefficients, 3)
        inside = x % 1 if self.is_cyclic else np.clip(x, 0, 1)
        columns: Floats = spline(inside)
        if not self.is_cyclic and (beyond := x != inside).any():
            columns[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
        return columns

    def combined(self, weights: Floats) -> Self:
        return self.model_copy(update={"coefficients": (np.array(self.coefficients) @ weights).tolist()})


def natural_splines(values: Floats, size: int, name: str) -> Splines:
    """Return R's ns(values, df = size)."""
    start, width = values.min(), np.ptp(values)
    inner: Any = np.quantile((values - start) / width, np.arange(1, size) / size)
    for end in (0, 1):
        if (is_at_end := inner == end).any():
            if is_at_end.all():
                raise invalid_data(f"{clip(name)} has nowhere to put its knots, since most values are the same.")
            others = inner[~is_at_end]
            inner[is_at_end] += (others[np.abs(others - end).argmin()] - end) / 8  # As R moves them.
    knots = np.concatenate([[0] * 4, inner, [1] * 4])
    every = np.eye(size + 3)[:, 1:]
    bends = scipy.interpolate.BSpline(knots, every, 3)([0, 1], nu=2)
    straight_at_ends = np.linalg.qr(bends.T, mode="complete").Q[:, 2:]
    return Splines(start=start, width=width, knots=knots.tolist(), coefficients=(every @ straight_at_ends).tolist())
