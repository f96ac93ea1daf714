"""Decides who a request is from, before anything reads its body."""

import ipaddress
from urllib.parse import urlsplit

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from stanserve_common.problems import StanserveError
from stanserve_core.settings import Settings
from stanserve_service.accounts.directory import KEYLESS, Account, Accounts
from stanserve_service.http.exchanges import route_path
from stanserve_service.http.replies import problem_reply


def needs_key(path: str) -> bool:
    return path.startswith(("/v1", "/metrics"))


class Access:
    def __init__(self, app: ASGIApp, settings: Settings, accounts: Accounts) -> None:
        self._app = app
        self._needs_keys = settings.needs_keys
        self._accounts = accounts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            try:
                account = KEYLESS
                if not self._needs_keys:
                    _require_same_site(scope["method"], scope["path"], headers)
                elif needs_key(route_path(scope)):
                    account = await self._account(headers)
            except StanserveError as error:
                await problem_reply(error.problem)(scope, receive, send)
                return
            scope.setdefault("state", {})["account"] = account
        await self._app(scope, receive, send)

    async def _account(self, headers: Headers) -> Account:
        if self._accounts.is_stale:
            await run_in_threadpool(self._accounts.refresh)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        account = self._accounts.with_key(key.encode("latin-1").strip())
        if scheme.lower() != "bearer" or account is None:
            raise StanserveError("unauthorized", "Send a valid API key, as `Authorization: Bearer <key>`.")
        return account


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _require_same_site(method: str, path: str, headers: Headers) -> None:
    """Without keys, any page in the user's browser can send requests here, or point its own name here."""
    host = headers.get("host", "")
    if not _is_loopback(host):
        detail = "Without API keys, the service answers only to localhost. Use that name, or set keys."
        raise StanserveError("forbidden", detail)
    embedded = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    foreign = headers.get("origin", f"//{host}").partition("//")[2] != host
    if foreign or (embedded and headers.get("sec-fetch-dest") != "document"):
        raise StanserveError("forbidden", "Without API keys, pages from other sites may not use the service.")
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    checks_its_own = path.endswith("/v1/datasets")
    if method == "POST" and not checks_its_own and (has_body or kind) and kind != "application/json":
        raise StanserveError("invalid_request", "Send the header `Content-Type: application/json`.", status=415)
