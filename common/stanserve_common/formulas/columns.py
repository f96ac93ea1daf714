"""Reads the columns that a formula uses from a file, as numbers or as labels."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import StanserveError, clip, invalid_data, listed, suggestion
from stanserve_common.tables.reading import NoColumnFound, read_table
from stanserve_common.tables.table import MISSING, Table, TimeText, as_number, encoding_advice, is_missing, time_refusal
from stanserve_common.tables.totals import require_no_labelled_total, require_no_unlabelled_total

# Text that a person would take for a number, such as "1,234.5", "12 kg" or "$3".
_NEARLY_A_NUMBER = re.compile(r"[$€£<>]? ?[+-]?\d[\d.,' \xa0]*(%|[$€£]| [^\W\d]{1,4})?")
_NO_NUMBER = (*MISSING, "NaN", "nan", "NAN")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{2,4}")


@dataclass(frozen=True)
class Columns:
    """A cell is a number, a label, or None where it is missing."""

    cells: dict[str, list[Any]]
    rows: Sequence[Any] | None = None  # What a message calls each row, if not by its place from 1.
    notes: list[str] = field(default_factory=list)


def lacks_column(name: str, known: Iterable[str]) -> StanserveError:
    detail = f"The table has no column {clip(name)}. {suggestion(name, filter(None, known))}"
    return StanserveError("invalid_data", detail, variable=name)


def missing_cell(row: object, column: str, *, is_label: bool) -> StanserveError:
    detail = f"Row {row}, column {clip(column)} is missing. Fill it in, or set `drop_missing` to leave such rows out."
    detail += ' For NA to be a label, write it in a CSV file with quotes, as "NA".' * is_label
    return StanserveError("invalid_data", detail, variable=column)


def read_columns(
    content: bytes | str,
    formula: Formula,
    by: Sequence[str] = (),
    *,
    needs_outcome: bool = True,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Columns:
    wanted = list(dict.fromkeys([*formula.columns(), *by]))
    try:
        table = read_table(content, wanted, encoding)
    except NoColumnFound as error:
        raise invalid_data(f"The table has none of the formula's columns ({listed(wanted)}). {error.found}") from None
    for name in [*formula.columns(with_outcome=needs_outcome), *by]:
        if name not in table.header:
            raise invalid_data(
                str(lacks_column(name, table.header)) + encoding_advice(table.guessed_encoding, table.header)
            )
    require_no_labelled_total(table)
    texts = {name: table.cells(name) for name in wanted if name in table.header}
    labels = formula.label_columns() | (set(by) - set(formula.columns()))
    numeric = [name for name, cells in texts.items() if name not in labels and _holds_numbers(name, cells)]
    mark = decimal or table.decimal_mark(numeric)
    require_no_unlabelled_total(table, numeric, mark)
    cells = {name: _numbers(table, name, mark) if name in numeric else _labels(texts[name], mark) for name in texts}
    if advice := encoding_advice(table.guessed_encoding, {c for name in texts.keys() - numeric for c in texts[name]}):
        table.notes.append(advice.strip())
    return Columns(cells, [row for row, _ in table.rows], table.notes)


def _holds_numbers(name: str, cells: list[str]) -> bool:
    """A column that is mostly numbers is taken as numbers, so that a slip in one cell cannot make a factor of it."""
    sample = [cell for cell in cells[:: 1 + len(cells) // 1000] if cell not in _NO_NUMBER]
    if any(isinstance(cell, TimeText) for cell in sample) or (sample and all(map(_DATE.fullmatch, sample))):
        raise invalid_data(f"{time_refusal(f'Column {name}')} For a level a date, write factor({name}).")
    alike = sum(
        as_number(cell.replace(",", "."), ".") is not None or bool(_NEARLY_A_NUMBER.fullmatch(cell)) for cell in sample
    )
    return 2 * alike > len(sample)


def _numbers(table: Table, name: str, mark: str) -> list[Any]:
    """A column of nothing but TRUE and FALSE is logical, as in R."""
    place = table.header.index(name)
    present = replace(table, rows=[row for row in table.rows if row[1][place] not in _NO_NUMBER])
    try:
        numbers: list[Any] = present.numbers(name, mark)
    except StanserveError as error:
        raise invalid_data(f"{error} If the column holds labels, write factor({name}).") from None
    if all(cells[place].lower() in ("true", "false") for _, cells in present.rows):
        numbers = list(map(bool, numbers))
    found = (number if number == number else None for number in numbers)
    return [None if cells[place] in _NO_NUMBER else next(found) for _, cells in table.rows]


def _labels(cells: Collection[str], mark: str) -> list[Any]:
    """Keep labels as they are typed, so that 007 is not 7, but for the ways in which programs write one number."""
    distinct = {*cells} - {*_NO_NUMBER}
    if distinct and all(as_number(cell, mark) is not None for cell in distinct):
        return list(map({cell: re.sub(r"\.0+$", "", cell.replace(",", ".")).upper() for cell in distinct}.get, cells))
    return [None if is_missing(cell) else str(cell) for cell in cells]
