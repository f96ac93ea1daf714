"""Turning a CSV file or a workbook into a model's data, for clients that have no reader of their own."""

import base64
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import read_columns
from stanserve_common.models import ModelDocument
from stanserve_common.problems import StanserveError, clip
from stanserve_common.tables import reading
from stanserve_common.tables.filling import Recipe
from stanserve_common.tables.workbooks import is_workbook
from stanserve_core.documents import validate
from stanserve_core.jobs import inputs
from stanserve_modelling.programs.values import spelled
from stanserve_modelling.regression.coding.frame import make_frame
from stanserve_service.intake.submitting import Intake, Sent
from stanserve_service.intake.table_request import TableRequest
from stanserve_service.routes.openapi import body
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Models"])
_SHOWN_ROWS, _SHOWN_COLUMNS = 3, 500


class Filled(BaseModel):
    data: dict[str, Any] = Field({}, description="For a model: the inputs that the table fills, with their sizes.")
    coords: dict[str, list[str]] = Field({}, description="For a model: the columns that label its outputs.")
    table: dict[str, list[Any]] = Field({}, description="For a formula: the columns that it uses.")
    columns: list[str] = Field([], description="For neither: the header.")
    rows: list[list[str]] = Field([], description="For neither: the first few rows.")
    notes: list[str] = Field(description="What was skipped.")


@dataclass(frozen=True)
class _Reading:
    request: TableRequest
    model: ModelDocument | None
    content: bytes | str

    def reply(self) -> bytes:
        request = self.request
        if self.model:
            found = self._inputs(self.model)
        elif request.formula is not None:
            found = self._columns(request.formula)
        else:
            found = self._start()
        return orjson.dumps(found, option=orjson.OPT_SERIALIZE_NUMPY)

    def _inputs(self, model: ModelDocument) -> dict[str, Any]:
        recipe = Recipe(model, self.request.columns, decimal=self.request.decimal, encoding=self.request.encoding)
        table = recipe.read(self.content)
        data = {name: spelled(np.array(value)) for name, value in recipe.fill(table)[()].items()}
        return {"data": data, "coords": recipe.coords(table), "notes": table.notes}

    def _columns(self, text: str) -> dict[str, Any]:
        formula, request = terms.parse(text), self.request
        found = read_columns(self.content, formula, decimal=request.decimal, encoding=request.encoding)
        formula = formula.for_table(found.cells)
        make_frame(found, formula.columns(), formula.label_columns(), drop_missing=request.drop_missing)
        return {"table": found.cells, "notes": found.notes}

    def _start(self) -> dict[str, Any]:
        table = reading.read_table(self.content, (), self.request.encoding)
        rows = [[clip(str(cell)) for cell in cells[:_SHOWN_COLUMNS]] for _, cells in table.rows[:_SHOWN_ROWS]]
        return {"columns": table.header[:_SHOWN_COLUMNS], "rows": rows, "notes": table.notes}


def _take(intake: Intake, sent: Sent) -> bytes | _Reading:
    """Return the reply, or the reading of a workbook, which is still to be done."""
    jobs, document, _ = intake.open(sent, "table")
    request = validate(TableRequest, document)
    model = None if request.model is None else intake.library.find(jobs, request.model).document()
    if request.csv is not None:
        return _Reading(request, model, request.csv).reply()
    try:
        content = base64.b64decode("".join((request.file or "").split()), validate=True)
    except ValueError:
        raise StanserveError("invalid_request", "`file` is not base64. Send a file's text as `csv`.") from None
    file = _Reading(request, model, content)
    return file if is_workbook(content) else file.reply()


@router.post("/v1/tables", response_model=Filled, openapi_extra=body(TableRequest))
async def read_table(request: Request, caller: CurrentCaller) -> Response:
    """Read a file for a model or for a formula. Nothing is stored."""
    uploads = caller.service.uploads
    taken = await uploads.take(request, _take)
    if isinstance(taken, _Reading):
        # Even a small workbook can unpack to seconds of work, which would stall this process's other requests.
        async with uploads.large.admit(caller.account.name):
            taken = await uploads.helpers.run(taken.reply)
    return Response(taken, media_type="application/json")


def _model_of_job(id: str, intake: Intake, sent: Sent) -> ModelDocument:
    task = inputs.load_task(intake.store, intake.jobs_of(sent).job(id))
    return intake.library.describe_stored(task.model)


@router.get("/v1/jobs/{id}/model", response_model=ModelDocument)
async def get_job_model(id: str, caller: CurrentCaller) -> Response:
    """The model as the job ran it, even if it has since been changed or deleted. New data must suit this one."""
    return caller.reply(await caller.service.uploads.run(caller.account, functools.partial(_model_of_job, id)))
