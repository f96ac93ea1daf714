"""A table, coded for a formula."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from stanserve_common.formulas.terms import MEAN, Formula
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Coder, Design
from stanserve_modelling.regression.coding.frame import Frame
from stanserve_modelling.regression.coding.variables import Variables
from stanserve_modelling.regression.families.record import Outcome
from stanserve_modelling.regression.series import Series
from stanserve_modelling.regression.shape import Part, Shape


@dataclass(frozen=True)
class Linear:
    """A linear predictor: that of a parameter, or of one category against the first."""

    part: Part
    design: Design
    prefix: str  # Of its labels, such as "sigma~".
    category: int | None = None

    @property
    def labelled(self) -> Design:
        """The design under the labels that users see."""
        design, prefix = self.design, self.prefix
        blocks = [replace(block, labels=[prefix + label for label in block.labels]) for block in design.blocks]
        smooths = [replace(smooth, label=prefix + smooth.label) for smooth in design.smooths]
        return replace(design, labels=[prefix + label for label in design.labels], blocks=blocks, smooths=smooths)


@dataclass(frozen=True)
class Coded:
    shape: Shape
    variables: Variables
    linears: list[Linear]  # In the order of their coefficients.
    outcome: Outcome
    has_outcome: bool
    series: Series | None

    @property
    def frame(self) -> Frame:
        return self.variables.frame

    def first_column(self, linear: Linear) -> int:
        """Return the first of a design's columns that has a coefficient. Thresholds take the intercept's place."""
        return int(linear.part.name == MEAN and self.shape.family.domain.categories == "ordered")


def _times(on_size: Callable[[int], None], copies: int, cells: int) -> None:
    on_size(copies * cells)


def code_linears(
    formula: Formula, shape: Shape, coder: Coder, outcome: Outcome, on_size: Callable[[int], None]
) -> Iterator[Linear]:
    trials: Floats = outcome.trials
    for part in shape.parts:
        categories = outcome.levels[1:] if part.name == MEAN and shape.family.domain.categories == "unordered" else []
        copies = len(categories) or 1
        design = coder.design(
            formula.predictors[part.name], part.name, trials, functools.partial(_times, on_size, copies)
        )
        yield from (Linear(part, design, f"{level}~", place) for place, level in enumerate(categories, 1))
        if not categories:
            yield Linear(part, design, "" if part.name == MEAN else f"{part.name}~")
