"""Many data sets, one model."""

import functools
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from stanserve.shared.jobs import ENDED, Batch
from stanserve.shared.problems import StanserveError
from stanserve_core.jobs import janitor
from stanserve_service.changes import Wait
from stanserve_service.exports.batch_table import BatchTable
from stanserve_service.intake import Intake, check_timeout
from stanserve_service.openapi import body
from stanserve_service.replies import attachment, json_reply
from stanserve_service.requests import BatchRequest
from stanserve_service.routes.common import NEXT, IdempotencyKey, Page, Parameters, formats
from stanserve_service.routes.results import PARQUET
from stanserve_service.service import Caller, CurrentCaller
from stanserve_service.streaming import stream_reply

router = APIRouter(prefix="/v1/batches", tags=["Batches"])


class BatchList(BaseModel):
    batches: list[Batch]
    next: str | None = Field(description=NEXT)


class TableQuery(Parameters):
    format: Literal["json", "csv", "parquet"] = "json"
    partial: bool = Field(False, description="Give the items done so far, without waiting for the end.")


class RetryQuery(Parameters):
    timeout: float | None = Field(None, gt=0, description="A new limit, in seconds, for the items that run again.")


class Table(BaseModel):
    rows: list[dict[str, Any]] = Field(description="`item`, `job`, each label, `converged`, then a summary row.")


async def _settled(caller: Caller, batch: Batch, wait: float) -> Batch:
    read = functools.partial(run_in_threadpool, caller.jobs.batch, batch.id)
    return await caller.service.changes.settle(batch, read, lambda b: b.status in ENDED, [batch.id], wait)


@router.post("", status_code=201, response_model=Batch, openapi_extra=body(BatchRequest))
async def create_batch(
    request: Request, caller: CurrentCaller, wait: Wait, idempotency_key: IdempotencyKey = None
) -> Response:
    """Queue a job for each item, or none if any item's data is refused."""
    batch = await caller.service.uploads.take(request, Intake.submit_batch, idempotency_key)
    return json_reply(await _settled(caller, batch, wait), created_at=batch.links["self"])


@router.get("", response_model=BatchList)
def list_batches(caller: CurrentCaller, query: Annotated[Page, Query()]) -> Response:
    """Newest first."""
    batches, following = caller.jobs.batches(query.limit, query.cursor)
    return json_reply(BatchList(batches=batches, next=following))


@router.get("/{id}", response_model=Batch)
async def get_batch(id: str, caller: CurrentCaller, wait: Wait) -> Response:
    """The batch, with its counts by status."""
    return json_reply(await _settled(caller, await run_in_threadpool(caller.jobs.batch, id), wait))


@router.post("/{id}/cancel", response_model=Batch)
def cancel_batch(id: str, caller: CurrentCaller) -> Response:
    """Stop the items that have not ended. Finished ones keep their results."""
    return json_reply(caller.jobs.cancel_batch(id))


@router.post("/{id}/retry", response_model=Batch)
async def retry_batch(id: str, caller: CurrentCaller, wait: Wait, query: Annotated[RetryQuery, Query()]) -> Response:
    """Queue the failed items again, with their own data and seeds."""
    timeout = query.timeout and check_timeout(query.timeout, caller.service.settings)
    caller.service.store.require_room()
    return json_reply(await _settled(caller, await run_in_threadpool(caller.jobs.rerun_failed, id, timeout), wait))


@router.delete("/{id}", status_code=204)
def delete_batch(id: str, caller: CurrentCaller) -> None:
    """Stop the batch if need be, and remove it with all its jobs."""
    janitor.empty_soon(caller.service.ledger, caller.service.store, caller.jobs.delete_batch(id))


@router.get("/{id}/summary", response_model=Table, responses=formats("text/csv", PARQUET))
async def get_batch_summary(id: str, caller: CurrentCaller, query: Annotated[TableQuery, Query()]) -> Response:
    """One long table of the summaries of the items that succeeded."""
    batch = await run_in_threadpool(caller.jobs.batch, id)
    if batch.status not in ENDED and not query.partial:
        detail = f"The batch is still {batch.status}. Wait for it, or add partial=true for the items done so far."
        raise StanserveError("not_ready", detail)
    table = await run_in_threadpool(BatchTable, caller.jobs, caller.service.store, id)
    if query.format == "json":
        return await stream_reply(table.json(), "application/json")
    chunks, media_type = (table.csv(), "text/csv") if query.format == "csv" else (table.parquet(), PARQUET)
    return await stream_reply(chunks, media_type, attachment(f"{id}-summary.{query.format}"))
