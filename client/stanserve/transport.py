"""HTTP with the retries that make a restart of the service invisible."""

import asyncio
import functools
import json
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx

from stanserve import suspension
from stanserve.errors import Error, Unavailable, error_for, invalid_request
from stanserve.serialising import to_json
from stanserve_common.jobs import ENDED

T = TypeVar("T")
_PASSING = (429, 502, 503, 504)


class Transport:
    def __init__(self, url: str, api_key: str | None, patience: float) -> None:
        if api_key and not (api_key := api_key.strip()).isascii():
            raise invalid_request("The API key holds a character that is not ASCII, such as a curly quote.")
        self.url = url if "://" in url else f"http://{url}"
        self.patience = patience
        self.has_answered = False
        self._settings: dict[str, Any] = {
            "base_url": self.url,
            "headers": {"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
            "timeout": httpx.Timeout(300, connect=5),
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # A proxy from the environment could not reach this machine's loopback.
            "trust_env": httpx.URL(self.url).host not in ("localhost", "127.0.0.1", "::1"),
        }
        self.http = httpx.Client(**self._settings)

    @functools.cached_property
    def async_http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self._settings)

    def json(self, method: str, path: str, body: Any = None, *, wait: float = 0, **query: Any) -> Any:
        return self.send(_Call(self, method, path, body, wait, query), lambda reply: json.loads(reply.read() or "null"))

    def upload(self, path: str, content: Iterable[bytes], headers: dict[str, str], **query: Any) -> Any:
        """Post a file. Its `content` is gone through again if the request has to be repeated."""
        call = _Call(self, "POST", path, None, 0, query)
        call.arguments |= {"content": content, "headers": call.arguments["headers"] | headers}
        return self.send(call, lambda reply: json.loads(reply.read()))

    def listed(self, kind: str, **query: Any) -> Iterator[Any]:
        """Yield every job, batch or model of a list, page after page."""
        while True:
            page = self.json("GET", f"/v1/{kind}", **query)
            yield from page[kind]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def content(self, path: str, **query: Any) -> bytes:
        return self.send(_Call(self, "GET", path, None, 0, query), httpx.Response.read)

    def save(self, path: str, target: Path, **query: Any) -> None:
        def write(reply: httpx.Response) -> None:
            partial = target.with_name(f".{target.name}.part")
            try:
                with partial.open("wb") as file:
                    file.writelines(reply.iter_bytes())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

        self.send(_Call(self, "GET", path, None, 0, query), write)

    def send(self, call: "_Call", take: Callable[[httpx.Response], T]) -> T:
        while True:
            try:
                with self.http.stream(**call.arguments) as reply:
                    if call.has_succeeded(reply):
                        return take(reply)
                    pause = call.pause_after(reply)
            except httpx.TransportError as error:
                pause = call.pause_after(error)
            time.sleep(pause)

    def poll(self, path: str, wait: float) -> Any:
        """Read a job or a batch once it has ended, or after some seconds."""
        if not wait or (call := suspension.current.get()) is None:
            return self.json("GET", path, wait=wait)
        if path not in call.replies:
            raise suspension.Suspended(path, functools.partial(self._poll_without_thread, path, wait))
        return call.replies[path] if call.replies[path]["status"] in ENDED else call.replies.pop(path)

    async def _poll_without_thread(self, path: str, wait: float) -> Any:
        call = _Call(self, "GET", path, None, wait, {})
        while True:
            try:
                if call.has_succeeded(reply := await self.async_http.request(**call.arguments)):
                    return reply.json()
                pause = call.pause_after(reply)
            except httpx.TransportError as error:
                pause = call.pause_after(error)
            await asyncio.sleep(pause)


class _Call:
    """One request, which may be sent several times, and the decision whether to send it again."""

    def __init__(
        self, transport: Transport, method: str, path: str, body: Any, wait: float, query: dict[str, Any]
    ) -> None:
        self.arguments: dict[str, Any] = {
            "method": method,
            "url": path[path.rfind("/v1/") :],  # A link repeats any prefix that the service's URL has.
            "content": None if body is None else to_json(body),
            "headers": {"Idempotency-Key": uuid.uuid4().hex, "Prefer": f"wait={wait}"},
            "params": {name: value for name, value in query.items() if value is not None},
        }
        self._transport = transport
        self._failing_since, self._pause = math.inf, 0.1

    def has_succeeded(self, reply: httpx.Response) -> bool:
        self._transport.has_answered = True
        return reply.is_success

    def pause_after(self, fault: httpx.Response | httpx.TransportError) -> float:
        """Return the seconds to wait before trying again, or raise if that would not help."""
        transport = self._transport
        if isinstance(fault, httpx.Response):
            failure = _failure(fault)
            if fault.status_code not in _PASSING:
                raise failure
        else:
            detail = f"No service answers at {transport.url} ({fault}). Start one with `stanserve serve`."
            failure = Unavailable({"code": "unavailable", "detail": detail})
            transport.has_answered |= not isinstance(fault, httpx.ConnectError | httpx.ConnectTimeout)
        # A service that has never answered is more likely absent than restarting.
        self._failing_since = min(self._failing_since, time.monotonic())
        if time.monotonic() - self._failing_since >= min(transport.patience, math.inf if transport.has_answered else 3):
            raise failure from None
        self._pause = min(self._pause * 1.5, 2)
        return self._pause


def _failure(reply: httpx.Response) -> Error:
    if reply.headers.get("content-type") == "application/problem+json":
        return error_for(json.loads(reply.read()))
    detail = f"{reply.request.url} answered {reply.status_code}, and does not look like stanserve."
    return Unavailable({"code": "unavailable", "detail": detail})
