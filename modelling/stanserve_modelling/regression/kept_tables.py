"""A table in a job's stored lines: JSON if it is small, and otherwise a string that holds Arrow's stream in base64."""

import base64
import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from stanserve_common.formulas.columns import Columns
from stanserve_common.tables.cells import Cells, as_list, is_large, is_packed
from stanserve_common.tables.packed import Packed
from stanserve_modelling.programs.data import Data, read

TABLE, _ROWS = ".table", ".rows"
_ROWS_AT_ONCE = 2**16
_NARROWED_CELLS = 2**22  # Even at a byte a cell, a table of more is too large for the API's own process.
_DOUBLES = {b"holds": b"doubles"}


def is_kept_packed(table: Mapping[str, Cells]) -> bool:
    return is_large(table.values()) and all(map(is_packed, table.values())) and len({*map(len, table.values())}) == 1


class _Base64(io.RawIOBase):
    """Encodes what is written as a JSON string as it comes, so that it is never held whole in both forms."""

    def __init__(self) -> None:
        self._text, self._rest = io.BytesIO(), b""
        self._text.write(b'"')

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        pending = self._rest + content
        whole = len(pending) - len(pending) % 3
        self._text.write(base64.b64encode(pending[:whole]))
        self._rest = pending[whole:]
        return len(content)

    def finish(self) -> bytes:
        self._text.write(base64.b64encode(self._rest) + b'"')
        return self._text.getvalue()


def pack(table: Mapping[str, Any]) -> bytes:
    """It is not compressed, since the size of a job's input decides whether the API may read it in its own process."""
    whole, sink = pa.table({name: cells.arrow for name, cells in table.items()}), _Base64()
    if whole.num_rows * whole.num_columns > _NARROWED_CELLS:
        for place, (name, cells) in enumerate(table.items()):
            if (narrow := _narrowed(cells.arrow)) is not None:
                whole = whole.set_column(place, pa.field(name, narrow.type, metadata=_DOUBLES), narrow)
    with pa.ipc.new_stream(pa.PythonFile(sink, "w"), whole.schema) as writer:
        writer.write_table(whole, _ROWS_AT_ONCE)
    return sink.finish()


def _narrowed(values: Any) -> Any:
    """Return doubles as the shortest integers that hold them exactly, if any do."""
    if values.type != pa.float64():
        return None
    for kind in (pa.int8(), pa.int16(), pa.int32()):
        with suppress(pa.ArrowInvalid):
            values[:_ROWS_AT_ONCE].cast(kind)  # Most columns fail early.
            return values.cast(kind)
    return None


def unpack(text: str | bytes) -> dict[str, Cells]:
    """The quotes of a JSON string are skipped, as is anything else that is not base64."""
    table = pa.ipc.open_stream(base64.b64decode(text), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    return {
        field.name: Packed(whole.cast(pa.float64()) if field.metadata == _DOUBLES else whole)
        for field, whole in zip(table.schema, map(pa.ChunkedArray.combine_chunks, table.columns), strict=True)
    }


def is_same(table: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Say whether two tables are both packed, and equal."""
    if not (is_kept_packed(table) and is_kept_packed(other) and list(table) == list(other)):
        return False
    return all(cells.arrow.equals(other[name].arrow) for name, cells in table.items())


def as_json(table: Mapping[str, Cells] | None) -> Any:
    """Return what orjson can write of a table."""
    return table and (orjson.Fragment(pack(table)) if is_kept_packed(table) else Columns(table).as_lists())


def fingerprint(table: Mapping[str, Any]) -> Any:
    """Return what stands for a table in a seed."""
    if not is_kept_packed(table):
        return Columns(table).as_lists()
    return {name: hashlib.sha256(_content(cells)).hexdigest() for name, cells in table.items()}


def _content(cells: Packed) -> bytes:
    """Unlike Arrow's own buffers, this depends on nothing but the cells."""
    if cells.kind is float:
        return np.asarray(cells.arrow).tobytes()
    found, places = cells.encoded()
    return orjson.dumps(found) + places.tobytes()


def lines(columns: Columns) -> Data:
    rows = columns.rows
    if not is_kept_packed(columns.cells):
        # Unlike orjson, json keeps every number as it was sent, so that a worker can name one that is out of range.
        document = {"cells": columns.as_lists(), "rows": None if rows is None else as_list(rows)}
        return {TABLE: json.dumps(document, separators=(",", ":")).encode()}
    names = {"start": rows.start, "stop": rows.stop} if isinstance(rows, range) else rows and as_list(rows)
    return {TABLE: pack(columns.cells), _ROWS: orjson.dumps(names)}


def columns_in(data: Data) -> Columns | None:
    if TABLE not in data:
        return None
    if not data[TABLE].startswith(b'"'):
        return Columns(**read(data, TABLE))
    rows = read(data, _ROWS)
    return Columns(unpack(data[TABLE]), range(rows["start"], rows["stop"]) if isinstance(rows, dict) else rows)
