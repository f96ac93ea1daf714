"""What a job produced: its summary, draws and logs, and the request that reproduces it."""

import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from stanserve.shared.plot_kinds import Kind
from stanserve.shared.problems import StanserveError
from stanserve.shared.shapes import Shape
from stanserve.shared.summary import Summary
from stanserve_core import scratch
from stanserve_core.jobs import inputs
from stanserve_core.results import transposer
from stanserve_core.results.fits import Fit
from stanserve_service.downloads import Export
from stanserve_service.exports import json_draws, netcdf, summaries, tables
from stanserve_service.exports.request import repeatable_request, save_repeatable_request
from stanserve_service.plots import drawn
from stanserve_service.replies import PLAIN, attachment
from stanserve_service.routes.common import Parameters, formats
from stanserve_service.service import CurrentCaller
from stanserve_service.uploads import SMALL_INPUT

router = APIRouter(prefix="/v1/jobs/{id}", tags=["Results"])
PARQUET = "application/vnd.apache.parquet"
_NETCDF = "application/x-netcdf"
_SUMMARIES = {
    "json": (summaries.as_json, "application/json"),
    "text": (summaries.as_text, "text/plain"),
    "csv": (summaries.as_csv, "text/csv"),
}
# Each format's writer, media type, file name's ending, and how many copies of the draws it may spool to disk.
_DRAWS = {
    "json": (json_draws.stream, "application/json", None, 1),
    "csv": (tables.stream_csv, "text/csv", "csv", 1),
    "parquet": (tables.stream_parquet, PARQUET, "parquet", 0),
    "netcdf": (netcdf.stream, _NETCDF, "nc", 2),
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
    store, record = caller.service.store, await caller.job(id)
    stream, media_type = _SUMMARIES[query.format]

    def open_summary(_: Callable[[], None]) -> Export:
        return Export(stream(Fit(store, record)), store.size(f"{record.results}/{inputs.SUMMARY}"))

    headers = attachment(f"{id}-summary.csv") if query.format == "csv" else PLAIN
    return caller.download(open_summary, media_type, headers)


@router.get("/draws", response_model=JsonDraws, responses=formats("text/csv", PARQUET, _NETCDF))
async def get_draws(id: str, caller: CurrentCaller, query: Annotated[DrawsQuery, Query()]) -> Response:
    """The draws at full precision, with the sampler's statistics. Large replies are streamed."""
    service, record = caller.service, await caller.job(id)
    stream, media_type, suffix, copies = _DRAWS[query.format]

    def open_draws(tick: Callable[[], None]) -> Export:
        def read_unless_gone(read: Callable[[], bytes]) -> bytes:
            tick()
            return read()

        fit = Fit(service.store, record, read_unless_gone)
        variables = fit.choose(query.variables)
        size = 8 * fit.draws.layout.rows * sum(variable.shape.width for variable in variables)
        chunks = stream(fit.draws, variables, query.warmup, service.settings.scratch_dir)
        # Even one column of a wide fit is read with a whole part.
        whole = 8 * fit.draws.layout.rows * fit.draws.layout.width
        return Export(chunks, whole, copies * size if size > transposer.IN_MEMORY else 0)

    return caller.download(open_draws, media_type, attachment(f"{id}-draws.{suffix}") if suffix else PLAIN)


@router.get("/plots/{kind}", response_class=Response, responses=formats("image/png", "image/svg+xml"))
async def get_plot(
    id: str, kind: Kind, request: Request, caller: CurrentCaller, query: Annotated[PlotQuery, Query()]
) -> Response:
    """A picture of the draws. If there are too many variables to show, it says so."""
    service, fit = caller.service, Fit(caller.service.store, await caller.job(id))
    async with service.plots.admit(caller.account.name, is_gone=request.is_disconnected):
        picture = await service.plot_pool.run(drawn, service.settings, fit.record, kind, query.variables, query.format)
    return Response(picture, media_type="image/png" if query.format == "png" else "image/svg+xml", headers=PLAIN)


@router.get("/logs", response_class=PlainTextResponse)
async def get_logs(id: str, caller: CurrentCaller) -> Response:
    """Each chain's console output so far. The program's own lines start with `print:`."""
    store, record = caller.service.store, await caller.job(id)
    key = f"{record.results}/{inputs.LOGS}"

    def chunks() -> Iterator[bytes]:
        try:
            yield store.get(key)
        except StanserveError as error:
            if error.problem.code != "not_found":
                raise

    return caller.download(lambda _: Export(chunks(), store.size(key)), "text/plain")


@router.get("/request", response_model=dict[str, Any])
async def get_request(id: str, caller: CurrentCaller) -> Response:
    """A request, with its data, seed and options, that gives the same draws again."""
    service, record = caller.service, await caller.job(id)

    def chunks(size: int) -> Iterator[bytes]:
        if size <= SMALL_INPUT:
            yield repeatable_request(service.store, service.library, record)
            return
        with scratch.folder(service.settings.scratch_dir) as folder:
            path = folder / "request"
            anyio.from_thread.run(service.uploads.helpers.run, save_repeatable_request, service.stan, record, path)
            with path.open("rb") as file:
                yield from iter(functools.partial(file.read, 2**20), b"")

    def open_request(_: Callable[[], None]) -> Export:
        size = inputs.stored_size(service.store, record)
        return Export(chunks(size), size, size if size > SMALL_INPUT else 0)

    return caller.download(open_request, "application/json")
