"""Figures for the whole deployment. They are kept in Redis, so that every API reports the same."""

from collections.abc import Mapping

from stanserve_common.problems import Problem
from stanserve_core.jobs.ledger import Ledger
from stanserve_core.jobs.records import WorkerInfo

BUCKETS = ("0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "60", "300", "1800", "10800", "+Inf")
# Workers report every second.
_WORKER_LEASE_MS = 5000


def increments(seconds: Mapping[str, float], error: Problem | None) -> dict[str, float]:
    added = {f"errors:{error.code}": 1.0} if error else {}
    for histogram, value in seconds.items():
        bucket = next(bound for bound in BUCKETS if value <= float(bound))
        added |= {f"{histogram}:{bucket}": 1, f"{histogram}:sum": value}
    return added


def read(ledger: Ledger) -> dict[str, float]:
    return {name: float(value) for name, value in ledger.call("metrics").items()}


def report_worker(ledger: Ledger, info: WorkerInfo, *, leaving: bool = False) -> None:
    lease = 0 if leaving else _WORKER_LEASE_MS
    ledger.call("report_worker", id=info.id, info=info.model_dump_json(), lease=lease)


def live_workers(ledger: Ledger) -> list[WorkerInfo]:
    return [WorkerInfo.model_validate_json(text) for text in ledger.call("workers")]
