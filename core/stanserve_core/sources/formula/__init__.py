"""A formula and a table. The API checks their grammar, names and types, and a worker turns them into Stan data."""

import functools
from dataclasses import replace
from typing import Any

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.new_rows import for_reading
from stanserve_common.jobs import Job
from stanserve_common.problems import StanserveError, invalid_data, invalid_request, listed
from stanserve_core.jobs import inputs
from stanserve_core.options.base import Options
from stanserve_core.options.effects import EffectsOptions
from stanserve_core.programs.library import Entry, Library
from stanserve_core.requests import BatchRequest, Item, JobRequest
from stanserve_core.results.fits import Fit
from stanserve_core.sources.base import Basis, Computer, Holdings, Inputs, Pending, Preparation, Source
from stanserve_core.sources.formula import working
from stanserve_core.sources.formula.checking import check_parts, check_tables
from stanserve_core.sources.formula.lines import DROP_MISSING, REGRESSION, lines_of
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.layout import Layout
from stanserve_modelling.programs.compiler import Stanc
from stanserve_modelling.programs.data import Completed, Data, read
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.prediction.observations import KeptRows, Observations
from stanserve_modelling.regression import kept_tables, tables
from stanserve_modelling.regression.fitting.program import model_of
from stanserve_modelling.regression.folds import Scheme
from stanserve_modelling.regression.posterior import replicates
from stanserve_modelling.regression.posterior.effects.changes import Question, require_columns
from stanserve_modelling.regression.posterior.linear import needed_outputs
from stanserve_modelling.regression.posterior.observed import observations_of
from stanserve_modelling.regression.posterior.outputs import BY_ROW
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.shape import Shape
from stanserve_modelling.regression.stored import STORED, Stored


class Formula(Source):
    predictions = ["y_mean", "y_rep"]
    replays_program = False

    def find_model(self, request: JobRequest, holdings: Holdings) -> Entry:
        if isinstance(extended := request.options.get("extend"), str) and (fit := holdings.fit(extended)).job.formula:
            return Entry(inputs.load_task(fit.store, fit.record).model)
        return Entry(model_of(Shape.of(terms.parse(request.formula or ""), request.family, request.link)))

    def check_fit(self, request: JobRequest, model: Model, holdings: Holdings) -> Inputs:
        request.require_fields_for(is_formula=True)
        regression = Regression(**{name: getattr(request, name) for name in Regression.model_fields})
        formula = regression.checked()[0]
        if isinstance(request, BatchRequest) and request.by and request.table is not None:
            checked = check_parts(request, request.table, regression, holdings.most_items)
        elif request.table is None and any(item.table is None for item in request.listed_items or [Item()]):
            raise invalid_request("A formula needs a `table`: an object of columns, or CSV text. Or give a `dataset`.")
        else:
            checked = check_tables(request, formula, needs_outcome=True)
        common = lines_of(regression=regression.model_dump()) | checked.common
        return replace(checked, common=common, warnings=[PRIOR_ONLY] * regression.prior_only + checked.warnings)

    def check_new_rows(self, request: JobRequest, options: Options, fit: Fit, holdings: Holdings) -> Basis:
        request.require_fields_for(is_formula=True)

        def check(variables: list[str] | None) -> Inputs:
            formula = terms.parse(text := fit.job.formula or "")
            if formula != terms.parse(text, ignores_brackets=True):  # Only the fit knows how it was read.
                formula = Stored.of(inputs.load(fit.store, fit.record)[1]).formula
            if isinstance(options, EffectsOptions):
                variables, question = None, Question(**options.model_dump())
                require_columns(question, formula.without_groups() if question.groups == "none" else formula)
            _require_kept(
                fit, [*needed_outputs(_shape_of(fit)), *(name for name in variables or () if name not in BY_ROW)]
            )
            if getattr(options, "groups", None) == "none" and "log_lik" in (variables or ()):
                raise invalid_request("log_lik is of the fit's own groups, so it does not go with options.groups none.")
            formula = for_reading(formula, request.method, options.model_dump())
            checked = check_tables(request, formula, needs_outcome="log_lik" in (variables or ()))
            is_of_own_rows = request.table is None and all(item.table is None for item in request.listed_items)
            return replace(
                checked, warnings=[w for w in fit.job.warnings if w.code == "rows_dropped" and is_of_own_rows]
            )

        return Basis(request, options, self, Entry(inputs.load_task(fit.store, fit.record).model), check, fit)

    def check_extension(self, request: JobRequest, model: Model, fit: Fit, fitted: Data) -> Inputs:
        request.require_fields_for(is_formula=True)
        if request.variables != fit.job.variables:
            raise invalid_request("A fit of a formula is extended with the `variables` that it had.")
        stored = Stored.of(fitted)
        if request.formula != stored.regression.formula:
            request = spelled_out(request, stored.table)
        said = Regression.model_fields.keys() & request.model_fields_set
        changed = sorted(
            name for name in said if getattr(request, name) not in ({}, None, getattr(stored.regression, name))
        )
        detail = "A fit can only be extended with the same model and data, but {} differs. Fit it anew."
        if changed:
            raise invalid_request(detail.format(listed(changed)))
        if request.table is not None and not stored.has_table(request.table, drop_missing=request.drop_missing):
            raise invalid_data(detail.format("table"))
        common = {name: line for name, line in fitted.items() if name != kept_tables.TABLE} | Stored.lines_in(fitted)
        return Inputs(common, [({}, lambda: Completed({}, {}, []))], [PRIOR_ONLY] * stored.regression.prior_only)

    def refits(self, fit: Fit, scheme: Scheme) -> Inputs:
        jobs: list[Pending] = [
            (
                {"fold": str(fold + 1)},
                functools.partial(Completed, lines_of(fold=[fold, scheme.folds, scheme.seed]), {}, []),
            )
            for fold in range(scheme.folds or 0)
        ]
        common = lines_of(scheme=scheme.model_dump(include={"group", "time"}))
        return Inputs(common, jobs, needs_preparing=True, rewritten=model_of(_shape_of(fit)))

    def prepare(self, preparation: Preparation) -> Completed:
        return working.prepare(preparation)

    def computer(self, job: Job, data: Data) -> Computer | None:
        return working.computer(job, data)

    def request_fields(self, job: Job, task: inputs.Task, data: Data, library: Library) -> dict[str, Any]:
        if STORED in data:
            stored = Stored.of(data)
            table, drops = Columns(stored.table) if stored.has_own_table else None, bool(stored.dropped)
            fields = stored.regression.model_dump()
        elif DROP_MISSING in data:
            table, drops = kept_tables.columns_in(data), read(data, DROP_MISSING)
            fields = {} if job.fit else read(data, REGRESSION)
        else:
            raise StanserveError("conflict", "This is a refit for cross-validation. Repeat the job that asked for it.")
        rows = {} if table is None else {"table": table.as_lists()} | ({"drop_missing": True} if drops else {})
        return ({"fit": job.fit} if job.fit else fields) | rows

    def may_have_checks(self, layout: Layout) -> bool:
        return True

    def checks(self, job: Job, model: Model, data: Data, layout: Layout, most_simulated: float) -> list[Check]:
        return replicates.checks(Stored.of(data), layout, most_simulated) if STORED in data else []

    def observations(self, job: Job, task: inputs.Task, data: Data, stanc: Stanc) -> Observations:
        stored = Stored.of(data)
        coded, reader = stored.code(), job if stored.has_own_table or not task.fit else task.fit.job
        has_dropped = any(warning.code == "rows_dropped" for warning in reader.warnings)
        return replace(
            observations_of(coded),
            rows=KeptRows.of(Columns(stored.kept_table()).as_lists(), stored.dropped or (None if has_dropped else [])),
        )


def spelled_out(request: JobRequest, fitted: tables.Table | None = None) -> JobRequest:
    """Replace a formula's dot by the first table's columns, so that the job's formula says what was fitted."""
    if not request.formula:
        return request
    given = (request.table, *(item.table for item in request.listed_items), fitted)
    if (table := next((each for each in given if each is not None), None)) is None:
        return request
    by = request.by if isinstance(request, BatchRequest) else None
    return request.model_copy(update={"formula": tables.spelled_out(request.formula, table, by or ())})


def _shape_of(fit: Fit) -> Shape:
    return Shape.of(terms.parse(fit.job.formula or "", is_old=True), fit.job.family or "", fit.job.link)


def _require_kept(fit: Fit, names: list[str]) -> None:
    if missing := [name for name in dict.fromkeys(names) if name not in fit.draws.spans]:
        raise invalid_request(
            f"Job {fit.job.id} did not keep {listed(missing)}. Use a fit whose `variables` include that."
        )
