"""The service's problems as exceptions, and its warnings as Python's."""

import itertools
import sys
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Error(Exception):
    """`problem` is the service's whole document; `code` is its stable name."""

    def __init__(self, problem: Mapping[str, Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        self.code: str = problem["code"]
        self.variable: str | None = problem.get("variable")
        self.line: int | None = problem.get("line")

    def __str__(self) -> str:
        return str(self.problem["detail"])


class InvalidRequest(Error, ValueError):
    """Something in the request must change."""


class InvalidData(InvalidRequest):
    """The data or inits do not fit the model, whether that was found at once or by the executable."""


class InvalidProgram(InvalidRequest):
    pass


class Unauthorized(Error):
    pass


class NotFound(Error):
    pass


class Unavailable(Error):
    """The service cannot be reached, or cannot take work now."""


class JobFailed(Error):
    pass


class JobCanceled(Error):
    pass


class StanWarning(UserWarning):
    pass


class ConvergenceWarning(StanWarning):
    """The results should not be trusted as they are."""


def warn(message: str, kind: type[StanWarning] = StanWarning) -> None:
    """Warn at the line that called this package, however deep within it the warning arises."""
    folders = (Path(frame.f_code.co_filename).parent for frame, _ in traceback.walk_stack(sys._getframe()))
    own = sum(1 for _ in itertools.takewhile(Path(__file__).parent.__eq__, folders))
    warnings.warn(message, kind, stacklevel=own + 1)


_KINDS: dict[str, type[Error]] = {
    **dict.fromkeys(("invalid_request", "too_large", "conflict", "idempotency_conflict"), InvalidRequest),
    **dict.fromkeys(("unavailable", "queue_full", "too_many_requests", "storage_full"), Unavailable),
    **dict.fromkeys(("unauthorized", "forbidden"), Unauthorized),
    "invalid_data": InvalidData,
    "invalid_program": InvalidProgram,
    "not_found": NotFound,
}


def invalid_request(detail: str) -> InvalidRequest:
    return InvalidRequest({"code": "invalid_request", "detail": detail})


def error_for(problem: Mapping[str, Any], otherwise: type[Error] = Error) -> Error:
    return _KINDS.get(problem["code"], otherwise)(problem)
