"""Reads and writes files of draws, in the layout that sampler/io/slabs.hpp states."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from stanserve_modelling.outputs.layout import Floats

_CELL = 8


class SlabFile:
    """A file that must hold exactly `rows` rows of `width` columns. Anything else is a ValueError that says so."""

    def __init__(self, path: Path, width: int, rows: int) -> None:
        self._path = path
        self._width = width
        self._rows = rows
        self._slabs: list[tuple[int, int]] = []  # Where each one's values start, and its number of rows.
        with path.open("rb", buffering=0) as file:
            size, place, found = os.fstat(file.fileno()).st_size, 0, 0
            while place < size and found <= rows:
                height = int.from_bytes(os.pread(file.fileno(), _CELL, place), "little")
                self._slabs.append((place + _CELL, height))
                place, found = place + _CELL * (1 + height * width), found + height
                if height == 0 or place > size:
                    raise ValueError("is cut short")
        if found != rows:
            raise ValueError(f"has {found} rows, not {rows}")

    def read_into(self, values: Floats, columns: range) -> None:
        """Fill an array of [column, row] with some neighbouring columns."""
        first = 0
        with self._path.open("rb", buffering=0) as file:
            for start, height in self._slabs:
                stored = os.pread(file.fileno(), _CELL * height * len(columns), start + _CELL * height * columns.start)
                values[:, first : (first := first + height)] = np.frombuffer(stored).reshape(len(columns), height)

    def slabs(self) -> Iterator[Floats]:
        """Yield the file's slabs, each as [column, row]."""
        for start, height in self._slabs:
            yield np.fromfile(self._path, count=height * self._width, offset=start).reshape(self._width, height)


def append(file: BinaryIO, slab: Floats) -> None:
    """Add a slab, given as [column, row], to a file."""
    if height := slab.shape[1]:
        file.write(height.to_bytes(_CELL, "little") + slab.tobytes())


def thin(source: SlabFile, target: Path, warmup: int, factor: int) -> int:
    """Copy the first of every `factor` rows, counting afresh after the rows of warmup. Return the copy's size."""
    first = 0
    with target.open("wb") as file:
        for slab in source.slabs():
            rows = np.arange(first, first := first + slab.shape[1])
            append(file, slab[:, np.where(rows < warmup, rows, rows - warmup) % factor == 0])
        return file.tell()
