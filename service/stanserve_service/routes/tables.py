"""Turning a CSV file into a model's data, for clients that have no reader of their own."""

from typing import Any

import numpy as np
import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from stanserve_core.documents import validate
from stanserve_core.stan.values import spelled
from stanserve_core.tables.filling import Recipe
from stanserve_service.intake import Intake, Sent
from stanserve_service.openapi import body
from stanserve_service.service import CurrentCaller
from stanserve_service.table_request import TableRequest

router = APIRouter(tags=["Models"])


class Filled(BaseModel):
    data: dict[str, Any] = Field(description="The inputs that the table fills, with their sizes.")
    notes: list[str] = Field(description="What was skipped.")


def _fill(intake: Intake, sent: Sent) -> bytes:
    jobs, document, _ = intake.open(sent, "table")
    request = validate(TableRequest, document)
    recipe = Recipe(intake.library.find(jobs, request.model).document(), request.columns, decimal=request.decimal)
    table = recipe.read(request.csv.encode())
    data = {name: spelled(np.array(value)) for name, value in recipe.fill(table)[""].items()}
    return orjson.dumps({"data": data, "notes": table.notes}, option=orjson.OPT_SERIALIZE_NUMPY)


@router.post("/v1/tables", response_model=Filled, openapi_extra=body(TableRequest))
async def read_table(request: Request, caller: CurrentCaller) -> Response:
    """Columns fill the inputs of the same name. Nothing is stored."""
    return Response(await caller.service.uploads.take(request, _fill), media_type="application/json")
