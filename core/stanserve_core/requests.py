"""The documents that clients send."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stanserve_common.problems import clip, invalid_request, suggestion
from stanserve_core.documents import Document, Positive, Seed
from stanserve_core.options import METHODS
from stanserve_core.settings import Seconds
from stanserve_modelling.regression.families import FAMILIES


def _as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


LabelName = Annotated[str, Field(pattern=r"^[^=:\x00-\x1f]{1,64}$")]
LabelValue = Annotated[str, Field(max_length=256), BeforeValidator(_as_text)]
Labels = Annotated[dict[LabelName, LabelValue], Field(max_length=32)]
Includes = Annotated[
    dict[str, str], Field(max_length=256, description="The files that `#include` may name, by relative path.")
]


def _not_reserved(name: str) -> str:
    if name in ("chain", "draw"):
        raise ValueError("chain and draw are the names of every variable's first two axes")
    return name


AxisName = Annotated[str, Field(pattern=r"^\w[^/\x00-\x1f]{0,255}$"), AfterValidator(_not_reserved)]
Coordinate = (
    Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,256}$")] | Annotated[int, Field(gt=-(2**63), lt=2**63)] | float
)
Table = dict[str, list[Any]] | str
_OF_FORMULAS = ("family", "link", "priors", "prior_only")
_OF_TABLES = ("dataset", "table", "drop_missing", "by")


DatasetId = Annotated[str | None, Field(max_length=64, description="A data set's id, in place of `table`.")]


def _require_one_table(part: "Item | JobRequest") -> None:
    if part.table is not None and part.dataset is not None:
        raise ValueError("give either `table` or `dataset`")


class Item(Document):
    data: dict[str, Any] = Field({}, description="Laid over the batch's `data`.")
    table: Table | None = Field(None, description="For a formula, in place of the batch's `table`.")
    dataset: DatasetId = None
    labels: Labels = Field({}, description="Laid over the batch's `labels`.")

    @model_validator(mode="after")
    def _one_table(self) -> Self:
        _require_one_table(self)
        return self


class ModelRequest(Document):
    program: str = Field(description="Stan source text.")
    includes: Includes = {}


class InputsRequest(Document):
    data: dict[str, Any] = Field({}, description="As for a job.")


class JobRequest(Document):
    """Names a `model`, or carries a `program` or a `formula`."""

    model: str | None = Field(None, description="A model's name or id.")
    program: str | None = Field(None, description="Stan source text. Beside `fit`, it is run on that fit's draws.")
    includes: Includes = {}
    fit: str | None = Field(None, description="In place of a model: a finished job or, for a batch, a batch of fits.")
    data: dict[str, Any] = Field({}, description="The model's inputs, in Stan's JSON format.")
    formula: str | None = Field(None, description="A regression in R's notation, such as `y ~ x + (1 | group)`.")
    family: str = Field(
        "gaussian", json_schema_extra={"enum": list(FAMILIES)}, description="The formula's kind of outcome."
    )
    link: str | None = Field(None, max_length=64, description="In place of the family's usual link, such as `probit`.")
    table: Table | None = Field(None, description="For a formula, or a fit of one: an object of columns, or CSV text.")
    dataset: DatasetId = None
    priors: dict[str, str] = Field({}, description='For a formula, by label, term or class: `{"x": "normal(0, 1)"}`.')
    prior_only: bool = Field(False, description="Draw from a formula's priors, to check them.")
    drop_missing: bool = Field(False, description="Leave out the table's rows that lack a value that is needed.")
    dims: dict[str, list[AxisName]] = Field({}, description="The names of an output's axes.")
    coords: dict[str, Annotated[list[Coordinate], Field(min_length=1)]] = Field(
        {}, description="The labels along each axis. For a formula, the order of a factor's levels."
    )
    method: str = Field("sample", json_schema_extra={"enum": list(METHODS)})
    seed: Seed | None = Field(None, description="By default, 32 random bits.")
    options: dict[str, Any] = {}
    variables: list[str] | None = Field(None, description="The outputs to keep; all by default.")
    keep_draws: bool = Field(True, description="False keeps only the summary.")
    timeout: Positive | None = Field(None, description="Seconds, not counting the queue or a build.")
    retention: Seconds | None = Field(None, description="How long to keep it once ended: seconds, or such as `7d`.")
    labels: Labels = Field({}, description="Your own names and values, to find jobs by.")
    webhook: str | None = Field(None, max_length=2048, description="A URL to call when the job or batch ends.")

    @classmethod
    def advice(cls, unknown: str) -> str:
        if any(unknown in options.model_fields for options in METHODS.values()):
            return "It belongs inside `options`."
        return super().advice(unknown)

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.method not in METHODS:
            raise ValueError(f"there is no method {clip(self.method)!r}. {suggestion(self.method, METHODS)}")
        if self.family not in FAMILIES:
            raise ValueError(f"there is no family {clip(self.family)!r}. {suggestion(self.family, FAMILIES)}")
        given = [name for name in ("model", "program", "formula", "fit") if getattr(self, name) is not None]
        if METHODS[self.method].uses_fit:
            if given not in (["fit"], ["program", "fit"]):
                raise ValueError(f"method {self.method} takes `fit`, a finished job's id, in place of a model")
        elif given not in (["model"], ["program"], ["formula"]):
            raise ValueError("give either `model` (a name or an id), `program` (Stan source text) or `formula`")
        _require_one_table(self)
        if self.includes and self.program is None:
            raise ValueError("`includes` go with a `program`")
        return self

    @property
    def listed_items(self) -> list[Item]:
        return []

    def require_fields_for(self, *, is_formula: bool) -> None:
        """Refuse the fields that would have no effect. Whether a fit is of a formula is known only once it is read."""
        parts = [self, *self.listed_items]
        given = {
            name for part in parts for name in part.model_fields_set if getattr(part, name) not in ({}, [], False, None)
        }
        idle: tuple[str, ...] = (*_OF_FORMULAS, *_OF_TABLES)
        if is_formula:
            idle = ("data", "program", "dims", *((*_OF_FORMULAS, "coords", "by") if self.fit else ()))
        for name in filter(given.__contains__, idle):
            if is_formula:
                raise invalid_request(
                    f"`{name}` does not go with {'a fit of ' * bool(self.fit)}a formula, which takes a `table`."
                )
            raise invalid_request(
                f"`{name}` only goes with a `formula`. A model or a program takes its inputs as `data`."
            )


class BatchRequest(JobRequest):
    """A job request, run once for each item. Items get distinct seeds, derived from `seed`."""

    items: list[Item] = Field([], min_length=1, fail_fast=True)
    by: Annotated[list[LabelName], BeforeValidator(lambda by: [by] if isinstance(by, str) else by)] = Field(
        [], max_length=32, description="For a formula, in place of `items`: the columns whose values make them."
    )

    @property
    def listed_items(self) -> list[Item]:
        return self.items

    @model_validator(mode="after")
    def _has_items(self) -> Self:
        if self.fit is not None and not self.items:  # It names a batch, whose parts are the items.
            return self
        if bool(self.items) == bool(self.by) or (self.by and self.table is None and self.dataset is None):
            raise ValueError("give either `items`, or a formula's `table` and `by`")
        return self
