"""A fit's draws as Parquet files in the artifact store."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stanserve_core.jobs import migration
from stanserve_modelling.cores import Cores
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable

# Parquet's metadata grows with columns times row groups, so a wide fit is cut into files by columns.
_PART_CELLS = 2**20
_PART_COLUMNS = 1000
_LAYOUT_KEY = b"stanserve.layout"
_WIDTH_KEY = b"stanserve.part_width"
_PLAINLY = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True, "write_batch_size": 2**16}


def encode(draws: Draws, variables: list[Variable], cores: Cores) -> Iterator[tuple[str, bytes]]:
    """The files that hold some of a fit's variables. The first also numbers the rows and holds the layout."""
    empty = [v for v in draws.layout.variables if v.role == "parameter" and not v.shape.width and v not in variables]
    layout = draws.layout.model_copy(update={"variables": variables, "empty_parameters": empty})
    names = [name for variable in variables for name in variable.column_names()]
    width = min(_PART_COLUMNS, max(1, _PART_CELLS // layout.rows))
    pieces = draws.pieces(variables, width)

    def part(number: int) -> tuple[str, bytes]:
        values = draws.gather(pieces[number], warmup=True).reshape(-1, layout.rows) if pieces else np.empty(0)
        columns: dict[str, Any] = dict(zip(names[number * width : (number + 1) * width], values, strict=True))
        metadata = None
        if number == 0:
            chains = np.arange(1, layout.chains + 1, dtype=np.int32)
            iterations = np.arange(1 - layout.warmup, layout.draws + 1, dtype=np.int32)
            columns |= {".chain": np.repeat(chains, len(iterations)), ".iteration": np.tile(iterations, len(chains))}
            metadata = {_LAYOUT_KEY: layout.model_dump_json(), _WIDTH_KEY: str(width)}
        sink = pa.BufferOutputStream()
        fields = [pa.field(name, pa.from_numpy_dtype(each.dtype), nullable=False) for name, each in columns.items()]
        pq.write_table(pa.table(columns, pa.schema(fields, metadata)), sink, **_PLAINLY)
        return f"draws-{number}.parquet", sink.getvalue().to_pybytes()

    return cores.map(part, range(max(1, len(pieces))))


def open_stored(get: Callable[[str], bytes]) -> Draws:
    """Holds one file in memory at a time, and decodes only the columns that are asked for."""

    @functools.lru_cache(maxsize=1)
    def part(number: int) -> pq.ParquetFile:
        content = pa.BufferReader(get(f"draws-{number}.parquet"))
        return pq.ParquetFile(content, page_checksum_verification=True, pre_buffer=False)

    metadata = part(0).schema_arrow.metadata
    layout, width = migration.read_layout(metadata[_LAYOUT_KEY]), int(metadata[_WIDTH_KEY])

    def read(columns: range) -> Floats:
        values = np.empty((len(columns), layout.rows))
        for row, column in enumerate(columns):
            # Arrow's `to_numpy` loads pandas, which would take a sixth of an API's memory.
            chunks = part(column // width).reader.read_column(column % width).chunks
            np.concatenate(list(map(np.from_dlpack, chunks)), out=values[row])
        return values

    return Draws(layout, read)
