"""Predictions at once, for callers that ask about a row or a few at a time, and the columns that a row needs."""

import anyio
from fastapi import APIRouter, Request, Response

from stanserve_common.predictions import Predictions
from stanserve_core.results.fits import Fit
from stanserve_service.intake.prediction_request import PredictionRequest, read_request, require_small
from stanserve_service.results.exports.columns import FittedColumns, fitted_columns
from stanserve_service.routes.openapi import body
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Results"])


@router.get("/v1/jobs/{id}/columns")
async def get_columns(id: str, request: Request, caller: CurrentCaller) -> FittedColumns:
    """For a fit of a formula: each column's role, and its levels or range in the fitted rows."""
    service, fit = caller.service, Fit(caller.service.store, await caller.job(id))
    async with service.plots.admit(caller.account.name, is_gone=request.is_disconnected):
        return await service.plot_pool.run(fitted_columns, service.settings, fit.record)


@router.post("/v1/jobs/{id}/predictions", response_model=Predictions, openapi_extra=body(PredictionRequest))
async def predict(id: str, request: Request, caller: CurrentCaller) -> Response:
    """For a fit of a formula: expected outcomes and intervals for a small table. Nothing is stored."""
    service = caller.service
    require_small(int(request.headers.get("content-length", 0)))
    asked = await service.uploads.take(request, read_request)
    async with service.predictions.admit(caller.account.name, is_gone=request.is_disconnected):
        return caller.reply(await anyio.to_thread.run_sync(service.predictors.predict, await caller.job(id), asked))
