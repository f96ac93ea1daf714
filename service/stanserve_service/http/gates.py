"""Bounds how many requests of one kind are served at once, in all and for each account."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from starlette.requests import ClientDisconnect

from stanserve_common.problems import StanserveError
from stanserve_core.store.artifacts import ArtifactStore, disk_full

_LONGEST_WAIT_SECONDS = 60
# There is no point in waiting behind requests that have all been waiting this long for their own clients.
_STALLED_SECONDS = 2


@dataclass(eq=False)
class Place:
    """One admitted request."""

    account: str
    disk: int  # The bytes of scratch space that it may come to use.
    waits_since: float = math.inf

    @contextmanager
    def waiting_for_client(self) -> Iterator[None]:
        self.waits_since = time.monotonic()
        try:
            yield
        finally:
            self.waits_since = math.inf


async def _never_gone() -> bool:
    return False


class Gate:
    def __init__(self, what: str, store: ArtifactStore, *, most: int, most_each: int) -> None:
        self.what = what
        self.places: set[Place] = set()
        self._store = store
        self._shared = asyncio.Semaphore(most)
        self._own: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(most_each))

    @asynccontextmanager
    async def admit(
        self, account: str, disk: int = 0, is_gone: Callable[[], Awaitable[bool]] = _never_gone
    ) -> AsyncIterator[Place]:
        """Wait for a place while those ahead make progress and the client stays. Otherwise raise."""
        deadline, place = time.monotonic() + _LONGEST_WAIT_SECONDS, Place(account, disk)

        async def check_waiting(of_account: str | None) -> None:
            if await is_gone():
                raise ClientDisconnect
            now = time.monotonic()
            ahead = [each.waits_since for each in self.places if of_account in (None, each.account)]
            if now > deadline or (ahead and max(ahead) < now - _STALLED_SECONDS):
                raise StanserveError("too_many_requests", f"Too many {self.what} are under way. Try again shortly.")

        async with AsyncExitStack() as held:
            await held.enter_async_context(_acquired(self._own[account], lambda: check_waiting(account)))
            await held.enter_async_context(_acquired(self._shared, lambda: check_waiting(None)))
            while disk and not self._has_room(disk):
                await check_waiting(None)
                await asyncio.sleep(0.25)
            self.places.add(place)
            held.callback(self.places.remove, place)
            yield place

    def _has_room(self, disk: int) -> bool:
        """Several transfers may take only half of the disk's room, so that running jobs keep the rest."""
        if promised := sum(place.disk for place in self.places):
            return self._store.has_room(needed=2 * (promised + disk))
        if not self._store.has_room(needed=disk):
            raise disk_full()
        return True


@asynccontextmanager
async def _acquired(semaphore: asyncio.Semaphore, check_waiting: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    if semaphore.locked():
        acquiring = asyncio.create_task(semaphore.acquire())
        try:
            while not acquiring.done():
                await check_waiting()
                await asyncio.wait([acquiring], timeout=0.25)
        except BaseException:
            if not acquiring.cancel():
                semaphore.release()
            raise
    else:
        await semaphore.acquire()
    try:
        yield
    finally:
        semaphore.release()
