"""Reads the columns that a formula uses from a file, as numbers or as labels."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import StanserveError, clip, invalid_data, listed, suggestion
from stanserve_common.tables.cells import Cells, as_list, distinct, mapped
from stanserve_common.tables.dates import ISO_DATE, OTHER_DATE, is_majority, mostly, unclear_dates
from stanserve_common.tables.reading import NoColumnFound, read_table
from stanserve_common.tables.table import NO_NUMBER, TRUTHS, Table, TimeText, as_number, encoding_advice, is_missing
from stanserve_common.tables.totals import ends_unlabelled, require_no_labelled_total, require_no_unlabelled_total

# Text that a person would take for a number, such as "1,234.5", "12 kg" or "$3".
_NEARLY_A_NUMBER = re.compile(r"[$€£<>]? ?[+-]?\d[\d.,' \xa0]*(%|[$€£]| [^\W\d]{1,4})?")


@dataclass(frozen=True)
class Columns:
    """A cell is a number, a label, or None where it is missing. A column is a list, or is packed if it is long."""

    cells: Mapping[str, Cells]
    rows: Sequence[Any] | None = None  # What a message calls each row, if not by its place from 1.
    notes: list[str] = field(default_factory=list)

    def as_lists(self) -> dict[str, list[Any]]:
        return {name: as_list(cells) for name, cells in self.cells.items()}


def lacks_column(name: str, known: Iterable[str]) -> StanserveError:
    detail = f"The table has no column {clip(name)}. {suggestion(name, filter(None, known))}"
    return StanserveError("invalid_data", detail, variable=name)


def missing_cell(row: object, column: str, *, is_label: bool) -> StanserveError:
    detail = f"Row {row}, column {clip(column)} is missing. Fill it in, or set `drop_missing` to leave such rows out."
    detail += ' For NA to be a label, write it in a CSV file with quotes, as "NA".' * is_label
    return StanserveError("invalid_data", detail, variable=column)


def not_dates(column: str) -> StanserveError:
    return invalid_data(
        f"Column {clip(column)} holds durations or times that are not dates, which have no one value as numbers. "
        f"Convert them to numbers in a unit of your choice, or for a level each write factor({clip(column)}).",
        column,
    )


def placeholders(formula: Formula, names: Collection[str], count: int) -> dict[str, list[Any]]:
    """Return empty columns for those that are taken out of a dot, by which the service knows that they exist."""
    return {name: [None] * count for name in formula.removed_columns() if name in names} if formula.has_dot else {}


def column_names_in(
    content: bytes | str, formula: Formula, by: Sequence[str] = (), encoding: str | None = None
) -> list[str]:
    return _read(content, formula, by, encoding).header


def _read(content: bytes | str, formula: Formula, by: Sequence[str], encoding: str | None) -> Table:
    wanted = list(dict.fromkeys([*formula.columns(), *by]))
    try:
        return read_table(content, wanted, encoding)
    except NoColumnFound as error:
        raise invalid_data(f"The table has none of the formula's columns ({listed(wanted)}). {error.found}") from None


def read_columns(
    content: bytes | str,
    formula: Formula,
    by: Sequence[str] = (),
    *,
    needs_outcome: bool = True,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Columns:
    table = _read(content, formula, by, encoding)
    del content  # A long file's bytes need not be held beside its cells.
    written, formula = formula, formula.for_table(table.header, by)
    wanted = list(dict.fromkeys([*formula.columns(), *by]))
    if written.has_dot:  # The dot is spelled out in the order of the columns.
        wanted.sort(key=lambda name: table.header.index(name) if name in table.header else 0)
    for name in [*formula.columns(with_outcome=needs_outcome), *by]:
        if name not in table.header:
            raise invalid_data(
                str(lacks_column(name, table.header)) + encoding_advice(table.guessed_encoding, table.header)
            )
    require_no_labelled_total(table)
    present = [name for name in wanted if name in table.header]
    labels = formula.label_columns() | (set(by) - set(formula.columns()))
    numeric = [name for name in present if name not in labels and _holds_numbers(name, table.cells(name))]
    mark, cells = decimal or table.decimal_mark(numeric), {}
    may_have_total = ends_unlabelled(table, numeric, mark)
    for name in present:
        cells[name] = _numbers(table, name, mark) if name in numeric else _labels(table.cells(name), mark)
        if name in numeric and not may_have_total:
            table.release(name)
    require_no_unlabelled_total(table, numeric, mark)
    typed = (cell for name in {*present} - {*numeric} for cell in distinct(table.cells(name)))
    if table.guessed_encoding and (advice := encoding_advice(table.guessed_encoding, set(typed))):
        table.notes.append(advice.strip())
    cells |= {n: own for n, own in placeholders(written, table.header, len(table.rows)).items() if n not in cells}
    return Columns(cells, table.rows, table.notes)


def typed_column(table: Table, name: str, decimal: str | None = None) -> Cells:
    """Return one column as a formula would read it as a plain term."""
    if _holds_numbers(name, cells := table.cells(name)):
        return _numbers(table, name, decimal or table.decimal_mark([name]))
    return _labels(cells, decimal or ".")


def _holds_numbers(name: str, cells: Sequence[str]) -> bool:
    """A column that is mostly numbers is taken as numbers, so that a slip in one cell cannot make a factor of it."""
    sample = [cell for cell in cells[:: 1 + len(cells) // 1000] if cell not in NO_NUMBER]
    if mostly(ISO_DATE, sample):
        return False  # They stay text until they are coded, since a fit may have them as levels.
    if mostly(OTHER_DATE, sample):
        raise unclear_dates(name, sample)
    if any(isinstance(cell, TimeText) for cell in sample):
        raise not_dates(name)
    return is_majority(
        lambda cell: _NEARLY_A_NUMBER.fullmatch(cell) or as_number(cell.replace(",", "."), ".") is not None, sample
    )


def _numbers(table: Table, name: str, mark: str) -> Cells:
    """A column of nothing but TRUE and FALSE is logical, as in R."""
    cells = table.cells(name)
    if all(cell.lower() in TRUTHS for cell in distinct(cells) if cell not in NO_NUMBER):
        return mapped(cells, lambda cell: None if cell in NO_NUMBER else bool(TRUTHS[cell.lower()]), bool)
    try:
        return table.numbers(name, mark, NO_NUMBER)
    except StanserveError as error:
        raise invalid_data(f"{error} If the column holds labels, write factor({name}).") from None


def _labels(cells: Sequence[str], mark: str) -> Cells:
    """Keep labels as they are typed, so that 007 is not 7, but for the ways in which programs write one number."""
    found = {*distinct(cells)} - {*NO_NUMBER}
    if found and all(as_number(cell, mark) is not None for cell in found):
        return mapped(cells, {cell: re.sub(r"\.0+$", "", cell.replace(",", ".")).upper() for cell in found}.get, str)
    return mapped(cells, lambda cell: None if is_missing(cell) else str(cell), str)
