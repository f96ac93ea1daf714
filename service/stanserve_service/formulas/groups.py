"""Splits a formula's table into the items of a batch."""

from collections.abc import Sequence
from typing import Any

from stanserve.shared.formulas import terms
from stanserve.shared.formulas.columns import Columns
from stanserve.shared.problems import StanserveError
from stanserve.shared.tables.table import Table, normal_text
from stanserve_service.formulas import preparing
from stanserve_service.formulas.frame import make_frame, refuse


def split(table: preparing.Table, formula: str, by: Sequence[str], most: int) -> list[tuple[dict[str, str], Columns]]:
    """Return the labels and the rows of each combination of the `by` columns. Rows keep their names."""
    by, parsed = list(map(normal_text, by)), terms.parse(formula)
    whole = preparing.as_columns(table, parsed, by)
    keys, _ = make_frame(whole, by, by, drop_missing=False)
    used = {name: cells for name, cells in whole.cells.items() if normal_text(name) in parsed.columns()}
    if uneven := [name for name, cells in used.items() if len(cells) != len(keys)]:
        raise refuse(f"Column {uneven[0]} has {len(used[uneven[0]])} values, but {by[0]} has {len(keys)}.")
    rows: Any = zip(keys.rows.tolist(), map(list, zip(*keys.columns.values(), strict=True)), strict=True)
    groups = Table(list(keys.columns), list(rows), missing=()).groups(list(keys.columns))
    if len(groups) > most:
        raise StanserveError("too_large", f"A batch may have at most {most} items, but `by` makes {len(groups)}.")
    return [
        (
            dict(zip(keys.columns, labels, strict=True)),
            Columns(
                {name: [cells[p] for p in places] for name, cells in used.items()},
                keys.rows[places].tolist(),
                whole.notes,
            ),
        )
        for labels, places in groups.items()
    ]
