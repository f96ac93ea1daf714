"""A fit's draws, read by columns or by rows in bounded memory, and their Parquet form in the store."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stanserve_core.results.layout import Layout, Variable
from stanserve_core.results.transposer import Floats, Transposer

# Parquet's metadata grows with columns times row groups, so a wide fit is cut into files by columns.
_PART_CELLS = 2**21
_PART_COLUMNS = 1000
# Few enough numbers to stay in a processor's cache, and to hold Python's lock only briefly.
BLOCK_CELLS = 2**17
_LAYOUT_KEY = b"stanserve.layout"
_WIDTH_KEY = b"stanserve.part_width"


def _joined(spans: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for span in filter(None, spans):
        if joined and joined[-1].stop == span.start:
            span = range(joined.pop().start, span.stop)
        joined.append(span)
    return joined


@dataclass(frozen=True)
class Draws:
    layout: Layout
    # Gives an array with a row for each column asked for, holding all of `layout.rows`.
    read: Callable[[range], Floats]

    @functools.cached_property
    def spans(self) -> dict[str, range]:
        return self.layout.spans()

    def blocks(
        self, variables: Sequence[Variable], *, warmup: bool = False, columns: int | None = None
    ) -> Iterator[Floats]:
        """The variables' columns in order, a few at a time, as arrays of [column, chain, draw]."""
        layout = self.layout
        columns = columns or max(1, BLOCK_CELLS // layout.rows)
        pending: list[Floats] = []
        room = columns
        for span in _joined(self.spans[variable.name] for variable in variables):
            while span:
                piece, span = span[:room], span[room:]
                values = self.read(piece).reshape(len(piece), layout.chains, -1)
                pending.append(values if warmup else values[:, :, layout.warmup :])
                room -= len(piece)
                if room == 0:
                    yield np.concatenate(pending)
                    pending, room = [], columns
        if pending:
            yield np.concatenate(pending)

    def column(self, name: str) -> Floats:
        """A scalar's draws after warmup, as [chain, draw]."""
        return self.read(self.spans[name]).reshape(self.layout.chains, -1)[:, self.layout.warmup :]

    def matrix(self, variables: Sequence[Variable], rows: slice | list[int] = slice(None)) -> Floats:
        """Some of each chain's draws after warmup, all in memory, as [chain, draw, column]."""
        count = len(np.arange(self.layout.draws)[rows])
        blocks = [block[:, :, rows].copy() for block in self.blocks(variables)]
        return np.concatenate([np.empty((0, self.layout.chains, count)), *blocks]).transpose(1, 2, 0)

    def slabs(
        self, variables: Sequence[Variable], scratch: Path, *, warmup: bool = False, cells: int = BLOCK_CELLS
    ) -> Iterator[tuple[int, int, Floats]]:
        """The variables' rows in order, a few at a time: a chain and a first draw, from 0, and [draw, column]."""
        layout = self.layout
        length = layout.draws + (layout.warmup if warmup else 0)
        with Transposer(scratch) as table:
            for block in self.blocks(variables, warmup=warmup, columns=part_width(layout)):
                table.append(block.reshape(len(block), -1))
            step = max(1, cells // max(1, table.rows))
            for chain in range(layout.chains):
                rows = range(chain * length, (chain + 1) * length)
                for first in range(0, length, step):
                    yield chain, first, table.read(rows[first : first + step])


def part_width(layout: Layout) -> int:
    return min(_PART_COLUMNS, max(1, _PART_CELLS // layout.rows))


def encode(draws: Draws, variables: list[Variable]) -> Iterator[tuple[str, bytes]]:
    """The files that hold some of a fit's variables. The first also numbers the rows and holds the layout."""
    layout = draws.layout.model_copy(update={"variables": variables})
    names = [name for variable in variables for name in variable.column_names()]
    width, length = part_width(layout), layout.warmup + layout.draws
    blocks = draws.blocks(variables, warmup=True, columns=width) if names else [np.empty(0)]
    for number, block in enumerate(blocks):
        columns = dict(zip(names[number * width :], block.reshape(-1, layout.rows), strict=False))
        metadata = None
        if number == 0:
            columns[".chain"] = np.repeat(np.arange(1, layout.chains + 1, dtype=np.int32), length)
            iterations = np.arange(1 - layout.warmup, layout.draws + 1, dtype=np.int32)
            columns[".iteration"] = np.tile(iterations, layout.chains)
            metadata = {_LAYOUT_KEY: layout.model_dump_json(), _WIDTH_KEY: str(width)}
        sink = pa.BufferOutputStream()
        table = pa.table(columns, metadata=metadata)
        pq.write_table(table, sink, use_dictionary=False, write_statistics=False, write_page_checksum=True)
        yield f"draws-{number}.parquet", sink.getvalue().to_pybytes()


def open_stored(get: Callable[[str], bytes]) -> Draws:
    @functools.lru_cache(maxsize=1)
    def part(number: int) -> pa.Table:
        content = pa.BufferReader(get(f"draws-{number}.parquet"))
        return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)

    metadata = part(0).schema.metadata
    layout, width = Layout.model_validate_json(metadata[_LAYOUT_KEY]), int(metadata[_WIDTH_KEY])

    def read(columns: range) -> Floats:
        values = np.empty((len(columns), layout.rows))
        for row, column in enumerate(columns):
            values[row] = part(column // width).column(column % width).to_numpy()
        return values

    return Draws(layout, read)
