"""Turns a table on its side in bounded memory."""

from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Self

import numpy as np

from stanserve_modelling.outputs.layout import Floats

IN_MEMORY = 8 * 2**20


class Transposer:
    """Takes a table a few rows at a time, and gives it back a few columns at a time."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._slabs: list[tuple[int, int]] = []  # Where each starts in the file, and its number of rows.
        self.rows = 0

    def append(self, slab: Floats) -> None:
        self._slabs.append((self._file.seek(0, 2), len(slab)))
        self._file.write(slab.T.tobytes())
        self.rows += len(slab)

    def read(self, columns: range) -> Floats:
        """An array with one row for each column asked for."""
        turned = np.empty((len(columns), self.rows))
        done = 0
        for start, rows in self._slabs:
            self._file.seek(start + 8 * rows * columns.start)
            stored = np.frombuffer(self._file.read(8 * rows * len(columns)))
            turned[:, done : done + rows] = stored.reshape(len(columns), rows)
            done += rows
        return turned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
