"""What a batch that runs on another's fits keeps of its request: the table, and where each row went."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel

from stanserve_common.tables.cells import Cells, as_list, distinct
from stanserve_core.store.artifacts import ArtifactStore

_ROUTING, _ROWS = "routing.json", "rows.jsonl"
_PIECE_CELLS = 50_000

Kind = Literal["bool", "int", "float", "text"]


class Destination(BaseModel):
    """One part. It has either an item or an error."""

    labels: dict[str, str]
    item: int | None = None
    converged: bool | None = None  # Its fit's verdict.
    error: str | None = None


class Routing(BaseModel):
    format_version: Literal[1] = 1
    destinations: list[Destination]
    columns: dict[str, Kind] = {}  # Those of the table, if it is kept.
    rows: int = 0
    pieces: list[tuple[int, int]] = []  # Byte ranges, each of some rows.

    @classmethod
    def load(cls, store: ArtifactStore, batch: str) -> Self:
        return cls.model_validate_json(store.get(f"batches/{batch}/{_ROUTING}"))

    def read(self, store: ArtifactStore, batch: str) -> Iterator[Iterator[tuple[Destination, list[Any]]]]:
        """Yield the table in pieces, in which each row is its destination and its cells."""
        for span in self.pieces:
            numbers, *columns = json.loads(store.get(f"batches/{batch}/{_ROWS}", span))
            yield ((self.destinations[number], cells) for number, *cells in zip(numbers, *columns, strict=True))


def encode(
    destinations: list[Destination], table: Mapping[str, Cells], destination_of_row: Sequence[int]
) -> dict[str, bytes]:
    """Return the files to store with the batch."""
    kinds = {name: _kind(cells) for name, cells in table.items()}
    routing = Routing(destinations=destinations, columns=kinds, rows=len(destination_of_row))
    content, step = bytearray(), 1 + _PIECE_CELLS // (8 + len(table))
    for first in range(0, routing.rows, step):
        rows, start = slice(first, first + step), len(content)
        columns = [_as_kind(as_list(table[name][rows]), kind) for name, kind in kinds.items()]
        content += json.dumps([destination_of_row[rows], *columns], separators=(",", ":")).encode() + b"\n"
        routing.pieces.append((start, len(content)))
    return {_ROUTING: routing.model_dump_json().encode()} | ({_ROWS: bytes(content)} if content else {})


def _kind(cells: Cells) -> Kind:
    types = set(map(type, distinct(cells))) - {type(None)}
    if types == {bool}:
        return "bool"
    if not types or types - {int, float}:
        return "text"
    largest = max((abs(cell) for cell in distinct(cells) if type(cell) is int), default=0) if int in types else 0
    if types == {int}:
        return "int" if largest < 2**63 else "text"
    return "float" if largest <= 2**53 else "text"


def _as_kind(cells: list[Any], kind: Kind) -> list[Any]:
    if kind != "text":
        return [cell if cell == cell else None for cell in cells] if kind == "float" else cells
    return [cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells]
