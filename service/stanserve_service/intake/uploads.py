"""Receives a request's body and has it taken in, without stalling other requests or filling memory."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio
from fastapi import Request

from stanserve_common.problems import StanserveError
from stanserve_core import scratch
from stanserve_core.programs.setup import Stan
from stanserve_core.settings import MIB
from stanserve_core.store import artifacts
from stanserve_core.toolchain.confinement import Killed
from stanserve_service.accounts.directory import Account
from stanserve_service.http.gates import Gate, Place
from stanserve_service.http.processes import Helpers
from stanserve_service.intake.submitting import Intake, Sent

T = TypeVar("T")
Action = Callable[[Intake, Sent], T]
# Parsing holds Python's lock, for about 5 ms at this size. Larger bodies go to another process.
_SMALL_BODY = MIB // 4
# So does a small request that turns out to need a stored input above this size.
SMALL_INPUT = 4 * MIB
_HELPERS = 2


class Uploads:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake.reading_at_most(SMALL_INPUT)
        self._settings = intake.settings
        self.helpers = Helpers(_HELPERS, intake.settings.request_memory)
        self.small = Gate("uploads", intake.store, most=256, most_each=64)
        self.large = Gate("large uploads", intake.store, most=12, most_each=3)
        # One at a time, so that a helper is always left for uploads.
        self.previews = Gate("previews", intake.store, most=1, most_each=1)
        # Taking in may run stanc for a long time, so no account gets all the threads.
        self._threads = Gate("requests", intake.store, most=12, most_each=6)

    async def take(
        self, request: Request, action: Action[T], idempotency_key: str | None = None, *, most: int | None = None
    ) -> T:
        """`most` is the limit on the body, if not the usual one."""
        most = self._settings.max_body if most is None else most
        account: Account = request.state.account
        sent, stated = Sent(account.owners, b"", idempotency_key), int(request.headers.get("content-length", 0))
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise StanserveError("invalid_request", "Send the body without a Content-Encoding.", status=415)
        _check_size(stated, most)
        chunks, start = request.stream(), bytearray()
        if stated <= _SMALL_BODY:
            async with self.small.admit(account.name) as place:
                while len(start) <= _SMALL_BODY and (chunk := await self._next(chunks, place)):
                    start += chunk
                    _check_size(len(start), most)
            if len(start) <= _SMALL_BODY:
                return await self.run(account, action, replace(sent, body=bytes(start)))

        async with self.large.admit(account.name, stated or len(start)) as place:
            try:
                with scratch.folder(self._settings.scratch_dir) as folder:
                    async with await anyio.open_file(folder / "body", "wb") as file:
                        size = await file.write(start)
                        while chunk := await self._next(chunks, place):
                            size += await file.write(chunk)
                            _check_size(size, most)
                            self._intake.store.require_room()
                    return await self.helpers.run(_help, self._intake.stan, action, sent, folder / "body")
            except OSError as error:
                raise artifacts.disk_full() if artifacts.is_disk_full(error) else error from None

    async def run(self, account: Account, action: Action[T], sent: Sent | None = None) -> T:
        """Do an action in a thread or, if it reads something large, in a process whose memory is limited."""
        sent = sent or Sent(account.owners)
        try:
            async with self._threads.admit(account.name):
                return await anyio.to_thread.run_sync(_act, action, self._intake, sent)
        except artifacts.TooLargeToRead:
            pass
        async with self.large.admit(account.name):
            return await self.helpers.run(_help, self._intake.stan, action, sent, None)

    async def _next(self, chunks: AsyncIterator[bytes], place: Place) -> bytes:
        seconds = self._settings.idle_timeout.total_seconds()
        try:
            with place.waiting_for_client():
                async with asyncio.timeout(seconds):
                    return await anext(chunks, b"")
        except TimeoutError:
            raise StanserveError("invalid_request", f"None of the body came for {seconds:g} s.", status=408) from None


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise StanserveError("too_large", f"A request's body may be at most {most:,} bytes.")


def _act(action: Action[T], intake: Intake, sent: Sent) -> T:
    try:
        return action(intake, sent)
    except Killed:
        raise StanserveError("unavailable", "stanc was stopped before it finished. Try again.") from None


def _help(stan: Stan, action: Action[T], sent: Sent, body: Path | None) -> T:
    return _act(action, Intake(stan), replace(sent, body=body.read_bytes()) if body else sent)
