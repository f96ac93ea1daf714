"""Splits a formula's table into the parts that a batch fits one by one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.syntax import Node
from stanserve_common.problems import Notice, StanserveError, invalid_data
from stanserve_common.tables.cells import in_one_piece, take
from stanserve_common.tables.table import LabelText, Table, normal_text
from stanserve_modelling.regression import tables
from stanserve_modelling.regression.coding.frame import distinct_cells, make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables, combined, labelled_by
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.outcome import outcome_levels
from stanserve_modelling.regression.request import Regression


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
    firsts, part = combined([distinct_cells(cells)[1] for cells in keys.columns.values()])
    if len(firsts) > most:
        raise StanserveError("too_large", f"A batch may have at most {most} items, but `by` makes {len(firsts)}.")
    members = np.split(np.argsort(part, kind="stable"), np.cumsum(np.bincount(part))[:-1])
    firsts.sort()
    spelled: list[Sequence[str]] = [list(map(LabelText, cells[firsts])) for cells in keys.columns.values()]
    groups = Table(list(keys.columns), spelled, keys.rows[firsts].tolist()).groups(list(keys.columns))
    places, used = (
        np.delete(np.arange(len(keys.whole)), keys.dropped),
        {n: in_one_piece(own) for n, own in used.items()},
    )
    parts = [
        (
            dict(zip(keys.columns, labels, strict=True)),
            Columns(
                {name: take(cells, places[own]) for name, cells in used.items()}, keys.rows[own].tolist(), whole.notes
            ),
        )
        for labels, own in zip(groups, (members[number] for number in part[firsts]), strict=True)
    ]
    frame = make_frame(whole, [*dict.fromkeys([*formula.columns(), *by])], formula.label_columns(), drop_missing=True)
    variables = Variables(frame, Coding(), regression.coords)
    variables.time = formula.ar.time if formula.ar else None
    factors = filter(variables.is_factor, formula.variables())
    # The order is the column's own, without any relevel().
    sources = map(labelled_by, factors)
    levels = {str(source): variables.found_levels(Node("call", "factor", (source,))) for source in sources}
    if categories := outcome_levels(formula, FAMILIES[regression.family], variables):
        levels[str(formula.outcome)] = categories
    return Parts(parts, levels, tables.dropped_notices(keys))
