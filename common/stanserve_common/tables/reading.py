"""Finds the table in a file as people save it. What is ambiguous is refused, and no row goes unmentioned."""

import csv
import re
from collections.abc import Collection, Sequence
from itertools import islice

from stanserve_common.problems import StanserveError, clip, invalid_data, listed
from stanserve_common.tables import workbooks
from stanserve_common.tables.cells import Cells, places, take, without
from stanserve_common.tables.decoding import as_utf8
from stanserve_common.tables.splitting import LINE, Rows, Splitter
from stanserve_common.tables.table import Table, encoding_advice, normal_text

# The start of a file decides its form. A longer file's columns are packed.
START_BYTES = 2**18
_LONG_START_BYTES = 2**14  # Of a longer file, only this much is split by Python.
_TITLE_ROWS = 30
_R_ASSIGNMENT = re.compile(r"""\s*+(#.*+\s*+)*+["'`]?[\w.]+["'`]?\s*<-""")
# By default, R's write.table quotes every column's name and every row's.
_QUOTED_NAMES = re.compile(r'"[^"\r\n]*"(?:[ ,;\t|]"[^"\r\n]*")*+[\r\n]+"[^"\r\n]*"(?P<delimiter>[ ,;\t|])')
_HOW_TO_MAP = "Say which columns fill which input with `columns=` (`--column` on the command line)."


def read_table(content: bytes | str, wanted: Collection[str], encoding: str | None = None) -> Table:
    """Read a workbook or delimited text. The header is the first row that names the most wanted columns.

    If none are wanted in particular, it is the first that has the most words.
    """
    if isinstance(content, str):
        table = _read_text(content.removeprefix("\ufeff").encode(errors="replace"), wanted, None)
    elif workbooks.is_workbook(content):
        table = _read_workbook(content, wanted)
    else:
        text, guessed_encoding = as_utf8(content, encoding)
        table = _read_text(text, wanted, guessed_encoding)
    _match_case(table, wanted)
    return table


class NoColumnFound(StanserveError):
    """A table has none of the wanted columns."""

    found: str  # What it has.


def fills_nothing(wanted: Collection[str], found: str) -> NoColumnFound:
    fault = f"No column is named like an input ({listed(dict.fromkeys(wanted), 20)}). {_HOW_TO_MAP}"
    error = NoColumnFound("invalid_data", f"{fault if wanted else 'No row names the columns.'} {found}")
    error.found = found
    return error


def _read_workbook(content: bytes, wanted: Collection[str]) -> Table:
    sheets = {name: rows for name, rows in workbooks.read_sheets(content).items() if any(map(any, rows))}
    if not sheets:
        raise invalid_data("The workbook is empty. It needs a row of column names, and rows of data below it.")
    scores = {name: _best_score(rows, wanted) for name, rows in sheets.items()}
    chosen = max(scores, key=lambda name: scores[name])
    if not scores[chosen]:
        first = next(row for row in sheets[chosen] if any(row))
        raise fills_nothing(wanted, f"The sheet {clip(chosen)} starts with: {listed(filter(None, first), 20)}")
    table = _below_header(sheets[chosen], wanted, None)
    if skipped := [name for name in sheets if name != chosen]:
        table.notes.append(f"Read the sheet {clip(chosen)}, and skipped {listed(skipped)}.")
    return table


def _read_text(content: bytes, wanted: Collection[str], guessed_encoding: str | None) -> Table:
    first_lines = [line[0].decode() for line in islice(LINE.finditer(content), _TITLE_ROWS)]
    text = max("".join(first_lines), content[:START_BYTES].decode(errors="ignore"), key=len)
    if not text.strip():
        raise invalid_data("The file is empty. It needs a row of column names, and rows of data below it.")
    if _R_ASSIGNMENT.match(text):
        raise invalid_data(
            "The file is in R's dump format, which is not read. Convert it to JSON: in R, use "
            'cmdstanr::write_stan_json(rstan::read_rdump("data.R"), "data.json").'
        )
    from_r = _QUOTED_NAMES.match(text)
    delimiter = from_r["delimiter"] if from_r else _delimiter([line.rstrip("\r\n") for line in first_lines], wanted)
    splitter = Splitter(content, delimiter or ",")
    start = START_BYTES if from_r or len(content) <= START_BYTES else min(START_BYTES, _LONG_START_BYTES)
    rows = splitter.rows(start, _TITLE_ROWS) if delimiter else []
    if not delimiter or not _best_score(rows, wanted):
        first = clip(text.lstrip()[:200].splitlines()[0].strip(), 100)
        raise fills_nothing(wanted, f"The file starts with: {first}{encoding_advice(guessed_encoding, [first])}")
    if from_r and _has_row_names(rows):
        rows[0].insert(0, "")
    table = _below_header(rows, wanted, splitter)
    table.guessed_encoding = guessed_encoding
    return table


def _delimiter(first_lines: list[str], wanted: Collection[str]) -> str | None:
    """Return the delimiter under which a row names the most wanted columns, if there is one."""
    scores = {}
    for delimiter in ",;\t| ":
        lines = map(str.strip, first_lines) if delimiter == " " else first_lines
        try:
            rows = list(filter(None, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
        except csv.Error:
            continue
        # Spaces also part the words of a title or a name, so they count only if they make an even table.
        if delimiter != " " or {len(row) - len(rows[0]) for row in rows[1:]} in ({0}, {1}):
            scores[delimiter] = _best_score(rows, wanted)
    return max(scores, key=lambda delimiter: scores[delimiter]) if any(scores.values()) else None


def _has_row_names(rows: Rows) -> bool:
    """Return whether every row starts with a name of its own, for which the header has no cell."""
    body = list(filter(None, rows[1:]))
    return all(len(row) == len(rows[0]) + 1 for row in body) and len({row[0] for row in body}) == len(body)


def _score(row: list[str], wanted: Collection[str]) -> int:
    if not wanted:
        words = {cell for cell in row if re.match(r"\s*[^\W\d]", cell)}
        return len(words) + (row[:1] == [""] and 0 < len(words) == len(row) - 1)  # Row names have no heading.
    return len({normal_text(cell).lower() for cell in row} & {name.lower() for name in wanted})


def _best_score(rows: Rows, wanted: Collection[str]) -> int:
    return max((_score(row, wanted) for row in rows[:_TITLE_ROWS]), default=0)


def _match_case(table: Table, wanted: Collection[str]) -> None:
    """Rename columns to the case that is wanted. Stan tells n from N, so only where one name could be meant."""
    for place, column in enumerate(table.header):
        alike = {name for name in wanted if name.lower() == column.lower()}
        if len(alike) == 1 and (name := alike.pop()) not in table.header:
            table.header[place] = name
            table.notes.append(f"Took the column {column} as {name}.")


def _below_header(rows: Rows, wanted: Collection[str], rest: Splitter | None) -> Table:
    """Make a table of the header and the rows below it. Text has a splitter, with any further rows."""
    best = _best_score(rows, wanted)
    start = next(number for number, row in enumerate(rows) if _score(row, wanted) == best)
    header, delimiter, first = list(map(str, rows[start])), rest.delimiter if rest else None, start + 2
    notes = [f"Took row {start + 1} as the header, and skipped what is above it."] * any(map(any, rows[:start]))

    def as_columns(own: Rows, before: int) -> list[Sequence[str]]:
        return _as_columns(own, len(header), first + before, delimiter)

    while not (any(rows[-1]) or (rest and not rest.is_done)):
        rows.pop()
    columns = as_columns(rows[start + 1 :], 0)
    if rest and not rest.is_done:
        from stanserve_common.tables import blocks  # It loads Arrow.

        columns = blocks.read_on(columns, rest, as_columns)
    count, empty, last = len(columns[0]), _empty_rows(columns), []
    while empty and empty[-1] == count - 1:
        last.append(count := empty.pop())
    if not count:
        raise invalid_data("The table has a header, but no rows.")
    if sum(map(bool, header)) == 1:  # In a table of one column, an empty row cannot be told from a missing value.
        empty = []
    if empty:
        notes.append(f"Skipped the empty row {listed(str(first + place) for place in empty)}.")
    names = without(range(first, first + count), empty)
    for place, cells in enumerate(columns):  # One at a time, so that the table is never held twice.
        columns[place] = without(cells, empty + last)
    return Table(header, columns, names, delimiter or ",", notes)


def _as_columns(rows: Rows, width: int, first: int, delimiter: str | None) -> list[Sequence[str]]:
    if width * len(rows) > max(workbooks.MOST_CELLS, 10 * sum(map(len, rows))):
        raise StanserveError("too_large", f"The header has {width:,} cells, but the rows below it are nearly empty.")
    for number, cells in enumerate(rows, first):
        # In a workbook, a cell beyond the header is a remark that cannot have shifted the others.
        if delimiter and any(cells[width:]):
            raise invalid_data(
                f"Row {number} has {len(cells)} cells, but the header has {width}. {_long_row_advice(delimiter)}"
            )
    return [[cells[place] if place < len(cells) else "" for cells in rows] for place in range(width)]


def _empty_rows(columns: Sequence[Cells]) -> list[int]:
    empty = places(columns[0], "")
    for cells in columns[1:]:
        empty = empty and [empty[place] for place in places(take(cells, empty), "")]
    return empty


def _long_row_advice(delimiter: str) -> str:
    row_names = "If the rows start with names, as R's write.table writes them, save with row.names = FALSE."
    commas = "If its numbers have decimal commas, write decimal points, or separate the columns with semicolons."
    return f"{commas} {row_names}" if delimiter == "," else f"{row_names} Otherwise, give every column a name."
