"""What one pass over a table can tell of whether it suits a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns, column_names_in, read_columns
from stanserve_common.formulas.expressions import numeric_names
from stanserve_common.formulas.files import TableFile
from stanserve_common.problems import Notice, listed
from stanserve_common.tables.cells import Cells, is_large, kinds
from stanserve_common.tables.table import normal_text
from stanserve_modelling.regression.coding.frame import Frame, make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables
from stanserve_modelling.regression.families.record import Family
from stanserve_modelling.regression.outcome import read_outcome

Table = dict[str, list[Any]] | str | Columns | TableFile
_SIMPLE_OUTCOME = 16  # The most parts of an outcome that is worked out in one pass.


def as_columns(table: Table, formula: terms.Formula, by: Sequence[str] = (), *, needs_outcome: bool = True) -> Columns:
    if isinstance(table, str):
        return read_columns(table, formula, by, needs_outcome=needs_outcome)
    if isinstance(table, TableFile):
        return table.columns(formula, by, needs_outcome=needs_outcome)
    return table if isinstance(table, Columns) else Columns(table)


def spelled_out(text: str, table: Table, by: Sequence[str] = ()) -> str:
    """Return a formula's text with its dot spelled out, so that it means the same for any later table."""
    if not (formula := terms.parse(text)).depends_on_table:
        return text
    if isinstance(table, TableFile):
        return terms.with_dot_expanded(text, table.names(formula, by), by)
    names = column_names_in(table, formula, by) if isinstance(table, str) else as_columns(table, formula).cells
    return terms.with_dot_expanded(text, names, by)


def used_cells(columns: Columns, formula: terms.Formula) -> dict[str, Cells]:
    wanted = set(formula.columns())
    return {name: cells for name, cells in columns.cells.items() if normal_text(name) in wanted}


def check(
    table: Table,
    formula: terms.Formula,
    fitting: tuple[Family, Mapping[str, Sequence[Any]]] | None,
    *,
    needs_outcome: bool,
    drop_missing: bool,
) -> tuple[Columns, list[Notice]]:
    """Return the columns that the formula uses. `fitting` has the family and any orders of levels, for a new fit."""
    columns = as_columns(table, formula, needs_outcome=needs_outcome)
    if is_large((used := used_cells(columns, formula)).values()):
        pa.default_memory_pool().release_unused()  # What held a file's text would stay beside the frame.
    # Only the fit knows which of the new rows' columns hold labels.
    texts = {normal_text(name) for name in used if not fitting and str in kinds(used[name])}
    needed = formula.columns(with_outcome=needs_outcome)
    frame = make_frame(columns, needed, formula.label_columns() | texts, drop_missing=drop_missing)
    if fitting:
        _require_numbers(formula, frame)
        if (
            sum(
                1
                for each in (formula.outcome, *formula.additions.of_outcome(), *formula.additions.of_rows())
                for _ in each.walk()
            )
            <= _SIMPLE_OUTCOME
        ):
            read_outcome(formula, fitting[0], Variables(frame, Coding(), fitting[1]))
    notices = [Notice(code="table_read", message=note) for note in columns.notes]
    if fitting and is_large(used.values()):
        used = frame.as_table()  # As the fit will keep it, so that it is stored once.
    # With no predictors, any column says how many rows are wanted.
    return Columns(used or {"": [None] * len(frame)}, columns.rows), notices + dropped_notices(frame)


def _require_numbers(formula: terms.Formula, frame: Frame) -> None:
    smoothed = [smooth.variable for each in formula.predictors.values() for smooth in each.smooths]
    computed = [each for each in formula.variables() if each.kind != "name"]
    for node in [*computed, *smoothed, *formula.offsets(), *([formula.ar.time] if formula.ar else [])]:
        if not any(each.kind in ("==", "!=") for each in node.walk()):  # Two columns of labels may be compared.
            for name in numeric_names(node):
                if not frame.holds_dates(name, or_months=True):
                    frame.numbers(name)


def dropped_notices(frame: Frame) -> list[Notice]:
    if not frame.dropped:
        return []
    lacking = [name for name, cells in frame.whole.columns.items() if ((cells == "") | (cells != cells)).any()]
    message = f"{len(frame.dropped):,} of {len(frame.whole):,} rows had a missing value, and were left out."
    return [Notice(code="rows_dropped", message=f"{message} The gaps are in {listed(lacking)}.")]
