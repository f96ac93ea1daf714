"""One attempt at a job, from claiming it to recording how it ended."""

from collections.abc import Callable
from contextlib import closing

from stanserve_core import artifacts, logs
from stanserve_core.jobs.attempts import Attempt
from stanserve_core.jobs.records import Outcome, Record
from stanserve_core.problems import Problem, StanserveError
from stanserve_core.stan.confinement import Killed
from stanserve_worker.publisher import Publisher
from stanserve_worker.runner import Equipment, JobRunner
from stanserve_worker.watch import Interrupted, Shutdown, Unwanted, Watch, persist


def run_attempt(
    equipment: Equipment, attempt: Attempt, shutdown: Shutdown, defer: Callable[[Callable[[], None]], None]
) -> None:
    """Does the work that needs a slot, and defers what then only waits for the store and for Redis.

    Either part raises Interrupted if Redis stays away past a shutdown; the job's lease then brings it back.
    """
    if record := persist(attempt.claim, shutdown.check):
        logs.info("job.started", job=attempt.id, attempt=record.job.attempt)
        claimed = _Claimed(equipment, attempt, record, shutdown)
        if outcome := claimed.work():
            defer(lambda: claimed.conclude(outcome))


class _Claimed:
    def __init__(self, equipment: Equipment, attempt: Attempt, record: Record, shutdown: Shutdown) -> None:
        self._attempt = attempt
        self._shutdown = shutdown
        self._watch = Watch(attempt, equipment.slots, shutdown)
        self._publisher = Publisher(equipment.store, record.results, self._watch)
        self._runner = JobRunner(equipment, attempt, record, self._watch, self._publisher)

    def work(self) -> Outcome | None:
        """None if the attempt has ended without a result."""
        try:
            return self._runner.run()
        except Exception as error:
            with closing(self._watch):
                self._give_up(error)
            return None

    def conclude(self, outcome: Outcome) -> None:
        with closing(self._watch):
            try:
                self._runner.publish()
            except Exception as error:
                self._give_up(error)
            else:
                self._finish(outcome)

    def _give_up(self, error: Exception) -> None:
        attempt = self._attempt
        self._publisher.withdraw(None if isinstance(error, Interrupted) else self._runner.logs())
        if isinstance(error, Interrupted):
            persist(attempt.hand_back, self._shutdown.check)
            logs.info("job.handed_back", job=attempt.id)
        elif isinstance(error, Killed):
            persist(attempt.lose, self._shutdown.check)
            logs.warning("job.lost", job=attempt.id, signal=str(error))
        else:
            self._finish(Outcome(error=_problem(error, attempt)))

    def _finish(self, outcome: Outcome) -> None:
        attempt, runner = self._attempt, self._runner
        status = persist(lambda: attempt.finish(outcome, self._watch.progress, runner.seconds), self._shutdown.check)
        if status is None or (status == "canceled" and outcome.error is None):
            self._publisher.withdraw(runner.logs() if status else None)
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
