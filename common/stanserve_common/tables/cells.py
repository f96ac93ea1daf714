"""What is done to a whole column, which is a list if it is short, and otherwise packed.

Arrow and NumPy are slow to load, so a client that reads a small file does without them.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING:
    from stanserve_common.tables.packed import Packed

Cells = Sequence[Any]
# A table of more cells than this is sent and kept by Arrow, and not as JSON.
MOST_LISTED_CELLS = 100_000


def is_packed(cells: object) -> "TypeGuard[Packed]":
    return hasattr(cells, "arrow")


def is_large(columns: Iterable[Cells]) -> bool:
    return sum(map(len, columns)) > MOST_LISTED_CELLS


def as_list(cells: Cells) -> list[Any]:
    return cells if isinstance(cells, list) else list(cells)


def kinds(cells: Cells) -> set[type]:
    """Return the types of the cells that are not missing."""
    if is_packed(cells):
        return {cells.kind} if cells.arrow.null_count < len(cells) else set()
    return set(map(type, cells)) - {type(None)}


def distinct(cells: Cells) -> Iterable[Any]:
    """Return every value at least once."""
    return cells.distinct() if is_packed(cells) else cells


def mapped(cells: Cells, read: Callable[[Any], Any], kind: type) -> Cells:
    return cells.mapped(read, kind) if is_packed(cells) else list(map(read, cells))


def places(cells: Cells, cell: Any) -> list[int]:
    return cells.places(cell) if is_packed(cells) else [place for place, each in enumerate(cells) if each == cell]


def take(cells: Cells, chosen: Iterable[int]) -> Cells:
    return cells.take(chosen) if is_packed(cells) else [cells[place] for place in chosen]


def in_one_piece(cells: Cells) -> Cells:
    """Arrow would otherwise join a column's pieces again each time that some of its cells are taken."""
    return type(cells)(cells.arrow.combine_chunks()) if is_packed(cells) else cells


def without(cells: Cells, left_out: Sequence[int]) -> Cells:
    if not left_out:
        return cells
    if is_packed(cells):
        return cells.without(left_out)
    gone = set(left_out)
    return [cell for place, cell in enumerate(cells) if place not in gone]


def count_matching(cells: Cells, pattern: str) -> int:
    """Count the cells of text in which a pattern is found. It must mean the same to Python and to RE2."""
    if is_packed(cells):
        return cells.count_matching(pattern)
    return sum(map(bool, map(re.compile(pattern, re.ASCII).search, cells)))
