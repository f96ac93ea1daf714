"""Draws as CSV and Parquet: one row a draw, as R's posterior package reads them."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stanserve_core.results.draws import BLOCK_CELLS, Draws
from stanserve_core.results.layout import Variable
from stanserve_core.results.transposer import Floats

_ROW_GROUP_CELLS = 2**22


def csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def parquet_file(schema: pa.Schema, tables: Iterable[pa.Table], **options: Any) -> Iterator[bytes]:
    """A Parquet file with a row group for each table, handed on as it is written."""
    sink = _Sink()
    with pq.ParquetWriter(sink, schema, **options) as writer:
        for table in tables:
            writer.write_table(table)
            yield from sink.drain()
    yield from sink.drain()


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._pieces.append(bytes(content))
        return len(content)

    def drain(self) -> Iterator[bytes]:
        pieces, self._pieces = self._pieces, []
        yield from pieces


def _counters(warmup: bool) -> list[str]:
    return [".chain", ".iteration", ".draw", *([".warmup"] if warmup else [])]


def _numbered(
    draws: Draws, variables: list[Variable], warmup: bool, scratch: Path, cells: int
) -> Iterator[tuple[Floats, Floats]]:
    """Slabs of rows, each with its counters."""
    done = 0
    for chain, first, slab in draws.slabs(variables, scratch, warmup=warmup, cells=cells):
        steps = np.arange(1.0, len(slab) + 1)
        counters = [np.full(len(slab), chain + 1), first + steps, done + steps]
        if warmup:
            counters.append(first + steps <= draws.layout.warmup)
        yield np.column_stack(counters), slab
        done += len(slab)


def stream_csv(draws: Draws, variables: list[Variable], warmup: bool, scratch: Path) -> Iterator[bytes]:
    names = _counters(warmup) + [name for variable in variables for name in variable.column_names()]
    yield csv_rows([names]).replace(b"\r\n", b"\n")
    for parts in _numbered(draws, variables, warmup, scratch, BLOCK_CELLS):
        # All cells as one column: a CSV writer's cost a column is ruinous for a wide fit.
        cells = pa.array(np.hstack(parts).ravel()).cast(pa.string())
        lines = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, len(names)), cells), ",")
        text = b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""])
        yield text.replace(b"nan", b"NaN").replace(b"inf", b"Inf")


def _column_types(variable: Variable) -> list[pa.DataType]:
    """An int column stays real if it has to hold NaN."""
    whole = np.zeros(variable.shape.width, dtype=bool)
    for _, base, cells in variable.shape.leaves(variable.name):
        whole[cells] = base == "int" and not variable.has_gaps
    return [pa.int32() if is_whole else pa.float64() for is_whole in whole]


def stream_parquet(draws: Draws, variables: list[Variable], warmup: bool, scratch: Path) -> Iterator[bytes]:
    fields = [(name, pa.int32()) for name in _counters(warmup)]
    for variable in variables:
        fields += zip(variable.column_names(), _column_types(variable), strict=True)
    schema = pa.schema(fields)
    tables = (
        pa.Table.from_arrays([*counters.T, *slab.T], schema=schema)
        for counters, slab in _numbered(draws, variables, warmup, scratch, _ROW_GROUP_CELLS)
    )
    return parquet_file(schema, tables, use_dictionary=False, write_statistics=False, store_schema=False)
