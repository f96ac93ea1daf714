"""Wakes long polls and event streams. One subscription serves them all, however many there are."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, TypeVar

import redis.asyncio
from fastapi import Depends, Header, Request

from stanserve_common.problems import StanserveError
from stanserve_core.jobs.ledger import CHANGES

T = TypeVar("T")
_LONGEST_WAIT = 60
# Without a subscription, which a user of Redis may lack the right to, those who wait look again this often.
_POLL_SECONDS = 0.25


class Changes:
    def __init__(self, connection: redis.asyncio.Redis) -> None:
        self._connection = connection
        self.closed = False
        self.heard = 0  # How often anything has changed, or may have.
        self._is_subscribed = False
        self._watchers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    async def listen(self) -> None:
        while True:
            with suppress(redis.RedisError, OSError):
                async with self._connection.pubsub() as subscription:
                    await subscription.subscribe(CHANGES)
                    while True:
                        message = await subscription.get_message(timeout=3)
                        if message is None:
                            await subscription.ping()
                        elif message["type"] == "message":
                            self._wake(message["data"].decode())
                        elif message["type"] == "subscribe":
                            self._is_subscribed = True
                            self._wake(*self._watchers)  # Changes may have been missed until now.
            if self._is_subscribed:
                self._is_subscribed = False
                self._wake(*self._watchers)
            await asyncio.sleep(0.25)

    def close(self) -> None:
        self.closed = True
        self._wake(*self._watchers)

    def _wake(self, *topics: str) -> None:
        self.heard += 1
        for topic in topics:
            for event in self._watchers.get(topic, ()):
                event.set()

    @contextmanager
    def watch(self, topics: Sequence[str]) -> Iterator[Callable[[float], Awaitable[None]]]:
        """Gives a function that waits, for at most some seconds, for a change since it last returned."""
        event = asyncio.Event()

        async def change(seconds: float) -> None:
            seconds = seconds if self._is_subscribed else min(seconds, _POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.closed else seconds):
                    await event.wait()
            event.clear()

        for topic in topics:
            self._watchers[topic].add(event)
        try:
            yield change
        finally:
            for topic in topics:
                self._watchers[topic].discard(event)
                if not self._watchers[topic]:
                    del self._watchers[topic]


@dataclass(frozen=True)
class LongPoll:
    """How long a request will wait. It is made before the request reads any record."""

    changes: Changes
    seconds: float
    heard: int

    async def settle(
        self, known: T, read: Callable[[], Awaitable[T]], ended: Callable[[T], bool], topics: Sequence[str]
    ) -> T:
        """Return the record once it has ended, or when the time is up. In an outage, it is the last one known."""
        if self.seconds == 0 or ended(known):
            return known
        changes, clock = self.changes, asyncio.get_running_loop().time
        deadline = clock() + self.seconds
        with changes.watch(topics) as change:
            if changes.heard == self.heard:  # Otherwise the record may have changed since it was read.
                await change(self.seconds)
            while True:
                pause = float(_LONGEST_WAIT)
                try:
                    known = await read()
                except StanserveError as error:
                    if error.problem.code != "unavailable":
                        raise
                    pause = 1
                if ended(known) or changes.closed or clock() >= deadline:
                    return known
                await change(min(pause, deadline - clock()))


async def long_poll(
    request: Request,
    prefer: Annotated[
        list[str] | None,
        Header(description="`wait=N` holds the reply until the end, or N seconds (at most 60).", examples=[["wait=5"]]),
    ] = None,
) -> LongPoll:
    changes: Changes = request.app.state.service.changes
    found = re.search(r'(?:^|[,;\s])wait\s*=\s*"?(\d+(?:\.\d+)?)', ",".join(prefer or ()), re.I)
    return LongPoll(changes, min(float(found[1]), _LONGEST_WAIT) if found else 0, changes.heard)


Wait = Annotated[LongPoll, Depends(long_poll)]
