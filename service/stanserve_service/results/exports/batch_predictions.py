"""The predictions of a batch's items, put back in the order of the table that they were asked for."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import orjson
import pyarrow as pa

from stanserve_common.summary import StoredSummary
from stanserve_core.jobs.inputs import SUMMARY
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.jobs.records import Record
from stanserve_core.results.routed import Destination, Routing
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_service.results.exports.batch_table import READERS, why_no_result
from stanserve_service.results.exports.long_table import LongTable

_EXPECTED, _NEW = ("mean", "mean_lower", "mean_upper"), ("lower", "upper")
_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "text": pa.string()}


class _Spool:
    """Each item's predictions in a file, a line each. They are in the order of its rows, so a cursor finds them."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._cursors: dict[int | None, int] = {}
        self._errors: dict[int | None, str] = {}
        self.categories: list[str] = []

    def add(self, record: Record, summary: bytes | None) -> None:
        if summary is None:
            self._errors[record.job.item] = why_no_result(record.job)
            return
        self._cursors[record.job.item] = self._file.tell()
        rows = StoredSummary(summary).other_fields()["predictions"]
        self._file.writelines(orjson.dumps(row) + b"\n" for row in rows)
        # A part may lack some categories. One that is new goes after the one that it follows there.
        own = next((list(row["mean"]) for row in rows if isinstance(row["mean"], dict)), [])
        for place, category in enumerate(own):
            if category not in self.categories:
                self.categories.insert(self.categories.index(own[place - 1]) + 1 if place else 0, category)

    def next_for(self, destination: Destination) -> dict[str, Any]:
        if (item := destination.item) not in self._cursors:
            return {"error": destination.error or self._errors.get(item, "The batch has been deleted.")}
        self._file.seek(self._cursors[item])
        self._cursors[item] += len(line := self._file.readline())
        return dict(orjson.loads(line))


def predictions(
    jobs: OwnedJobs,
    store: ArtifactStore,
    batch: str,
    routing: Routing,
    format: str,
    scratch: Path,
    tick: Callable[[], None],
) -> Iterator[bytes]:
    def summary_of(record: Record) -> bytes | None:
        return store.get(f"{record.results}/{SUMMARY}") if record.job.status == "succeeded" else None

    with TemporaryFile(dir=scratch) as file:
        spool, records = _Spool(file), (record for page in jobs.items(batch, 200) for record in page)
        # Large parts are read fewer at a time.
        at_once = max(1, min(READERS, 20_000 * len(routing.destinations) // routing.rows))
        with ThreadPoolExecutor(at_once) as readers:
            while some := list(islice(records, at_once)):
                tick()
                for record, summary in zip(some, readers.map(summary_of, some), strict=True):
                    spool.add(record, summary)
        yield from _table(routing, routing.read(store, batch), spool, is_flat=format != "json").written(format)


def _table(
    routing: Routing, pieces: Iterator[Iterator[tuple[Destination, list[Any]]]], spool: _Spool, *, is_flat: bool
) -> LongTable:
    """A flat table has a column for each category's chance, and its new groups as text."""
    categories = spool.categories if is_flat else []
    expected = [f"{name}[{category}]" for name in _EXPECTED for category in categories] or _EXPECTED
    own = dict.fromkeys([*expected, *_NEW], pa.float64())
    own |= {"new_groups": pa.string(), "converged": pa.bool_(), "error": pa.string()}
    given = {}
    for name, kind in routing.columns.items():
        heading = name
        while heading in own or (heading != name and heading in routing.columns):
            heading = f"table:{heading}"
        given[heading] = _TYPES[kind]

    def row(destination: Destination, cells: list[Any]) -> list[Any]:
        found = spool.next_for(destination)
        means, groups = list(map(found.get, _EXPECTED)), found.get("new_groups", [])
        if categories:
            means = [(chances or {}).get(category) for chances in means for category in categories]
        if is_flat:
            groups = ", ".join(groups) or None
        return [*cells, *means, *map(found.get, _NEW), groups, destination.converged, found.get("error")]

    return LongTable(given | own, ([row(*each) for each in piece] for piece in pieces))
