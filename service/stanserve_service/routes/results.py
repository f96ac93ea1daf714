"""What a job produced: its summary, draws and logs, and the request that reproduces it."""

from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from stanserve.shared.plot_kinds import Kind
from stanserve.shared.problems import StanserveError
from stanserve.shared.shapes import Shape
from stanserve.shared.summary import Summary
from stanserve_core.jobs import inputs
from stanserve_core.programs import data as stan_data
from stanserve_core.results.fits import Fit
from stanserve_service.exports import json_draws, netcdf, summaries, tables
from stanserve_service.plots import drawn
from stanserve_service.replies import PLAIN, attachment
from stanserve_service.routes.common import Parameters, formats
from stanserve_service.service import CurrentCaller
from stanserve_service.streaming import stream_reply

router = APIRouter(prefix="/v1/jobs/{id}", tags=["Results"])
PARQUET = "application/vnd.apache.parquet"
_NETCDF = "application/x-netcdf"
_SUMMARIES = {
    "json": (summaries.as_json, "application/json"),
    "text": (summaries.as_text, "text/plain"),
    "csv": (summaries.as_csv, "text/csv"),
}
_FILES = {
    "csv": (tables.stream_csv, "text/csv", "csv"),
    "parquet": (tables.stream_parquet, PARQUET, "parquet"),
    "netcdf": (netcdf.stream, _NETCDF, "nc"),
}


class SummaryQuery(Parameters):
    format: Literal["json", "text", "csv"] = "json"


class DrawsQuery(Parameters):
    format: Literal["json", "csv", "parquet", "netcdf"] = "json"
    variables: list[str] = Field([], description="Names, separated by commas; all by default.")
    warmup: bool = Field(False, description="Put saved warmup first.")


class PlotQuery(Parameters):
    format: Literal["png", "svg"] = "png"
    variables: list[str] = Field([], description="Names or elements, such as `mu,theta[2]`; by default, parameters.")


class JsonDraws(BaseModel):
    """Ints are ints, complex values `[re, im]`, tuples `{"1": ...}`; `"NaN"`, `"Inf"`, `"-Inf"` are strings."""

    draws: dict[str, list[list[Any]]] = Field(description="Each as [chain][draw][declared shape].")
    sample_stats: dict[str, list[list[float | str]]] = Field(description="Each as [chain][draw].")
    shapes: dict[str, Shape] = Field(description="Each variable's sizes, and the type of its elements.")
    warmup: int = Field(description="How many of each chain's first draws are warmup.")


@router.get("/summary", response_model=Summary, responses=formats("text/plain", "text/csv"))
async def get_summary(id: str, caller: CurrentCaller, query: Annotated[SummaryQuery, Query()]) -> Response:
    """Statistics for each column, diagnostics, and warnings that say what to try next."""
    fit = Fit(caller.service.store, await caller.job(id))
    stream, media_type = _SUMMARIES[query.format]
    headers = attachment(f"{id}-summary.csv") if query.format == "csv" else PLAIN
    return await stream_reply(stream(fit), media_type, headers)


@router.get("/draws", response_model=JsonDraws, responses=formats("text/csv", PARQUET, _NETCDF))
async def get_draws(id: str, caller: CurrentCaller, query: Annotated[DrawsQuery, Query()]) -> Response:
    """The draws at full precision, with the sampler's statistics. Large replies are streamed."""
    fit = Fit(caller.service.store, await caller.job(id))
    variables = await run_in_threadpool(fit.choose, query.variables)
    arguments = (fit.draws, variables, query.warmup, caller.service.settings.scratch_dir)
    if query.format == "json":
        return await stream_reply(json_draws.stream(*arguments), "application/json")
    stream, media_type, suffix = _FILES[query.format]
    return await stream_reply(stream(*arguments), media_type, attachment(f"{id}-draws.{suffix}"))


@router.get("/plots/{kind}", response_class=Response, responses=formats("image/png", "image/svg+xml"))
async def get_plot(id: str, kind: Kind, caller: CurrentCaller, query: Annotated[PlotQuery, Query()]) -> Response:
    """A picture of the draws. If there are too many variables to show, it says so."""
    service, fit = caller.service, Fit(caller.service.store, await caller.job(id))
    picture = await service.plot_pool.run(drawn, service.settings, fit.record, kind, query.variables, query.format)
    return Response(picture, media_type="image/png" if query.format == "png" else "image/svg+xml", headers=PLAIN)


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(id: str, caller: CurrentCaller) -> Response:
    """Each chain's console output so far. The program's own lines start with `print:`."""
    record = caller.jobs.job(id)
    try:
        text = caller.service.store.get(f"{record.results}/{inputs.LOGS}") if record.token else b""
    except StanserveError as error:
        if error.problem.code != "not_found":
            raise
        text = b""
    return PlainTextResponse(text, headers=PLAIN)


@router.get("/request", response_model=dict[str, Any])
def get_request(id: str, caller: CurrentCaller) -> Response:
    """A request, with its data, seed and options, that gives the same draws again."""
    record = caller.jobs.job(id)
    task, data = inputs.load_as_sent(caller.service.store, record)
    job, model = record.job, task.model
    request = job.model_dump(include={"method", "seed", "variables", "keep_draws", "timeout", "labels"})
    if job.fit:
        request |= {"fit": job.fit} | (model.source.model_dump() if task.has_own_program else {})
        data = {name: value for name, value in data.items() if name in model.inputs}
    elif model.submitted:
        request |= model.source.model_dump()
    elif caller.service.library.still_serves(model):
        request["model"] = model.name
    else:
        # The name now stands for another program, so send the one that ran, with every input that it had.
        task, data = inputs.load(caller.service.store, record)
        data |= {name: orjson.dumps(value) for name, value in model.switches(job.variables).items()}
        request |= model.source.model_dump()
        if job.variables is None:
            request["variables"] = [name for name in model.signature.outputs if name not in model.on_demand]
    options = {name: value for name, value in task.options.items() if name not in task.left_out}
    request |= {"options": options, "data": orjson.Fragment(stan_data.to_json(data))}
    return Response(orjson.dumps(request), media_type="application/json")
