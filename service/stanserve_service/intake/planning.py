"""Works out all that a request for a job or a batch means, before anything is stored."""

import functools
import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from stanserve_common.formulas import terms
from stanserve_common.jobs import Spec
from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion
from stanserve_core.documents import validate
from stanserve_core.jobs import inputs, metrics
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.jobs.records import Record
from stanserve_core.options import METHODS
from stanserve_core.options.base import Context, Options
from stanserve_core.options.prediction import EvaluateOptions
from stanserve_core.options.sample import SampleOptions
from stanserve_core.programs.analysis import ConfinedStanc
from stanserve_core.programs.library import Entry, Library
from stanserve_core.programs.setup import Stan
from stanserve_core.requests import BatchRequest, Item, JobRequest
from stanserve_core.results import capacity
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_core.sources import labelling
from stanserve_core.sources.extension import longer_run
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.diagnostics import prior_only
from stanserve_modelling.outputs.naming import NAMING, Naming
from stanserve_modelling.programs.data import Data, check_inputs
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.prediction import basis
from stanserve_modelling.programs.prediction.summaries import hold_summaries
from stanserve_modelling.regression import groups, preparing
from stanserve_service.http import webhooks
from stanserve_service.intake.items import Completed, Completer, Pending

_LARGEST_SHOWN_OPTION = 4096
_BYTES_A_CELL = 20
Complete = Callable[[Any], Completed]  # Takes one job's own `data`, or its `table`.


@dataclass(frozen=True)
class Plan:
    entry: Entry
    spec: Spec
    task: inputs.Task
    common: Data  # What all its jobs share.
    pending: list[Pending]  # One for each job.
    needs: Record | None = None  # The fit whose files it reads when it runs.
    refits: "Plan | None" = None  # The batch that must end before it runs.

    @property
    def new_model(self) -> Model | None:
        is_sent = self.task.has_own_program or not self.spec.fit
        return self.entry.model if self.entry.is_new and is_sent else None


@dataclass(frozen=True)
class Planner:
    stan: Stan
    store: ArtifactStore
    library: Library
    jobs: OwnedJobs

    def plan(self, request: JobRequest) -> Plan:
        settings = self.stan.settings
        if request.webhook is not None:
            webhooks.check_url(request.webhook, settings)
        options = validate(METHODS[request.method], request.options, "options")
        fit = None if request.fit is None else self._open(request.fit)
        entry, defaults = self._basis(request, fit)
        model, needs, extension = entry.model, fit, None
        require_outputs(model)
        given = check_inputs(model, request.data)
        if isinstance(options, SampleOptions) and options.extend is not None:
            needs = self._open(options.extend)
            longer = longer_run(request, options, model, defaults | given.data, needs, self._on_cells)
            request, options, defaults, extension = longer.request, longer.options, longer.data, longer.extension
        is_formula = request.formula is not None or inputs.FORMULA in defaults
        request.require_fields_for(is_formula=is_formula)

        chosen = _check_variables(model, request.variables)
        if is_formula and request.method == "generate" and chosen is None:
            chosen = ["y_mean", "y_rep"]
        context = Context(model, settings, chosen, _has_data(model, request), fit, self._open)
        options = options.resolve(context)
        self._require_capacity(options)
        spec = _spec(request, options, context, needs.job if needs else None)
        if needs:
            spec.warnings += prior_only.inherited(needs.job, defaults)
        task = inputs.Task(model=model, options=options.model_dump(), left_out=options.left_out(), extends=extension)
        task.fit, task.has_own_program = fit.record if fit else None, bool(fit and request.program is not None)
        record = needs.record if needs else None
        if is_formula:
            refits = self._refits(request, entry, spec, defaults, fit) if spec.options.get("folds") else None
            common = {name: line for name, line in defaults.items() if extension or name != inputs.FORMULA}
            return Plan(entry, spec, task, common, self._formula_jobs(request, spec, defaults), record, refits)

        naming = Naming.of(defaults)
        if fit:
            replaced = basis.replaced_inputs(
                model, defaults, request.data, [item.data for item in request.listed_items]
            )
            held = hold_summaries(ConfinedStanc(self.stan.confinement), model, defaults, replaced, spec.variables or [])
            task.rewritten, defaults = held.model, defaults | held.data
            spec.warnings += held.notices
            naming = labelling.inherited(naming, model, has_new_data=bool(replaced))
        if extension and record:
            defaults |= inputs.load_derived(self.store, record)
        # A job that uses or extends a fit keeps what was derived for that, even if the rules have since changed.
        completer = Completer(model, defaults, given, derives=needs is None, priors=spec.priors)
        pending: list[Pending] = [
            (item.labels, functools.partial(completer.complete, item.data)) for item in request.listed_items or [Item()]
        ]
        naming = labelling.check_naming(request, model, naming)
        common = {name: line for name, line in (defaults | given.data).items() if name != NAMING}
        return Plan(entry, spec, task, common | (naming.line() if naming.dims else {}), pending, record)

    def _open(self, id: str) -> Fit:
        return Fit(self.store, self.jobs.job(id))

    def _on_cells(self, cells: int) -> None:
        self.store.require_small(cells * _BYTES_A_CELL)

    def _basis(self, request: JobRequest, fit: Fit | None) -> tuple[Entry, Data]:
        """Return the model, and the data that the request's own is laid over."""
        if fit:
            task, data = inputs.load(self.store, fit.record)
            if request.program is None or fit.job.formula:
                return Entry(task.model), data
            entry = self.library.read_program(self.jobs, request.program, request.includes)
            basis.require_same_parameters(entry.model, task.model)
            kept = basis.data_for_program(entry.model, task.model, data, request.data)
            return entry, kept | Naming.of(data).line()
        if request.formula is not None:
            return self.library.unlisted[preparing.MODEL], {}
        if request.program is None:
            entry = self.library.find(self.jobs, request.model or "")
        else:
            entry = self.library.read_program(self.jobs, request.program, request.includes)
        return entry, check_inputs(entry.model, entry.model.defaults).data

    def _formula_jobs(self, request: JobRequest, spec: Spec, fitted: Data) -> list[Pending]:
        shared: dict[str, Any] = {"drop_missing": request.drop_missing, "on_size": self._on_cells}

        fields = {name: getattr(request, name) for name in preparing.Regression.model_fields}
        regression = preparing.Regression(**fields | {"formula": spec.formula})

        def complete(table: preparing.Table | None, levels: dict[str, list[str]] | None = None) -> Completed:
            if spec.fit:
                return preparing.prepare_prediction(
                    fitted, table, needs_outcome="log_lik" in (spec.variables or ()), **shared
                )
            if fitted:  # The job extends a fit, whose data it keeps.
                return Completed({}, spec.priors, [])
            if table is None:
                raise invalid_request("A formula needs a `table`: an object of columns, or CSV text.")
            shows_rows = bool({"y_mean", "y_rep", "log_lik"} & {*(spec.variables or ())})
            try:
                return preparing.prepare_fit(regression, table, shows_rows=shows_rows, shared_levels=levels, **shared)
            except StanserveError as error:
                if levels is None or error.problem.code != "invalid_data":
                    raise
                return Completed({inputs.REFUSAL: json.dumps(str(error)).encode()}, {}, [])

        terms.parse(regression.formula)  # A fault in it is the request's, and not each item's.
        if isinstance(request, BatchRequest) and request.by and request.table is not None:
            most = self.stan.settings.max_batch_items
            parts = groups.split(request.table, regression, request.by, most, drop_missing=request.drop_missing)
            spec.warnings += parts.notices
            return [(labels, functools.partial(complete, table, parts.levels)) for labels, table in parts.tables]
        items = request.listed_items or [Item()]
        return [(i.labels, functools.partial(complete, request.table if i.table is None else i.table)) for i in items]

    def _refits(self, request: JobRequest, entry: Entry, spec: Spec, fitted: Data, fit: Fit | None) -> Plan:
        """Plan a batch that fits the formula again without each fold, with the options that the fit asked for."""
        assert fit is not None
        if isinstance(request, BatchRequest) or fit.job.method != "sample":
            raise invalid_request("options.folds is for a single job, and for a fit of method sample.")
        task, _ = inputs.load(self.store, fit.record)
        options = task.options | {"inits": 2.0, "extend": None}
        task = inputs.Task(model=entry.model, options=options, left_out=task.left_out)
        changes = {"method": "sample", "options": _shown(options), "variables": ["log_lik"], "keep_draws": True}
        each = spec.model_copy(update=changes | {"fit": None, "labels": {"refits_of": fit.job.id}})
        folds: Iterator[Completed] = preparing.prepare_folds(fitted, spec.options["folds"], spec.seed, self._on_cells)
        return Plan(entry, each, task, {}, [({"fold": str(n)}, lambda own=own: own) for n, own in enumerate(folds, 1)])  # type: ignore[misc]

    def _require_capacity(self, options: Options) -> None:
        """Refuse a job whose number of draws alone is more than any worker can hold."""
        draws, columns, remedy = options.least_output()

        def require(max_output: int, memory: int) -> None:
            capacity.require_disk(draws, columns, max_output, remedy)
            capacity.require_memory(draws, 1, memory, remedy)

        own = self.stan.settings
        try:
            require(own.max_output, own.chain_memory)
        except StanserveError:
            # Workers on other hosts may have higher limits than this one.
            workers = metrics.live_workers(self.jobs.ledger)
            max_output = max((worker.max_output or 0 for worker in workers), default=0) or own.max_output
            memory = max((worker.chain_memory or 0 for worker in workers), default=0) or own.chain_memory
            try:
                require(max_output, memory)
            except StanserveError as error:
                raise StanserveError("too_large", str(error)) from None


def _shown(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if len(json.dumps(value)) <= _LARGEST_SHOWN_OPTION}


def _spec(request: JobRequest, options: Options, context: Context, earlier: Spec | None) -> Spec:
    """`earlier` is the fit that the job uses or extends."""
    # An extension goes on with its fit's seed, and an evaluation is a measure that should repeat.
    usual_seed = earlier.seed if earlier and request.method != "generate" else secrets.randbits(32)
    if isinstance(options, EvaluateOptions) and options.folds:
        usual_seed = 0  # Then fits that are to be compared get the same folds.
    model, source = context.model, earlier or request
    return Spec(
        model=model.name,
        model_id=model.public_id,
        formula=source.formula,
        family=source.family if source.formula else None,
        method=request.method,
        seed=usual_seed if request.seed is None else request.seed,
        options=_shown(options.model_dump()),
        priors=earlier.priors if earlier and not context.fit else {},
        variables=options.variables(context),
        keep_draws=request.keep_draws and options.has_draws,
        timeout=check_timeout(request.timeout, context.settings),
        labels=request.labels,
        fit=request.fit,
        warnings=[warning for warning in model.warnings if warning.code == "old_syntax"],
    )


def _has_data(model: Model, request: JobRequest) -> bool | None:
    def has_data(sent: JobRequest | Item) -> bool:
        return sent.table is not None or bool(model.inputs.keys() & sent.data.keys())

    answers = {True} if has_data(request) else set(map(has_data, request.listed_items))
    return None if len(answers) > 1 else any(answers)


def check_timeout(timeout: float | None, settings: Settings) -> float:
    longest = settings.job_timeout.total_seconds()
    if timeout is not None and timeout > longest:
        raise StanserveError("invalid_request", f"timeout is {timeout:g}, but the limit is {longest:g} seconds.")
    return timeout or longest


def require_outputs(model: Model) -> None:
    if not model.signature.outputs:
        raise StanserveError(
            "invalid_program",
            "The program is empty: it declares no parameters, transformed parameters or generated quantities, "
            "so it has nothing to compute. Check that its whole text was sent.",
        )


def _check_variables(model: Model, chosen: list[str] | None) -> list[str] | None:
    if chosen is None:
        return None
    outputs = model.signature.outputs
    for name in chosen:
        if name not in outputs and name != "lp__":
            detail = f"variables names {clip(name)}, which is not an output. {suggestion(name, outputs)}"
            raise StanserveError("invalid_request", detail)
    return list(dict.fromkeys(chosen))
