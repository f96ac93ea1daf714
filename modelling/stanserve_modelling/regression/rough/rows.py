"""One linear predictor's design, with an outcome, as arrays that run over the rows."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.spreads import stretches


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
        def beside(parts: list[NDArray[Any]], kind: type) -> Any:
            """Each column is contiguous, as in x."""
            return np.concatenate([np.empty((0, len(y)), dtype=kind), *(part.T for part in parts)]).T

        wiggles = beside([smooth.x for smooth in design.smooths], float)
        z = beside([block.values for block in design.blocks], float)
        level = beside([block.level[:, None] for block in design.blocks], np.int64)
        return cls(design.x, wiggles, z, level, design.offsets, y, trials, weights)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any] | slice) -> "Rows":
        return Rows(*(getattr(self, each.name)[rows] for each in fields(self)))

    def centred(self, centres: Floats, *, in_place: bool = False) -> "Rows":
        """Take so much of the intercept's column off each of x's. Once rows are rotated, that is not all ones."""
        x = self.x if in_place else np.empty(self.x.shape, order="F")
        for own in stretches(*x.shape):
            np.subtract(self.x[own], (centres[:, None] * self.x[own, 0]).T, out=x[own])
        return replace(self, x=x)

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
        kind = np.int32 if places.size < 2**31 else np.int64
        places, rows = places.astype(kind, order="C"), np.arange(len(self) + 1, dtype=kind) * len(blocks)
        return scipy.sparse.csr_array((self.z.ravel(), places.ravel(), rows), shape=(len(self), starts[-1]))
