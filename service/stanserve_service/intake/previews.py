"""Looks at a table before anything is fitted, within bounds that let the API do so."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import orjson

from stanserve_common.formulas.columns import Columns, not_dates, typed_column
from stanserve_common.previews import ColumnPreview
from stanserve_common.problems import StanserveError
from stanserve_common.tables.cells import Cells
from stanserve_common.tables.parquet import ParquetTable
from stanserve_common.tables.table import Table
from stanserve_modelling.regression import preparing, preview, tables
from stanserve_modelling.regression.request import Regression

MOST_CELLS = 1_000_000
_MOST_SECONDS = 10  # Of the processor's. A design of MOST_CELLS usually takes one or two.
_EXAMINED_CELLS = 100_000
_INSTEAD = "Send a sample of the rows, or submit the job, whose `priors` are those in force."


def column_kinds(table: Table, names: list[str], decimal: str | None) -> dict[str, Any]:
    """A large table is judged by rows that are spread evenly through it."""
    step = _step(len(table.rows), names)
    sample = replace(table, columns=[cells[::step] for cells in table.columns], rows=table.rows[::step])
    return _kinds(names, len(table.rows), lambda name: typed_column(sample, name, decimal))


def typed_kinds(table: ParquetTable, names: list[str]) -> dict[str, Any]:
    def sample(name: str) -> Cells:
        if table.holds_durations(name):
            raise not_dates(name)
        cells = table.cells(name, _step(table.count, names))
        return [float(cell) if type(cell) is int else cell for cell in cells]

    return _kinds(names, table.count, sample)


def _step(rows: int, names: list[str]) -> int:
    return 1 + rows * len(names) // _EXAMINED_CELLS


def _kinds(names: list[str], rows: int, sample: Callable[[str], Cells]) -> dict[str, Any]:
    def kind(name: str) -> ColumnPreview:
        try:
            return preview.column(name, sample(name))
        except StanserveError as error:
            if error.problem.code == "too_large":
                raise
            return ColumnPreview(name=name, kind="unreadable", problem=str(error))

    kinds = [kind(name).model_dump() for name in names]
    return {"kinds": kinds, "row_count": rows, "rows_examined": len(range(0, rows, _step(rows, names)))}


def require_few(cells: int) -> None:
    if cells > MOST_CELLS:
        detail = f"Priors are previewed for up to {MOST_CELLS:,} values (rows times columns), and this has {cells:,}."
        raise StanserveError("too_large", f"{detail} {_INSTEAD}")


@dataclass(frozen=True)
class PriorPreview:
    """Default priors come from a pilot fit, so `reply` belongs in a helper process."""

    regression: Regression
    columns: Columns
    drop_missing: bool
    fields: dict[str, Any]  # The rest of the reply.

    def __post_init__(self) -> None:
        require_few(sum(map(len, self.columns.cells.values())))
        self.regression.checked()

    def reply(self) -> bytes:
        deadline, cells = time.process_time() + _MOST_SECONDS, []

        def tick() -> None:
            if time.process_time() > deadline:
                raise StanserveError("too_large", f"The priors take over {_MOST_SECONDS} s to work out. {_INSTEAD}")

        def on_size(more: int) -> None:
            cells.append(more)
            require_few(sum(cells))

        work = preparing.Work(tick, on_size)
        _, coded, priors = preparing.code_fit(self.regression, self.columns, drop_missing=self.drop_missing, work=work)
        notices = [*tables.dropped_notices(coded.frame), *coded.variables.notices.values()]
        found = {
            "formula": self.regression.formula,
            "terms": [term.model_dump() for term in preview.terms(priors)],
            "priors": priors.texts(),
            "notes": [*self.columns.notes, *(notice.message for notice in notices)],
        }
        return orjson.dumps(self.fields | found)
