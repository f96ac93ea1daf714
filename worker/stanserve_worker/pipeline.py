"""A job's path through a worker, from its stored input to its results."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from stanserve_common.problems import StanserveError
from stanserve_core import host, scratch
from stanserve_core.jobs import inputs, migration, own_fit
from stanserve_core.jobs.leases import Attempt
from stanserve_core.jobs.records import BUILD, Outcome, Record
from stanserve_core.results import parquet_parts
from stanserve_core.results.fits import Fit
from stanserve_core.sources import source_of
from stanserve_modelling.cores import Cores
from stanserve_modelling.diagnostics.sensitivity import prior_warnings
from stanserve_worker.building.executables import Executable
from stanserve_worker.chains.checkpoints import CheckpointStore
from stanserve_worker.methods import run_method
from stanserve_worker.methods.computing import with_computed
from stanserve_worker.preparation import Prepared, prepare
from stanserve_worker.publisher import Publisher
from stanserve_worker.resources import WorkerResources
from stanserve_worker.spare_slots import SpareSlots
from stanserve_worker.watch import Watch
from stanserve_worker.workspace import Result, Workspace

_LARGE_INPUT = 2**22


@dataclass(frozen=True)
class Claim:
    """A job that an attempt has claimed, with the attempt's means of reporting on it."""

    record: Record
    attempt: Attempt
    watch: Watch
    publisher: Publisher
    seconds: dict[str, float] = field(default_factory=dict)  # For the service's metrics.


def run_job(resources: WorkerResources, claim: Claim) -> Outcome:
    """Do all the work that needs a slot. The publisher then holds the results that are still to be stored."""
    record, watch = claim.record, claim.watch
    with ExitStack() as cleanup:
        cores = SpareSlots(resources.slots, watch, cleanup)
        task, data = watch.retry_until_reachable(lambda: inputs.load(resources.store, record))
        task.fit = task.fit or own_fit.fit_in(data)
        executable = _executable(resources, claim, task, cores, cleanup)
        if record.job.method == BUILD:
            return Outcome()
        watch.start_clock(record.job.timeout, record.spent)
        folder = cleanup.enter_context(scratch.folder(resources.settings.scratch_dir))
        retry = watch.retry_until_reachable
        named = retry(lambda: migration.named_fit(task.fit, record, claim.attempt.ledger))
        checkpoints = CheckpointStore(resources.store, claim.attempt, record, watch, executable.build)
        given = prepare(resources, record, task, data, watch, checkpoints, folder)
        is_large = sum(map(len, data.values())) > _LARGE_INPUT
        del data
        if is_large:  # The chains need the memory now.
            host.release_memory()
        workspace = Workspace(
            record.job,
            record.owner,
            task,
            given.naming,
            given.digest,
            given.computer,
            Fit(resources.store, named, retry) if named else None,
            executable,
            folder,
            resources,
            cores,
            watch,
            claim.publisher,
            checkpoints,
            given.has_one_mode,
        )
        result = _assessed(workspace, run_method(workspace), given)
        outcome = _publish(workspace, result, given)
        claim.seconds["run"] = watch.spent
        return outcome


def _assessed(workspace: Workspace, result: Result, given: Prepared) -> Result:
    """Add what any method's result is told, beyond its own verdict."""
    summary, stated = result.summary, given.stated
    summary.warnings[:0] = [notice for notice in given.warnings if notice not in workspace.job.warnings]
    if stated.priors and workspace.job.method == "sample" and result.draws:
        outputs = stated.outputs(workspace.task.model)
        summary.warnings += prior_warnings(result.draws, stated.priors, outputs, workspace.cores)
    return with_computed(workspace, result)


def _executable(
    resources: WorkerResources, claim: Claim, task: inputs.Task, cores: Cores, cleanup: ExitStack
) -> Executable:
    if claim.record.job.fit and not source_of(claim.record.job).replays_program:
        return Executable(Path(), "", None)
    model, threads = task.model_to_run, task.options.get("threads_per_chain", 1) > 1

    def mark_model(error: StanserveError | None) -> None:
        if model.submitted:
            with suppress(StanserveError):  # The next job for the model marks it, if Redis is away now.
                claim.attempt.mark_model(claim.record, error.problem if error else None)

    if model.submitted:
        resources.confinement.require_for_submitted_programs()
    if not resources.executables.path(model, threads=threads).exists():
        claim.watch.phase = "building"
    try:
        executable = cleanup.enter_context(
            resources.executables.use(model, cores, threads=threads, asked_at=claim.record.asked_at)
        )
    except StanserveError as error:
        mark_model(error)
        raise
    mark_model(None)
    if executable.seconds is not None:
        claim.seconds["build"] = executable.seconds
    return executable


def _publish(workspace: Workspace, result: Result, given: Prepared) -> Outcome:
    publisher, job, summary = workspace.publisher, workspace.job, result.summary
    if result.draws and job.keep_draws:
        publisher.add(parquet_parts.encode(result.draws, workspace.kept_variables(result.draws), workspace.cores))
        publisher.add(result.files.items())
    if workspace.task.needs_preparing:
        publisher.add([(inputs.PREPARED, (workspace.folder / inputs.PREPARED).read_bytes())])
    whole = summary.model_copy(update={"warnings": job.warnings + summary.warnings})
    publisher.add([(inputs.SUMMARY, whole.model_dump_json().encode())])
    return Outcome(
        warnings=summary.warnings, priors=given.priors, converged=summary.diagnostics.converged, options=result.options
    )
