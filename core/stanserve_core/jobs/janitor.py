"""Upkeep that every API and every worker host does, so that it goes on while any one of them lives."""

import threading
from collections.abc import Callable
from contextlib import suppress

from stanserve.shared.problems import StanserveError
from stanserve_core import logs, scratch
from stanserve_core.jobs import leases
from stanserve_core.jobs.ledger import Ledger, reaching_redis
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore

_INTERVAL_SECONDS = 1


def _empty(ledger: Ledger, store: ArtifactStore, prefix: str) -> None:
    """Remove what a deleted record owned. Until that succeeds, the prefix stays listed as trash."""
    store.delete(prefix)
    with reaching_redis():
        ledger.connection.zrem("stanserve:trash", prefix)


def empty_soon(ledger: Ledger, store: ArtifactStore, *prefixes: str) -> None:
    """At once if possible. In an outage the janitor does it later."""
    with suppress(StanserveError):
        for prefix in prefixes:
            _empty(ledger, store, prefix)


class Janitor:
    """Each chore has a thread of its own, so that a slow store cannot delay the recovery of lost work."""

    def __init__(self, settings: Settings, ledger: Ledger, store: ArtifactStore) -> None:
        self._settings = settings
        self._ledger = ledger
        self._store = store
        self._stopped = threading.Event()

    def start(self, *more_chores: Callable[[], None]) -> None:
        for chore in (self._recover, self._clear_store, self._clear_scratch, *more_chores):
            threading.Thread(target=self._repeat, args=[chore], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._stopped.is_set():
            try:
                with suppress(StanserveError):  # An outage; the next round tries again.
                    chore()
            except Exception:
                logs.exception("janitor.failed")
            self._stopped.wait(_INTERVAL_SECONDS)

    def _recover(self) -> None:
        for job in leases.sweep(self._ledger):
            logs.warning("job.lost", job=job)

    def _clear_store(self) -> None:
        retention = self._settings.retention
        milliseconds = None if retention is None else retention.total_seconds() * 1000
        while count := self._ledger.call("expire", retention=milliseconds):
            logs.info("records.expired", count=count)
        while prefixes := self._ledger.call("due_trash", limit=100):
            for prefix in prefixes:
                _empty(self._ledger, self._store, prefix)

    def _clear_scratch(self) -> None:
        scratch.sweep(self._settings.scratch_dir)
