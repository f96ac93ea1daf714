"""The documents that clients send."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from stanserve.shared.problems import clip, suggestion
from stanserve_core.documents import Document, Positive, Seed
from stanserve_core.options import METHODS


def _as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


LabelName = Annotated[str, Field(pattern=r"^[^=:\x00-\x1f]{1,64}$")]
LabelValue = Annotated[str, Field(max_length=256), BeforeValidator(_as_text)]
Labels = Annotated[dict[LabelName, LabelValue], Field(max_length=32)]
Includes = Annotated[
    dict[str, str], Field(max_length=256, description="The files that `#include` may name, by relative path.")
]


class ModelRequest(Document):
    program: str = Field(description="Stan source text.")
    includes: Includes = {}


class JobRequest(Document):
    """Names a `model`, or carries a `program`. All else is optional."""

    model: str | None = Field(None, description="A model's name or id.")
    program: str | None = Field(None, description="Stan source text. Beside `fit`, it is run on that fit's draws.")
    includes: Includes = {}
    fit: str | None = Field(None, description="For `generate` and `evaluate`: a finished job, in place of a model.")
    data: dict[str, Any] = Field({}, description="The model's inputs, in Stan's JSON format.")
    method: str = Field("sample", json_schema_extra={"enum": list(METHODS)})
    seed: Seed | None = Field(None, description="By default, 32 random bits.")
    options: dict[str, Any] = {}
    variables: list[str] | None = Field(None, description="The outputs to keep; all by default.")
    keep_draws: bool = Field(True, description="False keeps only the summary.")
    timeout: Positive | None = Field(None, description="Seconds, not counting the queue or a build.")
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
        given = [name for name in ("model", "program", "fit") if getattr(self, name) is not None]
        if METHODS[self.method].uses_fit:
            if given not in (["fit"], ["program", "fit"]):
                raise ValueError(f"method {self.method} takes `fit`, a finished job's id, in place of a model")
        elif given not in (["model"], ["program"]):
            raise ValueError("give either `model` (a name or an id) or `program` (Stan source text)")
        if self.includes and self.program is None:
            raise ValueError("`includes` go with a `program`")
        return self


class Item(Document):
    data: dict[str, Any] = Field({}, description="Laid over the batch's `data`.")
    labels: Labels = Field({}, description="Laid over the batch's `labels`.")


class BatchRequest(JobRequest):
    """A job request, run once for each item. Items get distinct seeds, derived from `seed`."""

    items: list[Item] = Field(min_length=1, fail_fast=True)
