"""Sends tables as data sets: those that the caller uploads, and those of a request that are too large for JSON."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from stanserve.errors import Error, InvalidRequest
from stanserve.transport import Transport
from stanserve.waiting import shows_progress
from stanserve_common.datasets import MEDIA_TYPES, Dataset, format_of
from stanserve_common.tables.cells import Cells, is_large, is_packed, kinds

_PIECE = 2**20
# A request's own data sets are deleted once it is answered. This clears up after a client that was killed first.
_PASSING = {"label": "stanserve=temporary", "retention": "1d"}


def dataset_id(data: object) -> str | None:
    """Return the id of a data set, given its document, or its id where no file has that name."""
    if isinstance(data, Dataset):
        return data.id
    is_id = isinstance(data, str | Path) and re.fullmatch("[0-9a-f]{24}", str(data)) and not Path(data).exists()
    return str(data) if is_id else None


class _Body:
    """A file's content, from its start each time that it is sent."""

    def __init__(self, file: IO[bytes], show_progress: bool | None) -> None:
        self._file, self._is_shown = file, shows_progress(show_progress)
        self.size = file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        pieces = iter(lambda: self._file.read(_PIECE), b"")
        if not self._is_shown or self.size <= _PIECE:
            yield from pieces
            return

        from rich import console, progress

        columns = ("Sending the table", progress.BarColumn(), progress.DownloadColumn())
        with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
            task = display.add_task("", total=self.size)
            for piece in pieces:
                yield piece
                display.advance(task, len(piece))


def send(transport: Transport, file: IO[bytes], show_progress: bool | None, **query: Any) -> Dataset:
    file.seek(0)
    kind, body = MEDIA_TYPES[format_of(file.read(8))], _Body(file, show_progress)
    headers = {"Content-Type": kind, "Content-Length": str(body.size)}
    return Dataset.model_validate(transport.upload("/v1/datasets", body, headers, **query))


def as_parquet(table: Mapping[str, Cells], orders: Mapping[str, list[str]]) -> IO[bytes] | None:
    """Return None for columns that are uneven or mix types: in JSON, the service says what is wrong with them."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    if not all(kinds(cells) <= {int, float} or kinds(cells) in ({str}, {bool}) for cells in table.values()):
        return None
    try:
        columns = {
            name: cells.arrow if is_packed(cells) else pa.chunked_array([cells]) for name, cells in table.items()
        }
        for name, order in orders.items():
            places = pc.index_in(columns[name], levels := pa.array(order, pa.string())).combine_chunks()
            columns[name] = pa.DictionaryArray.from_arrays(places, levels, ordered=True)
        texts = [name for name, cells in table.items() if kinds(cells) == {str}]
        pq.write_table(pa.table(columns), file := io.BytesIO(), use_dictionary=texts, write_statistics=False)
    except (pa.ArrowInvalid, OverflowError, UnicodeError):
        return None
    return file


def post(transport: Transport, path: str, body: dict[str, Any], show_progress: bool | None = None) -> Any:
    """Send a request, with each large table as a data set that lasts until the request has been answered."""

    def delete(id: str) -> None:
        with suppress(Error):
            transport.json("DELETE", f"/v1/datasets/{id}")

    def lightened(part: dict[str, Any]) -> dict[str, Any]:
        if not is_large((table := part.get("table", {})).values()) or not (file := as_parquet(table, {})):
            return part
        try:
            dataset = send(transport, file, show_progress, **_PASSING)
        except InvalidRequest as error:
            if not str(error).startswith("retention"):  # Otherwise the service keeps everything for less.
                raise
            dataset = send(transport, file, show_progress, label=_PASSING["label"])
        cleanup.callback(delete, dataset.id)
        return {name: value for name, value in part.items() if name != "table"} | {"dataset": dataset.id}

    with ExitStack() as cleanup:
        items = {"items": list(map(lightened, body["items"]))} if "items" in body else {}
        return transport.json("POST", path, lightened(body) | items)
