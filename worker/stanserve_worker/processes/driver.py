"""A process that advances chains, one segment at a time (see sampler/commands/segments.hpp)."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import orjson

from stanserve_core.toolchain.confinement import raise_if_killed
from stanserve_worker.chains import failures
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.chains.events import LONGEST_EVENT
from stanserve_worker.chains.output import damaged
from stanserve_worker.processes.process import DATA_ARGUMENT, PIPE_SIZE, ModelProcess
from stanserve_worker.workspace import Workspace

T = TypeVar("T")


class Driver:
    """It loads the data once, and then serves any of the job's chains. Nothing here ever waits for it."""

    def __init__(self, workspace: Workspace, folder: Path, threads: int) -> None:
        self._settings = workspace.resources.settings
        self._events, reporting = os.pipe()
        listening, self._requests = os.pipe()
        job = workspace.job
        arguments = ["method=chains", f"seed={job.seed}", DATA_ARGUMENT, f"events={reporting}", f"parts={threads}"]
        try:
            self._process = ModelProcess(
                workspace, arguments, folder, seconds=job.timeout * threads, inherited=[reporting], stdin=listening
            )
        except BaseException:
            self._close()
            raise
        finally:
            os.close(reporting)
            os.close(listening)
        for descriptor in (self._events, self._requests):
            os.set_blocking(descriptor, False)
        self._unsent = memoryview(b"")
        self._unread = b""
        self.active_at = time.monotonic()  # When it last began or ended a segment.

    def begin(self, request: object) -> None:
        """Send a segment or a search."""
        self._unsent = memoryview(orjson.dumps(request) + b"\n")
        self.active_at = time.monotonic()
        self._send()

    def register(self, poll: "select.poll") -> None:
        self._process.register(poll)
        poll.register(self._events, select.POLLIN)
        if self._unsent:
            poll.register(self._requests, select.POLLOUT)

    def listen(self, log: ChainLog, read: Callable[[bytes], T]) -> list[T]:
        """Return the events that have arrived, and add what was printed to a chain's log. Raise if it has died."""
        self._send()
        with suppress(BlockingIOError):
            self._unread += os.read(self._events, PIPE_SIZE)
        self._process.listen(log)
        *lines, self._unread = self._unread.split(b"\n")
        if self._process.has_ended and not lines:
            status = self._process.stop(log)
            raise_if_killed(status)
            failure = failures.explain(log.chain, status, list(log.messages), True, self._settings)
            log.note(f"The chain's process ended with status {status}.")
            raise failure
        try:
            if max(map(len, [*lines, self._unread])) > LONGEST_EVENT:
                raise ValueError
            return list(map(read, lines))
        except ValueError:
            raise damaged(f"chain {log.chain} sent a report that could not be read") from None

    def kill(self) -> None:
        self._process.kill()

    def stop(self, log: ChainLog | None = None) -> None:
        self._process.stop(log)
        self._close()

    def _send(self) -> None:
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._requests, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # It has died, which its console shows.
            self._unsent = memoryview(b"")

    def _close(self) -> None:
        os.close(self._events)
        os.close(self._requests)
