"""Keeps an attempt's lease, reports its progress, and says when it must stop."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from stanserve_common.jobs import Phase, Progress
from stanserve_common.problems import StanserveError
from stanserve_core.jobs.leases import Attempt, Orders
from stanserve_core.jobs.records import Record
from stanserve_core.store.identity import StoreUnavailable
from stanserve_worker.resources import WorkerResources

T = TypeVar("T")
# Also the longest that a canceled job runs on.
_BEAT_SECONDS = 0.25
# How long past its grace period a stopping worker waits for Redis, which the same signal may have restarted.
_GRACE_SECONDS = 3


class Unwanted(Exception):
    """The job was canceled or deleted, or has passed to another attempt."""


class Interrupted(Exception):
    """The worker is shutting down, and its grace period is over."""


class Paused(Exception):
    """The job has stopped between segments, to make room for another."""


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

    def check_with_grace(self) -> None:
        """Like `check`, with a little more time, in which to record how the job stands."""
        if time.monotonic() >= self.at + _GRACE_SECONDS:
            raise Interrupted


def retry_until_reachable(action: Callable[[], T], check: Callable[[], None], store_patience: float = math.inf) -> T:
    """Wait out an outage for as long as `check` allows, and one of the store for at most some seconds."""
    deadline = time.monotonic() + store_patience
    while True:
        try:
            return action()
        except StanserveError as error:
            is_hopeless = isinstance(error, StoreUnavailable) and time.monotonic() > deadline
            if error.problem.code != "unavailable" or is_hopeless:
                raise
        check()
        time.sleep(_BEAT_SECONDS)


class Watch:
    def __init__(self, attempt: Attempt, record: Record, resources: WorkerResources, shutdown: Shutdown) -> None:
        self.phase: Phase = "preparing"
        self.progress = Progress()
        self.orders = Orders()
        self.may_pause = False  # Set by a method that could pause now.
        self._attempt = attempt
        self._resources = resources
        self._shutdown = shutdown
        self._allowed = math.inf
        self._started = time.monotonic()
        self._core_seconds_before = resources.slots.core_seconds
        self._final_core_seconds: float | None = None
        self._ended = threading.Event()
        resources.slots.limit = record.slots
        threading.Thread(target=self._beat, daemon=True).start()

    def close(self) -> None:
        self._ended.set()

    @property
    def core_seconds(self) -> float:
        return self._final_core_seconds or self._resources.slots.core_seconds - self._core_seconds_before

    def leave_slots(self) -> None:
        """Note that the process's slots serve the next job from here on."""
        self._final_core_seconds = self.core_seconds

    def _beat(self) -> None:
        told, slots = (self.phase, self.progress), self._resources.slots
        while not self._ended.wait(_BEAT_SECONDS):
            slots.touch()
            now = (self.phase, self.progress)
            with suppress(StanserveError):  # Work goes on while Redis is away.
                self.orders = self._attempt.beat(
                    None if now == told else now, self.core_seconds, may_pause=self.may_pause
                )
                told = now
                if self._final_core_seconds is None:
                    slots.limit = self.orders.slots

    def start_clock(self, allowed: float, spent: float) -> None:
        """Start counting the job's seconds, from those that its checkpoint has taken already."""
        self._allowed, self._started = allowed, time.monotonic() - spent

    def lift_deadline(self) -> None:
        self._allowed = math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def retry_until_reachable(self, action: Callable[[], T]) -> T:
        """Wait out an outage, which is not the job's fault, and so does not count towards its deadline."""
        began, patience = time.monotonic(), self._resources.settings.store_patience.total_seconds()
        try:
            return retry_until_reachable(action, self._check_wanted, patience)
        finally:
            self._started += time.monotonic() - began

    def grace_period(self) -> Callable[[], None]:
        """Return a check that allows a few seconds from now."""
        return Shutdown(time.monotonic()).check_with_grace

    def _check_wanted(self) -> None:
        self._resources.show_progress()
        if not self.orders.is_wanted:
            raise Unwanted
        self._shutdown.check()

    def check(self) -> None:
        self._check_wanted()
        if self.spent > self._allowed:
            detail = f"The job did not finish within its {self._allowed:g} s. Retry it with a longer `timeout`."
            raise StanserveError("timeout", detail)
