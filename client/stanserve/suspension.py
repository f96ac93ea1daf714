"""Lets asyncio run a blocking method in a thread, and still hold no thread while it waits for a job.

Where the method would make a long poll, it is unwound. The event loop makes the poll, and the method is run again from
its start, with the reply at hand. So a method may start one job, through `started`, and must otherwise change nothing
before its last wait.
"""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stanserve.errors import Error

T = TypeVar("T")


@dataclass
class Suspended(BaseException):
    path: str
    poll: Callable[[], Awaitable[Any]]


@dataclass
class AwaitedCall:
    """What lasts from one run of the method to the next."""

    replies: dict[str, Any] = field(default_factory=dict)  # By path.
    fit: Any = None
    is_abandoned: bool = False
    starting: threading.Lock = field(default_factory=threading.Lock)

    def abandon(self) -> None:
        """Cancel the call's job. Its thread cannot be stopped, and may be submitting that job now."""
        with self.starting, suppress(Error):
            self.is_abandoned = True
            if self.fit and not self.fit.is_final:
                self.fit.cancel()


current: ContextVar[AwaitedCall | None] = ContextVar("current", default=None)


def started(start: Callable[[], T]) -> T:
    """Return the fit that `start` gives. An awaited call gets it only once, and cancels it if its task is canceled."""
    if (call := current.get()) is None:
        return start()
    with call.starting:
        if call.is_abandoned:
            raise Error({"code": "canceled", "detail": "The call was canceled."})
        fit: T = call.fit or start()
        call.fit = fit
    return fit
