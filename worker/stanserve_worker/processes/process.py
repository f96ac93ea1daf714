"""One confined process of a model's executable, and its console."""

import os
import select
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stanserve_core.toolchain.confinement import Limits
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.workspace import DATA_FILE, Workspace

PIPE_SIZE = 2**16
# Relative names keep the host's paths out of the logs.
DATA_ARGUMENT = f"file=../{DATA_FILE}"


class ModelProcess:
    def __init__(
        self,
        workspace: Workspace,
        arguments: Sequence[str],
        folder: Path,
        *,
        seconds: float,
        inherited: Sequence[int] = (),
        stdin: int = subprocess.DEVNULL,
    ) -> None:
        settings = workspace.resources.settings
        limits = Limits(settings.chain_memory, settings.max_output, seconds)
        command, readable = [str(workspace.executable.path), *arguments], [workspace.folder / DATA_FILE]
        self._console, writing = os.pipe()
        try:
            start = workspace.resources.confinement.start
            self._process = start(command, folder, limits, readable, writing, writing, inherited, stdin)
        except BaseException:
            os.close(self._console)
            raise
        finally:
            os.close(writing)
        os.set_blocking(self._console, False)
        self._is_talkative = False
        self.has_ended = False  # The console hangs up when the process exits.

    def register(self, poll: "select.poll") -> None:
        """Waking for each printed line would cost more than a small fit does, so only floods and the end wake us."""
        poll.register(self._console, select.POLLIN if self._is_talkative else select.POLLHUP)

    def listen(self, log: ChainLog) -> None:
        """Read what the process has printed, up to a pipe's worth."""
        with suppress(BlockingIOError):
            chunk = os.read(self._console, PIPE_SIZE)
            self.has_ended = not chunk
            self._is_talkative = self._is_talkative or len(chunk) > PIPE_SIZE // 4
            log.feed(chunk)

    def kill(self) -> None:
        """Kill the process without waiting for it. `stop` must still follow."""
        if self._process.returncode is None:
            os.kill(self._process.pid, signal.SIGKILL)  # Popen's own may reap it, which `stop` takes as done.

    def stop(self, log: ChainLog | None) -> int:
        """Kill the process if it still runs, read the last of what it printed, and return its exit status."""
        if self._process.returncode is None:
            self._process.kill()
            self._process.wait()
            while log and (chunk := os.read(self._console, PIPE_SIZE)):
                log.feed(chunk)
            if log:
                log.close()
            os.close(self._console)
        return self._process.returncode
