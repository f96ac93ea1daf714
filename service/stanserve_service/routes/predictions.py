"""Predictions at once, for callers that ask about a row or a few at a time."""

import anyio
from fastapi import APIRouter, Request, Response

from stanserve_common.predictions import Predictions
from stanserve_service.intake.prediction_request import PredictionRequest, read_request, require_small
from stanserve_service.routes.openapi import body
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Results"])


@router.post("/v1/jobs/{id}/predictions", response_model=Predictions, openapi_extra=body(PredictionRequest))
async def predict(id: str, request: Request, caller: CurrentCaller) -> Response:
    """For a fit of a formula: expected outcomes and intervals for a small table. Nothing is stored."""
    service = caller.service
    require_small(int(request.headers.get("content-length", 0)))
    asked = await service.uploads.take(request, read_request)
    async with service.predictions.admit(caller.account.name, is_gone=request.is_disconnected):
        return caller.reply(await anyio.to_thread.run_sync(service.predictors.predict, await caller.job(id), asked))
