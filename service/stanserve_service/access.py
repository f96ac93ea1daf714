"""Decides who a request is from, before anything reads its body."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from stanserve.shared.problems import StanserveError
from stanserve_core.settings import Settings
from stanserve_service.replies import problem_reply

KEYLESS_OWNER = "local"


def needs_key(path: str) -> bool:
    return path.startswith("/v1") or path == "/metrics"


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._digests = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            try:
                owner = KEYLESS_OWNER
                if not self._digests:
                    _refuse_other_sites(scope["method"], headers)
                elif needs_key(scope["path"]):
                    owner = self._owner(headers)
            except StanserveError as error:
                await problem_reply(error.problem)(scope, receive, send)
                return
            scope.setdefault("state", {})["owner"] = owner
        await self._app(scope, receive, send)

    def _owner(self, headers: Headers) -> str:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        digest = hashlib.sha256(key.strip().encode("latin-1")).digest()
        matches = sum(hmac.compare_digest(digest, known) for known in self._digests)
        if scheme.lower() != "bearer" or not matches:
            raise StanserveError("unauthorized", "Send a valid API key, as `Authorization: Bearer <key>`.")
        return digest.hex()[:16]


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _refuse_other_sites(method: str, headers: Headers) -> None:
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
    if method == "POST" and (has_body or kind) and kind != "application/json":
        raise StanserveError("invalid_request", "Send the header `Content-Type: application/json`.", status=415)
