"""Deleting many jobs, batches and data sets at once."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from stanserve_common.jobs import Deletion
from stanserve_common.problems import invalid_request
from stanserve_core import logs
from stanserve_core.jobs.deleting import Choice, delete_ended
from stanserve_core.settings import Seconds
from stanserve_service.routes.common import ByLabel
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Jobs"])


class DeletionQuery(ByLabel):
    older_than: Seconds | None = Field(None, description="Since it ended: seconds, or a duration such as `30d`.")
    status: Literal["succeeded", "failed", "canceled"] | None = None
    dry_run: bool = Field(False, description="Only say what would be deleted.")


@router.delete("/v1/work")
def delete_work(caller: CurrentCaller, query: Annotated[DeletionQuery, Query()]) -> Deletion:
    """Delete your ended jobs, batches and data sets that match every filter. `label` or `older_than` is needed."""
    if not query.label and query.older_than is None:
        raise invalid_request("Say what to delete, with `label` or `older_than`. older_than=0 is all that has ended.")
    done = delete_ended(caller.jobs, Choice(query.labels, query.older_than or 0, query.status), dry_run=query.dry_run)
    if not query.dry_run:
        logs.info("work.deleted", account=caller.account.name, count=sum(done.counts.values()))
    return done
