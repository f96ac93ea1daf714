"""Many data sets, one model."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from stanserve_common.jobs import ENDED, Batch
from stanserve_common.problems import StanserveError, invalid_request
from stanserve_core import logs
from stanserve_core.jobs import janitor
from stanserve_core.requests import BatchRequest
from stanserve_core.results.routed import Routing
from stanserve_service.http.changes import Wait
from stanserve_service.http.downloads import Export, Opener
from stanserve_service.http.replies import PLAIN, attachment
from stanserve_service.intake.planning import check_timeout
from stanserve_service.intake.submitting import Intake
from stanserve_service.results.exports.batch_predictions import predictions
from stanserve_service.results.exports.batch_table import BatchTable
from stanserve_service.results.exports.questions import Questions
from stanserve_service.routes.common import (
    NEXT,
    IdempotencyKey,
    JobList,
    Parameters,
    RetryQuery,
    Search,
    WorkPage,
    formats,
)
from stanserve_service.routes.openapi import body
from stanserve_service.routes.results import PARQUET, QuestionsQuery
from stanserve_service.service import Caller, CurrentCaller

router = APIRouter(prefix="/v1/batches", tags=["Batches"])
# About how many bytes a download works through: for a summary, for a fit's draws, and for a row.
_ITEM_BYTES, _DRAWS_BYTES, _PREDICTION_BYTES = 8192, 2**19, 256
_ITEMS_AT_ONCE = 100


class BatchList(BaseModel):
    batches: list[Batch]
    next: str | None = Field(description=NEXT)


class RowsQuery(Parameters):
    format: Literal["json", "csv", "parquet"] = "json"
    partial: bool = Field(False, description="Give the items done so far, without waiting for the end.")


class TableQuery(QuestionsQuery, RowsQuery):
    first: int | None = Field(None, ge=1, le=2**31, description="Give only the first so many items that succeeded.")
    skip: int = Field(0, ge=0, le=2**31, description="Pass over so many of those first.")


class Table(BaseModel):
    rows: list[dict[str, Any]] = Field(description="`item`, `job`, each label, `converged`, then a summary row.")


class PredictionTable(BaseModel):
    rows: list[dict[str, Any]] = Field(description="The table's columns, a prediction's, `converged` and `error`.")


async def _read(caller: Caller, id: str) -> Batch:
    return await run_in_threadpool(lambda: caller.overseen().batch(id))


async def _settled(caller: Caller, batch: Batch, wait: Wait) -> Batch:
    async def read() -> Batch:
        return await _read(caller, batch.id)

    return await wait.settle(batch, read, lambda b: b.status in ENDED, [batch.id])


@router.post("", status_code=201, response_model=Batch, openapi_extra=body(BatchRequest))
async def create_batch(
    request: Request, caller: CurrentCaller, wait: Wait, idempotency_key: IdempotencyKey = None
) -> Response:
    """Queue a job for each item, or none if any item's data is refused."""
    batch = await caller.service.uploads.take(request, Intake.submit_batch, idempotency_key)
    logs.info("batch.accepted", batch=batch.id, account=batch.account)
    return caller.reply(await _settled(caller, batch, wait), created_at=batch.links["self"])


@router.get("", response_model=BatchList)
def list_batches(caller: CurrentCaller, query: Annotated[WorkPage, Query()]) -> Response:
    """Newest first."""

    def is_wanted(batch: Batch) -> bool:
        has_model = query.model in (None, batch.model, batch.model_id)
        return has_model and batch.has_labels(query.labels) and query.fit in (None, batch.fit) and query.finds(batch)

    batches, following = caller.overseen(query.account).batches(query.limit, query.cursor, is_wanted)
    return caller.reply(BatchList(batches=batches, next=following))


@router.get("/{id}", response_model=Batch)
async def get_batch(id: str, caller: CurrentCaller, wait: Wait) -> Response:
    """The batch, with its counts by status."""
    return caller.reply(await _settled(caller, await _read(caller, id), wait))


@router.get("/{id}/items", response_model=JobList)
def list_items(id: str, caller: CurrentCaller, query: Annotated[Search, Query()]) -> Response:
    """The batch's jobs, in their order."""
    pages = caller.overseen().items(id, _ITEMS_AT_ONCE, start=query.cursor or 0)
    found = list(islice(filter(query.finds, (record.job for page in pages for record in page)), query.limit + 1))
    following = str(found.pop().item) if len(found) > query.limit else None
    return caller.reply(JobList(jobs=found, next=following))


@router.post("/{id}/cancel", response_model=Batch)
def cancel_batch(id: str, caller: CurrentCaller) -> Response:
    """Stop the items that have not ended. Finished ones keep their results."""
    return caller.reply(caller.overseen().cancel_batch(id))


@router.post("/{id}/retry", response_model=Batch)
async def retry_batch(id: str, caller: CurrentCaller, wait: Wait, query: Annotated[RetryQuery, Query()]) -> Response:
    """Queue the failed and canceled items again, with their own data and seeds."""
    timeout = query.timeout and check_timeout(query.timeout, caller.service.settings)
    caller.service.store.require_room()
    return caller.reply(await _settled(caller, await run_in_threadpool(caller.jobs.retry_batch, id, timeout), wait))


@router.delete("/{id}", status_code=204)
def delete_batch(id: str, caller: CurrentCaller) -> None:
    """Stop the batch if need be, and remove it with all its jobs."""
    janitor.empty_soon(caller.service.ledger, caller.service.store, caller.jobs.delete_batch(id))


async def _ended(caller: Caller, id: str, *, partial: bool) -> Batch:
    batch = await run_in_threadpool(caller.jobs.batch, id)
    if batch.status not in ENDED and not partial:
        detail = f"The batch is still {batch.status}. Wait for it, or add partial=true for the items done so far."
        raise StanserveError("not_ready", detail)
    return batch


def _download(caller: Caller, opener: Opener, name: str, format: str) -> Response:
    media_type = {"json": "application/json", "csv": "text/csv", "parquet": PARQUET}[format]
    return caller.download(opener, media_type, PLAIN if format == "json" else attachment(f"{name}.{format}"))


@router.get("/{id}/summary", response_model=Table, responses=formats("text/csv", PARQUET))
async def get_batch_summary(id: str, caller: CurrentCaller, query: Annotated[TableQuery, Query()]) -> Response:
    """One long table of the summaries, or the evaluations, of the items that succeeded."""
    batch = await _ended(caller, id, partial=query.partial)
    questions = Questions(query.variables or (), query.quantiles or (), query.above)
    size = min(batch.total, query.first or batch.total) * (_DRAWS_BYTES if questions.columns else _ITEM_BYTES)

    def chunks(tick: Callable[[], None]) -> Iterator[bytes]:
        span = slice(query.skip, query.first and query.skip + query.first)
        table = BatchTable(caller.jobs, caller.service.store, batch, span, questions, tick).table()
        yield from table.written(query.format)

    return _download(caller, lambda tick: Export(chunks(tick), size), f"{id}-summary", query.format)


@router.get("/{id}/predictions", response_model=PredictionTable, responses=formats("text/csv", PARQUET))
async def get_batch_predictions(id: str, caller: CurrentCaller, query: Annotated[RowsQuery, Query()]) -> Response:
    """For method `generate` on a batch of fits: a row for each row of the request's table, in its order."""
    batch, service = await _ended(caller, id, partial=query.partial), caller.service

    def opener(tick: Callable[[], None]) -> Export:
        if "predictions" not in batch.links or not (routing := Routing.load(service.store, id)).rows:
            detail = "Predictions come from a batch with method generate, a batch of fits as its `fit`, and a `table`."
            raise invalid_request(f"{detail} This one has only a summary.")
        chunks = predictions(caller.jobs, service.store, id, routing, query.format, service.settings.scratch_dir, tick)
        spooled = routing.rows * _PREDICTION_BYTES
        return Export(chunks, batch.total * _ITEM_BYTES + spooled, spooled)

    return _download(caller, opener, f"{id}-predictions", query.format)
