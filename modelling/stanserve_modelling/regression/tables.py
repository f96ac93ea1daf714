"""What one pass over a table can tell of whether it suits a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns, read_columns
from stanserve_common.problems import Notice, listed
from stanserve_common.tables.table import normal_text
from stanserve_modelling.regression import families
from stanserve_modelling.regression.coding.frame import Frame, make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables, labelled_by

Table = dict[str, list[Any]] | str | Columns
_SIMPLE_OUTCOME = 12  # The most parts of an outcome that is worked out in one pass.


def as_columns(table: Table, formula: terms.Formula, by: Sequence[str] = (), *, needs_outcome: bool = True) -> Columns:
    if isinstance(table, str):
        return read_columns(table, formula, by, needs_outcome=needs_outcome)
    return table if isinstance(table, Columns) else Columns(table)


def used_cells(columns: Columns, formula: terms.Formula) -> dict[str, list[Any]]:
    wanted = set(formula.columns())
    return {name: cells for name, cells in columns.cells.items() if normal_text(name) in wanted}


def check(
    table: Table,
    formula: terms.Formula,
    fitting: tuple[families.Family, Mapping[str, Sequence[Any]]] | None,
    *,
    needs_outcome: bool,
    drop_missing: bool,
) -> tuple[Columns, list[Notice]]:
    """Return the columns that the formula uses. `fitting` has the family and any orders of levels, for a new fit."""
    columns = as_columns(table, formula, needs_outcome=needs_outcome)
    used = used_cells(columns, formula)
    # Only the fit knows which of the new rows' columns hold labels.
    texts = {normal_text(name) for name in used if not fitting and str in map(type, used[name])}
    needed = formula.columns(with_outcome=needs_outcome)
    frame = make_frame(columns, needed, formula.label_columns() | texts, drop_missing=drop_missing)
    if fitting:
        for variable in (
            each for each in [*formula.variables(), *formula.offsets()] if labelled_by(each).kind != "name"
        ):
            for name in (node.text for node in variable.walk() if node.kind == "name"):
                frame.numbers(name)
        if (
            sum(1 for each in (formula.outcome, formula.additions.trials) if each for _ in each.walk())
            <= _SIMPLE_OUTCOME
        ):
            families.read_outcome(formula, fitting[0], Variables(frame, Coding(), fitting[1]))
    notices = [Notice(code="table_read", message=note) for note in columns.notes]
    # With no predictors, any column says how many rows are wanted.
    return Columns(used or {"": [None] * len(frame)}, columns.rows), notices + dropped_notices(frame)


def dropped_notices(frame: Frame) -> list[Notice]:
    if not frame.dropped:
        return []
    lacking = [name for name, cells in frame.whole.columns.items() if ((cells == "") | (cells != cells)).any()]
    message = f"{len(frame.dropped):,} of {len(frame.whole):,} rows had a missing value, and were left out."
    return [Notice(code="rows_dropped", message=f"{message} The gaps are in {listed(lacking)}.")]
