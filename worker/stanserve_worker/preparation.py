"""A job's `preparing` phase, in which its source turns the request into Stan data."""

import hashlib
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from stanserve_common.problems import Notice, StanserveError
from stanserve_core.jobs import inputs
from stanserve_core.jobs.records import Record
from stanserve_core.locks import Lock
from stanserve_core.sources import source_of
from stanserve_core.sources.base import Computer, Preparation
from stanserve_modelling.diagnostics.missed_modes import ONE_MODE
from stanserve_modelling.diagnostics.stated_priors import StatedPriors
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.data import Completed, Data
from stanserve_modelling.shipped import with_starts
from stanserve_worker.chains.checkpoints import CheckpointStore
from stanserve_worker.chains.tuples import data_file
from stanserve_worker.resources import WorkerResources
from stanserve_worker.watch import Paused, Watch
from stanserve_worker.workspace import DATA_FILE

# A little above the most that was measured, on designs of 1 to 1,000 columns, with groups, smooths or neither.
_BYTES_A_ROW, _BYTES_A_CELL = 250, 120
# A preparation that has taken this long can be asked to make room for another account's job.
_LONG_SECONDS = 0.25
_NOTES = ".notes"
_Notes = TypeAdapter(tuple[dict[str, str], list[Notice]])


@dataclass(frozen=True)
class Prepared:
    """What is still needed of a job's data once that has been written for Stan."""

    naming: Naming
    stated: StatedPriors
    digest: bytes
    computer: Computer | None
    priors: dict[str, str]
    warnings: list[Notice]
    has_one_mode: bool


def prepare(
    resources: WorkerResources,
    record: Record,
    task: inputs.Task,
    data: Data,
    watch: Watch,
    checkpoints: CheckpointStore,
    folder: Path,
) -> Prepared:
    """Write the job's data into its folder, and settle what its task says about that data."""
    job, added = record.job, Completed({}, {}, [])
    if task.needs_preparing:
        watch.phase = "preparing"
        # Another processor could round the data differently, and chains must go on with what they began with.
        if content := checkpoints.carried(inputs.PREPARED):
            lines = inputs.decode_data(content)
            added = Completed(lines, *_Notes.validate_json(lines[_NOTES]))
        else:
            added = _ask_source(resources, record, task, data, watch)
            content = inputs.encode_data(added.data | {_NOTES: _Notes.dump_json((added.priors, added.warnings))})
        (folder / inputs.PREPARED).write_bytes(content)
        del content
        checkpoints.carry(folder / inputs.PREPARED)
        data = data | added.data
    source = source_of(job)
    if is_replayed := source.replays_program or not job.fit:
        (folder / DATA_FILE).write_bytes(data_file(task.model_to_run, data, job.variables))
    if "inits" in task.options:
        task.options["inits"] = with_starts(task.options["inits"], data, task.options.get("chains"))
    stated, kept = StatedPriors.of(data), job.variables
    if stated.priors and task.extends and kept is not None and not stated.outputs(task.model).issubset(kept):
        task.extends.results = None  # The fit lacks draws that the priors are judged by, so they are made again.
    digest = _digest(task, data) if job.fit and is_replayed else b""
    return Prepared(
        Naming.of(data), stated, digest, source.computer(job, data), added.priors, added.warnings, ONE_MODE in data
    )


def _digest(task: inputs.Task, data: Data) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(data.keys() & task.model.inputs.keys()):
        digest.update(b"%s=%s\n" % (name.encode(), data[name]))
    return digest.digest()


def _ask_source(resources: WorkerResources, record: Record, task: inputs.Task, data: Data, watch: Watch) -> Completed:
    began, settings = time.monotonic(), resources.settings
    precedence: Lock | None = None

    def tick() -> None:
        """A pause loses the work done, so one preparation on each host is never paused, and all of them end in turn."""
        nonlocal precedence
        watch.check()
        if watch.orders.should_pause:
            raise Paused
        if not precedence and time.monotonic() > began + _LONG_SECONDS:
            if precedence := Lock.take(settings.scratch_dir / "preparing.lock"):
                cleanup.enter_context(precedence)
            watch.may_pause = not precedence

    def require_size(rows: int, cells: int) -> None:
        if rows * _BYTES_A_ROW + cells * _BYTES_A_CELL > settings.chain_memory:
            detail = f"A design of {cells:,} values needs more memory than a slot has (STANSERVE_CHAIN_MEMORY)."
            raise StanserveError("too_large", f"{detail} Use fewer rows or terms.")

    def fitted() -> Data:
        fit = task.fit
        assert fit is not None
        return watch.retry_until_reachable(lambda: inputs.load(resources.store, fit))[1]

    with ExitStack() as cleanup:
        found = source_of(record.job, task.model).prepare(
            Preparation(record.job, task, data, fitted, tick, require_size)
        )
    watch.may_pause = False
    return found
