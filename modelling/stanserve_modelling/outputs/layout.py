"""Where each element of each variable sits among a fit's columns."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from stanserve_common.shapes import Shape

Floats = NDArray[np.float64]
Coordinate = str | int | float


class Axis(BaseModel):
    name: str
    values: list[Coordinate] | None = None


class Variable(BaseModel):
    name: str
    shape: Shape = Field(default_factory=Shape)
    # A sampler statistic describes the algorithm, as lp__ does; `derived` is any output but a parameter.
    role: Literal["statistic", "parameter", "derived"]
    # How many unconstrained values make up a parameter: one fewer than its size for a simplex.
    degrees_of_freedom: int = 0
    # Whether any value is NaN, as even an int is in a draw whose generated quantities failed.
    has_gaps: bool = False
    is_hidden: bool = False  # Whether it only serves the sampler.
    axes: list[Axis] = []  # Empty unless the job named them.
    has_plain_labels: bool = False  # Whether its labels are its coordinates alone, as a formula's are.

    def column_names(self) -> list[str]:
        return list(self.shape.column_names(self.name))

    def column_labels(self) -> list[str]:
        """Return what people call the columns, which without coordinates is their names."""
        if self.has_plain_labels:
            return list(map(str, self.axes[0].values or ()))
        return list(self.shape.column_names(self.name, [axis.values for axis in self.axes]))


class Layout(BaseModel):
    """Rows run through chain 1's saved warmup, then its draws, then chain 2's, and so on."""

    format_version: Literal[1, 2] = 2
    chains: int
    warmup: int
    draws: int
    variables: list[Variable]
    # Parameters of size 0 that the job did not keep. A fit can be used without them.
    empty_parameters: list[Variable] = []

    @property
    def rows(self) -> int:
        return self.chains * (self.warmup + self.draws)

    @property
    def width(self) -> int:
        return sum(variable.shape.width for variable in self.variables)

    @property
    def size(self) -> int:
        """The bytes of all the draws."""
        return 8 * self.rows * self.width

    def spans(self) -> dict[str, range]:
        """The columns of each variable."""
        spans, start = {}, 0
        for variable in self.variables:
            spans[variable.name] = range(start, start := start + variable.shape.width)
        return spans
