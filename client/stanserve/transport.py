"""HTTP with the retries that make a restart of the service invisible."""

import json
import math
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx

from stanserve.errors import Error, Unavailable, error_for
from stanserve.serialising import to_json

T = TypeVar("T")
_PASSING = (429, 502, 503, 504)


class Transport:
    def __init__(self, url: str, api_key: str | None, patience: float) -> None:
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
        url = url if "://" in url else f"http://{url}"
        # A proxy from the environment could not reach this machine's loopback.
        local = httpx.URL(url).host in ("localhost", "127.0.0.1", "::1")
        self.http = httpx.Client(
            base_url=url, headers=headers, timeout=httpx.Timeout(300, connect=5), trust_env=not local
        )
        self._patience = patience
        self._has_answered = False

    def json(self, method: str, path: str, body: Any = None, *, wait: float = 0, **query: Any) -> Any:
        return self.send(method, path, lambda reply: json.loads(reply.read() or "null"), body, wait=wait, **query)

    def listed(self, kind: str, **query: Any) -> Iterator[Any]:
        """Yield every job, batch or model of a list, page after page."""
        while True:
            page = self.json("GET", f"/v1/{kind}", **query)
            yield from page[kind]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def content(self, path: str, **query: Any) -> bytes:
        return self.send("GET", path, httpx.Response.read, **query)

    def save(self, path: str, target: Path, **query: Any) -> None:
        def write(reply: httpx.Response) -> None:
            partial = target.with_name(f".{target.name}.part")
            try:
                with partial.open("wb") as file:
                    file.writelines(reply.iter_bytes())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

        self.send("GET", path, write, **query)

    def send(
        self,
        method: str,
        path: str,
        take: Callable[[httpx.Response], T],
        body: Any = None,
        *,
        wait: float = 0,
        **query: Any,
    ) -> T:
        path = path[path.rfind("/v1/") :]  # A link repeats any prefix that the service's URL has.
        headers = {"Idempotency-Key": uuid.uuid4().hex, "Prefer": f"wait={wait}"}
        content = None if body is None else to_json(body)
        params = {name: value for name, value in query.items() if value is not None}
        failing_since, pause = math.inf, 0.1
        while True:
            try:
                with self.http.stream(method, path, content=content, headers=headers, params=params) as reply:
                    self._has_answered = True
                    if reply.is_success:
                        return take(reply)
                    failure = _failure(reply)
                if reply.status_code not in _PASSING:
                    raise failure
            except httpx.TransportError as error:
                detail = f"No service answers at {self.http.base_url} ({error}). Start one with `stanserve serve`."
                failure = Unavailable({"code": "unavailable", "detail": detail})
                self._has_answered |= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            # A service that has never answered is more likely absent than restarting.
            failing_since = min(failing_since, time.monotonic())
            if time.monotonic() - failing_since >= (self._patience if self._has_answered else min(self._patience, 3)):
                raise failure
            time.sleep(pause := min(pause * 1.5, 2))


def _failure(reply: httpx.Response) -> Error:
    if reply.headers.get("content-type") == "application/problem+json":
        return error_for(json.loads(reply.read()))
    detail = f"{reply.request.url} answered {reply.status_code}, and does not look like stanserve."
    return Unavailable({"code": "unavailable", "detail": detail})
