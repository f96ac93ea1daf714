"""One attempt at a job, from claiming it to recording how it ended."""

import time
from collections.abc import Callable
from contextlib import closing

from stanserve_common.problems import Problem, StanserveError
from stanserve_core import logs
from stanserve_core.jobs.leases import Attempt, Cost
from stanserve_core.jobs.records import BUILD, Outcome
from stanserve_core.store import artifacts
from stanserve_core.store.identity import StoreUnavailable
from stanserve_core.toolchain.confinement import Killed
from stanserve_worker.pipeline import Claim, run_job
from stanserve_worker.publisher import Publisher
from stanserve_worker.resources import WorkerResources
from stanserve_worker.watch import Interrupted, Paused, Shutdown, Unwanted, Watch, retry_until_reachable

# When every process is sent SIGTERM, a chain's may arrive this much before the worker's.
_SIGNAL_SPREAD_SECONDS = 0.5


def run_attempt(
    resources: WorkerResources, attempt: Attempt, shutdown: Shutdown, defer: Callable[[Callable[[], None]], None]
) -> None:
    """Do the work that needs a slot, and defer what then only waits for the store and for Redis.

    Either part raises Interrupted if Redis stays away past a shutdown. The job's lease then brings it back.
    """

    def keep_waiting() -> None:
        resources.show_progress()
        shutdown.check()

    record = retry_until_reachable(attempt.claim, keep_waiting)
    if record is None:
        return
    logs.info("job.started", job=attempt.id, attempt=record.job.attempt)
    watch = Watch(attempt, record, resources, shutdown)
    claim = Claim(record, attempt, watch, Publisher(resources.store, record, watch))
    try:
        outcome = run_job(resources, claim)
    except Exception as error:
        with closing(watch):
            _give_up(claim, shutdown, error)
    else:
        watch.leave_slots()
        defer(lambda: _conclude(claim, shutdown, outcome))


def _conclude(claim: Claim, shutdown: Shutdown, outcome: Outcome) -> None:
    with closing(claim.watch):
        try:
            if claim.record.job.method != BUILD:
                claim.publisher.complete()
        except Exception as error:
            _give_up(claim, shutdown, error)
        else:
            _finish(claim, shutdown, outcome)


def _give_up(claim: Claim, shutdown: Shutdown, error: Exception) -> None:
    attempt = claim.attempt
    if isinstance(error, Killed) and str(error) == "SIGTERM" and not shutdown.requested:
        time.sleep(_SIGNAL_SPREAD_SECONDS)
    is_shutdown = isinstance(error, Interrupted) or (isinstance(error, Killed) and shutdown.requested)
    # Another host may reach the store. One that takes small writes but never this job's is the job's problem.
    is_cut_off = isinstance(error, StoreUnavailable) and not claim.publisher.can_reach_store()
    claim.publisher.withdraw(keep_logs=not (is_shutdown or is_cut_off))
    if isinstance(error, Paused):
        told = (claim.watch.progress, claim.watch.core_seconds, claim.publisher.size)
        retry_until_reachable(lambda: attempt.pause(*told), shutdown.check_with_grace)
        logs.info("job.paused", job=attempt.id)
    elif is_shutdown or is_cut_off:
        retry_until_reachable(attempt.hand_back, shutdown.check_with_grace)
        logs.info("job.handed_back", job=attempt.id)
    elif isinstance(error, Killed):
        retry_until_reachable(attempt.lose, shutdown.check_with_grace)
        logs.warning("job.lost", job=attempt.id, signal=str(error))
    else:
        claim.seconds.pop("run", None)
        _finish(claim, shutdown, Outcome(error=_problem(error, attempt)))


def _finish(claim: Claim, shutdown: Shutdown, outcome: Outcome) -> None:
    attempt = claim.attempt
    cost = Cost(claim.watch.core_seconds, claim.publisher.size, claim.seconds)
    status = retry_until_reachable(
        lambda: attempt.finish(outcome, claim.watch.progress, cost), shutdown.check_with_grace
    )
    if status == "running":
        _give_up(claim, shutdown, artifacts.account_full())
        return
    if status == "canceled" and outcome.error is None:  # Only its logs are kept, and counted.
        _give_up(claim, shutdown, Unwanted())
        return
    if status is None:
        claim.publisher.withdraw(keep_logs=False)
    if status in (None, "canceled"):
        retry_until_reachable(lambda: attempt.abandon(claim.record), shutdown.check_with_grace)
    code = outcome.error.code if outcome.error and status == "failed" else None
    logs.info("job.ended", job=attempt.id, status=status, error=code)


def _problem(error: Exception, attempt: Attempt) -> Problem:
    if isinstance(error, StanserveError):
        return error.problem
    if isinstance(error, Unwanted):  # The record has moved on, so this is never shown.
        return StanserveError("internal", "The attempt was stopped.").problem
    if isinstance(error, MemoryError):
        detail = "There are too many draws or outputs to summarise in the memory allowed. Raise `thin`, or save less."
        return StanserveError("out_of_memory", detail).problem
    if isinstance(error, OSError) and artifacts.is_disk_full(error):
        return artifacts.disk_full().problem
    logs.exception("job.crashed", job=attempt.id)
    detail = f"The worker met a fault of its own. The operator's log has it under job {attempt.id}."
    return StanserveError("internal", detail).problem
