"""Choosing between fits."""

import functools
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from stanserve_common.problems import StanserveError
from stanserve_service.intake.submitting import Intake, Sent
from stanserve_service.results.comparison import Comparison, compare
from stanserve_service.routes.common import Parameters
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Results"])
_MOST = 100


class CompareQuery(Parameters):
    jobs: str = Field(description="Ids, separated by commas: of `evaluate` jobs, or of fits that have one.")


def _compare(ids: list[str], intake: Intake, sent: Sent) -> Comparison:
    return compare(intake.jobs_of(sent), intake.store, intake.stan.confinement, ids)


@router.get("/v1/compare")
async def compare_fits(caller: CurrentCaller, query: Annotated[CompareQuery, Query()]) -> Comparison:
    """Rank fits of the same observations, with standard errors of the differences and stacking weights."""
    ids = list(dict.fromkeys(filter(None, map(str.strip, query.jobs.split(",")))))
    if not 2 <= len(ids) <= _MOST:
        raise StanserveError("invalid_request", f"Name from 2 to {_MOST} different jobs, as jobs=a,b.")
    return await caller.service.uploads.run(caller.account, functools.partial(_compare, ids))
