"""Splits delimited text into rows of cells, a stretch at a time."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stanserve_common.problems import invalid_data
from stanserve_common.tables.table import LabelText, normal_text

Rows = list[list[str]]
LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
# The csv module does not say which cells had quotes, so a quoted NA is given a mark that no text has.
MARK = "\0"
MARKED = ("NA\0", "N/A\0")
_QUOTED_NA = re.compile(r'"(?<!"")(N/?A)"(?!")')


@dataclass
class Splitter:
    content: bytes  # In UTF-8.
    delimiter: str
    position: int = 0  # Where the next row starts.

    @property
    def is_done(self) -> bool:
        return self.position == len(self.content)

    def _lines(self) -> Iterator[str]:
        for line in LINE.finditer(self.content, self.position):
            self.position, text = line.end(), line[0].decode(errors="replace")
            yield _QUOTED_NA.sub(f'"\\1{MARK}"', text) if 'A"' in text else text

    def rows(self, end: int, fewest: int = 1) -> Rows:
        """Return the next rows, up to the one that reaches a position."""
        rows = []
        try:
            for row in csv.reader(self._lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True):
                rows.append(list(map(_unmarked if MARK in "".join(row) else normal_text, row)))
                if self.position >= end and len(rows) >= fewest:
                    break
        except csv.Error as error:
            line = sum(1 for _ in LINE.finditer(self.content, 0, self.position))
            raise invalid_data(f"Line {line} of the file cannot be read: {error}.") from None
        return rows


def _unmarked(cell: str) -> str:
    return LabelText(cell[:-1]) if cell in MARKED else normal_text(cell.replace(MARK, ""))
