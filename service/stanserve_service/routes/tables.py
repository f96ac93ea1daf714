"""Turning a CSV file or a workbook into a model's data, for clients that have no reader of their own."""

import base64
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from stanserve.shared.models import ModelDocument
from stanserve.shared.problems import StanserveError
from stanserve.shared.tables.filling import Recipe
from stanserve.shared.tables.workbooks import is_workbook
from stanserve_core.documents import validate
from stanserve_core.jobs import inputs
from stanserve_core.programs.values import spelled
from stanserve_service.intake import Intake, Sent
from stanserve_service.library import Entry
from stanserve_service.openapi import body
from stanserve_service.service import CurrentCaller
from stanserve_service.table_request import TableRequest

router = APIRouter(tags=["Models"])


class Filled(BaseModel):
    data: dict[str, Any] = Field(description="The inputs that the table fills, with their sizes.")
    coords: dict[str, list[str]] = Field(description="For the request: the columns that label the outputs.")
    notes: list[str] = Field(description="What was skipped.")


@dataclass(frozen=True)
class _Workbook:
    """A workbook that is still to be read."""

    recipe: Recipe
    content: bytes


def _take(intake: Intake, sent: Sent) -> bytes | _Workbook:
    jobs, document, _ = intake.open(sent, "table")
    request = validate(TableRequest, document)
    model = intake.library.find(jobs, request.model).document()
    recipe = Recipe(model, request.columns, decimal=request.decimal, encoding=request.encoding)
    if request.csv is not None:
        return _fill(recipe, request.csv)
    try:
        content = base64.b64decode("".join((request.file or "").split()), validate=True)
    except ValueError:
        raise StanserveError("invalid_request", "`file` is not base64. Send a file's text as `csv`.") from None
    return _Workbook(recipe, content) if is_workbook(content) else _fill(recipe, content)


def _fill(recipe: Recipe, content: bytes | str) -> bytes:
    table = recipe.read(content)
    data = {name: spelled(np.array(value)) for name, value in recipe.fill(table)[()].items()}
    return orjson.dumps(
        {"data": data, "coords": recipe.coords(table), "notes": table.notes}, option=orjson.OPT_SERIALIZE_NUMPY
    )


@router.post("/v1/tables", response_model=Filled, openapi_extra=body(TableRequest))
async def read_table(request: Request, caller: CurrentCaller) -> Response:
    """Columns fill the inputs of the same name. Nothing is stored."""
    uploads = caller.service.uploads
    taken = await uploads.take(request, _take)
    if isinstance(taken, _Workbook):
        # Even a small workbook can unpack to seconds of work, which would stall this process's other requests.
        async with uploads.large.admit(caller.account.name):
            taken = await uploads.helpers.run(_fill, taken.recipe, taken.content)
    return Response(taken, media_type="application/json")


def _model_of_job(id: str, intake: Intake, sent: Sent) -> ModelDocument:
    task, _ = inputs.load(intake.store, intake.jobs_of(sent).job(id))
    return Entry(task.model).document()


@router.get("/v1/jobs/{id}/model", response_model=ModelDocument)
async def get_job_model(id: str, caller: CurrentCaller) -> Response:
    """The model as the job ran it, even if it has since been changed or deleted. New data must suit this one."""
    return caller.reply(await caller.service.uploads.run(caller.account, functools.partial(_model_of_job, id)))
