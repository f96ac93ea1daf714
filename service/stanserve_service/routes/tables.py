"""Reading a table for a model or a formula, and what can be said of it before anything is fitted."""

import base64
import functools
from dataclasses import dataclass
from typing import Annotated, Any, cast

import numpy as np
import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns, read_columns
from stanserve_common.formulas.files import TableFile
from stanserve_common.models import ModelDocument
from stanserve_common.previews import ColumnPreview, FamilyDocument, TermPreview
from stanserve_common.problems import StanserveError, clip
from stanserve_common.tables import reading
from stanserve_common.tables.filling import Recipe
from stanserve_common.tables.table import Table
from stanserve_common.tables.workbooks import MOST_CELLS, is_workbook
from stanserve_core.documents import validate
from stanserve_modelling.programs.values import spelled
from stanserve_modelling.regression import preview, tables
from stanserve_modelling.regression.coding.frame import make_frame
from stanserve_modelling.regression.request import Regression
from stanserve_service.intake.dataset_tables import table_file
from stanserve_service.intake.previews import PriorPreview, column_kinds, typed_kinds
from stanserve_service.intake.submitting import Intake, Sent
from stanserve_service.intake.table_request import TableRequest
from stanserve_service.routes.common import Parameters
from stanserve_service.routes.openapi import body
from stanserve_service.service import CurrentCaller

router = APIRouter(tags=["Models"])
_SHOWN_ROWS, _SHOWN_COLUMNS = 3, 500


class ReadingQuery(Parameters):
    rows: int | None = Field(
        None, ge=1, le=MOST_CELLS, description="With neither a model nor a formula: give so many rows, and uncut."
    )


class Filled(BaseModel):
    data: dict[str, Any] = Field({}, description="For a model: the inputs that the table fills, with their sizes.")
    coords: dict[str, list[str]] = Field({}, description="For a model: the columns that label its outputs.")
    table: dict[str, list[Any]] = Field({}, description="For a formula: the columns that it uses.")
    formula: str | None = Field(None, description="With a `family`: the formula, with any dot spelled out.")
    terms: list[TermPreview] = Field([], description="With a `family`: each parameter that takes a prior.")
    priors: dict[str, str] = Field({}, description="With a `family`: the `priors` that the job would have.")
    columns: list[str] = Field([], description="For neither: the header.")
    rows: list[list[str]] = Field([], description="For neither: the first few rows.")
    kinds: list[ColumnPreview] = Field([], description="For neither: what each column holds, in the rows examined.")
    row_count: int | None = Field(None, description="For neither: how many rows there are.")
    rows_examined: int | None = Field(None, description="Fewer, and evenly spread, in a table of over 100,000 cells.")
    notes: list[str] = Field(description="What was skipped, or is worth knowing about the coding.")


class FamilyList(BaseModel):
    families: list[FamilyDocument]


@dataclass(frozen=True)
class _Reading:
    request: TableRequest
    model: ModelDocument | None
    content: bytes | str
    rows: int | None
    is_parquet: bool = False

    def reply(self) -> bytes | PriorPreview:
        request = self.request
        if self.model:
            found = self._inputs(self.model)
        elif request.formula is not None:
            columns = self._columns(request.formula)
            if request.wants_priors:
                return _preview(request, columns, {} if request.dataset else {"table": columns.as_lists()})
            self._require_few(sum(map(len, columns.cells.values())))
            found = {"table": columns.as_lists(), "notes": columns.notes}
        else:
            found = self._start()
        return orjson.dumps(found, option=orjson.OPT_SERIALIZE_NUMPY)

    def _inputs(self, model: ModelDocument) -> dict[str, Any]:
        recipe = Recipe(model, self.request.columns, decimal=self.request.decimal, encoding=self.request.encoding)
        table = self._as_text(recipe) if self.is_parquet else recipe.read(self.content)
        self._require_few(len(table.rows) * sum(map(len, recipe.sources(table).values())))
        data = {name: spelled(np.array(value)) for name, value in recipe.fill(table)[()].items()}
        return {"data": data, "coords": recipe.coords(table), "notes": table.notes}

    @property
    def _parquet(self) -> TableFile:
        return TableFile(lambda: cast(bytes, self.content), "parquet")

    def _as_text(self, recipe: Recipe) -> Table:
        typed = self._parquet.parquet
        sources = recipe.sources(Table(typed.names, [], []))
        names = [name for name in typed.names if any(name in own for own in sources.values())] or typed.names[:1]
        self._require_few(typed.count * len(names))
        return typed.as_text(names)

    def _require_few(self, cells: int) -> None:
        if self.request.dataset and cells > MOST_CELLS:
            detail = f"That would give back {cells:,} of the data set's values, but the limit is {MOST_CELLS:,}."
            raise StanserveError("too_large", detail)

    def _columns(self, text: str) -> Columns:
        formula, request = terms.parse(text), self.request
        if self.is_parquet:
            found = self._parquet.columns(formula)
        else:
            found = read_columns(self.content, formula, decimal=request.decimal, encoding=request.encoding)
        formula = formula.for_table(found.cells)
        make_frame(found, formula.columns(), formula.label_columns(), drop_missing=request.drop_missing)
        return found

    def _start(self) -> dict[str, Any]:
        if self.is_parquet:
            typed = self._parquet.parquet
            kinds = typed_kinds(typed, names := typed.names[:_SHOWN_COLUMNS])
            readable = [kind["name"] for kind in kinds["kinds"] if kind["kind"] != "unreadable"]
            table = typed.as_text(readable, self._shown_rows(typed.count, names))
            shown = [table.cells(name) if name in readable else [""] * len(table.rows) for name in names]
        else:
            table = reading.read_table(self.content, (), self.request.encoding)
            kinds = column_kinds(table, names := table.header[:_SHOWN_COLUMNS], self.request.decimal)
            shown = [cells[: self._shown_rows(len(table.rows), names)] for cells in table.columns[:_SHOWN_COLUMNS]]
        rows = [[str(cell) if self.rows else clip(str(cell)) for cell in row] for row in zip(*shown, strict=True)]
        return {"columns": names, "rows": rows, "notes": table.notes} | kinds

    def _shown_rows(self, count: int, names: list[str]) -> int:
        count = min(count, self.rows or _SHOWN_ROWS)
        self._require_few(count * len(names))
        return count


def _preview(request: TableRequest, columns: Columns, fields: dict[str, Any]) -> PriorPreview:
    regression = Regression(
        formula=tables.spelled_out(request.formula or "", columns),
        family=request.family or "gaussian",
        link=request.link,
        priors=request.priors,
        prior_only=False,
        coords=request.coords,
    )
    return PriorPreview(regression, columns, request.drop_missing, fields)


def _take(rows: int | None, intake: Intake, sent: Sent) -> bytes | _Reading | PriorPreview:
    """Return the reply, or else the reading of a workbook or the pilot fit that is still to be done."""
    jobs, document, _ = intake.open(sent, "table")
    request = validate(TableRequest, document)
    if rows and (request.model, request.formula) != (None, None):
        raise StanserveError("invalid_request", "`rows` goes with neither a `model` nor a `formula`.")
    model = None if request.model is None else intake.library.find(jobs, request.model).document()
    if request.table is not None:
        return _preview(request, Columns(request.table), {})
    if request.dataset is not None:
        stored = table_file(intake.store, jobs, request.dataset)
        orders = stored.orders(terms.parse(request.formula or "")) if request.wants_priors else {}
        how = {"decimal": request.decimal or stored.decimal, "encoding": stored.encoding}
        request = request.model_copy(update=how | {"coords": orders | request.coords})
        return _Reading(request, model, stored.load(), rows, stored.format == "parquet").reply()
    if request.csv is not None:
        return _Reading(request, model, request.csv, rows).reply()
    try:
        content = base64.b64decode("".join((request.file or "").split()), validate=True)
    except ValueError:
        raise StanserveError("invalid_request", "`file` is not base64. Send a file's text as `csv`.") from None
    file = _Reading(request, model, content, rows)
    return file if is_workbook(content) else file.reply()


@router.post("/v1/tables", response_model=Filled, openapi_extra=body(TableRequest))
async def read_table(request: Request, caller: CurrentCaller, query: Annotated[ReadingQuery, Query()]) -> Response:
    """Read a file for a model or a formula, or show its columns' kinds or a formula's priors. Nothing is stored."""
    uploads = caller.service.uploads
    taken = await uploads.take(request, functools.partial(_take, query.rows))
    if isinstance(taken, _Reading):
        # Even a small workbook can unpack to seconds of work, which would stall this process's other requests.
        async with uploads.large.admit(caller.account.name):
            taken = await uploads.helpers.run(taken.reply)
    if isinstance(taken, PriorPreview):
        async with uploads.previews.admit(caller.account.name, is_gone=request.is_disconnected):
            taken = await uploads.helpers.run(taken.reply)
    return Response(taken, media_type="application/json")


@router.get("/v1/families", response_model=FamilyList)
def list_families(caller: CurrentCaller) -> Response:
    """The kinds of outcome that a formula can have, with their links and parameters."""
    return caller.reply(FamilyList(families=preview.families()))
