"""The named models, and programs that clients submit."""

import functools
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from stanserve_common.models import ModelDocument
from stanserve_common.problems import StanserveError
from stanserve_core.documents import validate
from stanserve_core.jobs import janitor
from stanserve_core.programs.library import Entry
from stanserve_core.requests import InputsRequest, ModelRequest
from stanserve_modelling.programs.data import check_complete, check_inputs
from stanserve_modelling.shipped import Deriver
from stanserve_service.http.changes import Wait
from stanserve_service.intake.submitting import Intake, Sent
from stanserve_service.routes.common import NEXT, Page
from stanserve_service.routes.openapi import body
from stanserve_service.routes.programs import get_job_model
from stanserve_service.service import Caller, CurrentCaller

router = APIRouter(prefix="/v1/models", tags=["Models"])


class ModelList(BaseModel):
    models: list[ModelDocument]
    next: str | None = Field(description=NEXT)


async def _settled(caller: Caller, entry: Entry, wait: Wait) -> ModelDocument:
    async def read() -> ModelDocument:
        return (await run_in_threadpool(caller.service.library.find, caller.jobs, entry.model.public_id)).document()

    topics = [entry.model.public_id, entry.registration.builder] if entry.registration else []
    return await wait.settle(entry.document(), read, lambda m: m.status != "building", topics)


@router.post("", status_code=201, response_model=ModelDocument, openapi_extra=body(ModelRequest))
async def create_model(request: Request, caller: CurrentCaller, wait: Wait) -> Response:
    """Check a program and have it built. Jobs may name it at once. Sending it again changes nothing."""
    entry = await caller.service.uploads.take(request, Intake.submit_model)
    return caller.reply(await _settled(caller, entry, wait), created_at=f"/v1/models/{entry.model.public_id}")


@router.get("", response_model=ModelList)
def list_models(caller: CurrentCaller, query: Annotated[Page, Query()]) -> Response:
    """The named models, on the first page; then your own, newest first."""
    library = caller.service.library
    ids, following = caller.jobs.model_ids(query.limit, query.cursor)
    own = filter(None, (library.look_up(caller.jobs, id) for id in ids))
    entries = [*(library.named if query.cursor is None else ()), *own]
    return caller.reply(ModelList(models=[entry.document() for entry in entries], next=following))


@router.get("/{id}", response_model=ModelDocument)
async def get_model(id: str, caller: CurrentCaller, wait: Wait) -> Response:
    """A model, by name or id. The program of a formula is there for as long as one of your jobs has it."""
    try:
        entry = await run_in_threadpool(caller.service.library.find, caller.jobs, id)
    except StanserveError:
        records, _ = await run_in_threadpool(caller.jobs.jobs, [("model", id)], 1, None)
        if not (records and (job := records[0].job).formula and job.model_id == id):
            raise
        return await get_job_model(job.id, caller)
    return caller.reply(await _settled(caller, entry, wait))


def _all_inputs(id: str, intake: Intake, sent: Sent) -> bytes:
    jobs, document, _ = intake.open(sent, "inputs")
    data, model = validate(InputsRequest, document).data, intake.library.find(jobs, id).model
    defaults, given = check_inputs(model, model.defaults).data, check_inputs(model, data)
    check_complete(model, defaults, given.data, [])
    derived = Deriver(model, defaults | given.data).derive({}).data if model.priors else {}
    found = {
        name: orjson.Fragment(text)
        for name, text in (defaults | given.data | derived).items()
        if name in model.signature.inputs
    }
    return orjson.dumps({"data": data | found | model.switches(None)})


@router.post("/{id}/inputs", response_model=InputsRequest, openapi_extra=body(InputsRequest))
async def complete_inputs(id: str, request: Request, caller: CurrentCaller) -> Response:
    """Some data, with the inputs that the service would add, which an edited copy of the program needs."""
    content = await caller.service.uploads.take(request, functools.partial(_all_inputs, id))
    return Response(content, media_type="application/json")


@router.delete("/{id}", status_code=204)
def delete_model(id: str, caller: CurrentCaller) -> None:
    """Forget a submitted program. Jobs that use it keep their own copy, and are not affected."""
    if not caller.service.library.find(caller.jobs, id).model.submitted:
        raise StanserveError("conflict", "This model belongs to the service. Only submitted ones can be deleted.")
    janitor.empty_soon(caller.service.ledger, caller.service.store, *caller.jobs.delete_model(id))
