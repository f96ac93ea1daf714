"""Draws as CSV and Parquet: one row a draw, as R's posterior package reads them."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout, Variable
from stanserve_service.results.exports import parquet

_COMMA = pa.StringArray.from_buffers(1, pa.py_buffer(np.array([0, 1], np.int32)), pa.py_buffer(b","))[0]


def csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _counters(layout: Layout, warmup: bool) -> dict[str, NDArray[np.int32]]:
    """Each as [chain, draw]."""
    chains, steps = np.indices((layout.chains, layout.draws + (layout.warmup if warmup else 0)), np.int32)
    found = {".chain": chains + 1, ".iteration": steps + 1, ".draw": chains * steps.shape[1] + steps + 1}
    return found | ({".warmup": (steps < layout.warmup).astype(np.int32)} if warmup else {})


def _arrow(values: NDArray[Any]) -> pa.Array:
    """`pa.array` would load pandas."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values)])


def as_text(label: str | None) -> str | None:
    """Return a cell with a leading apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{label}" if label and (label[0] in "\t\r\n" or label.lstrip()[:1] in tuple("=+-@")) else label


def _headings(variables: list[Variable], labels: bool) -> Iterator[str]:
    return chain.from_iterable(each.column_labels() if labels else each.column_names() for each in variables)


def stream_csv(draws: Draws, warmup: bool, labels: bool, scratch: Path) -> Iterator[bytes]:
    variables = draws.layout.variables
    counters = _counters(draws.layout, warmup)
    names = [*counters, *map(as_text, _headings(variables, labels))]
    yield csv_rows([names]).replace(b"\r\n", b"\n")
    for number, first, slab in draws.slabs(variables, scratch, warmup=warmup):
        table = np.column_stack([*(counter[number, first : first + len(slab)] for counter in counters.values()), slab])
        yield csv_lines(table).replace(b"nan", b"NaN").replace(b"inf", b"Inf")


def csv_lines(table: NDArray[np.float64]) -> bytes:
    """Return a line for each row, with the fewest digits that give each number back exactly."""
    # All cells as one column: a CSV writer's cost a column is ruinous for a wide fit.
    cells = _arrow(np.ascontiguousarray(table)).cast(pa.string())
    ends = _arrow(np.arange(0, len(cells) + 1, table.shape[1], dtype=np.int32))
    lines = pc.binary_join(pa.ListArray.from_arrays(ends, cells), _COMMA)
    return b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""])


def _are_whole(variable: Variable) -> NDArray[np.bool_]:
    """By column. An int column stays real if it has to hold NaN."""
    whole = np.zeros(variable.shape.width, dtype=bool)
    for _, base, cells in variable.shape.leaves(variable.name):
        whole[cells] = base == "int" and not variable.has_gaps
    return whole


def stream_parquet(draws: Draws, warmup: bool, labels: bool) -> Iterator[bytes]:
    variables = draws.layout.variables
    counters = {name: values.ravel() for name, values in _counters(draws.layout, warmup).items()}
    names = _headings(variables, labels)
    whole = chain.from_iterable(map(_are_whole, variables))
    values = chain.from_iterable(draws.tiles(variables, warmup=warmup))
    columns = (
        (name, column.astype(np.int32 if is_whole else np.float64).ravel())
        for name, is_whole, column in zip(names, whole, values, strict=True)
    )
    return parquet.stream(chain(counters.items(), columns), len(counters[".draw"]))
