"""Replaces rows by fewer that have the same likelihood. Each way suits some models, and rows of equal weight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_modelling.regression.coding.variables import Integers, combined
from stanserve_modelling.regression.rough.rows import Rows

_MOST_DISTINCT = 0.7  # The share of the rows beyond which adding them up saves too little.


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
    if (cell := _cells(list(rows.level.T), len(rows))) is None:
        return rows
    columns = [*rows.x.T, *rows.wiggles.T, *rows.z.T]
    distinct: dict[int, int] = {}
    same_as = [distinct.setdefault(hash(column.tobytes()), place) for place, column in enumerate(columns)]
    kept, spread_out = np.unique(same_as, return_inverse=True)
    table, width = np.array([*(columns[place] for place in kept), rows.y - rows.offsets]), len(kept)
    order, sizes = np.argsort(cell, kind="stable"), np.bincount(cell)
    starts, pieces, levels, unexplained = np.cumsum(sizes) - sizes, [], [], 0.0
    for size in np.unique(sizes):
        members = order[starts[sizes == size, None] + np.arange(size)]
        roots: Any = np.linalg.qr(table.take(members, axis=1).transpose(1, 2, 0), mode="r")
        unexplained += np.square(roots[:, width:]).sum()
        pieces.append(roots[:, :width].reshape(-1, width + 1))
        levels.append(np.repeat(rows.level[members[:, 0]], min(size, width), axis=0))
    short = np.vstack([*pieces, [0] * width + [np.sqrt(unexplained)]])
    x, wiggles, z = np.hsplit(short[:, spread_out], np.cumsum([rows.x.shape[1], rows.wiggles.shape[1]]))
    ones = np.ones(len(short))
    return Rows(x, wiggles, z, np.vstack([*levels, rows.level[:1]]), 0 * ones, short[:, -1], ones, ones)


def _cells(columns: Sequence[NDArray[Any]], count: int) -> Integers | None:
    """Number the rows so that those that agree in all the columns share a number, unless few of them do."""
    if not (varying := [column for column in columns if count == 1 or column.min() != column.max()]):
        return np.zeros(count, dtype=np.int64)
    mixture = np.zeros(count)  # Rows whose mixtures differ are distinct, and one sort counts them.
    for place, column in enumerate(varying):
        mixture += column * (1 / (place + np.pi))
    mixture.sort()
    if np.count_nonzero(mixture[1:] != mixture[:-1]) >= _MOST_DISTINCT * count:
        return None
    firsts, cell = combined(
        [np.unique(each, return_inverse=True)[1] if each.dtype == float else each for each in varying]
    )
    return None if len(firsts) > _MOST_DISTINCT * count else cell


def _added_up(rows: Rows, cell: Integers) -> Rows:
    first = rows.take(combined([cell])[0])
    return replace(
        first, y=np.bincount(cell, rows.y).astype(float), trials=np.bincount(cell, rows.trials).astype(float)
    )
