"""A table's cells, and how they are read as numbers and as labels."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from stanserve_common.problems import StanserveError, clip, invalid_data, listed
from stanserve_common.tables.cells import Cells, count_matching, is_packed

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_LONG_ROWS = 2**19
TRUTHS = {"true": 1.0, "false": 0.0}
MISSING = ("", "NA", "N/A", "#N/A")
NO_NUMBER = (*MISSING, "NaN", "nan", "NAN")
# Named and not imported, since NumPy and pandas are slow to load.
_TIME_TYPES = ("datetime64", "timedelta64", "Period")


def normal_text(text: str) -> str:
    """Give text one spelling: an accented letter can be one character or two, and spaces around it do not count."""
    return unicodedata.normalize("NFC", text.strip())


def is_time(value: object) -> bool:
    """Return whether this is a date, a time or a duration of Python's, NumPy's or pandas's."""
    return isinstance(value, datetime.date | datetime.time | datetime.timedelta) or type(value).__name__ in _TIME_TYPES


def time_refusal(subject: str) -> str:
    return (
        f"{subject} holds dates or durations, which have no one value as numbers. Convert them to numbers in a unit "
        "of your choice, such as days since the first date."
    )


def as_number(text: str, decimal: str) -> float | None:
    """Return the number that a cell holds, or None if it holds anything else."""
    if isinstance(text, NumberText):
        return float(text)
    plain = text.replace(".", ";").replace(",", ".") if decimal == "," else text
    plain = plain.replace("\u2212", "-").lower()
    return float(plain) if _NUMBER.fullmatch(plain) else TRUTHS.get(plain)


def is_missing(cell: str) -> bool:
    return cell in MISSING and not isinstance(cell, LabelText)


def _empty_cell(row: object, column: str) -> StanserveError:
    return invalid_data(f"Row {row}, column {column} is empty. Stan has no missing values: fill or remove it.")


@dataclass
class Table:
    header: list[str]
    columns: list[Sequence[str]]
    rows: Cells  # What to call each in a message.
    delimiter: str = ","
    notes: list[str] = field(default_factory=list)
    # The code page that the text was taken to be in, where the file does not say.
    guessed_encoding: str | None = None

    def cells(self, column: str) -> Sequence[str]:
        if (count := self.header.count(column)) != 1:
            fault = "has no column" if count == 0 else "has more than one column"
            detail = f"The table {fault} {clip(column)}. Its columns are {listed(self.header, 20)}."
            raise invalid_data(detail + encoding_advice(self.guessed_encoding, self.header))
        return self.columns[self.header.index(column)]

    def release(self, column: str) -> None:
        """Empty a column that has been read, so that a long table is not held both as text and as numbers."""
        place = self.header.index(column)
        is_long, self.columns[place] = is_packed(self.columns[place]) and len(self.rows) > _LONG_ROWS, []
        if is_long:
            import pyarrow as pa

            pa.default_memory_pool().release_unused()

    def texts(self, column: str) -> Sequence[str]:
        """Return a column's cells, of which none may be missing."""
        for row, cell in zip(self.rows, cells := self.cells(column), strict=True):
            if is_missing(cell):
                raise _empty_cell(row, column)
        return cells

    def groups(self, columns: Sequence[str]) -> dict[tuple[str, ...], list[int]]:
        """Return the positions of the rows that have each combination of labels. No columns make one group."""
        for column in columns:
            self._check_labels(column)
        groups: dict[tuple[str, ...], list[int]] = {}
        for position, *labels in zip(range(len(self.rows)), *map(self.texts, columns), strict=True):
            groups.setdefault(tuple(labels), []).append(position)
        return groups

    def _check_labels(self, column: str) -> None:
        groups: dict[str, list[int]] = {}
        for position, label in enumerate(self.texts(column)):
            groups.setdefault(label, []).append(position)
        spellings: dict[str, str] = {}
        for label, positions in groups.items():
            # Unlike casefold, lower keeps the different words Maße and Masse apart.
            if (first := spellings.setdefault(label.lower(), label)) != label:
                raise invalid_data(
                    f"Column {column} has the labels {clip(first)!r} (row {self.rows[groups[first][0]]}) and "
                    f"{clip(label)!r} (row {self.rows[positions[0]]}), which differ only in case. Spell them alike "
                    "if they are one group, or rename one if they are two."
                )
        if advice := encoding_advice(self.guessed_encoding, groups):
            self.notes.append(advice.strip())

    def numbers(self, column: str, decimal: str, missing: Collection[str] = ()) -> Cells:
        """If any cells may be `missing`, they give None, and so does NaN."""
        cells = self.cells(column)

        def row_of(text: str) -> object:
            return self.rows[cells.index(text) if is_packed(cells) else [id(each) for each in cells].index(id(text))]

        def read(text: str) -> float | None:
            if text in missing:
                return None
            if isinstance(text, TimeText):
                raise invalid_data(time_refusal(f"Column {column}"))
            if text in MISSING:
                raise _empty_cell(row_of(text), column)
            if (number := as_number(text, decimal)) is None:
                raise invalid_data(
                    f"Row {row_of(text)}, column {column} holds {clip(text)!r}, which is not a number. Use digits and "
                    f"the decimal mark {decimal!r}, without units or thousands separators."
                )
            return None if missing and number != number else number

        return cells.numbers(decimal, missing, read) if is_packed(cells) else list(map(read, cells))

    def decimal_mark(self, columns: Collection[str]) -> str:
        """Work out the decimal mark from the cells of these columns: it is the last mark in most of them."""
        usual, other = (",", ".") if self.delimiter == ";" else (".", ",")
        typed = [
            cells if is_packed(cells) else [cell for cell in cells if not isinstance(cell, NumberText)]
            for cells in map(self.cells, columns)
        ]

        def count(pattern: str) -> int:
            return sum(count_matching(cells, pattern) for cells in typed)

        if all(is_packed(cells) and not cells.may_hold(other) for cells in typed):
            return usual
        if (others := count(f"[{other}][^.,]*$")) <= (usuals := count(f"[{usual}][^.,]*$")):
            return usual
        if count(_THOUSANDS) == others + usuals:
            example = next(cell for cells in typed for cell in cells if "," in cell or "." in cell)
            raise invalid_data(
                f"{example} could be a decimal, or have a thousands separator. Say which mark is `decimal`."
            )
        return other


class TimeText(str):
    """A cell that held a date or a duration. It can label a group, but is no number, even if it reads `2020`."""


class NumberText(str):
    """A cell that held a number, which has a decimal point whatever mark the cells of text beside it use."""


class LabelText(str):
    """A cell that is known to be text, so that among labels it is one, even if it reads NA."""


def cell_text(value: object) -> str:
    """Return a cell of a workbook or a DataFrame as text, from which a number is read back exactly."""
    if is_time(value):
        return TimeText(value)
    if isinstance(value, float):
        return NumberText(value)
    return "" if value is None else normal_text(str(value))


def encoding_advice(guessed_encoding: str | None, texts: Collection[str]) -> str:
    """Return a sentence to append if any of these texts depends on a guess at the file's code page."""
    doubtful = [text for text in texts if not text.isascii()]
    if not guessed_encoding or not doubtful:
        return ""
    return (
        f" The file does not say how it is encoded, and was read as {guessed_encoding}, which gives "
        f'{listed(doubtful, 3)}. If that is misspelt, give `encoding`, or save the file as "CSV UTF-8".'
    )
