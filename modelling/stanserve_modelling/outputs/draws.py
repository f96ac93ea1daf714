"""A fit's draws, read by columns or by rows in bounded memory."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from stanserve_modelling.cores import Cores, OneCore
from stanserve_modelling.outputs.layout import Floats, Layout, Variable
from stanserve_modelling.outputs.transposer import Transposer

T = TypeVar("T")
# Few enough numbers to stay in a processor's cache, and to hold Python's lock only briefly.
BLOCK_CELLS = 2**17
# Enough that turning a table of billions on its side takes few reads.
_TILE_CELLS = 2**20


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
    # Gives an array with a row for each column asked for, holding all of `layout.rows`. Callers do not change it.
    read: Callable[[range], Floats]

    @functools.cached_property
    def spans(self) -> dict[str, range]:
        return self.layout.spans()

    @staticmethod
    def joined(parts: Sequence["Draws"]) -> "Draws":
        """Put the variables of some draws that have the same rows side by side."""
        layout = parts[0].layout.model_copy(update={"variables": [v for part in parts for v in part.layout.variables]})
        starts = np.cumsum([0, *(part.layout.width for part in parts)]).tolist()

        def read(columns: range) -> Floats:
            own = (range(max(columns.start - a, 0), min(columns.stop, b) - a) for a, b in pairwise(starts))
            found = [part.read(span) for part, span in zip(parts, own, strict=True) if span]
            return found[0] if len(found) == 1 else np.concatenate([np.empty((0, layout.rows)), *found])

        return Draws(layout, read)

    def after_warmup(self, variable: Variable) -> "Draws":
        layout, span = self.layout.model_copy(update={"variables": [variable], "warmup": 0}), self.spans[variable.name]
        return Draws(layout, lambda own: self.gather([span[own.start : own.stop]]).reshape(len(own), layout.rows))

    def pieces(self, variables: Sequence[Variable], columns: int) -> list[list[range]]:
        """The variables' columns in order, so many at a time."""
        pieces: list[list[range]] = []
        room = 0
        for span in _joined(self.spans[variable.name] for variable in variables if variable.shape.width):
            while span:
                if room == 0:
                    pieces.append([])
                    room = columns
                pieces[-1].append(span[:room])
                span, room = span[room:], max(0, room - len(span))
        return pieces

    def gather(self, piece: Sequence[range], *, warmup: bool = False) -> Floats:
        """As [column, chain, draw]."""
        values = self.read(piece[0]) if len(piece) == 1 else np.concatenate(list(map(self.read, piece)))
        return values.reshape(len(values), self.layout.chains, -1)[:, :, 0 if warmup else self.layout.warmup :]

    def tiles(self, variables: Sequence[Variable], *, warmup: bool = False) -> Iterator[Floats]:
        """The variables' columns in order, some megabytes at a time, as [column, chain, draw]."""
        return (self.gather(piece, warmup=warmup) for piece in self.pieces(variables, self._holding(_TILE_CELLS)))

    def by_block(self, task: Callable[[Floats], T], variables: Sequence[Variable], cores: Cores) -> Iterator[T]:
        """The task's result for each few of the variables' columns in order, given as [column, chain, draw]."""
        step = self._holding(BLOCK_CELLS)

        def work(piece: list[range]) -> list[T]:
            tile, results = self.gather(piece), []
            for first in range(0, len(tile), step):
                cores.tick()
                results.append(task(tile[first : first + step]))
            return results

        return chain.from_iterable(cores.map(work, self.pieces(variables, self._holding(_TILE_CELLS))))

    def _holding(self, cells: int) -> int:
        return max(1, cells // self.layout.rows)

    def column(self, name: str) -> Floats:
        """A scalar's draws after warmup, as [chain, draw]."""
        return np.asarray(self.gather([self.spans[name]])[0])

    def matrix(self, variables: Sequence[Variable], rows: list[int]) -> Floats:
        """A few of each chain's draws after warmup, as [chain, draw, column]."""
        chosen = self.by_block(lambda block: block[:, :, rows], variables, OneCore())
        return np.concatenate([np.empty((0, self.layout.chains, len(rows))), *chosen]).transpose(1, 2, 0)

    def slabs(
        self, variables: Sequence[Variable], scratch: Path, *, warmup: bool = False, cells: int = BLOCK_CELLS
    ) -> Iterator[tuple[int, int, Floats]]:
        """The variables' rows in order, a few at a time: a chain and a first draw, from 0, and [draw, column]."""
        layout = self.layout
        length = layout.draws + (layout.warmup if warmup else 0)
        with Transposer(scratch) as table:
            for tile in self.tiles(variables, warmup=warmup):
                table.append(tile.reshape(len(tile), -1))
            stride, step = (max(1, size // max(1, table.rows)) for size in (_TILE_CELLS, cells))
            for number in range(layout.chains):
                rows = range(number * length, (number + 1) * length)
                for start in range(0, length, stride):
                    tile = table.read(rows[start : start + stride])
                    for first in range(0, len(tile), step):
                        yield number, start + first, tile[first : first + step]
