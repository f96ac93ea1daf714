"""Keeps an attempt's lease, reports its progress, and says when it must stop."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from stanserve.shared.jobs import Phase, Progress
from stanserve.shared.problems import StanserveError
from stanserve_core.jobs.leases import Attempt
from stanserve_worker.slots import Slots

T = TypeVar("T")
# Also the longest that a canceled job runs on.
_BEAT_SECONDS = 0.25
# How long past its grace period a stopping worker waits for Redis, which the same signal may have restarted.
_LAST_WORDS_SECONDS = 3


class Unwanted(Exception):
    """The job was canceled or deleted, or has passed to another attempt."""


class Interrupted(Exception):
    """The worker is shutting down, and its grace period is over."""


@dataclass
class Shutdown:
    """When a worker that has been told to stop gives up its job, on the monotonic clock."""

    at: float = math.inf

    @property
    def requested(self) -> bool:
        return self.at < math.inf

    def check(self) -> None:
        if time.monotonic() >= self.at:
            raise Interrupted

    def check_last_words(self) -> None:
        """Like `check`, with a little more time, in which to record how the job stands."""
        if time.monotonic() >= self.at + _LAST_WORDS_SECONDS:
            raise Interrupted


def retry_until_reachable(action: Callable[[], T], check: Callable[[], None]) -> T:
    """Wait out an outage of Redis or the store, for as long as `check` allows."""
    while True:
        try:
            return action()
        except StanserveError as error:
            if error.problem.code != "unavailable":
                raise
        check()
        time.sleep(_BEAT_SECONDS)


class Watch:
    def __init__(self, attempt: Attempt, slots: Slots, shutdown: Shutdown) -> None:
        self.phase: Phase = "preparing"
        self.progress = Progress()
        self._attempt = attempt
        self._slots = slots
        self._shutdown = shutdown
        self._wanted = True
        self._allowed = math.inf
        self._started = time.monotonic()
        self._ended = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def close(self) -> None:
        self._ended.set()

    def _beat(self) -> None:
        told = (self.phase, self.progress)
        while not self._ended.wait(_BEAT_SECONDS):
            self._slots.touch()
            now = (self.phase, self.progress)
            with suppress(StanserveError):  # Work goes on while Redis is away.
                self._wanted = self._attempt.beat(None if now == told else now)
                told = now

    def start_clock(self, allowed: float, spent: float) -> None:
        """Start counting the job's seconds, from those that its checkpoint has taken already."""
        self._allowed, self._started = allowed, time.monotonic() - spent

    def lift_deadline(self) -> None:
        self._allowed = math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def retry_until_reachable(self, action: Callable[[], T]) -> T:
        """An outage is not the job's fault, so it does not count towards the deadline."""
        began = time.monotonic()
        try:
            return retry_until_reachable(action, self._check_wanted)
        finally:
            self._started += time.monotonic() - began

    def last_words(self) -> Callable[[], None]:
        """Return a check that allows a few seconds from now."""
        return Shutdown(time.monotonic()).check_last_words

    def _check_wanted(self) -> None:
        if not self._wanted:
            raise Unwanted
        self._shutdown.check()

    def check(self) -> None:
        self._check_wanted()
        if self.spent > self._allowed:
            detail = f"The job did not finish within its {self._allowed:g} s. Raise `timeout`, or see its logs."
            raise StanserveError("timeout", detail)
