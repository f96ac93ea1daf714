"""Reads a Parquet file's columns, whose types say what they hold, as those of a table in JSON do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from stanserve_common.problems import clip, invalid_data
from stanserve_common.tables.limits import require_size
from stanserve_common.tables.packed import Packed
from stanserve_common.tables.table import LabelText, Table, cell_text, normal_text


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise invalid_data(f"The file cannot be read as Parquet ({clip(str(error), 150)}).") from None


class ParquetTable:
    def __init__(self, content: bytes) -> None:
        with _readable():
            plain = pq.ParquetFile(pa.BufferReader(content))
            self._fields, metadata = list(plain.schema_arrow), plain.metadata
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
            # As dictionaries, so that what a repeated text would unpack to is known before it is unpacked.
            texts = [field.name for field in self._fields if _is_text(field.type)]
            self._file = pq.ParquetFile(pa.BufferReader(content), metadata=metadata, read_dictionary=texts)
        self.names = [normal_text(field.name) for field in self._fields]
        self.count: int = sum(group.num_rows for group in groups)
        self._unpacked: dict[str, int] = {}
        require_size(self.count, len(self.names), sum(group.total_byte_size for group in groups))
        if not (self.count and self.names):
            raise invalid_data("The table has no rows.")

    @property
    def unpacked_bytes(self) -> int:
        """Of the columns that have been read."""
        return sum(self._unpacked.values())

    def _field(self, name: str) -> Any:
        if self.names.count(name) > 1:
            raise invalid_data(f"The table has more than one column {clip(name)}.", name)
        return self._fields[self.names.index(name)]

    def _read(self, name: str) -> Any:
        field = self._field(name)
        if not is_flat(field.type):
            raise invalid_data(f"Column {clip(name)} holds {clip(str(field.type))}, and not numbers or labels.", name)
        return self._file.read([field.name], use_threads=False).column(field.name)

    def holds_durations(self, name: str) -> bool:
        kind = self._field(name).type
        return bool(types.is_duration(kind) or types.is_time(kind))

    def cells(self, name: str, step: int = 1) -> Packed:
        """Return a column, or of its rows one in every `step`."""
        with _readable():
            values = self._read(name)
            self._unpacked[name] = sum(map(_unpacked_size, values.chunks))
            require_size(self.count, 1, self.unpacked_bytes)
            values.validate(full=True)
            return as_cells(values if step == 1 else values.take(np.arange(0, len(values), step)))

    def as_text(self, names: Sequence[str], most_rows: int | None = None) -> Table:
        """Return some columns as the cells of a workbook would be."""

        def text(cell: Any) -> str:
            return LabelText(normal_text(cell)) if cell and isinstance(cell, str) else cell_text(cell)

        columns: list[Sequence[str]] = [list(map(text, self.cells(name)[:most_rows])) for name in names]
        return Table(list(names), columns, range(1, self.count + 1)[:most_rows])

    def order(self, name: str) -> list[str] | None:
        """Return the levels of a column that has them in an order of its own."""
        if not getattr(self._field(name).type, "ordered", False):
            return None
        with _readable():
            levels = (level for chunk in self._read(name).chunks for level in chunk.dictionary.to_pylist())
            return list(dict.fromkeys(str(level) for level in levels if level not in (None, "")))


def is_flat(kind: Any) -> bool:
    own = kind.value_type if types.is_dictionary(kind) else kind
    return any(test(own) for test in (_is_text, _is_number, types.is_boolean, types.is_temporal, types.is_null))


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _unpacked_size(values: Any) -> int:
    if types.is_dictionary(values.type) and _is_text(values.type.value_type):
        lengths = pc.binary_length(values.dictionary.cast(pa.large_string())).take(values.indices)
        return int(pc.sum(lengths, min_count=0).as_py()) + 4 * len(values)
    return int(values.nbytes)


def as_cells(values: Any) -> Packed:
    """Return any flat column of Arrow's as numbers, truth values or text. Dates become ISO's text."""
    if types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    kind = values.type
    if types.is_temporal(kind):
        return Packed(values).mapped(lambda cell: None if cell is None else str(cell), str)
    if types.is_decimal(kind):  # By way of text, which gives the nearest double, and keeps a long key whole.
        values = values.cast(pa.int64()) if kind.scale == 0 and kind.precision < 19 else values.cast(pa.string())
        return Packed(values if values.type == pa.int64() else values.cast(pa.float64()))
    if types.is_floating(kind):
        values = values.cast(pa.float64())
        is_gap = pc.is_nan(values)
        return Packed(pc.if_else(is_gap, None, values) if pc.any(is_gap).as_py() else values)
    return Packed(values if types.is_integer(kind) or types.is_boolean(kind) else values.cast(pa.string()))
