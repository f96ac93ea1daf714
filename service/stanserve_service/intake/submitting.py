"""Turns request bodies into queued work: parse, check, store the input, then create the record."""

import copy
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from stanserve_common import parsing
from stanserve_common.jobs import Batch, Job, Spec
from stanserve_common.problems import StanserveError, invalid_request
from stanserve_core.documents import validate
from stanserve_core.jobs import inputs
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.owned import Idempotency, OwnedJobs, Submission, new_id
from stanserve_core.jobs.records import BUILD
from stanserve_core.programs.analysis import ConfinedStanc
from stanserve_core.programs.library import Entry, Library
from stanserve_core.programs.setup import Stan
from stanserve_core.requests import BatchRequest, JobRequest, ModelRequest
from stanserve_core.settings import Settings
from stanserve_core.sources.base import Holdings
from stanserve_core.store.artifacts import ArtifactStore, account_full
from stanserve_modelling.programs.models import Model
from stanserve_service.intake.dataset_tables import with_tables
from stanserve_service.intake.items import make_items
from stanserve_service.intake.planning import Plan, Planner, require_outputs


@dataclass(frozen=True)
class Sent:
    owners: Sequence[str]
    body: bytes = b""
    idempotency_key: str | None = None


def check_retention(retention: float | None, settings: Settings) -> None:
    if retention == 0:
        raise invalid_request("retention is 0, which leaves no time to read the result. Leave it out for the longest.")
    if retention and settings.retention is not None and retention > (most := settings.retention.total_seconds()):
        raise invalid_request(f"retention is {retention:.10g} seconds, but this service keeps work for {most:.10g}.")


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
        request = validate(JobRequest, document)
        plan = self._plan(jobs, request)
        ((_, check_own_data),) = plan.inputs.jobs
        own = check_own_data()
        plan.spec.priors, plan.spec.warnings = own.priors or plan.spec.priors, plan.spec.warnings + own.warnings
        files = {inputs.INPUT: inputs.encode(plan.task, plan.inputs.common | own.data)}
        if plan.refits:
            plan.spec.refits = jobs.create_batch(self._stage_batch(jobs, plan.refits)).id
        created = None
        try:
            new = self._stage(jobs, "jobs", plan.spec, files, plan.new_model)
            created = jobs.create_job(
                replace(new, idempotency=idempotency, fit=plan.needs, webhook=request.webhook)
            ).job
            return created
        finally:
            if plan.spec.refits and (created is None or created.refits != plan.spec.refits):
                jobs.delete_batch(plan.spec.refits)

    def submit_batch(self, sent: Sent) -> Batch:
        jobs, document, idempotency = self.open(sent, "batch")
        if earlier := jobs.find_earlier_request(idempotency):
            return jobs.batch(earlier)
        listed, most = isinstance(document, dict) and document.get("items"), self.settings.max_batch_items
        if isinstance(listed, list) and len(listed) > most:
            raise StanserveError("too_large", f"A batch may have at most {most} items, not {len(listed)}. Split it.")
        request = validate(BatchRequest, document)
        new = self._stage_batch(jobs, self._plan(jobs, request))
        return jobs.create_batch(replace(new, idempotency=idempotency, webhook=request.webhook))

    def submit_model(self, sent: Sent) -> Entry:
        jobs, document, _ = self.open(sent, "model")
        request = validate(ModelRequest, document)
        entry = self.library.read_program(jobs, request.program, request.includes)
        require_outputs(entry.model)
        if not entry.is_new and entry.document().status != "failed":
            return entry
        model = entry.model
        spec = Spec(model=None, model_id=model.id, method=BUILD, seed=0, options={}, timeout=0)
        files = {inputs.INPUT: inputs.encode(inputs.Task(model=model, options={}), {})}
        jobs.create_job(self._stage(jobs, "jobs", spec, files, model if entry.is_new else None))
        return self.library.find(jobs, model.id)

    def _plan(self, jobs: OwnedJobs, request: JobRequest) -> Plan:
        stanc = ConfinedStanc(self.stan.confinement)
        holdings = Holdings(stanc, self.store, self.library, jobs, self.settings.max_batch_items)
        check_retention(request.retention, self.settings)
        plan = Planner(self.settings, holdings).plan(with_tables(request, self.store, jobs))
        plan.spec.retention = request.retention  # Not its refits', which go when it has ended.
        return plan

    def _stage_batch(self, jobs: OwnedJobs, plan: Plan) -> Submission:
        spec, items, own_data = make_items(plan.spec, plan.inputs, self.store.require_small)
        files = {inputs.INPUT: inputs.encode(plan.task, plan.inputs.common), inputs.ITEMS: own_data} | plan.inputs.files
        return replace(self._stage(jobs, "batches", spec, files, plan.new_model), items=items, fit=plan.needs)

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
