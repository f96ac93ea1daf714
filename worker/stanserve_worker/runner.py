"""Carries out one job: prepare, build, run its method, and hand the results to the publisher."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from stanserve_core import scratch
from stanserve_core.artifacts import ArtifactStore
from stanserve_core.cores import Cores
from stanserve_core.jobs import inputs
from stanserve_core.jobs.attempts import Attempt
from stanserve_core.jobs.records import BUILD, Outcome, Progress, Record
from stanserve_core.jobs.store import JobStore
from stanserve_core.methods import METHODS
from stanserve_core.methods.base import Command, Output
from stanserve_core.problems import StanserveError
from stanserve_core.results import stored
from stanserve_core.results.draws import Draws
from stanserve_core.results.fits import Fit
from stanserve_core.results.layout import Variable
from stanserve_core.stan import data as stan_data
from stanserve_core.stan.confinement import Confinement
from stanserve_core.stan.executables import Executables
from stanserve_worker import failures, output
from stanserve_worker.chain import Chain, Launch
from stanserve_worker.cores import JobCores
from stanserve_worker.publisher import Publisher
from stanserve_worker.slots import Slots
from stanserve_worker.supervision import run_chains
from stanserve_worker.watch import Watch


@dataclass(frozen=True)
class Equipment:
    """What a worker process brings to every job."""

    confinement: Confinement
    executables: Executables
    store: ArtifactStore
    slots: Slots


class JobRunner:
    """The worker's side of `stanserve_core.methods.base.Runner`."""

    def __init__(
        self, equipment: Equipment, attempt: Attempt, record: Record, watch: Watch, publisher: Publisher
    ) -> None:
        self.job = record.job
        self.seconds: dict[str, float] = {}
        self._equipment = equipment
        self._settings = equipment.confinement.settings
        self._attempt = attempt
        self._record = record
        self._watch = watch
        self._publisher = publisher
        self._resources = ExitStack()
        self._chains: list[Chain] = []
        self.cores: Cores = JobCores(equipment.slots, watch, self._resources)

    def run(self) -> Outcome:
        with self._resources:
            task, data = self._watch.persist(lambda: inputs.load(self._equipment.store, self._record))
            self.model = task.rewritten or task.model
            executable = self._build()
            if self.job.method == BUILD:
                return Outcome()

            self._started = time.monotonic()
            self._watch.start_clock(self.job.timeout)
            self._prepare(executable, data)
            del data
            summary = METHODS[self.job.method].model_construct(**task.options).run(self)
            summary.warnings = self.job.warnings + summary.warnings
            self._publisher.add([(inputs.SUMMARY, summary.model_dump_json().encode())])
            found = summary.warnings[len(self.job.warnings) :]
            return Outcome(warnings=found, converged=summary.diagnostics.converged)

    def publish(self) -> None:
        """After `run`. When this returns, all the job's results are in the store."""
        if self.job.method != BUILD:
            self._publisher.complete(self.logs())
            self.seconds["run"] = time.monotonic() - self._started

    def _build(self) -> Path:
        executables = self._equipment.executables
        if self.model.submitted:
            self._equipment.confinement.require_for_submitted_programs()
        if not executables.has(self.model):
            self._watch.phase = "building"
        try:
            executable, seconds = self._resources.enter_context(executables.use(self.model, self.cores))
        except StanserveError as error:
            self._mark_model(error)
            raise
        self._mark_model(None)
        if seconds is not None:
            self.seconds["build"] = seconds
        return executable

    def _mark_model(self, error: StanserveError | None) -> None:
        if self.model.submitted:
            with suppress(StanserveError):  # The next job for the model marks it, if Redis is away now.
                self._attempt.mark_model(self._record, error.problem if error else None)

    def _prepare(self, executable: Path, data: stan_data.Data) -> None:
        self.folder = self._resources.enter_context(scratch.folder(self._settings.scratch_dir))
        switches = {f"with_{name}": b"%d" % (name in (self.job.variables or ())) for name in self.model.on_demand}
        path = self.folder / "data.json"
        path.write_bytes(stan_data.to_cmdstan_json(self.model, data | switches))
        self._launch = Launch(self._equipment.confinement, executable, path, self.job.seed, self.job.timeout)

    def open_fit(self) -> Fit:
        def opened() -> Fit:
            jobs = JobStore(self._attempt.ledger, self._record.owner, 0)
            return Fit(self._equipment.store, jobs.job(self.job.fit or ""), self._watch.persist)

        return self._watch.persist(opened)

    def attach(self, name: str, content: bytes) -> None:
        if self.job.keep_draws:
            self._publisher.add([(name, content)])

    def execute(self, commands: Sequence[Command]) -> list[Output]:
        chains = [
            Chain(self._launch, number, command, self.folder / str(len(self._chains) + number))
            for number, command in enumerate(commands, 1)
        ]
        self._chains += chains
        self._watch.phase = "sampling"
        sized = False

        def report() -> None:
            each = [chain.progress() for chain in chains]
            fraction = sum(chain.iteration for chain in each) / sum(chain.iterations for chain in each)
            self._watch.progress = Progress(fraction=fraction, chains=each)

        def guard() -> None:
            nonlocal sized
            sized = sized or output.require_room(chains[0].folder, self.model, commands, self._settings)
            if sum(chain.written() for chain in chains) > self._settings.max_output:
                raise failures.output_limit(self._settings)
            # Stop short of a full disk, which Redis could not survive.
            self._equipment.store.require_room(0.25)

        def tick() -> None:
            report()
            self.cores.tick()
            guard()
            self._publisher.show_logs(sum(chain.log.size for chain in self._chains), self.logs)

        outputs = run_chains(chains, self._equipment.slots, tick)
        report()
        guard()
        self._watch.phase = "summarising"
        return outputs

    def declared(self, finished: Output, /) -> list[Variable]:
        return output.read_variables(finished.folder, self.model)

    def collect(self, outputs: Sequence[Output], draws: int, warmup: int = 0) -> Draws:
        return output.read_draws(outputs, self.model, draws, warmup, self._settings.chain_memory, self.cores)

    def keep(self, draws: Draws) -> list[Variable]:
        chosen = self.job.variables
        if chosen is None:
            chosen = [name for name in self.model.signature.outputs if name not in self.model.on_demand]
        wanted = set(chosen)
        kept = [v for v in draws.layout.variables if v.role == "statistic" or v.name in wanted]
        if self.job.keep_draws:
            self._publisher.add(stored.encode(draws, kept, self.cores))
        return kept

    def logs(self) -> str:
        spoken = [chain for chain in self._chains if chain.log.size]
        return "".join(f"=== chain {chain.number} ===\n{chain.log.text()}" for chain in spoken)
