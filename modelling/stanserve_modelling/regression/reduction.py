"""Replaces a regression's rows by fewer that have the same likelihood, where its family allows that."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression import families
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.families import Family, Outcome


@dataclass(frozen=True)
class Rows:
    """What the Stan program reads for each row. Every array's first axis runs over the rows."""

    x: Floats
    z: Floats  # The columns of all the blocks.
    level: Integers  # In each block.
    offsets: Floats
    y: Floats
    trials: Floats

    @classmethod
    def of(cls, design: Design, centres: Floats, outcome: Outcome) -> Self:
        none = np.empty((len(design.x), 0), dtype=np.int64)
        z = np.column_stack([none.astype(float), *(block.values for block in design.blocks)])
        level = np.column_stack([none, *(block.level for block in design.blocks)])
        return cls(design.x - centres, z, level, design.offsets, outcome.y, outcome.trials)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any] | slice) -> "Rows":
        return Rows(*(getattr(self, each.name)[rows] for each in fields(self)))

    def followed_by(self, other: "Rows") -> "Rows":
        return Rows(*(np.concatenate([getattr(self, each.name), getattr(other, each.name)]) for each in fields(self)))

    def effects_matrix(self, design: Design) -> Any:
        """Return the sparse design of the groups' effects, which run by block, then column, then level."""
        blocks = [(place, len(block.level_labels)) for place, block in enumerate(design.blocks) for _ in block.labels]
        starts = np.cumsum([0, *(count for _, count in blocks)])
        places = self.level[:, [place for place, _ in blocks]] + starts[:-1]
        rows = np.arange(len(self) + 1) * len(blocks)
        return scipy.sparse.csr_array((self.z.ravel(), places.ravel(), rows), shape=(len(self), starts[-1]))


def reduce(rows: Rows, family: Family) -> Rows:
    if not len(rows) or family in ("student", "negbinomial"):
        return rows
    if family == "gaussian":
        cell = _cells(rows.level.T, len(rows))
        return rows if cell is None else _rotated(rows, cell)
    cell = _cells(
        [*rows.x.T, *rows.z.T, *rows.level.T, *([rows.offsets] if family in families.TRIALS else [])], len(rows)
    )
    return rows if cell is None or max(rows.y.sum(), rows.trials.sum()) >= 2**31 else _added_up(rows, cell, family)


def _cells(columns: Iterable[NDArray[Any]], count: int) -> Integers | None:
    """Number the rows so that those that agree in all the columns share a number, unless few of them do."""
    cell = np.zeros(count, dtype=np.int64)
    for column in columns:
        distinct, places = np.unique(column, return_inverse=True)
        kept, cell = np.unique(cell * len(distinct) + places, return_inverse=True)
        if len(kept) > 0.7 * count:
            return None
    return cell


def _added_up(rows: Rows, cell: Integers, family: Family) -> Rows:
    """Add up the successes and trials, or the counts and exposures, of rows with the same predictors."""
    first = rows.take(np.unique(cell, return_index=True)[1])
    summed = replace(
        first, y=np.bincount(cell, rows.y).astype(float), trials=np.bincount(cell, rows.trials).astype(float)
    )
    if family in families.TRIALS:
        return summed
    largest = np.full(len(first), -np.inf)
    np.maximum.at(largest, cell, rows.offsets)
    return replace(summed, offsets=largest + np.log(np.bincount(cell, np.exp(rows.offsets - largest[cell]))))


def _rotated(rows: Rows, cell: Integers) -> Rows:
    """Rotate the rows of each combination of groups, as a QR decomposition does, so that only a few hold predictors.

    Normal errors are the same after a rotation. The other rows' squares are gathered in one last row.
    """
    columns = np.column_stack([rows.x, rows.z])
    distinct: dict[int, int] = {}
    same_as = [distinct.setdefault(hash(column.tobytes()), place) for place, column in enumerate(columns.T)]
    kept, spread_out = np.unique(same_as, return_inverse=True)
    table, width = np.column_stack([columns[:, kept], rows.y - rows.offsets]), len(kept)
    order, sizes = np.argsort(cell, kind="stable"), np.bincount(cell)
    starts, pieces, levels, unexplained = np.cumsum(sizes) - sizes, [], [], 0.0
    for size in np.unique(sizes):
        members = order[starts[sizes == size, None] + np.arange(size)]
        roots: Any = np.linalg.qr(table[members], mode="r")
        unexplained += np.square(roots[:, width:]).sum()
        pieces.append(roots[:, :width].reshape(-1, width + 1))
        levels.append(np.repeat(rows.level[members[:, 0]], min(size, width), axis=0))
    short = np.vstack([*pieces, [0] * width + [np.sqrt(unexplained)]])
    x, z = np.hsplit(short[:, spread_out], [rows.x.shape[1]])
    return Rows(x, z, np.vstack([*levels, rows.level[:1]]), np.zeros(len(short)), short[:, -1], np.ones(len(short)))
