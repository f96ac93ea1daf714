"""What the routes work with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import redis.asyncio
from fastapi import Depends, Request, Response
from prometheus_client import CollectorRegistry
from pydantic import BaseModel

from stanserve_common.problems import StanserveError
from stanserve_core.jobs.ledger import job_record, redis_url
from stanserve_core.jobs.owned import OwnedJobs, not_found
from stanserve_core.jobs.records import Record
from stanserve_core.programs.setup import Stan
from stanserve_service.accounts.directory import Account, Accounts
from stanserve_service.http.changes import Changes
from stanserve_service.http.downloads import Download, Downloads, Opener
from stanserve_service.http.gates import Gate
from stanserve_service.http.processes import Helpers
from stanserve_service.http.reads import Reads
from stanserve_service.http.replies import PLAIN
from stanserve_service.intake.submitting import Intake
from stanserve_service.intake.uploads import Uploads
from stanserve_service.results.predictors import Predictors


class Service:
    def __init__(self, stan: Stan) -> None:
        self.stan = stan
        self.settings = stan.settings
        intake = Intake(stan)
        self.ledger = intake.ledger
        self.store = intake.store
        self.library = intake.library
        self.accounts = Accounts(self.settings, self.ledger)
        self.uploads = Uploads(intake)
        self.downloads = Downloads(self.store, self.settings.scratch_dir)
        self.plot_pool = Helpers(1, self.settings.request_memory)
        self.plots = Gate("plots", self.store, most=2, most_each=1)
        self.predictors = Predictors(intake, self.uploads.helpers)
        self.predictions = Gate("predictions", self.store, most=4, most_each=2)
        self.http_metrics = CollectorRegistry()
        pool = redis.asyncio.BlockingConnectionPool.from_url(
            redis_url(self.settings), max_connections=32, timeout=4, socket_timeout=4, socket_connect_timeout=2
        )
        connection = redis.asyncio.Redis.from_pool(pool)
        self.changes = Changes(connection)
        self.reads = Reads(connection, self.ledger)

    @property
    def gates(self) -> list[Gate]:
        return [
            self.downloads.small,
            self.downloads.large,
            self.uploads.small,
            self.uploads.large,
            self.plots,
            self.predictions,
        ]


@dataclass(frozen=True)
class Caller:
    """The service as one account sees it."""

    service: Service
    account: Account
    jobs: OwnedJobs

    def overseen(self, account: str | None = None) -> OwnedJobs:
        """Return the work that the caller may list and cancel: for an admin, one account's or everyone's."""
        if account == self.account.name or not (account or self.account.terms.admin):
            return self.jobs
        if not self.account.terms.admin:
            raise StanserveError("forbidden", "Only an admin may list another account's work.")
        known = self.service.accounts.all()
        if account and account not in known:
            raise not_found("account", account)
        return self.jobs.of([owner for each in known.values() if account in (None, each.name) for owner in each.owners])

    async def job(self, id: str, *, or_overseen: bool = False) -> Record:
        """Read a job's record. This is the most frequent request by far, so it skips the hop to a thread."""
        fields = await self.service.reads.job(id)
        jobs = self.jobs.of([fields.get("owner", "")]) if or_overseen and self.account.terms.admin else self.jobs
        return job_record(jobs.own("job", id, [fields]))

    def json(self, document: BaseModel) -> str:
        """Return a document's JSON, with any proxy's prefix in its links."""
        return document.model_dump_json(context={"root_path": self.service.settings.root_path})

    def reply(self, document: BaseModel, *, created_at: str | None = None) -> Response:
        if created_at is None:
            return Response(self.json(document), media_type="application/json")
        headers = {"Location": self.service.settings.root_path + created_at}
        return Response(self.json(document), 201, headers, "application/json")

    def download(self, opener: Opener, media_type: str, headers: Mapping[str, str] = PLAIN) -> Response:
        return Download(self.service.downloads, self.account.name, opener, media_type, headers)


async def current_caller(request: Request) -> Caller:
    service: Service = request.app.state.service
    account: Account = request.state.account
    return Caller(service, account, OwnedJobs(service.ledger, account.owners, service.settings.max_waiting))


CurrentCaller = Annotated[Caller, Depends(current_caller)]
