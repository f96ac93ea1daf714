"""Errors as users meet them: RFC 9457 problems with stable codes."""

import difflib
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

Code = Literal[
    "invalid_request",
    "invalid_data",
    "invalid_program",
    "unauthorized",
    "forbidden",
    "not_found",
    "not_ready",
    "conflict",
    "idempotency_conflict",
    "too_large",
    "queue_full",
    "too_many_requests",
    "unavailable",
    "storage_full",
    "build_failed",
    "initialization_failed",
    "sampler_failed",
    "timeout",
    "out_of_memory",
    "output_limit",
    "worker_lost",
    "internal",
]

# Any other code means that the request was understood and cannot be carried out: 422.
_STATUS: dict[Code, int] = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "not_ready": 409,
    "conflict": 409,
    "idempotency_conflict": 409,
    "too_large": 413,
    "queue_full": 429,
    "too_many_requests": 429,
    "worker_lost": 500,
    "internal": 500,
    "unavailable": 503,
    "storage_full": 507,
}


def absent_when_none(description: str) -> Any:
    """A field that documents leave out unless it applies."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


class ItemProblem(BaseModel):
    item: int
    detail: str
    labels: dict[str, str] | None = absent_when_none("The item's own.")


class Problem(BaseModel):
    """Why a request was refused, or why a job failed."""

    type: str
    title: str
    status: int
    code: Code = Field(description="Stable; the field for programs to branch on.")
    detail: str = Field(description="The cause, and what to do about it.")
    file: str | None = absent_when_none("The include at fault, if it is not the program itself.")
    line: int | None = absent_when_none("The line of the program at fault, from 1.")
    column: int | None = absent_when_none("The column, from 0, as stanc counts.")
    variable: str | None = absent_when_none("The input at fault.")
    items: list[ItemProblem] | None = absent_when_none("The first 100 items of a batch at fault.")


class Notice(BaseModel):
    """A warning on a job, a summary or a model."""

    code: str
    message: str


class StanserveError(Exception):
    """The root of every error that is meant for a user's eyes."""

    def __init__(self, code: Code, detail: str, **members: Any) -> None:
        super().__init__(code, detail)
        members.setdefault("status", _STATUS.get(code, 422))
        self.problem = Problem(
            type=f"urn:stanserve:problem:{code}",
            title=code.replace("_", " ").capitalize(),
            code=code,
            detail=detail,
            **members,
        )

    def __str__(self) -> str:
        return self.problem.detail


def invalid_request(detail: str) -> StanserveError:
    return StanserveError("invalid_request", detail)


def invalid_data(detail: str, variable: str | None = None) -> StanserveError:
    return StanserveError("invalid_data", detail, variable=variable)


def clip(text: str, length: int = 60) -> str:
    """Shorten a user's text for a message, which must never echo a large input."""
    return text if len(text) <= length else text[:length] + "..."


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(clip, names[:most])) + rest


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` is most likely a slip for: other case, swapped or dropped letters."""
    typed = clip(name).lower()
    candidates = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(typed, candidates, 1, cutoff)
    close = close or [candidate for candidate in candidates if sorted(candidate) == sorted(typed)]
    return candidates[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to follow the news that `name` is unknown."""
    known = list(known)
    if match := nearest(name, known):
        return f"Did you mean {match}?"
    return f"The choices are {listed(known, 20)}." if known else "There are none to choose from."
