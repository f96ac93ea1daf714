"""The columns of a table that a formula uses, checked, and with nothing missing."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stanserve_common.formulas.columns import Columns, lacks_column, missing_cell
from stanserve_common.problems import StanserveError, clip, invalid_data
from stanserve_common.tables.cells import Cells, is_large, kinds
from stanserve_common.tables.dates import ISO_DATE, ISO_MONTH, OTHER_DATE, as_days, mostly, unclear_dates
from stanserve_common.tables.packed import Packed
from stanserve_common.tables.table import NO_NUMBER, as_number, normal_text
from stanserve_modelling.outputs.layout import Floats

_LONGEST_LABEL = 256


class NoWholeRow(StanserveError):
    """Dropping the rows that lack a value leaves none."""


@dataclass(frozen=True)
class Frame:
    columns: dict[str, NDArray[Any]]  # Of doubles, of truth values, or of str objects.
    rows: NDArray[Any]  # What a message calls each row.
    # If rows were dropped: the table with them, where a missing cell is NaN or "", and their places from 0.
    undropped: "Frame | None" = None
    dropped: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def whole(self) -> "Frame":
        return self.undropped or self

    def chosen(self, rows: Any) -> "Frame":
        return Frame({name: cells[rows] for name, cells in self.columns.items()}, self.rows[rows])

    def numbers(self, name: str) -> Floats:
        if (values := self.columns[name]).dtype == object:
            place = next((p for p, cell in enumerate(values) if cell and as_number(cell, ".") is None), 0)
            detail = f"Column {clip(name)} must hold numbers, but row {self.rows[place]} has the text"
            raise invalid_data(f"{detail} {clip(values[place])!r}.", name)
        return values.astype(float, copy=False)

    def holds_dates(self, name: str, *, or_months: bool = False) -> bool:
        """Refuse dates that are not ISO's."""
        cells: Any = self.columns[name]
        if cells.dtype != object:
            return False
        if mostly(OTHER_DATE, cells):
            raise unclear_dates(name, cells)
        return mostly(ISO_DATE, cells) or (or_months and mostly(ISO_MONTH, cells))

    def days(self, name: str) -> Floats:
        cells = self.columns[name].tolist()
        days = {cell: as_days(cell) if cell else math.nan for cell in dict.fromkeys(cells)}
        if wrong := next((cell for cell, value in days.items() if value is None), None):
            raise invalid_data(
                f"Row {self.rows[cells.index(wrong)]}, column {clip(name)} holds {clip(wrong)!r}, which is not a date "
                "such as 2020-03-31 or 2020-03-31 14:30.",
                name,
            )
        return np.array(list(map(days.__getitem__, cells)), dtype=float)

    def require(self, is_fine: NDArray[np.bool_], subject: str, values: Floats, rule: str) -> None:
        """Refuse the table, naming the first row that is not fine."""
        if not is_fine.all():
            place = int(is_fine.argmin())
            raise invalid_data(f"In row {self.rows[place]}, {clip(subject)} is {values[place]:g}, but must be {rule}.")

    def as_table(self) -> dict[str, Cells]:
        """Return the whole table, with None in each missing cell. A large one is packed."""
        table: dict[str, Cells] = {}
        is_packed = is_large(self.whole.columns.values())  # type: ignore[arg-type]
        for name, values in self.whole.columns.items():
            gaps = (values == "" if values.dtype == object else values != values) if self.dropped else None
            values = values.astype(self.columns[name].dtype, copy=False)
            if is_packed:
                table[name] = Packed(pa.array(values, pa.string() if values.dtype == object else None, mask=gaps))
            else:
                table[name] = (values if gaps is None else np.where(gaps, np.array(None), values)).tolist()
        return table


def distinct_cells(values: NDArray[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """Return a frame's column's distinct cells in the order in which they come, and each row's place among them."""
    if is_large([range(len(values))]):
        found, own = Packed(pa.array(values + 0.0 if values.dtype == float else values)).encoded()  # -0.0 is 0.0.
        return found, own.astype(np.int64)
    cells = values.tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def label_of(value: Any) -> str:
    """Return the level that a cell stands for, so that 308, 308.0 and "308" are one."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    return " ".join(normal_text(str(value)).split())


def make_frame(table: Columns, needed: Sequence[str], labels: Collection[str], *, drop_missing: bool) -> Frame:
    """Return the needed columns. Those in `labels` become text."""
    cells = {normal_text(name): values for name, values in table.cells.items()}
    if len(cells) < len(table.cells):
        raise invalid_data("Two of the table's columns have names that differ only in spaces or in Unicode's spelling.")
    for name in needed:
        if name not in cells:
            raise lacks_column(name, cells)
    first = next(iter([*needed, *cells]), None)
    if first is None or not (count := len(cells[first])):
        raise invalid_data("The table has no rows.")
    names = range(1, count + 1) if table.rows is None else table.rows
    rows = np.arange(names.start, names.stop) if isinstance(names, range) else np.array(names, dtype=object)
    columns, is_whole = {}, np.ones(count, dtype=bool)
    for name in needed:
        if len(cells[name]) != count:
            raise invalid_data(
                f"Column {clip(name)} has {len(cells[name])} values, but {clip(first)} has {count}.", name
            )
        columns[name], is_missing = _column(name, cells[name], rows, is_label=name in labels)
        if is_missing.any() and not drop_missing:
            raise missing_cell(rows[is_missing.argmax()], name, is_label=columns[name].dtype == object)
        is_whole &= ~is_missing
    if not is_whole.any():
        raise NoWholeRow("invalid_data", "Every row of the table has a missing value.")
    dropped = np.flatnonzero(~is_whole).tolist()
    chosen = is_whole if dropped else slice(None)
    kept = {name: values[chosen] for name, values in columns.items()}
    for name in needed:
        if name not in labels and kinds(cells[name]) == {bool}:
            kept[name] = kept[name].astype(bool)
    return Frame(kept, rows[chosen], Frame(columns, rows) if dropped else None, dropped)


def _column(name: str, cells: Cells, rows: NDArray[Any], *, is_label: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return a column's values, and which are missing."""
    if not isinstance(cells, Packed):
        return _listed_column(name, cells, rows, is_label=is_label)
    if cells.kind is float and not is_label:
        return _finite(name, np.asarray(cells.arrow).astype(float, copy=False), rows)
    found, places = cells.encoded()
    values, is_missing = _listed_column(name, found, rows, is_label=is_label)  # Of one type, so no row is at fault.
    return values[places], is_missing[places]


def _listed_column(
    name: str, cells: Cells, rows: NDArray[Any], *, is_label: bool
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    types = kinds(cells)
    if types & {list, dict}:
        place = next(place for place, cell in enumerate(cells) if isinstance(cell, list | dict))
        raise invalid_data(
            f"Row {rows[place]}, column {clip(name)} must be a number or a label, and not a container.", name
        )
    if str in types and len(types) > 1:
        # Among numbers, NA is how R writes a missing one. Among labels, it is a label.
        has_labels = any(isinstance(cell, str) and cell not in NO_NUMBER for cell in cells)
        has_numbers = any(not isinstance(cell, str | None) and cell == cell for cell in cells)
        missing = NO_NUMBER if has_numbers and not (has_labels and is_label) else ()
        cells = [None if cell in missing or cell != cell else cell for cell in cells]
        types = kinds(cells)
    if str in types and len(types) > 1 and not is_label:
        place = next(place for place, cell in enumerate(cells) if isinstance(cell, str))
        raise invalid_data(f"Row {rows[place]}, column {clip(name)} holds {clip(cells[place])!r} among numbers.", name)
    if str in types or is_label:
        spelled = {cell: "" if cell is None or cell != cell else label_of(cell) for cell in set(cells)}
        if max(map(len, spelled.values())) > _LONGEST_LABEL:
            raise invalid_data(f"Column {clip(name)} holds a label of more than {_LONGEST_LABEL} characters.", name)
        texts = np.array(list(map(spelled.__getitem__, cells)), dtype=object)
        return texts, texts == ""
    try:
        numbers = np.array(cells, dtype=float)
    except OverflowError:
        numbers = np.array([math.inf if cell and abs(cell) > 1e308 else cell for cell in cells], dtype=float)
    return _finite(name, numbers, rows)


def _finite(name: str, numbers: Floats, rows: NDArray[Any]) -> tuple[Floats, NDArray[np.bool_]]:
    Frame({}, rows).require(~np.isinf(numbers), f"column {name}", numbers, "finite")
    return numbers, np.isnan(numbers)
