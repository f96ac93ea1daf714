"""Refuses a table whose last row is a total, which would otherwise be fitted as one more observation."""

import math
import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from stanserve_common.problems import invalid_data
from stanserve_common.tables.table import MISSING, NO_NUMBER, Table, as_number

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|sum|summe|gesamt|average|mean):?", re.I)
# With fewer rows than this, one column can add up by chance, so every column that is used must.
_CONVINCING_ROWS = 5
_LARGEST_ROUNDING = 0.02
_COUNTED_ROWS = 1000


def require_no_labelled_total(table: Table) -> None:
    """Refuse a last row that is called a total, in one of its cells or in a DataFrame's index."""
    for cells in (table.rows, *table.columns):
        if isinstance(cell := cells[-1], str) and _TOTAL.fullmatch(cell) and cells.count(cell) == 1:
            raise invalid_data(
                f"Row {table.rows[-1]} is labelled {cell!r}, so it looks like a total. Remove it, or relabel it."
            )


def require_no_unlabelled_total(table: Table, used: Collection[str], decimal: str) -> None:
    """Refuse a last row that lacks the label that the others have, and holds their sum in the columns used."""
    if not ends_unlabelled(table, used, decimal):
        return
    summed = [name for name in table.header if name in used and _adds_up(table, name, decimal)]
    if summed and (len(summed) == len(used) or len(table.rows) >= _CONVINCING_ROWS):
        raise invalid_data(
            f"Row {table.rows[-1]} has no label, and its {summed[0]} is the sum of the rows above, so it looks "
            "like a total. Remove it, or give it a label if it is an observation."
        )


def ends_unlabelled(table: Table, used: Collection[str], decimal: str) -> bool:
    """Return whether the last row is empty in the column that labels the rows, and has no text elsewhere."""
    columns = [cells for name, cells in zip(table.header, table.columns, strict=True) if name not in used]
    if any(cells[-1] not in MISSING and as_number(cells[-1], decimal) is None for cells in columns):
        return False
    for cells in columns:
        # A label that spans several rows is written in the first of them only.
        if cells[0] not in MISSING and cells[-1] in MISSING:
            return True
        if _counts_rows(cells[-_COUNTED_ROWS:], decimal):
            return False
    return False


def _counts_rows(cells: Sequence[str], decimal: str) -> bool:
    """Return whether a column rises in equal steps to its end, as row numbers and years do."""
    numbers = [number for cell in cells if (number := as_number(cell, decimal)) is not None]
    steps = {after - before for before, after in pairwise(numbers)}
    return len(numbers) == len(cells) and len(steps) == 1 and steps != {0}


def _adds_up(table: Table, name: str, decimal: str) -> bool:
    """Return whether the last cell is the sum of the others, up to the rounding with which they are shown."""
    cells, numbers = table.cells(name), list(table.numbers(name, decimal, NO_NUMBER))
    if None in numbers or sum(map(bool, numbers[:-1])) < 2:
        return False
    if not math.isclose(sum(numbers[:-1]), numbers[-1], rel_tol=_LARGEST_ROUNDING):
        return False
    # A spreadsheet adds the exact values, and saves each cell as it is shown.
    decimals = max(len(cell.partition(decimal)[2]) for cell in cells)
    rounding = min(len(cells) * 10.0**-decimals / 2, _LARGEST_ROUNDING * abs(numbers[-1]))
    return math.isclose(sum(numbers[:-1]), numbers[-1], rel_tol=1e-9, abs_tol=rounding)
