"""Splits a formula's table into the parts that a batch fits one by one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.syntax import Node
from stanserve_common.problems import Notice, StanserveError, invalid_data
from stanserve_common.tables.table import LabelText, Table, normal_text
from stanserve_modelling.regression import tables
from stanserve_modelling.regression.coding.frame import make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables, labelled_by
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.outcome import outcome_levels
from stanserve_modelling.regression.stored import Regression


@dataclass(frozen=True)
class Parts:
    tables: list[tuple[dict[str, str], Columns]]  # The labels and the rows of each. Rows keep their names.
    levels: dict[str, list[str]]  # Those of the whole table's factors, by column.
    notices: list[Notice]


def split(table: tables.Table, regression: Regression, by: Sequence[str], most: int, *, drop_missing: bool) -> Parts:
    """Make a part of each combination of the `by` columns."""
    by, formula = list(map(normal_text, by)), terms.parse(regression.formula)
    whole = tables.as_columns(table, formula, by)
    keys = make_frame(whole, by, by, drop_missing=drop_missing)
    used = tables.used_cells(whole, formula)
    if uneven := [name for name, own in used.items() if len(own) != len(keys.whole)]:
        raise invalid_data(f"Column {uneven[0]} has {len(used[uneven[0]])} values, but {by[0]} has {len(keys.whole)}.")
    cells = ([*map(LabelText, row)] for row in zip(*keys.columns.values(), strict=True))
    rows: Any = zip(keys.rows.tolist(), cells, strict=True)
    groups = Table(list(keys.columns), list(rows)).groups(list(keys.columns))
    if len(groups) > most:
        raise StanserveError("too_large", f"A batch may have at most {most} items, but `by` makes {len(groups)}.")
    places = sorted({*range(len(keys.whole))} - {*keys.dropped})
    parts = [
        (
            dict(zip(keys.columns, labels, strict=True)),
            Columns(
                {name: [column[places[row]] for row in own] for name, column in used.items()},
                keys.rows[own].tolist(),
                whole.notes,
            ),
        )
        for labels, own in groups.items()
    ]
    frame = make_frame(whole, [*dict.fromkeys([*formula.columns(), *by])], formula.label_columns(), drop_missing=True)
    variables = Variables(frame, Coding(), regression.coords)
    factors = filter(variables.is_factor, formula.variables())
    # The order is the column's own, without any relevel().
    sources = map(labelled_by, factors)
    levels = {str(source): variables.found_levels(Node("call", "factor", (source,))) for source in sources}
    if categories := outcome_levels(formula, FAMILIES[regression.family], variables):
        levels[str(formula.outcome)] = categories
    return Parts(parts, levels, tables.dropped_notices(keys))
