"""Receives a request's body and has it taken in, without stalling other requests or filling memory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio
from fastapi import Request

from stanserve.shared.problems import StanserveError
from stanserve_core import scratch
from stanserve_core.store import artifacts
from stanserve_core.toolchain.confinement import Killed
from stanserve_core.toolchain.setup import Stan
from stanserve_service.intake import Intake, Sent
from stanserve_service.processes import Helpers

T = TypeVar("T")
Action = Callable[[Intake, Sent], T]
# Parsing holds Python's lock, for about 5 ms at this size. Larger bodies go to another process.
_SMALL = 2**18
_HELPERS = 2


class Uploads:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._settings = intake.settings
        self.helpers = Helpers(_HELPERS, intake.settings.request_memory)
        # Taking in may run stanc, so it has threads apart from those that serve reads.
        self._threads = anyio.CapacityLimiter(8)

    async def take(self, request: Request, action: Action[T], idempotency_key: str | None = None) -> T:
        sent = Sent(request.state.owner, b"", idempotency_key)
        self._check_size(int(request.headers.get("content-length", 0)))
        chunks, start = request.stream(), bytearray()
        try:
            async for chunk in chunks:
                start += chunk
                self._check_size(len(start))
                if len(start) > _SMALL:
                    break
            else:
                sent = replace(sent, body=bytes(start))
                return await anyio.to_thread.run_sync(action, self._intake, sent, limiter=self._threads)

            self._intake.store.require_room()
            with scratch.folder(self._settings.scratch_dir) as folder:
                async with await anyio.open_file(folder / "body", "wb") as file:
                    size = await file.write(start)
                    async for chunk in chunks:
                        size += await file.write(chunk)
                        self._check_size(size)
                return await self.helpers.run(_help, self._intake.stan, action, sent, folder / "body")
        except Killed:
            raise StanserveError("unavailable", "stanc was stopped before it finished. Try again.") from None
        except OSError as error:
            raise artifacts.disk_full() if artifacts.is_disk_full(error) else error from None

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body:
            raise StanserveError("too_large", f"A request's body may be at most {self._settings.max_body:,} bytes.")


def _help(stan: Stan, action: Action[T], sent: Sent, body: Path) -> T:
    try:
        return action(Intake(stan), replace(sent, body=body.read_bytes()))
    except MemoryError:
        pass  # Leaving the handler frees what was parsed, so that the error can be made.
    raise StanserveError("too_large", "The request holds too many values to read. Send less data at a time.")
