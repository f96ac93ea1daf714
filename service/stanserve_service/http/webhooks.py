"""Calls the webhooks of jobs and batches that have ended, in the Standard Webhooks format."""

import asyncio
import base64
import hmac
import random
import secrets
import ssl
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx
import orjson
from fastapi.concurrency import run_in_threadpool

from stanserve_common.jobs import Batch, Job
from stanserve_common.problems import StanserveError, clip
from stanserve_core import logs
from stanserve_core.jobs.ledger import Ledger, batch_record, job_record
from stanserve_core.settings import Settings
from stanserve_service.accounts.directory import Account, Accounts, secret_bytes

_PORTS = {"http": 80, "https": 443}
_TIMEOUT_SECONDS = 10
_MOST_IN_FLIGHT = 8  # For each owner, so that one's dead receiver does not delay another's calls.
# The pauses grow from a second to an hour, so these attempts take about a day.
_MOST_ATTEMPTS = 32
_LONGEST_PAUSE_SECONDS = 3600
# A pause is lengthened by up to this share, so that calls that failed together do not return together.
_JITTER = 0.2


@dataclass(frozen=True)
class _Failure:
    reason: str
    is_final: bool = False
    retry_after: float = 0


def check_url(url: str, settings: Settings) -> None:
    """Raise unless the operator lists the URL's host and port. It is read by the library that will call it."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in _PORTS or not parsed.raw_host or parsed.userinfo:
        raise StanserveError("invalid_request", "webhook must be an http or https URL, without a user name.")
    host, usual_port = parsed.raw_host.decode(), _PORTS[parsed.scheme]
    host, port = f"[{host}]" if ":" in host else host, usual_port if parsed.port is None else parsed.port
    if f"{host}:{port}" not in settings.webhook_hosts and (host not in settings.webhook_hosts or port != usual_port):
        detail = (
            f"A webhook may only go to a host in STANSERVE_WEBHOOK_HOSTS. Ask the operator to add {clip(host)}:{port}."
        )
        raise StanserveError("invalid_request", detail)


def signing_secret(ledger: Ledger, account: Account) -> str:
    """Return the secret from the accounts file, or else one that is made for the account when first needed."""
    new = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
    return account.terms.webhook_secret or str(ledger.call("webhook_secret", account=account.owners[0], new=new))


def _message(kind: str, work: Job | Batch, secret: str) -> tuple[bytes, dict[str, str]]:
    assert work.ended_at is not None
    event = {
        "type": f"{kind}.{work.status}",
        "timestamp": work.ended_at,
        "data": {"id": work.id, "status": work.status},
    }
    body = orjson.dumps(event)
    # Every attempt has the same id. Work that is retried, and ends again, has a new one.
    id, now = f"msg_{work.id}_{round(work.ended_at.timestamp() * 1000)}", str(int(time.time()))
    signature = base64.b64encode(hmac.digest(secret_bytes(secret), f"{id}.{now}.".encode() + body, "sha256")).decode()
    headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
    return body, headers | {"Content-Type": "application/json", "User-Agent": "stanserve"}


class Deliverer:
    """Each call is leased in Redis, so that any API makes it again if this one dies."""

    def __init__(self, settings: Settings, ledger: Ledger, accounts: Accounts) -> None:
        self._settings = settings
        self._ledger = ledger
        self._accounts = accounts
        self._in_flight: Counter[str] = Counter()

    async def run(self) -> None:
        limits, lease = httpx.Limits(max_connections=None), 1500 * _TIMEOUT_SECONDS
        async with (
            httpx.AsyncClient(
                limits=limits, timeout=None, trust_env=False, verify=ssl.create_default_context()
            ) as http,
            asyncio.TaskGroup() as calls,
        ):
            while True:
                taken = []
                with suppress(StanserveError):
                    arguments = {"most": _MOST_IN_FLIGHT, "in_flight": dict(self._in_flight), "lease": lease}
                    taken = await run_in_threadpool(self._ledger.call, "take_webhooks", **arguments)
                for due in taken:
                    self._in_flight[due["fields"]["owner"]] += 1
                    calls.create_task(self._deliver(http, due["name"], due["fields"]))
                await asyncio.sleep(0.02 if taken else 0.25)

    async def _deliver(self, http: httpx.AsyncClient, name: str, fields: dict[str, str]) -> None:
        try:
            with suppress(StanserveError):  # Redis is away. The lease lapses, and the call is made again.
                kind = name.partition(":")[0]
                work = job_record(fields).job if kind == "job" else batch_record(fields)
                secret = await run_in_threadpool(signing_secret, self._ledger, self._accounts.of_owner(fields["owner"]))
                failure = await self._call(http, fields["webhook"], *_message(kind, work, secret))
                settled = _settled(failure, 1 + (work.webhook.attempts if work.webhook else 0))
                which = {"name": name, "owner": fields["owner"], "ended": fields["ended"]}
                await run_in_threadpool(self._ledger.call, "settle_webhook", **which, **settled)
        except Exception:
            logs.exception("webhook.crashed")
        finally:
            self._in_flight[fields["owner"]] -= 1

    async def _call(self, http: httpx.AsyncClient, url: str, body: bytes, headers: dict[str, str]) -> _Failure | None:
        """Return why the call failed, if it did. The reply's body is never read, and a redirect is a failure."""
        try:
            check_url(url, self._settings)
            # The client's own requests would carry cookies from one account's receiver to another's.
            request = httpx.Request("POST", url, content=body, headers=headers)
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reply = await http.send(request, stream=True)
                await reply.aclose()
        except StanserveError as error:
            return _Failure(str(error))
        except TimeoutError:
            return _Failure(f"The receiver did not answer within {_TIMEOUT_SECONDS} s.")
        except httpx.HTTPError as error:
            return _Failure(f"The receiver could not be reached ({type(error).__name__}).")
        if reply.is_success:
            return None
        return _Failure(
            f"The receiver answered {reply.status_code}.",
            is_final=reply.status_code == httpx.codes.GONE,
            retry_after=requested_pause(reply.headers.get("Retry-After", "")),
        )


def requested_pause(retry_after: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or a date, or 0 if it is neither."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0, mktime_tz(date) - time.time())
    return 0


def _settled(failure: _Failure | None, attempts: int) -> dict[str, Any]:
    status, again_in = "failed" if failure else "delivered", None
    if failure and not failure.is_final and attempts < _MOST_ATTEMPTS:
        seconds = min(max(3 ** (attempts - 1), failure.retry_after), _LONGEST_PAUSE_SECONDS)
        status, again_in = "pending", round(1000 * seconds * random.uniform(1, 1 + _JITTER))
    delivery = {"status": status, "attempts": attempts, "error": failure and failure.reason}
    return {"delivery": orjson.dumps(delivery).decode(), "again_in": again_in}
