"""The columns of a file that no formula reads, and that are only handed back beside its predictions."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from stanserve_common.tables.cells import Cells, distinct

# Not 007, nor more digits than a double holds: those are codes.
_PLAIN_NUMBER = re.compile(r"(?=.{1,16}$)-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)


def carried_names(header: Sequence[str], read: Collection[str]) -> list[str]:
    """A column without a name of its own is left behind."""
    return [name for name, count in Counter(header).items() if name and count == 1 and name not in read]


def carried_cells(cells: Cells) -> Cells:
    """Return a column that was read as text, as numbers if it holds nothing else."""
    found = set(distinct(cells)) - {None}
    if not all(isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell) for cell in found):
        return cells
    return list(map({cell: float(cell) if "." in cell else int(cell) for cell in found}.get, cells))
