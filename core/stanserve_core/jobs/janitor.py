"""Upkeep that every API and every worker host does, so that it goes on while any one of them lives."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from stanserve_common.problems import StanserveError
from stanserve_core import logs, scratch
from stanserve_core.jobs import leases
from stanserve_core.jobs.ledger import Ledger
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore

_INTERVAL_SECONDS = 1
_RETRY_MS = 2000


def _empty(ledger: Ledger, store: ArtifactStore, prefixes: Sequence[str]) -> None:
    """Remove what deleted records owned. A prefix stays listed as trash until that has succeeded."""
    for prefix in prefixes:
        try:
            store.delete(prefix.rstrip("/"))
        except StanserveError:
            ledger.call("settle_trash", prefix=prefix, again_in=_RETRY_MS)
            store.probe()  # If that fails too, the fault is not this prefix's, and the others need not be tried.
        else:
            ledger.call("settle_trash", prefix=prefix)


def empty_soon(ledger: Ledger, store: ArtifactStore, *prefixes: str) -> None:
    """Empty the prefixes at once if that is possible. Otherwise the janitor does it later."""
    with suppress(StanserveError):
        _empty(ledger, store, ledger.call("due_trash", prefixes=prefixes))


class Janitor:
    """Each chore has a thread of its own, so that a slow store cannot delay the recovery of lost work."""

    def __init__(self, settings: Settings, ledger: Ledger, store: ArtifactStore) -> None:
        self._settings = settings
        self._ledger = ledger
        self._store = store
        self._stopped = threading.Event()

    def start(self, *more_chores: Callable[[], None]) -> None:
        for chore in (self._recover, self._finish_batches, self._clear_store, self._clear_scratch, *more_chores):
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
        while prefixes := self._ledger.call("due_trash"):
            _empty(self._ledger, self._store, prefixes)

    def _finish_batches(self) -> None:
        for id in self._ledger.call("neglected_batches", milliseconds=_RETRY_MS):
            self._ledger.work_on_batch(id)

    def _clear_scratch(self) -> None:
        scratch.sweep(self._settings.scratch_dir)
