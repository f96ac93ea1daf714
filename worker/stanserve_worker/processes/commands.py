"""Runs the executable's one-shot commands, which serve every method but sampling, within the slots that are free."""

import select
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from cmdstanpy import write_stan_json

from stanserve_common.jobs import ChainProgress, Progress
from stanserve_core.toolchain.confinement import TICK_SECONDS, raise_if_killed
from stanserve_modelling.outputs.draws import Draws
from stanserve_worker.chains import failures
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.processes.process import DATA_ARGUMENT, ModelProcess
from stanserve_worker.workspace import Workspace

VALUES_FILE = "output.bin"


@dataclass(frozen=True)
class Command:
    """One run of a model's executable. The data, the seed, the chain's id and the output are added to it."""

    arguments: Sequence[str]
    # For its folder. A mapping becomes Stan JSON, and a path is moved there.
    files: Mapping[str, Mapping[str, Any] | bytes | Path] = field(default_factory=dict)
    iterations: int = 1
    rows: int | None = None  # How many rows it writes, if not one for each iteration.
    outputs: Collection[str] | None = None  # The variables that it writes, if not all of them.
    tolerated: str | None = None  # A message of Stan's after which a failure still leaves a result.
    noted: str | None = None  # A pattern for messages of Stan's that are kept, however many follow.


class Execution:
    """A command that is waiting, running or done."""

    def __init__(self, workspace: Workspace, number: int, command: Command) -> None:
        self.command = command
        self.folder = Path(mkdtemp(dir=workspace.folder))
        self.log = ChainLog(number, workspace.resources.settings.max_log, command.noted)
        self.process: ModelProcess | None = None
        self._workspace = workspace

    def start(self) -> ModelProcess:
        for name, values in self.command.files.items():
            if isinstance(values, bytes):
                (self.folder / name).write_bytes(values)
            elif isinstance(values, Path):
                values.rename(self.folder / name)
            else:
                write_stan_json(str(self.folder / name), values)
        job, refresh = self._workspace.job, min(1000, max(1, self.command.iterations // 100))
        arguments = [f"id={self.log.chain}", "random", f"seed={job.seed}", "data", DATA_ARGUMENT]
        arguments += ["output", "file=output.csv", "sig_figs=17", f"refresh={refresh}", *self.command.arguments]
        self.process = ModelProcess(self._workspace, arguments, self.folder, seconds=job.timeout)
        return self.process

    def require_success(self, status: int) -> None:
        raise_if_killed(status)
        tolerated = status == 1 and self.command.tolerated in [line.strip() for line in self.log.messages]
        if status != 0 and not tolerated:
            log, settings = self.log, self._workspace.resources.settings
            raise failures.explain(log.chain, status, list(log.messages), log.iteration > 0, settings)

    def progress(self) -> ChainProgress:
        found = ChainProgress(chain=self.log.chain, iterations=self.command.iterations)
        if self.process and self.process.has_ended:
            found.phase, found.iteration = "done", found.iterations
        elif self.process:
            found.phase = "sampling" if self.log.iteration else "warmup"
            found.iteration = min(self.log.iteration, found.iterations)
        return found


def execute(workspace: Workspace, commands: Sequence[Command]) -> list[Execution]:
    """Run the commands as chains 1, 2, ... The first failure stops them all."""
    executions = [Execution(workspace, number, command) for number, command in enumerate(commands, 1)]
    workspace.publisher.chain_logs += [execution.log for execution in executions]
    workspace.watch.phase = "sampling"
    slots, waiting = workspace.resources.slots, deque(executions)
    running: dict[Execution, ModelProcess] = {}
    ticked, is_sized = time.monotonic(), False
    try:
        while waiting or running:
            while waiting and (not running or slots.take_extra()):
                execution = waiting.popleft()
                running[execution] = execution.start()
            _listen(running)
            slots.release_down_to(max(1, len(running)))
            if time.monotonic() - ticked >= TICK_SECONDS or not (waiting or running):
                ticked, is_sized = time.monotonic(), is_sized or _check_size(workspace, executions)
                workspace.watch.progress = Progress.of([execution.progress() for execution in executions])
                workspace.cores.tick()
                workspace.check_output(execution.folder for execution in executions)
                workspace.publisher.show_logs()
    finally:
        for execution, process in running.items():
            process.stop(execution.log)
        slots.release_down_to(1)
    workspace.watch.phase = "summarising"
    return executions


def collect(workspace: Workspace, executions: Sequence[Execution], draws: int) -> Draws:
    """Read what the commands wrote, which for each must be exactly this many rows."""
    files, first = [execution.folder / VALUES_FILE for execution in executions], executions[0]
    reader = workspace.reader(first.folder, first.command.outputs)
    return reader.draws(files, draws, 0, workspace.cores)


def _listen(running: dict[Execution, ModelProcess]) -> None:
    """Wait for a tick or for news, and take out the commands that have ended."""
    poll = select.poll()
    for process in running.values():
        process.register(poll)
    poll.poll(TICK_SECONDS * 1000)
    for execution, process in list(running.items()):
        process.listen(execution.log)
        if process.has_ended:
            execution.require_success(running.pop(execution).stop(execution.log))


def _check_size(workspace: Workspace, executions: Sequence[Execution]) -> bool:
    """Raise if the first header shows that the job is too large. Return whether there is a header yet."""
    first = executions[0]
    if not (first.folder / VALUES_FILE).exists():  # It is made once the header is complete.
        return False
    rows = sum(each.command.rows or each.command.iterations for each in executions)
    workspace.reader(first.folder, first.command.outputs).require_room(rows)
    return True
