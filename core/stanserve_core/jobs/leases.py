"""A worker's side of the job record: claiming a job, showing life, and ending the attempt."""

from dataclasses import dataclass

from stanserve.shared.jobs import Phase, Progress, Status
from stanserve.shared.problems import Problem, StanserveError
from stanserve_core.jobs import metrics
from stanserve_core.jobs.ledger import Ledger, job_record
from stanserve_core.jobs.records import Outcome, Record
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


def sweep(ledger: Ledger) -> list[str]:
    """Queue again, or fail, the jobs whose workers have gone silent."""
    return list(ledger.call("sweep", gap=_GAP_MS, max_lost=_MAX_LOST, outcome=_LOST))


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

    def beat(self, news: tuple[Phase, Progress] | None) -> bool:
        """Whether the attempt is still wanted."""
        phase, progress = (news[0], news[1].model_dump_json()) if news else (None, None)
        return bool(
            self.ledger.call("beat", id=self.id, token=self.token, lease=_LEASE_MS, phase=phase, progress=progress)
        )

    def save(self, manifest: str, spent: float) -> bool:
        """Make a stored checkpoint the job's, and return whether the attempt is still current."""
        return bool(self.ledger.call("save", id=self.id, token=self.token, manifest=manifest, spent=spent))

    def mark_model(self, record: Record, error: Problem | None) -> None:
        failure = error and error.model_dump_json()
        self.ledger.call("mark_model", owner=record.owner, id=record.job.model_id, error=failure)

    def finish(self, outcome: Outcome, progress: Progress, seconds: dict[str, float]) -> Status | None:
        """The job's status, or None if the job has been deleted or has passed to another attempt."""
        status: Status | None = self.ledger.call(
            "finish",
            id=self.id,
            token=self.token,
            status="failed" if outcome.error else "succeeded",
            outcome=outcome.model_dump_json(),
            progress=progress.model_dump_json(),
            metrics=metrics.increments(seconds, outcome.error),
            # With more time, a retry can go on from it.
            keep_checkpoint=outcome.error is not None and outcome.error.code == "timeout",
        )
        return status

    def hand_back(self) -> None:
        self.ledger.call("hand_back", id=self.id, token=self.token)

    def lose(self) -> None:
        self.ledger.call("lose", id=self.id, token=self.token, max_lost=_MAX_LOST, outcome=_LOST)
