"""Writes one attempt's files to the artifact store."""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from stanserve_common.problems import StanserveError
from stanserve_core.jobs.inputs import LOGS
from stanserve_core.jobs.records import Record
from stanserve_core.store.artifacts import ArtifactStore, account_full
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.watch import Watch

# Small files are sent together, because each `put` waits for the disk.
_GATHER_BYTES = 2**22
_LOG_SECONDS = 2


class Publisher:
    def __init__(self, store: ArtifactStore, record: Record, watch: Watch) -> None:
        self.chain_logs: list[ChainLog] = []
        self._store = store
        self._prefix = record.results
        self._room = math.inf if record.storage_left is None else record.storage_left
        self.size = 0  # Of the results and the final logs.
        self._watch = watch
        self._pending: dict[str, bytes] = {}
        self._logging: threading.Thread | None = None
        self._logged = (time.monotonic(), 0)

    def add(self, files: Iterable[tuple[str, bytes]]) -> None:
        for name, content in files:
            self._watch.check()
            self._pending[name] = content
            self.size += len(content)
            if self.size > self._room:
                raise account_full()
            if sum(map(len, self._pending.values())) > _GATHER_BYTES:
                self._flush()

    def _flush(self) -> None:
        self._watch.retry_until_reachable(lambda: self._store.put(self._prefix, self._pending))
        self._pending = {}

    def can_reach_store(self) -> bool:
        with suppress(StanserveError):
            self._store.probe()
            return True
        return False

    def _logs(self) -> bytes:
        """Return as much of the logs as the account has room for."""
        text = "".join(f"=== chain {log.chain} ===\n{log.text()}" for log in self.chain_logs if log.size).encode()
        room = self._room - self.size
        return text if len(text) <= room else text[: max(0, int(room))].decode(errors="ignore").encode()

    def show_logs(self) -> None:
        """Store the logs now and then, in the background, since a slow store must not delay a cancellation."""
        (when, shown), size = self._logged, sum(log.size for log in self.chain_logs)
        busy = self._logging and self._logging.is_alive()
        if size != shown and not busy and time.monotonic() - when > _LOG_SECONDS:
            self._logged = (time.monotonic(), size)
            self._logging = threading.Thread(target=self._try_logs, args=[self._logs()], daemon=True)
            self._logging.start()

    def _try_logs(self, text: bytes) -> None:
        with suppress(StanserveError):
            self._store.put(self._prefix, {LOGS: text})

    def _settle(self) -> None:
        if self._logging:
            self._logging.join()

    def complete(self) -> None:
        """When this returns, everything that was added is in the store."""
        self._settle()
        self._pending[LOGS] = self._logs()
        self.size += len(self._pending[LOGS])
        self._flush()

    def withdraw(self, *, keep_logs: bool) -> None:
        """Remove whatever was sent, but for the logs if they are to be kept."""
        self._settle()
        with suppress(StanserveError):
            self._store.delete(self._prefix)
        self.size = 0
        if keep_logs and (logs := self._logs()):
            self.size = len(logs)
            self._try_logs(logs)
