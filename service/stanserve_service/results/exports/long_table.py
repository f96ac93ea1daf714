"""A table that is written as it is read, as JSON, CSV or Parquet."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from stanserve_service.results.exports.sink import Sink
from stanserve_service.results.exports.tables import as_text, csv_rows


@dataclass(frozen=True)
class LongTable:
    columns: Mapping[str, pa.DataType]
    pieces: Iterable[list[list[Any]]]  # Each has some rows, and at least one.

    def json(self) -> Iterator[bytes]:
        yield b'{"rows":['
        for index, piece in enumerate(self.pieces):
            rows = orjson.dumps([dict(zip(self.columns, row, strict=True)) for row in piece])
            yield (b"," if index else b"") + rows[1:-1]
        yield b"]}"

    def csv(self) -> Iterator[bytes]:
        yield csv_rows([list(map(as_text, self.columns))])
        for piece in self.pieces:
            yield csv_rows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in piece)

    def parquet(self) -> Iterator[bytes]:
        schema, sink = pa.schema(self.columns.items()), Sink()
        with pq.ParquetWriter(sink, schema) as writer:
            for piece in self.pieces:
                writer.write_table(pa.table(list(map(list, zip(*piece, strict=True))), schema=schema))
                yield sink.drain()
        yield sink.drain()

    def written(self, format: str) -> Iterator[bytes]:
        return {"json": self.json, "csv": self.csv, "parquet": self.parquet}[format]()
