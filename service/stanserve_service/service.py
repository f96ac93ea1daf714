"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from stanserve_core.jobs.ledger import decoded, job_record, reaching_redis, record_key
from stanserve_core.jobs.records import Record
from stanserve_core.jobs.store import JobStore
from stanserve_core.stan.setup import Stan
from stanserve_service.changes import Changes
from stanserve_service.intake import Intake
from stanserve_service.processes import Helpers
from stanserve_service.uploads import Uploads


class Service:
    def __init__(self, stan: Stan) -> None:
        self.settings = stan.confinement.settings
        intake = Intake(stan)
        self.ledger = intake.ledger
        self.store = intake.store
        self.library = intake.library
        self.uploads = Uploads(intake)
        self.painters = Helpers(1, self.settings.request_memory)
        self.changes = Changes(self.settings)


@dataclass(frozen=True)
class Caller:
    """The service as one key sees it."""

    service: Service
    jobs: JobStore

    async def job(self, id: str) -> Record:
        """The most frequent request by far, so it skips the hop to a thread."""
        with reaching_redis():
            found = await self.service.changes.connection.hgetall(record_key("job", id))
        return job_record(self.jobs.own("job", id, [decoded(found)]))


async def _caller(request: Request) -> Caller:
    service: Service = request.app.state.service
    return Caller(service, JobStore(service.ledger, request.state.owner, service.settings.max_waiting))


CurrentCaller = Annotated[Caller, Depends(_caller)]
