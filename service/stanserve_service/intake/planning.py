"""Works out all that a request for a job or a batch means, before anything is stored."""

import json
import secrets
from dataclasses import dataclass
from typing import Any

from stanserve_common.jobs import Spec
from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion
from stanserve_common.tables.table import normal_text
from stanserve_core.documents import validate
from stanserve_core.jobs import metrics
from stanserve_core.jobs.inputs import Task, load_task
from stanserve_core.jobs.records import Record
from stanserve_core.options import METHODS
from stanserve_core.options.base import Context, Options
from stanserve_core.options.prediction import EvaluateOptions
from stanserve_core.programs.library import Entry
from stanserve_core.requests import BatchRequest, Item, JobRequest
from stanserve_core.results import capacity
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_core.sources import find_basis
from stanserve_core.sources.base import Basis, Holdings, Inputs
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY, is_prior_only
from stanserve_modelling.programs.models import Model
from stanserve_service.http import webhooks

_LARGEST_SHOWN_OPTION = 4096


@dataclass(frozen=True)
class Plan:
    entry: Entry
    spec: Spec
    task: Task
    inputs: Inputs
    needs: Record | None = None  # The fit whose files it reads when it runs.
    refits: "Plan | None" = None  # The batch that must end before it runs.

    @property
    def new_model(self) -> Model | None:
        is_sent = self.task.has_own_program or not self.spec.fit
        return self.entry.model if self.entry.is_new and is_sent else None


@dataclass(frozen=True)
class Planner:
    settings: Settings
    holdings: Holdings

    def plan(self, request: JobRequest) -> Plan:
        if request.webhook is not None:
            webhooks.check_url(request.webhook, self.settings)
        basis = find_basis(request, validate(METHODS[request.method], request.options, "options"), self.holdings)
        request, model, earlier = basis.request, basis.entry.model, basis.earlier
        require_outputs(model)
        chosen = _check_variables(model, request.variables)
        if chosen is None and request.method == "generate":
            chosen = basis.source.predictions
        fit = earlier if request.fit else None
        context = Context(
            model,
            self.settings,
            chosen,
            _has_data(model, request),
            fit,
            self.holdings.fit,
            basis.source.replays_program,
        )
        options = basis.options.resolve(context)
        self._require_capacity(options)
        spec = _spec(request, options, context, earlier.job if earlier else None)
        inputs = basis.inputs(spec.variables)
        spec.warnings += [notice for notice in inputs.warnings if notice not in spec.warnings]
        if isinstance(request, BatchRequest):
            spec.by = inputs.by or list(dict.fromkeys(map(normal_text, request.by))) or None
        task = Task(
            model=model,
            options=options.model_dump(),
            left_out=options.left_out(),
            extends=basis.extension,
            fit=fit.record if fit and request.fit == fit.job.id else None,  # Over a batch, each item has its own.
            needs_preparing=inputs.needs_preparing,
            has_own_program=bool(fit and request.program is not None),
            rewritten=inputs.rewritten,
        )
        refits = None
        if fit and isinstance(options, EvaluateOptions) and options.folds:
            refits = _refits(basis, spec, fit, options)
        return Plan(basis.entry, spec, task, inputs, earlier.record if earlier else None, refits)

    def _require_capacity(self, options: Options) -> None:
        """Refuse a job whose number of draws alone is more than any worker can hold."""
        draws, columns, remedy = options.least_output()

        def require(max_output: int, memory: int) -> None:
            capacity.require_disk(draws, columns, max_output, remedy)
            capacity.require_memory(draws, 1, memory, remedy)

        own = self.settings
        try:
            require(own.max_output, own.chain_memory)
        except StanserveError:
            # Workers on other hosts may have higher limits than this one.
            workers = metrics.live_workers(self.holdings.jobs.ledger)
            max_output = max((worker.max_output or 0 for worker in workers), default=0) or own.max_output
            memory = max((worker.chain_memory or 0 for worker in workers), default=0) or own.chain_memory
            try:
                require(max_output, memory)
            except StanserveError as error:
                raise StanserveError("too_large", str(error)) from None


def _refits(basis: Basis, spec: Spec, fit: Fit, asked: EvaluateOptions) -> Plan:
    """Plan a batch that fits the model again without each fold, with the options that the fit asked for."""
    if (inputs := basis.source.refits(fit, asked.scheme(spec.seed))) is None:
        raise invalid_request("options.folds cross-validates a fit of a formula. For a program, refit it yourself.")
    if isinstance(basis.request, BatchRequest) or fit.job.method != "sample":
        raise invalid_request("options.folds is for a single job, and for a fit of method sample.")
    fitted = load_task(fit.store, fit.record)
    options = fitted.options | {"inits": 2.0, "extend": None}
    model = inputs.rewritten or fitted.model
    task = Task(model=model, options=options, left_out=fitted.left_out, fit=fit.record, needs_preparing=True)
    changes = {"method": "sample", "options": _shown(options), "variables": ["log_lik"], "keep_draws": True}
    each = spec.model_copy(
        update=changes | {"model_id": model.public_id, "fit": None, "labels": {"refits_of": fit.job.id}}
    )
    return Plan(basis.entry, each, task, inputs, fit.record)


def _shown(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if len(json.dumps(value)) <= _LARGEST_SHOWN_OPTION}


def _spec(request: JobRequest, options: Options, context: Context, earlier: Spec | None) -> Spec:
    """`earlier` is the fit that the job uses or extends."""
    # An extension goes on with its fit's seed, and an evaluation is a measure that should repeat.
    usual_seed = earlier.seed if earlier and request.method != "generate" else secrets.randbits(32)
    if isinstance(options, EvaluateOptions) and options.folds:
        usual_seed = 0  # Then fits that are to be compared get the same folds.
    model, source = context.model, earlier or request
    inherited = [PRIOR_ONLY] if earlier and is_prior_only(earlier) else []
    return Spec(
        model=model.name,
        model_id=model.public_id,
        formula=source.formula,
        family=source.family if source.formula else None,
        link=source.link,
        method=request.method,
        seed=usual_seed if request.seed is None else request.seed,
        options=_shown(options.model_dump()),
        priors=earlier.priors if earlier and not context.fit else {},
        variables=options.variables(context),
        keep_draws=request.keep_draws and options.has_draws and not (options.uses_fit and context.variables == []),
        timeout=check_timeout(request.timeout, context.settings),
        labels=request.labels,
        fit=request.fit,
        warnings=[warning for warning in model.warnings if warning.code == "old_syntax"] + inherited,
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
    outputs = model.outputs
    for name in chosen:
        if name not in outputs and name != "lp__":
            detail = f"variables names {clip(name)}, which is not an output. {suggestion(name, outputs)}"
            raise StanserveError("invalid_request", detail)
    return list(dict.fromkeys(chosen))
