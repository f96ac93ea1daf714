"""Creating, reading and ending jobs."""

import functools
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse, StreamingResponse
from fastapi.sse import format_sse_event
from pydantic import Field

from stanserve_common.jobs import ENDED, Job
from stanserve_common.problems import StanserveError
from stanserve_core import logs
from stanserve_core.jobs import janitor
from stanserve_core.requests import JobRequest
from stanserve_service.http.changes import Wait
from stanserve_service.intake.planning import check_timeout
from stanserve_service.intake.submitting import Intake
from stanserve_service.routes.common import IdempotencyKey, JobList, Parameters, Responses, RetryQuery, WorkPage
from stanserve_service.routes.openapi import body
from stanserve_service.service import Caller, CurrentCaller

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])
# Sooner than the 5 s after which common clients give up on a silent stream.
_PING_SECONDS = 3
_EVENT = {"type": "object", "required": ["data"], "properties": {"data": {"type": "string"}}}
_EVENTS: Responses = {200: {"content": {"text/event-stream": {"itemSchema": _EVENT}}}}
_REDIRECT: Responses = {303: {"description": "The job succeeded within the wait, and `summary` was given."}}


class Creation(Parameters):
    summary: Literal["json", "text", "csv"] | None = Field(
        None, description="If the job succeeds within the wait, redirect to its summary in this format."
    )


class Filters(WorkPage):
    batch: str | None = None
    in_batch: bool = Field(True, description="False leaves out the items of batches.")


async def _settled(caller: Caller, job: Job, wait: Wait) -> Job:
    async def read() -> Job:
        return (await caller.job(job.id, or_overseen=True)).job

    return await wait.settle(job, read, lambda job: job.status in ENDED, [job.id])


@router.post("", status_code=201, response_model=Job, responses=_REDIRECT, openapi_extra=body(JobRequest))
async def create_job(
    request: Request,
    caller: CurrentCaller,
    wait: Wait,
    query: Annotated[Creation, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Check a request and queue it. Once this has answered 201, the job will not be lost."""
    job = await caller.service.uploads.take(request, Intake.submit_job, idempotency_key)
    logs.info("job.accepted", job=job.id, account=job.account)
    job = await _settled(caller, job, wait)
    if query.summary and job.status == "succeeded":
        return RedirectResponse(
            f"{caller.service.settings.root_path}{job.links['summary']}?format={query.summary}", 303
        )
    return caller.reply(job, created_at=job.links["self"])


@router.get("", response_model=JobList)
def list_jobs(caller: CurrentCaller, query: Annotated[Filters, Query()]) -> Response:
    """Newest first."""
    single = (("status", query.status), ("model", query.model), ("batch", query.batch), ("fit", query.fit))
    filters = [(name, value) for name, value in single if value is not None]
    filters += [("label", label) for label in query.labels]
    jobs = caller.overseen(query.account)
    search = jobs.jobs
    if query.converged is not None or query.search or not query.derived:
        search = functools.partial(jobs.jobs_where, lambda record: query.finds(record.job))
    records, following = search(filters, query.limit, query.cursor, unbatched=not query.in_batch)
    return caller.reply(JobList(jobs=[record.job for record in records], next=following))


@router.get("/{id}", response_model=Job)
async def get_job(id: str, caller: CurrentCaller, wait: Wait) -> Response:
    """The job, with its progress by chain."""
    return caller.reply(await _settled(caller, (await caller.job(id, or_overseen=True)).job, wait))


@router.post("/{id}/cancel", response_model=Job)
def cancel_job(id: str, caller: CurrentCaller) -> Response:
    """Stop the job. One that has ended stays as it is."""
    return caller.reply(caller.overseen().cancel_job(id).job)


@router.post("/{id}/retry", response_model=Job)
async def retry_job(id: str, caller: CurrentCaller, wait: Wait, query: Annotated[RetryQuery, Query()]) -> Response:
    """Queue a failed job again. If it has a checkpoint, it goes on from there."""
    timeout = query.timeout and check_timeout(query.timeout, caller.service.settings)
    caller.service.store.require_room()
    record = await run_in_threadpool(caller.jobs.retry_job, id, timeout)
    return caller.reply(await _settled(caller, record.job, wait))


@router.delete("/{id}", status_code=204)
def delete_job(id: str, caller: CurrentCaller) -> None:
    """Stop the job if need be, and remove all that is stored for it."""
    janitor.empty_soon(caller.service.ledger, caller.service.store, caller.jobs.delete_job(id))


@router.get("/{id}/events", response_class=StreamingResponse, responses=_EVENTS)
async def follow_job(id: str, caller: CurrentCaller) -> Response:
    """Server-sent events. Each one's data is the job; the last has its final state."""
    job, changes = (await caller.job(id, or_overseen=True)).job, caller.service.changes

    async def events(job: Job) -> AsyncIterator[bytes]:
        told = None
        with changes.watch([id, f"{id} progress"]) as change:
            while not changes.closed:
                try:
                    job = (await caller.job(id, or_overseen=True)).job
                except StanserveError as error:
                    if error.problem.code == "not_found":
                        yield format_sse_event(event="problem", data_str=error.problem.model_dump_json())
                        return
                yield b": ping\n\n" if job == told else format_sse_event(data_str=caller.json(job))
                if job.status in ENDED:
                    return
                told = job
                await change(_PING_SECONDS)

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(job), media_type="text/event-stream", headers=headers)
