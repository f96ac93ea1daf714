"""A batch that names a batch of fits. It has an item for each part, which runs on that part's fit."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns, column_names_in, lacks_column
from stanserve_common.formulas.files import TableFile
from stanserve_common.formulas.new_rows import for_reading
from stanserve_common.jobs import ENDED, Batch, Job
from stanserve_common.predictions import USUAL_LEVEL
from stanserve_common.problems import Notice, StanserveError, clip, invalid_data, invalid_request, listed
from stanserve_common.tables.carried import carried_cells, carried_names
from stanserve_common.tables.cells import Cells, in_one_piece, kinds
from stanserve_common.tables.table import NO_NUMBER, normal_text
from stanserve_core.jobs.own_fit import fit_line
from stanserve_core.jobs.records import Record
from stanserve_core.options.base import Options
from stanserve_core.options.prediction import GenerateOptions
from stanserve_core.requests import BatchRequest
from stanserve_core.results import routed
from stanserve_core.results.fits import Fit
from stanserve_core.sources.base import Basis, Holdings, Inputs, Pending
from stanserve_core.sources.forecast import NO_FIT
from stanserve_core.sources.formula import Formula
from stanserve_modelling.programs.data import Completed
from stanserve_modelling.regression import kept_tables, tables
from stanserve_modelling.regression.coding.frame import label_of
from stanserve_modelling.regression.routing import Key, Route, described, routes
from stanserve_modelling.regression.sifting import chosen

# What reading one fit's record costs, as so many bytes of input. A large batch is then planned in a helper process.
_RECORD_BYTES = 8192


@dataclass(frozen=True)
class _Fits:
    by: list[str]
    records: dict[Key, Record]

    @property
    def refusals(self) -> dict[Key, str | None]:
        return {key: _refusal(record.job, described(self.by, key)) for key, record in self.records.items()}


def over_fits(request: BatchRequest, options: Options, holdings: Holdings) -> Basis:
    batch = _fitted_batch(request, holdings)
    fits = _read_fits(batch, request.by, holdings)
    # The parts share their formula, options and outputs, so one fit tells whether the request suits them all.
    example = Fit(holdings.store, next(each for each in fits.records.values() if each.job.status == "succeeded"))
    if not example.job.keep_draws:
        raise invalid_request(f"Batch {batch.id} kept only summaries, and no draws. Fit it with `keep_draws`.")
    changes: dict[str, Any] = {"by": [], "seed": batch.seed if request.seed is None else request.seed}
    if isinstance(options, GenerateOptions):
        options = options.model_copy(update={"level": options.level or USUAL_LEVEL})
        # Draws take 64 kB for each row.
        changes["keep_draws"] = request.keep_draws and "keep_draws" in request.model_fields_set
    whole = request.model_copy(update=changes)
    basis = Formula().check_new_rows(whole.model_copy(update={"table": None}), options, example, holdings)

    def check(variables: list[str] | None) -> Inputs:
        formula = for_reading(terms.parse(example.job.formula or ""), request.method, options.model_dump())
        common = basis.inputs(variables).common
        return replace(_split(request, fits, example, formula, "log_lik" in (variables or ())), common=common)

    return replace(basis, request=whole, inputs=check)


def _fitted_batch(request: BatchRequest, holdings: Holdings) -> Batch:
    try:
        batch = holdings.jobs.batch(request.fit or "")
    except StanserveError as error:
        if error.problem.code != "not_found":
            raise
        detail = f"{error} Without `items`, `fit` names a batch of fits. To use one job's draws, give `items`."
        raise StanserveError("not_found", detail) from None
    if batch.fit:
        raise invalid_request(f"Batch {batch.id} holds no fits. Name its own fit, {batch.fit}.")
    if not batch.formula:
        raise invalid_request(f"Batch {batch.id} is not of a formula. Use each of its jobs as a `fit`, with `data`.")
    if batch.status not in ENDED:
        detail = f"Batch {batch.id} is still {batch.status}. Read it with `Prefer: wait=60` to wait for its end."
        raise StanserveError("not_ready", detail)
    if not batch.counts["succeeded"]:
        raise StanserveError("not_ready", f"No item of batch {batch.id} succeeded, so it has no fits.")
    holdings.store.require_small(batch.total * _RECORD_BYTES)
    return batch


def _read_fits(batch: Batch, asked: Sequence[str], holdings: Holdings) -> _Fits:
    """A batch that was made of `items` has its parts told apart by their own labels."""
    records = [record for page in holdings.jobs.items(batch.id, 200) for record in page]
    if not any(record.job.status == "succeeded" for record in records):  # It has been deleted meanwhile.
        raise StanserveError("not_found", f"There is no batch {batch.id}.")
    own = (name for each in records for name, label in each.job.labels.items() if batch.labels.get(name) != label)
    by = list(dict.fromkeys(map(normal_text, asked or batch.by or own)))
    if not by:
        raise invalid_request(f"The items of batch {batch.id} have no labels of their own, to tell them apart by.")
    found: dict[Key, Record] = {}
    for record in records:
        labels = {normal_text(name): label for name, label in record.job.labels.items()}
        if lacking := [name for name in by if name not in labels]:
            detail = f"Item {record.job.item} of batch {batch.id} has no label {clip(lacking[0])}."
            raise invalid_request(f"{detail} As `by`, name the labels that tell its items apart.")
        key = tuple(label_of(labels[name]) for name in by)
        if found.setdefault(key, record) is not record:
            detail = f"Batch {batch.id} has more than one fit for {described(by, key)}."
            raise invalid_request(f"{detail} As `by`, name the labels that tell its items apart.")
    return _Fits(by, found)


def _refusal(job: Job, part: str) -> str | None:
    if job.error:
        return f"The fit for {part} failed. {job.error.detail}"
    return None if job.status == "succeeded" else f"The fit for {part} is {job.status}."


def _with_gaps(cells: Cells) -> Cells:
    """Among numbers, NA is how R writes a missing one. A part of the column may have no number to show that."""
    found = kinds(cells)
    if str not in found or len(found) == 1 or any(isinstance(cell, str) and cell not in NO_NUMBER for cell in cells):
        return cells
    return [None if isinstance(cell, str) else cell for cell in cells]


def _read_table(table: tables.Table, formula: terms.Formula, by: list[str], *, needs_outcome: bool) -> Columns:
    """Return all of its columns, in their order."""
    header = column_names_in(table, formula, by) if isinstance(table, str) else []
    is_text = bool(header)
    if isinstance(table, TableFile):
        header, is_text = table.names(formula, by), table.format != "parquet"
    carried = carried_names(header, [*formula.columns(), *by])
    columns = tables.as_columns(table, formula, [*by, *carried], needs_outcome=needs_outcome)
    cells = {name: _with_gaps(in_one_piece(own)) for name, own in columns.cells.items()}
    if header:
        cells = {
            name: carried_cells(cells[name]) if is_text and name in carried else cells[name]
            for name in header
            if name in cells
        }
    present = list(map(normal_text, cells))
    for name in [*by, *formula.columns(with_outcome=needs_outcome)]:
        if name not in present:
            raise lacks_column(name, present)
    (first, count), *others = ((name, len(own)) for name, own in cells.items())
    for name, length in others:
        if length != count:
            raise invalid_data(f"Column {clip(name)} has {length} values, but {clip(first)} has {count}.", name)
    return Columns(cells, columns.rows, columns.notes)


def _split(request: BatchRequest, fits: _Fits, example: Fit, formula: terms.Formula, needs_outcome: bool) -> Inputs:
    if request.table is None:
        table, found = Columns({}), [Route(key, [], refusal) for key, refusal in fits.refusals.items()]
    else:
        table = _read_table(request.table, formula, fits.by, needs_outcome=needs_outcome)
        found = routes(table, fits.by, fits.refusals)
    cells, wanted = table.cells, set(formula.columns())
    # With no predictors, any column says how many rows are wanted.
    names = [name for name in cells if normal_text(name) in wanted] or list(cells)[:1]
    used = Columns({name: cells[name] for name in names}, table.rows)

    def own_input(record: Record, rows: list[int]) -> Completed:
        if rows:
            return Completed(fit_line(record) | kept_tables.lines(chosen(used, rows)), {}, [])
        return Completed(fit_line(record), {}, [w for w in record.job.warnings if w.code == "rows_dropped"])

    jobs: list[Pending] = []
    particulars, destinations = [], []
    destination_of_row = [0] * sum(len(route.rows) for route in found)
    for number, route in enumerate(found):
        labels = dict(zip(fits.by, route.key, strict=True))
        for place in route.rows:
            destination_of_row[place] = number
        if route.refusal:
            destinations.append(routed.Destination(labels=labels, error=route.refusal))
            continue
        fit = fits.records[route.key]
        destinations.append(routed.Destination(labels=labels, item=len(jobs), converged=fit.job.converged))
        jobs.append((labels, functools.partial(own_input, fit, route.rows)))
        # With its fit's seed, a part's numbers do not depend on which other parts the table has.
        particulars.append({"fit": fit.job.id, "seed": fit.job.seed if request.seed is None else request.seed})

    keeps_table = request.method == GenerateOptions.method
    if not jobs:
        if not keeps_table:
            raise invalid_data(f"No row of the table has a fit. {found[0].refusal}")
        # Its rows still get their reasons, and a batch needs an item.
        lines = fit_line(example.record) | {NO_FIT: orjson.dumps(found[0].refusal)}
        jobs.append(({}, lambda: Completed(lines, {}, [])))
    files = routed.encode(destinations, cells if keeps_table else {}, destination_of_row if keeps_table else [])
    notices = [Notice(code="table_read", message=note) for note in table.notes]
    return Inputs(
        {},
        jobs,
        notices,
        needs_preparing=True,
        by=fits.by,
        particulars=particulars,
        files=files,
        batch_warnings=_notices(fits.by, found, destinations),
    )


def _notices(by: list[str], found: list[Route], destinations: list[routed.Destination]) -> list[Notice]:
    notices = []
    if refused := [route for route in found if route.refusal]:
        rows, total = (sum(len(route.rows) for route in own) for own in (refused, found))
        share = f"{rows:,} of {total:,} rows" if total else f"{len(refused):,} of {len(found):,} parts"
        notices.append(Notice(code="no_fit", message=f"There is no fit for {share}. {refused[0].refusal}"))
    if doubtful := [described(by, tuple(each.labels.values())) for each in destinations if each.converged is False]:
        message = (
            f"{len(doubtful):,} of the fits did not converge, so their results cannot be trusted: {listed(doubtful)}."
        )
        notices.append(Notice(code="fit_not_converged", message=message))
    return notices
