"""What the API checks of a request's tables, in one pass, and the lines that it stores of them."""

import functools
from contextlib import suppress
from dataclasses import replace

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.problems import StanserveError, listed
from stanserve_core.requests import BatchRequest, Item, JobRequest
from stanserve_core.sources.base import Inputs, Pending
from stanserve_core.sources.formula.lines import lines_of
from stanserve_modelling.programs.data import Completed
from stanserve_modelling.regression import kept_tables, parts, tables
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.request import Regression


def check_tables(request: JobRequest, formula: terms.Formula, *, needs_outcome: bool) -> Inputs:
    """The request's own table is checked and stored once, for all the items that have none."""

    def check(table: tables.Table | None) -> Completed:
        return _check_table(table, formula, request, needs_outcome=needs_outcome) if table is not None else nothing

    items, nothing = request.listed_items or [Item()], Completed({}, {}, [])
    shared = check(request.table) if any(item.table is None for item in items) else nothing
    jobs: list[Pending] = [
        (
            item.labels,
            (lambda: replace(shared, data={})) if item.table is None else functools.partial(check, item.table),
        )
        for item in items
    ]
    return Inputs(shared.data | lines_of(drop_missing=request.drop_missing), jobs, needs_preparing=True)


def check_parts(request: BatchRequest, table: tables.Table, regression: Regression, most: int) -> Inputs:
    """Make an item of each combination of the `by` columns."""
    split = parts.split(table, regression, request.by, most, drop_missing=request.drop_missing)
    formula = terms.parse(regression.formula)
    with_levels = request.model_copy(update={"coords": request.coords | split.levels})

    def check_part(labels: dict[str, str], part: Columns) -> Completed:
        with suppress(StanserveError):  # It fails alone, when it is prepared.
            checked = _check_table(part, formula, with_levels, needs_outcome=True)
            for notice in (each for each in checked.warnings if each.code == "rows_dropped"):
                notice.message = f"For {listed(map('='.join, labels.items()))}: {notice.message}"
            return checked
        return Completed(kept_tables.lines(part), {}, [])

    jobs = [(labels, functools.partial(check_part, labels, part)) for labels, part in split.tables]
    common = lines_of(levels=split.levels, drop_missing=request.drop_missing)
    return Inputs(common, jobs, split.notices, needs_preparing=True)


def _check_table(table: tables.Table, formula: terms.Formula, request: JobRequest, *, needs_outcome: bool) -> Completed:
    regression = None if request.fit else (FAMILIES[request.family], request.coords)
    columns, notices = tables.check(
        table, formula, regression, needs_outcome=needs_outcome, drop_missing=request.drop_missing
    )
    return Completed(kept_tables.lines(columns), {}, notices)
