"""What every request gets first: a proxy's prefix taken off, an id, and a place in this API's metrics."""

import re
import secrets
import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stanserve_core import logs

_PLAIN_ID = re.compile(r"[\w.=+/-]{1,128}", re.ASCII)
_METHODS = ("GET", "POST", "DELETE")


def route_path(scope: Scope) -> str:
    """Return the request's path without the prefix."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


class Exchanges:
    def __init__(self, app: ASGIApp, root_path: str, registry: CollectorRegistry) -> None:
        self._app = app
        self._root_path = root_path
        labels = ["method", "route", "status"]
        self._count = Counter("stanserve_http_requests", "Requests to this API.", labels, registry=registry)
        self._seconds = Histogram(
            "stanserve_http_request_seconds", "Time to answer, with any long poll.", ["route"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["root_path"] = self._root_path
        if not f"{scope['path']}/".startswith(f"{self._root_path}/"):  # Some proxies pass the prefix on, and some not.
            scope["path"] = self._root_path + scope["path"]
        given = Headers(scope=scope).get("x-request-id", "")
        id = given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8)
        logs.request_id.set(id)
        began, status = time.monotonic(), 499  # As nginx counts a client that left before the answer.

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], (b"x-request-id", id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._count.labels(scope["method"] if scope["method"] in _METHODS else "other", route, status).inc()
            self._seconds.labels(route).observe(time.monotonic() - began)
