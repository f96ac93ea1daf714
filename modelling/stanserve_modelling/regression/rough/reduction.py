"""Replaces rows by fewer that have the same likelihood. Each way suits some models, and rows of equal weight."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.rough.rows import Rows


def trials_added(rows: Rows) -> Rows:
    """Add up the successes and the trials of rows with the same predictors."""
    cell = _cells([*rows.x.T, *rows.wiggles.T, *rows.z.T, *rows.level.T, rows.offsets], len(rows))
    return rows if cell is None or rows.trials.sum() >= 2**31 else _added_up(rows, cell)


def exposures_added(rows: Rows) -> Rows:
    """Add up the counts and the exposures of rows with the same predictors."""
    cell = _cells([*rows.x.T, *rows.wiggles.T, *rows.z.T, *rows.level.T], len(rows))
    if cell is None or rows.y.sum() >= 2**31:
        return rows
    summed = _added_up(rows, cell)
    largest = np.full(len(summed), -np.inf)
    np.maximum.at(largest, cell, rows.offsets)
    return replace(summed, offsets=largest + np.log(np.bincount(cell, np.exp(rows.offsets - largest[cell]))))


def rotated(rows: Rows) -> Rows:
    """Rotate the rows of each combination of groups, as a QR decomposition does, so that only a few hold predictors.

    Normal errors are the same after a rotation. The other rows' squares are gathered in one last row.
    """
    if (cell := _cells(rows.level.T, len(rows))) is None:
        return rows
    columns = np.column_stack([rows.x, rows.wiggles, rows.z])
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
    x, wiggles, z = np.hsplit(short[:, spread_out], np.cumsum([rows.x.shape[1], rows.wiggles.shape[1]]))
    ones = np.ones(len(short))
    return Rows(x, wiggles, z, np.vstack([*levels, rows.level[:1]]), 0 * ones, short[:, -1], ones, ones)


def _cells(columns: Iterable[NDArray[Any]], count: int) -> Integers | None:
    """Number the rows so that those that agree in all the columns share a number, unless few of them do."""
    cell = np.zeros(count, dtype=np.int64)
    for column in columns:
        if count > 1 and (column == column[0]).all():
            continue
        if column.dtype == float and len(np.unique(column)) > 0.7 * count:  # Far quicker than with the places.
            return None
        distinct, places = np.unique(column, return_inverse=True)
        kept, cell = np.unique(cell * len(distinct) + places, return_inverse=True)
        if len(kept) > 0.7 * count:
            return None
    return cell


def _added_up(rows: Rows, cell: Integers) -> Rows:
    first = rows.take(np.unique(cell, return_index=True)[1])
    return replace(
        first, y=np.bincount(cell, rows.y).astype(float), trials=np.bincount(cell, rows.trials).astype(float)
    )
