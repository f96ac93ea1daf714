"""Tables that are sent once, and used by many jobs."""

from email.message import Message
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from stanserve_common.datasets import MEDIA_TYPES, Dataset
from stanserve_common.problems import StanserveError, invalid_request
from stanserve_core import logs
from stanserve_core.documents import Document, validate
from stanserve_core.jobs import janitor
from stanserve_core.jobs.datasets import Datasets
from stanserve_core.requests import Labels
from stanserve_core.settings import Seconds
from stanserve_service.intake.datasets import Upload
from stanserve_service.intake.submitting import check_retention
from stanserve_service.routes.common import NEXT, ByLabel, IdempotencyKey, Page
from stanserve_service.service import CurrentCaller

router = APIRouter(prefix="/v1/datasets", tags=["Data sets"])
# None is a type that a page of another site could send without asking. Windows gives CSV files the type of Excel's.
_PARQUET = (MEDIA_TYPES["parquet"], "application/x-parquet", "application/parquet")
_ACCEPTED = (
    *MEDIA_TYPES.values(),
    *_PARQUET,
    "application/csv",
    "text/tab-separated-values",
    "application/vnd.ms-excel",
)
_FILE = {"schema": {"type": "string", "format": "binary"}}
_BODY = {"requestBody": {"required": True, "content": dict.fromkeys(MEDIA_TYPES.values(), _FILE)}}


class DatasetList(BaseModel):
    datasets: list[Dataset]
    next: str | None = Field(description=NEXT)


class DatasetPage(ByLabel, Page):
    pass


class UploadQuery(ByLabel):
    retention: Seconds | None = Field(None, description="How long to keep it: seconds, or such as `7d`.")
    decimal: Literal[".", ","] | None = Field(None, description="Needed only where the numbers are ambiguous.")
    encoding: str | None = Field(None, max_length=64, description="Of text, such as cp1250; detected by default.")


class _Labelled(Document):
    labels: Labels


def _upload(content_type: str, query: UploadQuery) -> Upload:
    header = Message()
    header["Content-Type"] = content_type
    if header.get_content_type() not in _ACCEPTED:
        detail = f"Send the file as the body, with a `Content-Type` of {', or '.join(MEDIA_TYPES.values())}."
        raise StanserveError("invalid_request", detail, status=415)
    if (is_parquet := header.get_content_type() in _PARQUET) and (query.decimal or query.encoding):
        raise invalid_request("`decimal` and `encoding` do not go with Parquet, whose columns have types.")
    labels = validate(_Labelled, {"labels": dict(label.split("=", 1) for label in query.labels)}).labels
    return Upload(is_parquet, labels, query.retention, query.decimal, query.encoding or header.get_content_charset())


@router.post("", status_code=201, response_model=Dataset, openapi_extra=_BODY)
async def create_dataset(
    request: Request,
    caller: CurrentCaller,
    query: Annotated[UploadQuery, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Store a CSV, Parquet or Excel file. A request can then give its id as `dataset`, in place of `table`."""
    service, upload = caller.service, _upload(request.headers.get("content-type", ""), query)
    check_retention(query.retention, service.settings)
    dataset = await service.uploads.take(request, upload.take, idempotency_key, most=service.settings.max_dataset)
    logs.info("dataset.accepted", dataset=dataset.id, account=dataset.account)
    return caller.reply(dataset, created_at=dataset.links["self"])


@router.get("", response_model=DatasetList)
def list_datasets(caller: CurrentCaller, query: Annotated[DatasetPage, Query()]) -> Response:
    """Your own, newest first."""
    datasets, following = Datasets(caller.jobs).page(query.labels, query.limit, query.cursor)
    return caller.reply(DatasetList(datasets=datasets, next=following))


@router.get("/{id}", response_model=Dataset)
def get_dataset(id: str, caller: CurrentCaller) -> Response:
    """Its number of rows, and each column's name and kind."""
    return caller.reply(Datasets(caller.jobs).get(id))


@router.delete("/{id}", status_code=204)
def delete_dataset(id: str, caller: CurrentCaller) -> None:
    """Jobs that used it keep their own copy of its columns, and are not affected."""
    janitor.empty_soon(caller.service.ledger, caller.service.store, Datasets(caller.jobs).delete(id))
