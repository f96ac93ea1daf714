"""Reads a CSV file as people save it. What is ambiguous is refused, and no row goes unmentioned."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from stanserve_core.problems import StanserveError, clip, listed

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LAST_MARK = re.compile(r"([.,])[^.,]*$")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|sum|summe|gesamt|average|mean):?", re.I)
_TRUTHS = {"true": 1.0, "false": 0.0}
_TITLE_ROWS = 30


def refuse(detail: str) -> StanserveError:
    return StanserveError("invalid_data", detail)


@dataclass
class Table:
    header: list[str]
    rows: list[tuple[str, list[str]]]  # What to call each in a message, and its cells.
    delimiter: str = ","
    notes: list[str] = field(default_factory=list)

    def texts(self, column: str) -> list[str]:
        if (count := self.header.count(column)) != 1:
            fault = "has no column" if count == 0 else "has more than one column"
            raise refuse(f"The table {fault} {clip(column)}. Its columns are {listed(self.header, 20)}.")
        place = self.header.index(column)
        for row, cells in self.rows:
            if cells[place] in ("", "NA", "N/A", "#N/A"):
                raise refuse(f"Row {row}, column {column} is empty. Stan has no missing values: fill or remove it.")
        return [cells[place] for _, cells in self.rows]

    def numbers(self, columns: Collection[str], decimal: str | None) -> dict[str, list[float]]:
        texts = {column: self.texts(column) for column in columns}
        decimal = decimal or self._decimal_mark([text for column in texts.values() for text in column])
        swap = str.maketrans(",.", ".,") if decimal == "," else {}
        numbers: dict[str, list[float]] = {column: [] for column in texts}
        for column in texts:
            for (row, _), text in zip(self.rows, texts[column], strict=True):
                plain = text.translate(swap).replace("\u2212", "-").lower()
                if plain not in _TRUTHS and not _NUMBER.fullmatch(plain):
                    raise refuse(
                        f"Row {row}, column {column} holds {clip(text)!r}, which is not a number. Use digits and "
                        f"the decimal mark {decimal!r}, without units or thousands separators."
                    )
                numbers[column].append(_TRUTHS[plain] if plain in _TRUTHS else float(plain))
        return numbers

    def _decimal_mark(self, cells: list[str]) -> str:
        marked = [cell for cell in cells if "," in cell or "." in cell]
        usual = "," if self.delimiter == ";" else "."
        mark = max((usual, ".", ","), key=lambda mark: sum(_LAST_MARK.findall(cell) == [mark] for cell in marked))
        if marked and mark != usual and all(map(_THOUSANDS.fullmatch, marked)):
            raise refuse(f"{marked[0]} could be a decimal, or have a thousands separator. Say which mark is `decimal`.")
        return mark


def read_csv(content: bytes, wanted: Collection[str]) -> Table:
    """The header is the first row that names a wanted column, under the delimiter that splits it best."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise refuse('The file is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    found, first_lines = [], text.splitlines()[:_TITLE_ROWS]
    for delimiter in ",;\t|":
        head = csv.reader(first_lines, delimiter=delimiter, skipinitialspace=True)
        try:
            scores = [_score(row, wanted) for row in head]
        except csv.Error:
            continue
        if any(scores):
            found.append((max(scores), delimiter))
    if not found:
        first = clip(text.strip().partition("\n")[0].strip(), 100)
        raise refuse(f"No column is named like an input ({listed(wanted, 20)}). The file starts with: {first}")
    best, delimiter = max(found, key=lambda candidate: candidate[0])

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise refuse(f"Line {reader.line_num} of the file cannot be read: {error}.") from None
    start = next((n for n, row in enumerate(rows) if _score(row, wanted) == best), 0)
    table = _below_header(rows, start, delimiter)
    _match_case(table, wanted)
    _refuse_totals(table)
    return table


def _score(row: list[str], wanted: Collection[str]) -> int:
    return len({cell.strip().lower() for cell in row} & {name.lower() for name in wanted})


def _match_case(table: Table, wanted: Collection[str]) -> None:
    """Stan tells n from N, so other case is accepted only where one name could be meant."""
    for place, column in enumerate(table.header):
        alike = {name for name in wanted if name.lower() == column.lower()}
        if len(alike) == 1 and (name := alike.pop()) not in table.header:
            table.header[place] = name
            table.notes.append(f"Took the column {column} as {name}.")


def _refuse_totals(table: Table) -> None:
    row, last = table.rows[-1]
    for place, cell in enumerate(last):
        if _TOTAL.fullmatch(cell) and sum(cells[place] == cell for _, cells in table.rows) == 1:
            raise refuse(f"Row {row} is labelled {cell!r}, so it looks like a total. Remove it, or relabel it.")


def _below_header(rows: list[list[str]], start: int, delimiter: str) -> Table:
    table = Table(rows[start], [], delimiter)
    if any(map(any, rows[:start])):
        table.notes.append(f"Took row {start + 1} as the header, and skipped what is above it.")
    while not any(rows[-1]):
        rows.pop()
    width, empty = len(table.header), []
    for number, cells in enumerate(rows[start + 1 :], start + 2):
        if any(cells[width:]):
            raise refuse(
                f"Row {number} has {len(cells)} cells, but the header has {width}. If its numbers have decimal "
                "commas, write decimal points, or separate the columns with semicolons."
            )
        # In a table of one column, an empty row cannot be told from a missing value.
        if any(cells) or sum(map(bool, table.header)) == 1:
            table.rows.append((str(number), cells + [""] * (width - len(cells))))
        else:
            empty.append(str(number))
    if empty:
        table.notes.append(f"Skipped the empty row {listed(empty)}.")
    if not table.rows:
        raise refuse("The table has a header, but no rows.")
    return table
