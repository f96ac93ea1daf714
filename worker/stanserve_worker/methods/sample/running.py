"""Runs the chains of a sampling job's current try, and keeps its progress and its checkpoint up to date."""

import functools
import shutil
from collections.abc import Iterator
from typing import Any

from stanserve_common.jobs import ChainProgress, Progress
from stanserve_common.problems import StanserveError
from stanserve_common.summary import Try
from stanserve_core.options.metrics import OWN_METRICS
from stanserve_core.options.sample import SampleOptions
from stanserve_modelling.diagnostics.verdict import Verdict
from stanserve_modelling.diagnostics.visits import Visits
from stanserve_worker.chains import slabs
from stanserve_worker.chains.checkpoints import LocalFile, Snapshot
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.chains.output import Reader, damaged
from stanserve_worker.chains.state import Chain
from stanserve_worker.methods.sample import beginning, plan, tries, warmup
from stanserve_worker.methods.sample.state import Remedy
from stanserve_worker.processes.scheduler import NO_LIMIT, Goal, Scheduler
from stanserve_worker.processes.search import Search, Searched
from stanserve_worker.workspace import DATA_FILE, Workspace


class OutOfEffort(Exception):
    """A later try has spent the gradients that were left for it."""


class Sampling:
    """Every step can be repeated after a restart, and then does only what the state does not show as done."""

    def __init__(self, options: SampleOptions, workspace: Workspace) -> None:
        self.workspace = workspace
        self.folder = workspace.folder / "chains"
        self.folder.mkdir()
        self.state = beginning.first_state(options, workspace, self.folder)
        data_bytes = (workspace.folder / DATA_FILE).stat().st_size
        self._requested = plan.with_swings_decided(options, workspace.task.left_out, data_bytes)
        self._logs = [ChainLog(number + 1, workspace.resources.settings.max_log) for number in range(options.chains)]
        for log, text in zip(self._logs, self.state.logs, strict=False):
            log.feed(text.encode())
        workspace.publisher.chain_logs += self._logs
        self._scheduler = Scheduler(workspace, self.folder, self._logs, options.threads_per_chain)
        self._is_sized = False

    def close(self) -> None:
        self._scheduler.close()
        self.workspace.checkpoints.settle()

    @property
    def options(self) -> SampleOptions:
        """The options of the current try."""
        changes = self.state.current.changes
        return self._changed(changes) if changes else self._requested

    def _changed(self, changes: dict[str, Any]) -> SampleOptions:
        """A try that needs smaller steps, or Stan's warmup, is not of a posterior that is nearly normal."""
        is_hard = "metric" in changes or ("adapt_delta" in changes and "swings" in self.workspace.task.left_out)
        return self._requested.model_copy(update=changes | ({"swings": None} if is_hard else {}))

    @functools.cached_property
    def reader(self) -> Reader:
        return self.workspace.reader(self.folder)

    def warm_up(self) -> None:
        """Take the chains through the checks of our own warmup, until its length is known."""
        current = self.state.current
        checks = warmup.checks(self.options.iter_warmup) if self.options.has_own_warmup else []
        for iteration, length in checks[current.checks_passed :]:
            self._advance(iteration)
            while self._restart_stranded():
                self._advance(iteration)
            windows = [chain.report.window for chain in current.chains if chain.report and chain.report.window]
            current.checks_passed += 1
            if current.warmup is None and (length == warmup.LENGTHS[-1] or warmup.has_settled(windows)):
                current.warmup, current.checks_passed = length, len(checks)
                self._thin_if_slow(warmup.thinning(windows))
                return

    def draw(self) -> None:
        current = self.state.current
        self._advance((current.warmup or 0) + current.length)

    def search(self, request: Search, seconds: float) -> Searched | None:
        return self._scheduler.search(request, seconds, self._tick)

    def has_room_for(self, length: int) -> bool:
        try:
            self.reader.require_room(self._rows(length))
        except StanserveError:
            return False
        return True

    def try_again(self, history: list[Try], remedy: Remedy, verdict: Verdict, visits: Visits) -> None:
        """Make the current try the previous one, and set up the next."""
        ended, starts_over = self.state.current, tries.starts_over(remedy.changes)
        changes = remedy.changes if starts_over else ended.changes | remedy.changes
        options = self._changed(changes)
        following = beginning.new_try(options)
        if "thin" in remedy.changes and options.metric in OWN_METRICS:
            following.chains = [self._thinned(chain, options.thin // self.options.thin) for chain in ended.chains]
            following.warmup, following.checks_passed = ended.warmup, ended.checks_passed
            following.other_gradients = -sum(chain.gradients for chain in ended.chains)
        following.number, following.remedy, following.changes = ended.number + 1, remedy, changes
        following.budget = None if starts_over else tries.remaining_gradients(options, history)
        following.follows_divergences = ended.follows_divergences or bool(verdict.diagnostics.divergences)
        following.divergent_region, following.older_regions = verdict.divergent_region, ended.divergent_regions
        for chain in self.state.previous.chains if self.state.previous else ():
            self._remove_files(chain)
        self.state.current, self.state.previous, self.state.history = following, ended, history
        self.state.visits.append(visits)
        for log in self._logs:
            log.note(f"Try {following.number}. {remedy.reason}")

    def save_last(self) -> None:
        self._scheduler.close()
        self.show_progress()
        self.workspace.checkpoints.save_last(self._snapshot())

    def _advance(self, until: int) -> None:
        current, options, workspace = self.state.current, self.options, self.workspace
        workspace.watch.phase = "sampling"
        is_step_free = "adapt_delta" in workspace.task.left_out and "adapt_delta" not in current.changes
        while True:
            current.limits = current.limits or self._limits(until)
            goals = [
                Goal(
                    chain,
                    plan.chain_settings(
                        options, workspace.job.seed, chain, current.warmup, may_lengthen_step=is_step_free
                    ),
                    functools.partial(plan.chain_start, options, workspace.model, chain, self.folder),
                    until,
                    limit,
                )
                for chain, limit in zip(current.chains, current.limits, strict=True)
            ]
            self._scheduler.advance(goals, self._tick)
            current.limits = None
            if all(chain.iteration >= until for chain in current.chains):
                return

    def _limits(self, until: int) -> list[int]:
        """Share what is left of the budget among the chains that have further to go."""
        current = self.state.current
        unfinished = sum(chain.iteration < until for chain in current.chains)
        if current.budget is None or not unfinished:
            return [NO_LIMIT] * len(current.chains)
        # A chain ends the iteration in which it reaches its limit.
        overshoot = min(2 ** (self.options.max_treedepth or 10), current.budget // (8 * len(current.chains)))
        share = (current.budget - current.gradients) // unfinished - overshoot
        if share <= 0:
            raise OutOfEffort
        return [chain.gradients + share for chain in current.chains]

    def _restart_stranded(self) -> bool:
        """Put a new chain in the place of each that is stranded, and return whether there was any."""
        current = self.state.current
        windows = [chain.report.window for chain in current.chains if chain.report and chain.report.window]
        if len(windows) < len(current.chains):
            return False
        parameters = sum(variable.degrees_of_freedom for variable in self.reader.declared)
        chains = [current.chains[place] for place in warmup.stranded(windows, parameters)]
        chains = [chain for chain in chains if chain.restarts < warmup.MOST_RESTARTS]
        for chain in chains:
            self._remove_files(chain)
            self._logs[chain.number - 1].note("The chain was stranded far below the others, and starts again.")
            current.other_gradients += chain.gradients
            current.chains[chain.number - 1] = Chain(number=chain.number, restarts=chain.restarts + 1)
        return bool(chains)

    def _thin_if_slow(self, factor: int) -> None:
        current, options = self.state.current, self.options
        if factor == 1 or options.thin > 1 or not tries.may_lengthen(options, self.workspace.task.left_out):
            return
        thinned = [self._thinned(chain, factor) for chain in current.chains]
        for chain in current.chains:
            self._remove_files(chain)
        changes = {"iter_sampling": options.iter_sampling * factor, "thin": factor}
        current.chains, current.changes, current.length = thinned, current.changes | changes, changes["iter_sampling"]

    def _thinned(self, chain: Chain, factor: int) -> Chain:
        """Return a copy of a chain that has kept only one in so many of its rows."""
        current, copy = self.state.current, Chain(**chain.model_dump(exclude={"name"}))
        warmed = min(chain.iteration, current.warmup or 0)
        draws, saved_warmup = self.options.saved_rows(warmed, chain.iteration - warmed)
        if chain.size:
            source = self.reader.slab_file(self.folder / chain.draws_file, saved_warmup + draws, chain.number)
            copy.size = slabs.thin(source, self.folder / copy.draws_file, saved_warmup, factor)
        shutil.copyfile(self.folder / chain.checkpoint_file, self.folder / copy.checkpoint_file)
        return copy

    def _remove_files(self, chain: Chain) -> None:
        for name in (chain.draws_file, chain.checkpoint_file):
            (self.folder / name).unlink(missing_ok=True)

    def _rows(self, length: int) -> int:
        return self.options.chains * sum(self.options.saved_rows(self.state.current.warmup or 0, length))

    def _tick(self) -> None:
        workspace, previous = self.workspace, self.state.previous
        self.show_progress()
        workspace.cores.tick()
        if self._scheduler.is_described and not self._is_sized:
            self._is_sized = True
            self.reader.require_room(self._rows(self.state.current.length))
        workspace.check_output([self.folder], exempt=sum(chain.size for chain in previous.chains) if previous else 0)
        workspace.publisher.show_logs()
        workspace.checkpoints.save_if_due(self._snapshot)

    def show_progress(self) -> None:
        current = self.state.current
        iter_warmup = warmup.LENGTHS[current.checks_passed] if current.warmup is None else current.warmup
        each = []
        for chain in current.chains:
            each.append(
                ChainProgress(chain=chain.number, iteration=chain.iteration, iterations=iter_warmup + current.length)
            )
            if chain.iteration >= each[-1].iterations:
                each[-1].phase = "done"
            elif chain.iteration or self._scheduler.is_running(chain):
                each[-1].phase = "warmup" if chain.iteration < iter_warmup else "sampling"
        self.workspace.watch.progress = Progress.of(each, current.number, current.remedy.reason)

    def _snapshot(self) -> Snapshot:
        state = self.state.model_copy(update={"logs": [log.text() for log in self._logs]})
        work = sum(each.gradients for each in state.history) + state.current.gradients
        work += sum(chain.iteration for chain in state.current.chains)
        return Snapshot(state.model_dump_json(), list(self._files()), work)

    def _files(self) -> Iterator[LocalFile]:
        try:
            for chain in self.state.chains:
                if chain.size:
                    yield LocalFile(self.folder / chain.draws_file, chain.size)
                if chain.has_checkpoint:
                    path = self.folder / chain.checkpoint_file
                    yield LocalFile(path, path.stat().st_size, chain.iteration)
        except FileNotFoundError:
            raise damaged("a chain's checkpoint has gone") from None
