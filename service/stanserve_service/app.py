"""Puts the application together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from stanserve_core.jobs.janitor import Janitor
from stanserve_service.http.access import Access
from stanserve_service.http.exchanges import Exchanges
from stanserve_service.http.replies import explain_errors
from stanserve_service.http.webhooks import Deliverer
from stanserve_service.routes import (
    batches,
    checks,
    compare,
    datasets,
    health,
    housekeeping,
    jobs,
    models,
    openapi,
    page,
    predictions,
    programs,
    results,
    tables,
)
from stanserve_service.service import Service


def create_app(service: Service) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        janitor = Janitor(service.settings, service.ledger, service.store)
        janitor.start(service.accounts.follow)
        tasks = [asyncio.create_task(service.changes.listen()), asyncio.create_task(service.predictors.sweep())]
        if service.settings.webhook_hosts:
            tasks.append(asyncio.create_task(Deliverer(service.settings, service.ledger, service.accounts).run()))
        yield
        for task in tasks:
            task.cancel()
        janitor.stop()
        service.uploads.helpers.close()
        service.plot_pool.close()

    # FastAPI's own /docs loads its scripts from another host.
    app = FastAPIOffline(
        title="stanserve",
        version=version("stanserve"),
        description="Send a Stan model and data; get back draws, a summary, and a verdict on them.",
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(Access, service.settings, service.accounts)
    routers = [
        routes.router
        for routes in (
            jobs,
            results,
            checks,
            predictions,
            programs,
            models,
            batches,
            compare,
            datasets,
            tables,
            housekeeping,
            health,
            page,
        )
    ]
    for router in routers:
        app.include_router(router)
    explain_errors(app, routers)
    openapi.complete(app)
    return Exchanges(app, service.settings.root_path, service.http_metrics)
