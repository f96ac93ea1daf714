"""A batch's summaries as one long table."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from stanserve_common.summary import COLUMNS, StoredSummary
from stanserve_core.jobs.inputs import SUMMARY
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.jobs.records import Record
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_service.results.exports.sink import Sink
from stanserve_service.results.exports.tables import as_text, csv_rows

_READERS = 16
_ROW_BYTES = 200
_PIECE_BYTES = 2**21


@dataclass(frozen=True)
class _Item:
    number: int | None
    job: str
    labels: dict[str, str]
    converged: bool | None
    results: str

    @classmethod
    def of(cls, record: Record) -> "_Item":
        job = record.job
        return cls(job.item, job.id, job.labels, job.converged, record.results)


class BatchTable:
    """Holds the items that had succeeded when it was made."""

    def __init__(self, jobs: OwnedJobs, store: ArtifactStore, batch: str, most: int | None) -> None:
        self._store = store
        records = (record for page in jobs.items(batch, 200) for record in page)
        self._items = list(islice((_Item.of(record) for record in records if record.job.status == "succeeded"), most))
        self._labels = list(dict.fromkeys(name for item in self._items for name in item.labels))
        first = [store.get(f"{item.results}/{SUMMARY}") for item in self._items[:1]]
        self._statistics = [*COLUMNS, *["label"] * any(StoredSummary(content).has_labels for content in first)]
        self._statistics[len(COLUMNS) : len(COLUMNS)] = ["p_highest"] * any(
            StoredSummary(content).has_p_highest for content in first
        )
        own = ("item", "job", "converged", *self._statistics)
        # No label's name holds a colon, so this cannot make two columns alike.
        shown = [f"label:{name}" if name in own else name for name in self._labels]
        self._columns = ["item", "job", *shown, "converged", *self._statistics]

    def _rows(self) -> Iterator[list[Any]]:
        with ThreadPoolExecutor(_READERS) as readers:
            for start in range(0, len(self._items), _READERS):
                items = self._items[start : start + _READERS]
                stored = readers.map(self._store.get, [f"{item.results}/{SUMMARY}" for item in items])
                for item, content in zip(items, stored, strict=True):
                    lead = [item.number, item.job, *map(item.labels.get, self._labels), item.converged]
                    for row in orjson.loads(content)["variables"]:
                        yield [*lead, *map(row.get, self._statistics)]

    def _pieces(self) -> Iterator[list[list[Any]]]:
        labels = max((sum(map(len, (*item.labels, *item.labels.values()))) for item in self._items), default=0)
        rows = self._rows()
        while piece := list(islice(rows, 1 + _PIECE_BYTES // (_ROW_BYTES + labels))):
            yield piece

    def json(self) -> Iterator[bytes]:
        yield b'{"rows":['
        for index, piece in enumerate(self._pieces()):
            rows = orjson.dumps([dict(zip(self._columns, row, strict=True)) for row in piece])
            yield (b"," if index else b"") + rows[1:-1]
        yield b"]}"

    def csv(self) -> Iterator[bytes]:
        yield csv_rows([list(map(as_text, self._columns))])
        for piece in self._pieces():
            yield csv_rows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in piece)

    def parquet(self) -> Iterator[bytes]:
        texts = [pa.string()] * (1 + len(self._labels))
        types = [pa.int32(), *texts, pa.bool_(), pa.string(), *[pa.float64()] * (len(COLUMNS) - 1)]
        types += [pa.float64()] * ("p_highest" in self._statistics)
        types += [pa.string()] * ("label" in self._statistics)
        schema = pa.schema(zip(self._columns, types, strict=True))
        sink = Sink()
        with pq.ParquetWriter(sink, schema) as writer:
            for piece in self._pieces():
                writer.write_table(pa.table(list(map(list, zip(*piece, strict=True))), schema=schema))
                yield sink.drain()
        yield sink.drain()
