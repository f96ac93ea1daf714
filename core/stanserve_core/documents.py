"""The rules that every request document follows, and its errors in plain words."""

from itertools import groupby, islice
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from stanserve_common.problems import StanserveError, clip, suggestion


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# The validator comes last, so that the bounds before it reach the JSON schema.
Count = Annotated[int, Field(ge=0, le=10**9), BeforeValidator(_whole)]
PositiveCount = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_whole)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0, le=1e300)]


class Document(BaseModel):
    """Nothing is guessed: "3" is not a number, and an unknown field is refused. A null field is left out."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, sent: Any) -> Any:
        if not isinstance(sent, dict):
            return sent
        for name in sent:
            if name not in cls.model_fields:
                said = f"has no field {clip(name)}. {cls.advice(name)}"
                raise PydanticCustomError("unknown_field", "{said}", {"said": said})
        return {name: value for name, value in sent.items() if value is not None}

    @classmethod
    def advice(cls, unknown: str) -> str:
        return suggestion(unknown, cls.model_fields)


D = TypeVar("D", bound=BaseModel)


def explain(error: ErrorDetails, within: str = "") -> str:
    """Pydantic's messages say what is wanted, and never quote the input."""
    path = within
    for step in error["loc"]:
        if isinstance(step, int):
            path += f"[{step}]"
        elif step.isidentifier() or path.endswith(("labels", "includes")):  # Others name a union's member.
            path += f".{clip(step)}"
    subject = path.lstrip(".") or "The request"
    if error["type"] == "unknown_field":
        return f"{subject} {error['msg']}"
    if error["type"] in ("model_type", "dict_type"):
        return f"{subject} must be a JSON object."
    return f"{subject}: {error['msg'].removeprefix('Value error, ').rstrip('.')}.".replace("?.", "?")


def validate(kind: type[D], sent: Any, within: str = "") -> D:
    try:
        return kind.model_validate(sent)
    except ValidationError as failure:
        # A union fails once for each member; the one that got deepest is the one that was meant.
        by_field = groupby(failure.errors(include_url=False, include_input=False), lambda error: error["loc"][:1])
        errors = [max(group, key=lambda error: len(error["loc"])) for _, group in islice(by_field, 3)]
        detail = " ".join(dict.fromkeys(explain(error, within) for error in errors))
        raise StanserveError("invalid_request", detail) from None
