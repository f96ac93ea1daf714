"""For operators: liveness, readiness, workers, usage and metrics."""

from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from stanserve_common.problems import StanserveError
from stanserve_core.jobs import metrics
from stanserve_core.jobs.records import WorkerInfo
from stanserve_service.accounts.usage import AccountUsage, Usage, usage_of
from stanserve_service.http import prometheus, webhooks
from stanserve_service.service import Caller, CurrentCaller

router = APIRouter(tags=["Operating"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class WorkerList(BaseModel):
    workers: list[WorkerInfo]
    unfinished_jobs: int = Field(description="All accounts' queued and running jobs, to scale the workers by.")


@router.get("/healthz")
async def alive() -> Health:
    """This process answers."""
    return Health()


@router.get("/readyz")
def ready(caller: CurrentCaller) -> Health:
    """A job could run now: Redis answers, the store takes writes, and a worker can take jobs."""
    if not (workers := metrics.live_workers(caller.service.ledger)):
        raise StanserveError("unavailable", "No worker is running.")
    if all(worker.problem for worker in workers):
        raise StanserveError("unavailable", f"No worker can take jobs. {workers[0].problem}")
    try:
        caller.service.store.probe()
        caller.service.store.require_room()
    except StanserveError as error:
        raise StanserveError("unavailable", str(error)) from None
    return Health()


@router.get("/readyz/api")
def api_ready(caller: CurrentCaller) -> Health:
    """This API reaches Redis and the store, whether or not there are workers. For a load balancer."""
    caller.service.ledger.call("workers")
    try:
        caller.service.store.probe()
    except StanserveError as error:
        if error.problem.code != "storage_full":  # Results can still be read, and deleted to make room.
            raise
    return Health()


@router.get("/v1/workers")
def list_workers(caller: CurrentCaller) -> WorkerList:
    """One entry for each `stanserve worker` heard from in the last 5 s."""
    figures = metrics.read(ledger := caller.service.ledger)
    return WorkerList(workers=metrics.live_workers(ledger), unfinished_jobs=int(figures["queued"] + figures["running"]))


def _visible_usage(caller: Caller) -> list[AccountUsage]:
    """Return the caller's usage first and then, for an admin, the other accounts'."""
    others = caller.service.accounts.all().values() if caller.account.terms.admin else ()
    return usage_of(caller.service.ledger, [caller.account, *(a for a in others if a.name != caller.account.name)])


@router.get("/v1/usage")
def get_usage(caller: CurrentCaller) -> Usage:
    """The caller's core-seconds, storage and limits; for an admin, every account's too."""
    service, found = caller.service, _visible_usage(caller)
    secret = webhooks.signing_secret(service.ledger, caller.account) if service.settings.webhook_hosts else None
    return Usage(**dict(found[0]), webhook_secret=secret, accounts=found if caller.account.terms.admin else None)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(caller: CurrentCaller) -> Response:
    """The whole deployment's figures, and this API's own, for Prometheus. Without Redis, only the latter."""
    service, shared, free_space = caller.service, b"", {}
    with suppress(StanserveError):
        figures, workers = metrics.read(service.ledger), metrics.live_workers(service.ledger)
        shared = generate_latest(prometheus.SharedFigures(figures, workers, _visible_usage(caller)))
    with suppress(StanserveError):
        free_space = service.store.free_space()
    transfers = {gate.what.replace(" ", "_"): len(gate.places) for gate in service.gates}
    own = prometheus.OwnFigures(bool(shared), service.accounts.is_file_ok, free_space, transfers)
    text = shared + generate_latest(own) + generate_latest(service.http_metrics)
    return Response(text, media_type="text/plain; version=0.0.4")
