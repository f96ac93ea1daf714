"""Keeps an attempt's lease, reports its progress, and says when it must stop."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from stanserve_core.jobs.attempts import Attempt
from stanserve_core.jobs.records import Phase, Progress
from stanserve_core.problems import StanserveError
from stanserve_worker.slots import Slots

T = TypeVar("T")
# Also the longest that a canceled job runs on.
_BEAT_SECONDS = 0.25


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


def persist(action: Callable[[], T], check: Callable[[], None]) -> T:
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
        self._allowed = self._deadline = math.inf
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

    def start_clock(self, seconds: float) -> None:
        self._allowed, self._deadline = seconds, time.monotonic() + seconds

    def persist(self, action: Callable[[], T]) -> T:
        """An outage is not the job's fault, so it does not count towards the deadline."""
        started = time.monotonic()
        try:
            return persist(action, self._check_wanted)
        finally:
            self._deadline += time.monotonic() - started

    def _check_wanted(self) -> None:
        if not self._wanted:
            raise Unwanted
        self._shutdown.check()

    def check(self) -> None:
        self._check_wanted()
        if time.monotonic() > self._deadline:
            detail = f"The job did not finish within its {self._allowed:g} s. Raise `timeout`, or see its logs."
            raise StanserveError("timeout", detail)
