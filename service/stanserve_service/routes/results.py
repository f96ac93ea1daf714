"""What a job produced: its summary, draws and logs, and the request that reproduces it."""

import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, BeforeValidator, Field

from stanserve_common.plot_kinds import Kind
from stanserve_common.problems import StanserveError
from stanserve_common.shapes import Shape
from stanserve_common.summary import Summary
from stanserve_core import scratch
from stanserve_core.jobs import inputs
from stanserve_core.jobs.records import Record
from stanserve_core.results.chains import CHAINS
from stanserve_core.results.fits import Fit
from stanserve_core.sources import source_of
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs import transposer
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.selection import narrowed
from stanserve_service.http.downloads import Export
from stanserve_service.http.replies import PLAIN, attachment
from stanserve_service.intake.uploads import SMALL_INPUT
from stanserve_service.results import predictive_check
from stanserve_service.results.exports import cmdstan, json_draws, netcdf, summaries, tables
from stanserve_service.results.exports.questions import Questions
from stanserve_service.results.exports.request import repeatable_request, save_repeatable_request
from stanserve_service.results.plots import drawn
from stanserve_service.routes.common import Parameters, formats
from stanserve_service.service import CurrentCaller, Service

router = APIRouter(prefix="/v1/jobs/{id}", tags=["Results"])
PARQUET = "application/vnd.apache.parquet"
_NETCDF = "application/x-netcdf"
_SUMMARIES: dict[str, tuple[Callable[[Fit, Questions], Iterator[bytes]], str]] = {
    "json": (summaries.as_json, "application/json"),
    "text": (summaries.as_text, "text/plain"),
    "csv": (summaries.as_csv, "text/csv"),
}
# Each format's media type, file name's ending, and how many copies of the draws it may spool to disk.
_DRAWS = {
    "json": ("application/json", None, 1),
    "csv": ("text/csv", "csv", 1),
    "parquet": (PARQUET, "parquet", 0),
    "netcdf": (_NETCDF, "nc", 3),
    "cmdstan": ("application/zip", "zip", 1),
}
_MOST_SIMULATED_CELLS = 2**24
_VARIABLES = "Variables, elements or labels, such as `mu,theta[2]`"


def _split(entries: Any) -> Any:
    return [part for entry in entries for part in entry.split(",")]


class QuestionsQuery(Parameters):
    variables: list[str] = Field([], description=f"{_VARIABLES}; all by default.")
    quantiles: Annotated[list[Annotated[float, Field(ge=0, le=1)]], BeforeValidator(_split)] = Field(
        [], max_length=100, description="More quantiles, such as `0.05,0.95`, which add `q5` and `q95`."
    )
    above: float | None = Field(None, description="Adds `p_above`, the probability of exceeding this.")


class SummaryQuery(QuestionsQuery):
    format: Literal["json", "text", "csv"] = "json"
    derive: list[str] = Field(
        [], max_length=50, description="Adds a row for an expression, such as `theta[1] - theta[2]`. Repeatable."
    )
    labels: bool = Field(False, description="Begin each row of CSV with its label, where there are any.")


class DrawsQuery(Parameters):
    format: Literal["json", "csv", "parquet", "netcdf", "cmdstan"] = "json"
    variables: list[str] = Field([], description=f"{_VARIABLES}; all by default.")
    warmup: bool = Field(False, description="Put saved warmup first.")
    labels: bool = Field(False, description="Head the columns of CSV or Parquet with labels, where there are any.")


class PlotQuery(Parameters):
    format: Literal["png", "svg"] = "png"
    variables: list[str] = Field([], description=f"{_VARIABLES}; by default, parameters.")


class JsonDraws(BaseModel):
    """Ints are ints, complex values `[re, im]`, tuples `{"1": ...}`; `"NaN"`, `"Inf"`, `"-Inf"` are strings."""

    draws: dict[str, list[list[Any]]] = Field(description="Each as [chain][draw][declared shape].")
    sample_stats: dict[str, list[list[float | str]]] = Field(description="Each as [chain][draw].")
    shapes: dict[str, Shape] = Field(description="Each variable's sizes, and the type of its elements.")
    warmup: int = Field(description="How many of each chain's first draws are warmup.")


class Tuning(BaseModel):
    chains: list[dict[str, Any]] = Field(
        description="Each has `stepsize`, `metric_type` and `inv_metric`. For the service's own metric that is the "
        "diagonal, and `low_rank` is the whole."
    )


def _watched(store: ArtifactStore, record: Record, tick: Callable[[], None]) -> Fit:
    """Return a fit that stops being read once the client has gone."""

    def read_unless_gone(read: Callable[[], bytes]) -> bytes:
        tick()
        return read()

    return Fit(store, record, read_unless_gone)


def _checks(service: Service, fit: Fit) -> list[Check]:
    layout = fit.draws.layout
    arguments = (fit.record, layout, _MOST_SIMULATED_CELLS / layout.rows)
    if not source_of(fit.job).may_have_checks(layout):
        return []
    if inputs.stored_size(service.store, fit.record) <= SMALL_INPUT:
        return predictive_check.find_checks(service.store, *arguments)
    return anyio.from_thread.run(
        service.uploads.helpers.run, predictive_check.find_checks_apart, service.settings, *arguments
    )


@router.get("/summary", response_model=Summary, responses=formats("text/plain", "text/csv"))
async def get_summary(id: str, caller: CurrentCaller, query: Annotated[SummaryQuery, Query()]) -> Response:
    """Statistics for each column, diagnostics, and warnings that say what to try next."""
    store, record = caller.service.store, await caller.job(id)
    stream, media_type = _SUMMARIES[query.format]
    if query.labels and query.format == "csv":
        stream = functools.partial(summaries.as_csv, leads_with_label=True)
    questions = Questions(tuple(query.variables), tuple(query.quantiles), query.above, tuple(query.derive))

    def open_summary(tick: Callable[[], None]) -> Export:
        fit = _watched(store, record, tick)
        size = (
            fit.draws.layout.size
            if questions.columns or questions.derive
            else store.size(f"{record.results}/{inputs.SUMMARY}")
        )
        return Export(stream(fit, questions), size)

    headers = attachment(f"{id}-summary.csv") if query.format == "csv" else PLAIN
    return caller.download(open_summary, media_type, headers)


@router.get("/draws", response_model=JsonDraws, responses=formats("text/csv", PARQUET, _NETCDF, "application/zip"))
async def get_draws(id: str, caller: CurrentCaller, query: Annotated[DrawsQuery, Query()]) -> Response:
    """The draws at full precision, with the sampler's statistics. Large replies are streamed."""
    service, record = caller.service, await caller.job(id)
    (media_type, suffix, copies), scratch_dir = _DRAWS[query.format], service.settings.scratch_dir

    def chunks(fit: Fit, draws: Draws) -> Iterator[bytes]:
        match query.format:
            case "json":
                yield from json_draws.stream(draws, query.warmup, scratch_dir)
            case "csv":
                yield from tables.stream_csv(draws, query.warmup, query.labels, scratch_dir)
            case "parquet":
                yield from tables.stream_parquet(draws, query.warmup, query.labels)
            case "cmdstan":
                yield from cmdstan.stream(fit, draws if query.variables else fit.draws, scratch_dir)
            case "netcdf":
                checks = [] if query.variables else _checks(service, fit)
                yield from netcdf.stream(draws, fit.draws, checks, query.warmup, scratch_dir)

    def open_draws(tick: Callable[[], None]) -> Export:
        fit = _watched(service.store, record, tick)
        draws = narrowed(fit.draws, query.variables)
        simulated = 8 * _MOST_SIMULATED_CELLS if query.format == "netcdf" and record.job.formula else 0
        disk = copies * draws.layout.size if draws.layout.size > transposer.IN_MEMORY else 0
        # Even one column of a wide fit is read with a whole part.
        return Export(chunks(fit, draws), fit.draws.layout.size + simulated, disk + simulated)

    return caller.download(open_draws, media_type, attachment(f"{id}-draws.{suffix}") if suffix else PLAIN)


@router.get("/tuning", response_model=Tuning)
async def get_tuning(id: str, caller: CurrentCaller) -> Response:
    """Each chain's step size and inverse metric, as in CmdStan's metric files."""
    store, record = caller.service.store, await caller.job(id)

    def chunks() -> Iterator[bytes]:
        yield Tuning(chains=cmdstan.metrics(Fit(store, record))).model_dump_json().encode()

    return caller.download(lambda _: Export(chunks(), store.size(f"{record.results}/{CHAINS}")), "application/json")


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
