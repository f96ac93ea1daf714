"""Documents and problems as HTTP replies."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute, APIRouter
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stanserve_common.problems import Problem, StanserveError
from stanserve_core.documents import explain
from stanserve_service.http.exchanges import route_path

PROBLEM_JSON = "application/problem+json"
# No browser may take a user's labels, logs or program for a page.
PLAIN = {"X-Content-Type-Options": "nosniff"}
_PROBLEM_HEADERS = {
    408: {"Connection": "close"},
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "1"},
}


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"', **PLAIN}


def problem_reply(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    headers = {**_PROBLEM_HEADERS.get(problem.status, {}), **(headers or {})}
    return Response(problem.model_dump_json(), problem.status, headers, PROBLEM_JSON)


async def _explain(request: Request, error: Any) -> Response:
    headers = None
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = StanserveError("invalid_request", explain(first))
    elif isinstance(error, HTTPException) and error.status_code == 404:
        error = StanserveError("not_found", "There is no such route. /docs lists them.")
    elif isinstance(error, HTTPException):
        headers = error.headers
        error = StanserveError("invalid_request", f"{error.detail}.", status=error.status_code)
    elif isinstance(error, ClientDisconnect):
        error = StanserveError("invalid_request", "The request's body was cut short.", status=400)
    elif not isinstance(error, StanserveError):  # The server logs it once this has replied.
        error = StanserveError("internal", "The service met a fault of its own, which it has logged.")
    return problem_reply(error.problem, headers)


def explain_errors(app: FastAPI, routers: Sequence[APIRouter]) -> None:
    routes = [route for router in routers for route in router.routes if isinstance(route, APIRoute)]

    async def explain_method(request: Request, error: Any) -> Response:
        """Starlette's own header lists the methods of only one of the path's routes."""
        matching = (route for route in routes if route.path_regex.match(route_path(request.scope)))
        allowed = ", ".join(sorted({method for route in matching for method in route.methods or ()})) or "GET"
        refusal = StanserveError("invalid_request", f"This path takes only {allowed}.", status=405)
        return problem_reply(refusal.problem, {"Allow": allowed})

    app.add_exception_handler(405, explain_method)
    for kind in (StanserveError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _explain)
