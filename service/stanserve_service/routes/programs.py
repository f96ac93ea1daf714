"""The Stan program and the data that a job ran, to take away and edit."""

import functools
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from stanserve_common.models import ModelDocument
from stanserve_core.jobs import inputs
from stanserve_service.http.downloads import Export
from stanserve_service.intake.submitting import Intake, Sent
from stanserve_service.results.exports import stan_data
from stanserve_service.service import CurrentCaller

router = APIRouter(prefix="/v1/jobs/{id}", tags=["Models"])


def _model_of_job(id: str, intake: Intake, sent: Sent) -> ModelDocument:
    task = inputs.load_task(intake.store, intake.jobs_of(sent).job(id))
    return intake.library.describe_stored(task.model)


@router.get("/model", response_model=ModelDocument)
async def get_job_model(id: str, caller: CurrentCaller) -> Response:
    """The model as the job ran it, even if it has since been changed or deleted. New data must suit this one."""
    return caller.reply(await caller.service.uploads.run(caller.account, functools.partial(_model_of_job, id)))


@router.get("/data", response_model=dict[str, Any])
async def get_job_data(id: str, caller: CurrentCaller) -> Response:
    """Every input of that model's program, in Stan's JSON format. A formula's is there once its job has succeeded."""
    store, record = caller.service.store, await caller.job(id)

    def open_data(_: Callable[[], None]) -> Export:
        return Export(stan_data.stream(store, record), inputs.stored_size(store, record))

    return caller.download(open_data, "application/json")
