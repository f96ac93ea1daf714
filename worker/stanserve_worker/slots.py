"""A host's cores, shared among its worker processes as locked files."""

import threading
import time
from collections.abc import Callable

from stanserve_core import scratch
from stanserve_core.locks import Lock
from stanserve_core.settings import Settings


class Slots:
    """The slots that one process holds. A process that waits for its first goes before any extra."""

    def __init__(self, settings: Settings, on_change: Callable[[int], None]) -> None:
        folder = scratch.host_folder(settings.scratch_dir, "slots")
        self._paths = [folder / str(number) for number in range(settings.slots)]
        self._gate = folder / "waiting"
        self._on_change = on_change
        self._held: list[Lock] = []
        self._touching = threading.Lock()
        self.limit: int | None = None  # The most that the running job's account allows it.
        self._counted = (time.monotonic(), 0.0)

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def core_seconds(self) -> float:
        """How long this process has held its slots, added over the slots."""
        since, seconds = self._counted
        return seconds + self.held * (time.monotonic() - since)

    def take(self) -> bool:
        self._counted = (time.monotonic(), self.core_seconds)
        lock = next(filter(None, map(Lock.lease, self._paths)), None)
        if lock:
            self._held.append(lock)
            self._on_change(self.held)
        return lock is not None

    def take_extra(self) -> bool:
        if self.limit is not None and self.held >= self.limit:
            return False
        nobody_waits = Lock.take(self._gate)
        if nobody_waits:
            nobody_waits.release()
        return nobody_waits is not None and self.take()

    def wait_for_first(self, still_wanted: Callable[[], bool]) -> None:
        waiting, pause = None, 0.001
        try:
            while not self.take() and still_wanted():
                waiting = waiting or Lock.take(self._gate, shared=True)
                time.sleep(pause := min(pause * 1.3, 0.05))
        finally:
            if waiting:
                waiting.release()

    def release_down_to(self, count: int) -> None:
        self._counted = (time.monotonic(), self.core_seconds)
        with self._touching:
            while self.held > count:
                self._held.pop().release()
        self._on_change(self.held)

    def touch(self) -> None:
        with self._touching:
            for lock in self._held:
                lock.touch()
