"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated

import redis.asyncio
from fastapi import Depends, Request

from stanserve_core.jobs.ledger import job_record, redis_url
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.jobs.records import Record
from stanserve_core.toolchain.setup import Stan
from stanserve_service.changes import Changes
from stanserve_service.intake import Intake
from stanserve_service.processes import Helpers
from stanserve_service.reads import Reads
from stanserve_service.uploads import Uploads


class Service:
    def __init__(self, stan: Stan) -> None:
        self.confinement = stan.confinement
        self.settings = stan.settings
        intake = Intake(stan)
        self.ledger = intake.ledger
        self.store = intake.store
        self.library = intake.library
        self.uploads = Uploads(intake)
        self.plot_pool = Helpers(1, self.settings.request_memory)
        pool = redis.asyncio.BlockingConnectionPool.from_url(
            redis_url(self.settings), max_connections=32, timeout=4, socket_timeout=4, socket_connect_timeout=2
        )
        connection = redis.asyncio.Redis.from_pool(pool)
        self.changes = Changes(connection)
        self.reads = Reads(connection, self.ledger)


@dataclass(frozen=True)
class Caller:
    """The service as one key sees it."""

    service: Service
    jobs: OwnedJobs

    async def job(self, id: str) -> Record:
        """The most frequent request by far, so it skips the hop to a thread."""
        return job_record(self.jobs.own("job", id, [await self.service.reads.job(id)]))


async def current_caller(request: Request) -> Caller:
    service: Service = request.app.state.service
    return Caller(service, OwnedJobs(service.ledger, request.state.owner, service.settings.max_waiting))


CurrentCaller = Annotated[Caller, Depends(current_caller)]
