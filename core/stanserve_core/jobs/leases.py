"""A worker's side of the job record: claiming a job, showing life, and ending the attempt."""

from dataclasses import dataclass

from stanserve_common.jobs import Phase, Progress, Status
from stanserve_common.problems import Problem, StanserveError
from stanserve_core.jobs import metrics
from stanserve_core.jobs.ledger import Ledger, job_record
from stanserve_core.jobs.records import Outcome, Record
from stanserve_core.store.artifacts import account_full
from stanserve_core.toolchain.paths import STAN_VERSION

# With a sweep every second, lost work is back in the queue within 9 s.
_LEASE_MS = 8000
# Sweeps further apart than this mean that Redis was away; it is also how long workers get to return.
_GAP_MS = 4000
_MAX_LOST = 3
_LOST = Outcome(
    error=StanserveError(
        "worker_lost",
        f"The job was lost {_MAX_LOST} times without progress: its worker or one of its processes was killed. "
        "The operator should check whether the hosts are short of memory.",
    ).problem
).model_dump_json()
# After these, a retry can go on from the job's checkpoint.
_PASSING_FAULTS = ("timeout", "unavailable")


def sweep(ledger: Ledger) -> list[str]:
    """Queue again, or fail, the jobs whose workers have gone silent."""
    return list(ledger.call("sweep", gap=_GAP_MS, max_lost=_MAX_LOST, outcome=_LOST))


@dataclass(frozen=True)
class Orders:
    """What a running attempt is told."""

    is_wanted: bool = True
    should_pause: bool = False
    slots: int | None = None  # The most that it may use, if its account has a limit.


@dataclass(frozen=True)
class Cost:
    core_seconds: float
    stored: int
    seconds: dict[str, float]  # Of its build and its run, for the service's metrics.


@dataclass(frozen=True)
class Attempt:
    """Every call can be repeated safely, and none has any effect once the attempt is not current."""

    ledger: Ledger
    id: str
    token: str

    def return_ticket(self) -> None:
        self.ledger.call("return_ticket", id=self.id)

    def claim(self) -> Record | None:
        fields = self.ledger.call("claim", id=self.id, token=self.token, lease=_LEASE_MS, stan_version=STAN_VERSION)
        return job_record(fields) if fields else None

    def beat(self, news: tuple[Phase, Progress] | None, core_seconds: float, *, may_pause: bool) -> Orders:
        told = {"phase": news[0], "progress": news[1].model_dump_json()} if news else {}
        reply = self.ledger.call(
            "beat",
            id=self.id,
            token=self.token,
            lease=_LEASE_MS,
            core_seconds=core_seconds,
            may_pause=may_pause,
            **told,
        )
        return Orders(**reply) if reply else Orders(is_wanted=False)

    def announce_checkpoint(self, size: int) -> bool:
        """Count bytes that are about to be stored, and return whether the attempt is still current.

        Raises if the account has no room for them. A repeated call counts them twice, until the next `save`.
        """
        reply = self.ledger.call("announce_checkpoint", id=self.id, token=self.token, bytes=size)
        if reply and not reply["fits"]:
            raise account_full()
        return bool(reply)

    def save(self, manifest: str, spent: float, size: int) -> bool:
        """Make a stored checkpoint the job's, and return whether the attempt is still current."""
        return bool(self.ledger.call("save", id=self.id, token=self.token, manifest=manifest, spent=spent, bytes=size))

    def mark_model(self, record: Record, error: Problem | None) -> None:
        failure = error and error.model_dump_json()
        self.ledger.call("mark_model", owner=record.owner, id=record.job.model_id, error=failure)

    def finish(self, outcome: Outcome, progress: Progress, cost: Cost) -> Status | None:
        """Return the job's status, or None if the job has been deleted or has passed to another attempt.

        It is still `running` if its account has no room for the results.
        """
        status: Status | None = self.ledger.call(
            "finish",
            id=self.id,
            token=self.token,
            status="failed" if outcome.error else "succeeded",
            outcome=outcome.model_dump_json(),
            not_converged=outcome.converged is False,
            progress=progress.model_dump_json(),
            core_seconds=cost.core_seconds,
            stored=cost.stored,
            metrics=metrics.increments(cost.seconds, outcome.error),
            keep_checkpoint=outcome.error is not None and outcome.error.code in _PASSING_FAULTS,
        )
        return status

    def abandon(self, record: Record) -> None:
        """Have the janitor remove what this attempt wrote and no record names."""
        self.ledger.call("abandon", id=self.id, token=self.token, home=record.home)

    def pause(self, progress: Progress, core_seconds: float, stored: int = 0) -> None:
        told = {"progress": progress.model_dump_json(), "core_seconds": core_seconds, "stored": stored}
        self.ledger.call("pause", id=self.id, token=self.token, **told)

    def hand_back(self) -> None:
        self.ledger.call("hand_back", id=self.id, token=self.token)

    def lose(self) -> None:
        self.ledger.call("lose", id=self.id, token=self.token, max_lost=_MAX_LOST, outcome=_LOST)
