"""Advances a job's chains side by side, a segment at a time, within the slots that are free."""

import math
import select
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stanserve_core.toolchain.confinement import TICK_SECONDS
from stanserve_worker.chains import failures
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.chains.events import Advanced, Described, Event, read_event
from stanserve_worker.chains.output import damaged
from stanserve_worker.chains.segments import ChainSettings, Segment, Start
from stanserve_worker.chains.state import Chain
from stanserve_worker.processes.driver import Driver
from stanserve_worker.processes.search import Search, Searched, search
from stanserve_worker.watch import Paused
from stanserve_worker.workspace import Workspace

# How often a chain reports its progress and gives up its slot, and the most work that a killed one loses.
_SEGMENT_SECONDS = 0.5
# A second process costs about this much, so one process serves all chains whose segments are shorter.
_WORTH_A_PROCESS_SECONDS = 0.004
# An idle process holds memory, but starting one means loading the data again.
_LONGEST_IDLE_SECONDS = 5
# The least that a job runs before it makes room, and as how many times the cost of getting it going again.
_TURN_SECONDS, _TURN_PER_START = 3, 10
# When it pauses, a segment that takes longer than this to end is given up.
_DRAIN_SECONDS = 0.7
NO_LIMIT = 2**62


@dataclass(frozen=True)
class Goal:
    """How far a chain is to go: to an iteration, unless it has used so many gradients before that."""

    chain: Chain
    settings: ChainSettings
    start: Callable[[], Start]
    until: int
    most_gradients: int = NO_LIMIT

    @property
    def is_met(self) -> bool:
        report = self.chain.report
        return report is not None and (report.iteration >= self.until or report.gradients >= self.most_gradients)


@dataclass(frozen=True)
class _Assignment:
    goal: Goal
    threads: int


class Scheduler:
    """The job holds one slot throughout. Any others are given back at the end of every segment."""

    def __init__(self, workspace: Workspace, folder: Path, logs: Sequence[ChainLog], threads: int) -> None:
        self.is_described = False  # Whether the folder holds the header and the sizes.
        self._workspace = workspace
        self._folder = folder
        self._logs = logs
        self._threads = threads
        self._slots = workspace.resources.slots
        self._busy: dict[Driver, _Assignment] = {}
        self._idle: list[Driver] = []
        self._killed: list[Driver] = []  # The job goes on while the kernel takes them apart.
        self._is_description_asked = False
        self._is_worth_processes = False
        self._has_advanced = False
        self._ticked = self._began = time.monotonic()
        self._turn_ends = self._pause_asked = math.inf

    def is_running(self, chain: Chain) -> bool:
        return any(assignment.goal.chain is chain for assignment in self._busy.values())

    def advance(self, goals: Sequence[Goal], tick: Callable[[], None]) -> None:
        """Meet all the goals. `tick` is called often. If it raises, or a chain fails, all chains stop."""
        # Even a chain with nothing left to do is run, if nothing has described the output yet.
        waiting = deque([goal for goal in goals if not goal.is_met] or goals[: not self.is_described])
        try:
            while waiting or self._busy:
                if not self._is_pausing():
                    self._assign(waiting)
                self._wait(may_add_process=bool(waiting))
                for driver, assignment in list(self._busy.items()):
                    for event in driver.listen(self._log(assignment), read_event):
                        self._take(driver, event, waiting)
                self._slots.release_down_to(max(1, sum(each.threads for each in self._busy.values())))
                if time.monotonic() - self._ticked >= TICK_SECONDS:
                    self._ticked = time.monotonic()
                    self._stop_idle(_LONGEST_IDLE_SECONDS)
                    tick()
        except BaseException:
            self.close()
            raise
        finally:
            self._workspace.watch.may_pause = False

    def search(self, request: Search, seconds: float, tick: Callable[[], None]) -> Searched | None:
        """Search in a process that has the data already, if there is one. No chain may use it after that."""
        driver = self._idle.pop() if self._idle else Driver(self._workspace, self._folder, self._threads)
        try:
            return search(driver, request, seconds, tick)
        finally:
            driver.kill()
            self._killed.append(driver)

    def close(self) -> None:
        while self._busy:
            driver, assignment = self._busy.popitem()
            driver.stop(self._log(assignment))
        self._stop_idle(0)
        while self._killed:
            self._killed.pop().stop()
        self._slots.release_down_to(1)

    def _is_pausing(self) -> bool:
        """Say whether the job should begin no more segments, and raise Paused once those that it began have ended."""
        watch, now = self._workspace.watch, time.monotonic()
        watch.may_pause = self._has_advanced and now > self._turn_ends
        if not watch.orders.should_pause:
            return False
        self._pause_asked = min(self._pause_asked, now)
        if not self._busy or now > self._pause_asked + _DRAIN_SECONDS:
            raise Paused
        return True

    def _log(self, assignment: _Assignment) -> ChainLog:
        return self._logs[assignment.goal.chain.number - 1]

    def _assign(self, waiting: deque[Goal]) -> None:
        """Give slots to chains first, which use them best, and what is left to their threads."""
        now = time.monotonic()
        self._is_worth_processes |= any(now - driver.active_at > _WORTH_A_PROCESS_SECONDS for driver in self._busy)
        goals: list[Goal] = []
        while waiting and (not (self._busy or goals) or (self._is_worth_processes and self._slots.take_extra())):
            goals.append(waiting.popleft())
        for goal in goals:
            threads = 1
            while threads < self._threads and not waiting and self._slots.take_extra():
                threads += 1
            segment = replace(self._segment(goal), threads=threads, describes=not self._is_description_asked)
            driver = self._idle.pop() if self._idle else Driver(self._workspace, self._folder, self._threads)
            self._busy[driver] = _Assignment(goal, threads)
            self._is_description_asked = True
            driver.begin(segment)

    def _segment(self, goal: Goal) -> Segment:
        chain = goal.chain
        start = None if chain.has_checkpoint else goal.start()
        files = (chain.checkpoint_file, f"{chain.checkpoint_file}.new", chain.draws_file)
        return Segment(goal.settings, start, *files, goal.until, goal.most_gradients, _SEGMENT_SECONDS)

    def _wait(self, *, may_add_process: bool) -> None:
        poll = select.poll()
        for driver in self._busy:
            driver.register(poll)
        is_undecided = may_add_process and not self._is_worth_processes
        poll.poll(1000 * (_WORTH_A_PROCESS_SECONDS if is_undecided else TICK_SECONDS))

    def _take(self, driver: Driver, event: Event, waiting: deque[Goal]) -> None:
        if driver not in self._busy:
            raise damaged("a chain reported more than it was asked for")
        goal = self._busy[driver].goal
        chain = goal.chain
        if isinstance(event, Described):
            self.is_described = True
            self._turn_ends = self._began + max(_TURN_SECONDS, _TURN_PER_START * (time.monotonic() - self._began))
        elif isinstance(event, Advanced):
            self._record(goal, event)
            self._has_advanced = True
            del self._busy[driver]
            driver.active_at = time.monotonic()
            self._idle.append(driver)
            if not goal.is_met:
                waiting.append(goal)  # Chains that take turns end together, and leave no slot idle.
        else:
            raise failures.explain_event(chain.number, event, self._workspace.resources.settings)

    def _record(self, goal: Goal, event: Advanced) -> None:
        chain = goal.chain
        if not chain.iteration <= event.iteration <= max(goal.until, chain.iteration):
            raise damaged(f"chain {chain.number} reported an iteration that it was not asked for")
        checkpoint = self._folder / chain.checkpoint_file
        checkpoint.unlink(missing_ok=True)  # ext4 sends a file to the disk at once if it is renamed over another.
        try:
            (self._folder / f"{chain.checkpoint_file}.new").rename(checkpoint)
        except FileNotFoundError:
            raise damaged(f"chain {chain.number} left no checkpoint") from None
        draws = self._folder / chain.draws_file
        chain.record(event, draws.stat().st_size if draws.exists() else 0)
        self._logs[chain.number - 1].note_progress(event.iteration, goal.settings.sampler.warmup)

    def _stop_idle(self, seconds: float) -> None:
        for driver in [each for each in self._idle if time.monotonic() - each.active_at >= seconds]:
            self._idle.remove(driver)
            driver.stop()
