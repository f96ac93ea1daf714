"""The columns of a formula's table, for a client that asks its user for new rows or for an effect."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from stanserve_common.formulas.expressions import column_names
from stanserve_common.problems import absent_when_none, invalid_request
from stanserve_common.tables.cells import distinct
from stanserve_common.tables.dates import ISO_DATE, mostly
from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_modelling.regression.coding.frame import label_of
from stanserve_modelling.regression.coding.levels import in_order
from stanserve_modelling.regression.stored import Stored
from stanserve_service.results.predictive_check import Subject

_MOST_LEVELS = 1000


class FittedColumn(BaseModel):
    name: str
    role: Literal["outcome", "predictor", "group", "other"] = Field(description="`other` is an offset, trials or time.")
    is_needed: bool = Field(description="Whether a new row must have it. With `groups: none`, a group is not.")
    kind: Literal["number", "date", "labels"]
    distinct: int
    levels: list[bool | str] | None = absent_when_none(f"The first {_MOST_LEVELS:,} labels, from the baseline.")
    least: float | str | None = absent_when_none("Of the fitted numbers or dates.")
    most: float | str | None = absent_when_none("Of the fitted numbers or dates.")


class FittedColumns(BaseModel):
    columns: list[FittedColumn]
    rows: int = Field(description="How many were fitted.")


def fitted_columns(settings: Settings, record: Record) -> FittedColumns:
    """This reads the whole table, so it runs in a helper process."""
    if record.job.fit or not (stored := Subject(settings, record).stored):
        raise invalid_request("Only a fit of a formula has columns.")
    formula, table = stored.formula, stored.kept_table()
    # A column with two roles has the later.
    roles = dict.fromkeys(formula.outcome_columns(), "outcome") | dict.fromkeys(
        column_names(formula.groupings()), "group"
    )
    roles |= dict.fromkeys(column_names(formula.variables()), "predictor")
    needed = formula.columns(with_outcome=False)
    columns = [
        FittedColumn.model_validate(
            {"name": name, "role": roles.get(name, "other"), "is_needed": name in needed}
            | _values(name, list(set(distinct(table[name])) - {None}), stored)
        )
        for name in formula.columns()
        if name in table
    ]
    return FittedColumns(columns=columns, rows=len(next(iter(table.values()))))


def _values(name: str, values: list[Any], stored: Stored) -> dict[str, Any]:
    is_label = name in stored.coding.levels or name in stored.formula.label_columns()
    is_date = isinstance(values[0], str) and (
        name in stored.coding.dates or (not is_label and mostly(ISO_DATE, values))
    )
    if is_date or not isinstance(values[0], str | bool):
        kind = "date" if is_date else "number"
        return {"kind": kind, "distinct": len(values), "least": min(values), "most": max(values)}
    cells = {label_of(value): value for value in values}
    order = stored.coding.levels.get(name) or in_order(cells)
    levels = [cells[label] for label in order if label in cells]
    return {"kind": "labels", "distinct": len(cells), "levels": levels[:_MOST_LEVELS]}
