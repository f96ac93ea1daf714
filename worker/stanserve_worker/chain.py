"""One confined process of a model's executable."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cmdstanpy import write_stan_json

from stanserve_core.jobs.records import ChainProgress
from stanserve_core.methods.base import Command, Output
from stanserve_core.stan.confinement import Confinement, Limits, raise_if_killed
from stanserve_worker import failures
from stanserve_worker.chain_log import ChainLog

_PIPE_SIZE = 2**16
# An empty file costs an inode and a block, so that making files without end meets the output limit.
_LEAST_FILE_SIZE = 4096


@dataclass(frozen=True)
class Launch:
    """What a job's chains have in common."""

    confinement: Confinement
    executable: Path
    data: Path
    seed: int
    seconds: float


class Chain:
    def __init__(self, launch: Launch, number: int, command: Command, folder: Path) -> None:
        self.number = number
        self.log = ChainLog(launch.confinement.settings.max_log, command.noted)
        self.talkative = False
        self._launch = launch
        self._command = command
        self.folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self.console = -1  # The pipe that it prints to, which hangs up when it exits.
        self.has_ended = False

    def start(self) -> None:
        launch, settings = self._launch, self._launch.confinement.settings
        self.folder.mkdir()
        for name, values in self._command.files.items():
            if isinstance(values, bytes):
                (self.folder / name).write_bytes(values)
            elif isinstance(values, Path):
                values.rename(self.folder / name)
            else:
                write_stan_json(str(self.folder / name), values)
        refresh = min(1000, max(1, self._command.iterations // 100))
        # Relative names keep the host's paths out of the logs.
        arguments = [
            str(launch.executable),
            f"id={self.number}",
            *("random", f"seed={launch.seed}"),
            *("data", f"file=../{launch.data.name}"),
            *("output", "file=output.csv", "sig_figs=17", f"refresh={refresh}"),
            *self._command.arguments,
        ]
        limits = Limits(settings.chain_memory, settings.max_output, launch.seconds)
        self.console, writing = os.pipe()
        try:
            self._process = launch.confinement.start(arguments, self.folder, limits, [launch.data], writing, writing)
        finally:
            os.close(writing)
        os.set_blocking(self.console, False)

    def listen(self) -> None:
        with suppress(BlockingIOError):
            chunk = os.read(self.console, _PIPE_SIZE)
            self.has_ended = not chunk
            self.talkative = self.talkative or len(chunk) > _PIPE_SIZE // 4
            self.log.feed(chunk)

    def stop(self) -> None:
        """Kill the process if it still runs, and read the last of what it said."""
        if self._process and self.console >= 0:
            self._process.kill()
            self._process.wait()
            while chunk := os.read(self.console, _PIPE_SIZE):
                self.log.feed(chunk)
            self.log.close()
        if self.console >= 0:
            os.close(self.console)
        self.console = -1

    def output(self) -> Output:
        """For a chain that has ended. Raises unless it succeeded."""
        assert self._process is not None
        log, status = self.log, self._process.returncode
        raise_if_killed(status)
        failures.raise_if_no_step_size(self.number, log.messages)
        tolerated = status == 1 and self._command.tolerated in [line.strip() for line in log.messages]
        if status != 0 and not tolerated:
            settings = self._launch.confinement.settings
            raise failures.explain(self.number, status, list(log.messages), log.iteration > 0, settings)
        rejection, failure = (text and failures.plain(text) for text in (log.last_rejection, log.first_failure))
        messages = [*log.noted, *log.messages]
        return Output(self.folder, messages, rejection, log.failed_draws, failure, self._command.outputs)

    def written(self) -> int:
        total = 0
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    total += max(entry.stat().st_size, _LEAST_FILE_SIZE)
        return total

    def progress(self) -> ChainProgress:
        found = ChainProgress(chain=self.number, iterations=self._command.iterations)
        if self._process and self._process.returncode == 0:
            found.phase, found.iteration = "done", found.iterations
        elif self._process:
            found.phase = "warmup" if self.log.warming_up or not self.log.iteration else "sampling"
            found.iteration = min(self.log.iteration, found.iterations)
        return found
