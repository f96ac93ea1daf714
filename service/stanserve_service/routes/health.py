"""For operators: liveness, readiness, workers and metrics."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from stanserve.shared.problems import StanserveError
from stanserve_core.jobs import metrics
from stanserve_core.jobs.records import WorkerInfo
from stanserve_service import prometheus
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Operating"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class WorkerList(BaseModel):
    workers: list[WorkerInfo]


@router.get("/healthz")
async def alive() -> Health:
    """This process answers."""
    return Health()


@router.get("/readyz")
def ready(caller: CurrentCaller) -> Health:
    """A job could run now: Redis answers, the store takes writes, and a worker is alive."""
    if not metrics.live_workers(caller.service.ledger):
        raise StanserveError("unavailable", "No worker is running.")
    try:
        caller.service.store.probe()
    except StanserveError as error:
        raise StanserveError("unavailable", str(error)) from None
    return Health()


@router.get("/v1/workers")
def list_workers(caller: CurrentCaller) -> WorkerList:
    """One entry for each `stanserve worker` heard from in the last 5 s."""
    return WorkerList(workers=metrics.live_workers(caller.service.ledger))


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(caller: CurrentCaller) -> Response:
    """The whole deployment's figures, for Prometheus."""
    ledger = caller.service.ledger
    text = prometheus.render(metrics.read(ledger), metrics.live_workers(ledger))
    return Response(text, media_type="text/plain; version=0.0.4")
