"""Whether a model suits its data. This work is bounded, and shares the plots' process."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import Field

from stanserve_common.checks import Checks
from stanserve_core.results.fits import Fit
from stanserve_service.http.replies import PLAIN
from stanserve_service.results import report
from stanserve_service.results.predictive_check import checked
from stanserve_service.routes.common import Parameters
from stanserve_service.service import CurrentCaller

router = APIRouter(prefix="/v1/jobs/{id}", tags=["Results"])


class ChecksQuery(Parameters):
    outcome: str = Field("", description="Which to check, if the model replicates several; by default, the first.")


@router.get("/checks")
async def get_checks(
    id: str, request: Request, caller: CurrentCaller, query: Annotated[ChecksQuery, Query()]
) -> Checks:
    """Compare the observations with data sets simulated from the fit, and say where the model misses."""
    service, fit = caller.service, Fit(caller.service.store, await caller.job(id))
    async with service.plots.admit(caller.account.name, is_gone=request.is_disconnected):
        return await service.plot_pool.run(checked, service.settings, fit.record, query.outcome)


@router.get("/report", response_class=HTMLResponse)
async def get_report(id: str, request: Request, caller: CurrentCaller) -> HTMLResponse:
    """One page that needs no service: the model, the verdict, estimates, effects, checks, and what repeats the fit."""
    service, fit = caller.service, Fit(caller.service.store, await caller.job(id))
    async with service.plots.admit(caller.account.name, is_gone=request.is_disconnected):
        page = await service.plot_pool.run(report.written, service.settings, fit.record)
    return HTMLResponse(page, headers={"Content-Security-Policy": report.POLICY, **PLAIN})
