"""One attempt at a job, from claiming it to recording how it ended."""

from stanserve_core import artifacts, logs
from stanserve_core.jobs.attempts import Attempt
from stanserve_core.jobs.records import Outcome
from stanserve_core.problems import Problem, StanserveError
from stanserve_core.stan.confinement import Killed
from stanserve_worker.publisher import Publisher
from stanserve_worker.runner import Equipment, JobRunner
from stanserve_worker.watch import Interrupted, Shutdown, Unwanted, Watch, persist


def run_attempt(equipment: Equipment, attempt: Attempt, shutdown: Shutdown) -> None:
    """Raises Interrupted if Redis stays away past a shutdown; the job's lease then brings it back."""
    record = persist(attempt.claim, shutdown.check)
    if record is None:
        return
    logs.info("job.started", job=attempt.id, attempt=record.job.attempt)
    with Watch(attempt, equipment.slots, shutdown) as watch:
        publisher = Publisher(equipment.store, record.results, watch)
        runner = JobRunner(equipment, attempt, record, watch, publisher)
        try:
            outcome = runner.run()
        except Interrupted:
            publisher.withdraw(None)
            persist(attempt.hand_back, shutdown.check)
            logs.info("job.handed_back", job=attempt.id)
            return
        except Killed as signal:
            publisher.withdraw(runner.logs())
            persist(attempt.lose, shutdown.check)
            logs.warning("job.lost", job=attempt.id, signal=str(signal))
            return
        except Exception as error:
            outcome = Outcome(error=_problem(error, attempt))
            publisher.withdraw(runner.logs())

        status = persist(lambda: attempt.finish(outcome, watch.progress, runner.seconds), shutdown.check)
        if status is None or (status == "canceled" and outcome.error is None):
            publisher.withdraw(runner.logs() if status else None)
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
