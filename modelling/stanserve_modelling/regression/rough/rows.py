"""One linear predictor's design, with an outcome, as arrays that run over the rows."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.coding.variables import Integers


@dataclass(frozen=True)
class Rows:
    x: Floats
    wiggles: Floats  # The penalised columns of all the smooths.
    z: Floats  # The columns of all the blocks.
    level: Integers  # In each block.
    offsets: Floats
    y: Floats
    trials: Floats
    weights: Floats

    @classmethod
    def of(cls, design: Design, y: Floats, trials: Floats, weights: Floats) -> Self:
        none = np.empty((len(y), 0))
        wiggles = np.column_stack([none, *(smooth.x for smooth in design.smooths)])
        z = np.column_stack([none, *(block.values for block in design.blocks)])
        level = np.column_stack([none.astype(np.int64), *(block.level for block in design.blocks)])
        return cls(design.x, wiggles, z, level, design.offsets, y, trials, weights)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any] | slice) -> "Rows":
        return Rows(*(getattr(self, each.name)[rows] for each in fields(self)))

    def centred(self, centres: Floats) -> "Rows":
        """Take so much of the intercept's column off each of x's. Once rows are rotated, that is not all ones."""
        if not centres.any():
            return self
        x = np.multiply(self.x[:, :1], centres, out=np.empty_like(self.x))
        return replace(self, x=np.subtract(self.x, x, out=x))

    def shifted(self, design: Design, shifts: Floats) -> "Rows":
        """Take so much of each block's first column off its others."""
        widths = [len(block.labels) for block in design.blocks]
        firsts = np.repeat(np.cumsum(widths, dtype=int) - widths, widths).astype(int)
        return replace(self, z=self.z - self.z[:, firsts] * shifts) if shifts.any() else self

    def effects_matrix(self, design: Design) -> Any:
        """Return the sparse design of the groups' effects, which run by block, then column, then level."""
        blocks = [(place, len(block.level_labels)) for place, block in enumerate(design.blocks) for _ in block.labels]
        starts = np.cumsum([0, *(count for _, count in blocks)])
        places = self.level[:, [place for place, _ in blocks]] + starts[:-1]
        rows = np.arange(len(self) + 1) * len(blocks)
        return scipy.sparse.csr_array((self.z.ravel(), places.ravel(), rows), shape=(len(self), starts[-1]))
