"""Turns request bodies into queued work: parse, check, store the input, then create the record."""

import copy
import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from stanserve.shared import parsing
from stanserve.shared.jobs import Batch, Job, Spec
from stanserve.shared.problems import StanserveError, clip, suggestion
from stanserve_core.documents import validate
from stanserve_core.jobs import inputs, metrics
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.owned import Idempotency, OwnedJobs, Submission, new_id
from stanserve_core.jobs.records import BUILD, Record
from stanserve_core.options import METHODS
from stanserve_core.options.base import Context, Options
from stanserve_core.options.sample import SampleOptions
from stanserve_core.programs.data import Checked, Data, check_complete, check_inputs
from stanserve_core.programs.models import Model
from stanserve_core.results import capacity
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore, account_full
from stanserve_core.toolchain.setup import Stan
from stanserve_service import webhooks
from stanserve_service.extension import longer_run
from stanserve_service.items import check_items
from stanserve_service.library import Entry, Library
from stanserve_service.prediction import basis
from stanserve_service.prediction.summaries import hold_summaries
from stanserve_service.priors import Deriver
from stanserve_service.requests import BatchRequest, JobRequest, ModelRequest

_LARGEST_SHOWN_OPTION = 4096


@dataclass(frozen=True)
class Sent:
    owners: Sequence[str]
    body: bytes = b""
    idempotency_key: str | None = None


@dataclass(frozen=True)
class _Plan:
    entry: Entry
    spec: Spec
    task: inputs.Task
    defaults: Data
    given: Checked
    needs: Record | None  # The fit whose files it reads when it runs.
    webhook: str | None

    @property
    def new_model(self) -> Model | None:
        is_sent = self.task.has_own_program or not self.spec.fit
        return self.entry.model if self.entry.is_new and is_sent else None


class Intake:
    def __init__(self, stan: Stan) -> None:
        self.stan = stan
        self.settings = stan.settings
        self.ledger = Ledger(connect(self.settings))
        self.store = ArtifactStore(self.settings, self.ledger)
        self.library = Library(stan, self.store)

    def reading_at_most(self, size: int) -> Self:
        """Return a copy that raises TooLargeToRead where a request needs a larger stored object."""
        view = copy.copy(self)
        view.store = self.store.reading_at_most(size)
        return view

    def jobs_of(self, sent: Sent) -> OwnedJobs:
        return OwnedJobs(self.ledger, sent.owners, self.settings.max_waiting)

    def open(self, sent: Sent, kind: str) -> tuple[OwnedJobs, Any, Idempotency | None]:
        document = parsing.parse(sent.body, self.settings.max_nesting)
        idempotency = None
        if sent.idempotency_key:
            texts = (sent.idempotency_key, kind + json.dumps(document, sort_keys=True))
            idempotency = Idempotency(*(hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts))
        return self.jobs_of(sent), document, idempotency

    def submit_job(self, sent: Sent) -> Job:
        jobs, document, idempotency = self.open(sent, "job")
        if earlier := jobs.find_earlier_request(idempotency):
            return jobs.job(earlier).job
        plan = self._plan(jobs, validate(JobRequest, document))
        plan.spec.warnings += check_complete(plan.entry.model, plan.defaults, plan.given.data, plan.given.unused)
        data = plan.defaults | plan.given.data
        if not plan.spec.fit:
            derived = Deriver(plan.entry.model, data).derive({})
            plan.spec.priors = derived.priors
            data |= derived.lines()
        new = self._stage(jobs, "jobs", plan.spec, {inputs.INPUT: inputs.encode(plan.task, data)}, plan.new_model)
        return jobs.create_job(replace(new, idempotency=idempotency, fit=plan.needs, webhook=plan.webhook)).job

    def submit_batch(self, sent: Sent) -> Batch:
        jobs, document, idempotency = self.open(sent, "batch")
        if earlier := jobs.find_earlier_request(idempotency):
            return jobs.batch(earlier)
        listed, most = isinstance(document, dict) and document.get("items"), self.settings.max_batch_items
        if isinstance(listed, list) and len(listed) > most:
            raise StanserveError("too_large", f"A batch may have at most {most} items, not {len(listed)}. Split it.")
        request = validate(BatchRequest, document)
        plan = self._plan(jobs, request)
        spec, items, own_data = check_items(plan.entry.model, plan.spec, plan.defaults, plan.given, request.items)
        files = {inputs.INPUT: inputs.encode(plan.task, plan.defaults | plan.given.data), inputs.ITEMS: own_data}
        new = self._stage(jobs, "batches", spec, files, plan.new_model)
        return jobs.create_batch(
            replace(new, items=items, idempotency=idempotency, fit=plan.needs, webhook=plan.webhook)
        )

    def submit_model(self, sent: Sent) -> Entry:
        jobs, document, _ = self.open(sent, "model")
        request = validate(ModelRequest, document)
        entry = self.library.read_program(jobs, request.program, request.includes)
        _require_outputs(entry.model)
        if not entry.is_new and entry.document().status != "failed":
            return entry
        model = entry.model
        spec = Spec(model=None, model_id=model.id, method=BUILD, seed=0, options={}, timeout=0)
        files = {inputs.INPUT: inputs.encode(inputs.Task(model=model, options={}), {})}
        jobs.create_job(self._stage(jobs, "jobs", spec, files, model if entry.is_new else None))
        return self.library.find(jobs, model.id)

    def _plan(self, jobs: OwnedJobs, request: JobRequest) -> _Plan:
        def open_fit(id: str) -> Fit:
            return Fit(self.store, jobs.job(id))

        if request.webhook is not None:
            webhooks.check_url(request.webhook, self.settings)
        options = validate(METHODS[request.method], request.options, "options")
        fit = None if request.fit is None else open_fit(request.fit)
        entry, defaults = self._basis(jobs, request, fit)
        model = entry.model
        _require_outputs(model)
        given = check_inputs(model, request.data)
        extension, needs = None, fit.record if fit else None
        if isinstance(options, SampleOptions) and options.extend is not None:
            extended = open_fit(options.extend)
            longer, needs = longer_run(request, options, model, defaults | given.data, extended), extended.record
            request, options, defaults, extension = longer.request, longer.options, longer.data, longer.extension
        chosen = _check_variables(model, request.variables)
        context = Context(model, self.settings, chosen, _has_data(model, request), fit, open_fit)
        options = options.resolve(context)
        self._require_capacity(options)
        resolved = options.model_dump()
        usual_seed = fit.job.seed if fit else secrets.randbits(32)
        spec = Spec(
            model=model.name,
            model_id=model.public_id,
            method=request.method,
            seed=usual_seed if request.seed is None else request.seed,
            options={name: v for name, v in resolved.items() if len(json.dumps(v)) <= _LARGEST_SHOWN_OPTION},
            variables=options.variables(context),
            keep_draws=request.keep_draws and options.has_draws,
            timeout=check_timeout(request.timeout, self.settings),
            labels=request.labels,
            fit=request.fit,
            warnings=[warning for warning in model.warnings if warning.code == "old_syntax"],
        )
        task = inputs.Task(model=model, options=resolved, left_out=options.left_out(), extends=extension)
        task.has_own_program = bool(fit and request.program is not None)
        if fit:
            task.fit = fit.record
            items = [item.data for item in request.items] if isinstance(request, BatchRequest) else []
            replaced = basis.replaced_inputs(model, defaults, request.data, items)
            held = hold_summaries(self.stan.confinement, model, defaults, replaced, spec.variables or [])
            task.rewritten, defaults = held.model, defaults | held.data
            spec.warnings += held.notices
        return _Plan(entry, spec, task, defaults, given, needs, request.webhook)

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
            workers = metrics.live_workers(self.ledger)
            max_output = max((worker.max_output or 0 for worker in workers), default=0) or own.max_output
            memory = max((worker.chain_memory or 0 for worker in workers), default=0) or own.chain_memory
            try:
                require(max_output, memory)
            except StanserveError as error:
                raise StanserveError("too_large", str(error)) from None

    def _basis(self, jobs: OwnedJobs, request: JobRequest, fit: Fit | None) -> tuple[Entry, Data]:
        """The model, and the data that the request's own is laid over."""
        if fit:
            task, data = inputs.load(self.store, fit.record)
            if request.program is None:
                return Entry(task.model), data
            entry = self.library.read_program(jobs, request.program, request.includes)
            basis.require_same_parameters(entry.model, task.model)
            return entry, basis.data_for_program(entry.model, task.model, data, request.data)
        if request.program is None:
            entry = self.library.find(jobs, request.model or "")
        else:
            entry = self.library.read_program(jobs, request.program, request.includes)
        return entry, check_inputs(entry.model, entry.model.defaults).data

    def _stage(
        self, jobs: OwnedJobs, kind: str, spec: Spec, files: dict[str, bytes], new_model: Model | None
    ) -> Submission:
        """Store the input of a job or a batch, and its model if that is new to the account."""
        id, size = new_id(), sum(map(len, files.values()))
        self.store.require_room(needed=size)
        reservation = jobs.reserve(home := f"{kind}/{id}")
        if reservation.storage_left is not None and size > reservation.storage_left:
            raise account_full()
        self.store.put(home, files)
        model_home = self.library.store(jobs, new_model) if new_model else None
        return Submission(id, spec, home, reservation, size, model_home=model_home)


def check_timeout(timeout: float | None, settings: Settings) -> float:
    longest = settings.job_timeout.total_seconds()
    if timeout is not None and timeout > longest:
        raise StanserveError("invalid_request", f"timeout is {timeout:g}, but the limit is {longest:g} seconds.")
    return timeout or longest


def _require_outputs(model: Model) -> None:
    if not model.signature.outputs:
        raise StanserveError(
            "invalid_program",
            "The program is empty: it declares no parameters, transformed parameters or generated quantities, "
            "so it has nothing to compute. Check that its whole text was sent.",
        )


def _has_data(model: Model, request: JobRequest) -> bool | None:
    declared = model.inputs.keys()
    if declared & request.data.keys():
        return True
    answers = (
        {bool(declared & item.data.keys()) for item in request.items} if isinstance(request, BatchRequest) else set()
    )
    return None if len(answers) > 1 else any(answers)


def _check_variables(model: Model, chosen: list[str] | None) -> list[str] | None:
    if chosen is None:
        return None
    outputs = model.signature.outputs
    for name in chosen:
        if name not in outputs and name != "lp__":
            detail = f"variables names {clip(name)}, which is not an output. {suggestion(name, outputs)}"
            raise StanserveError("invalid_request", detail)
    return list(dict.fromkeys(chosen))
