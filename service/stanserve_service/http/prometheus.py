"""The deployment's figures in Prometheus's text format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from stanserve_common.jobs import ENDED
from stanserve_core.jobs.metrics import BUCKETS
from stanserve_core.jobs.records import WorkerInfo
from stanserve_service.accounts.usage import AccountUsage


@dataclass(frozen=True)
class OwnFigures:
    """What one API knows without Redis."""

    is_redis_up: bool
    is_accounts_file_ok: bool
    free_space: Mapping[str, int]
    transfers: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("stanserve_redis_up", "Whether this API reaches Redis.", self.is_redis_up)
        description = "0 while this API's accounts file is broken, and the last good one is in force."
        yield GaugeMetricFamily("stanserve_accounts_file_ok", description, self.is_accounts_file_ok)
        yield _gauges("disk_free_bytes", "Free space on this API's disks.", "disk", self.free_space)
        yield _gauges("transfers", "Requests that this API is serving.", "kind", self.transfers)


@dataclass(frozen=True)
class SharedFigures:
    """What Redis holds for the whole deployment."""

    figures: Mapping[str, float]
    workers: Sequence[WorkerInfo]
    accounts: Sequence[AccountUsage]

    def collect(self) -> Iterator[Metric]:
        figures, workers = self.figures, self.workers
        for name, description, value in (
            ("queue_depth", "Jobs waiting.", figures["queued"]),
            ("oldest_wait_seconds", "How long the oldest waiting job has waited.", figures["oldest_wait"]),
            ("jobs_running", "Jobs running.", figures["running"]),
            ("workers", "Worker hosts that are alive.", len(workers)),
            ("workers_unable", "Those that can take no jobs.", sum(bool(worker.problem) for worker in workers)),
            ("workers_unconfined", "Those that cannot confine.", sum(not worker.confined for worker in workers)),
            ("webhooks_owed", "Calls that are still to be delivered.", figures["webhooks_owed"]),
            ("slots", "Slots on all workers.", sum(worker.slots for worker in workers)),
            ("slots_in_use", "Slots that hold a job.", sum(worker.slots_in_use for worker in workers)),
        ):
            yield GaugeMetricFamily(f"stanserve_{name}", description, value)

        jobs = CounterMetricFamily("stanserve_jobs", "Jobs that have ended.", labels=["outcome"])
        for status in ENDED:
            jobs.add_metric([status], figures.get(f"jobs:{status}", 0))
        errors = CounterMetricFamily("stanserve_job_errors", "Jobs that have failed.", labels=["code"])
        for name, value in figures.items():
            if name.startswith("errors:"):
                errors.add_metric([name.removeprefix("errors:")], value)
        calls = CounterMetricFamily("stanserve_webhooks", "Calls delivered or given up.", labels=["outcome"])
        for outcome in ("delivered", "failed"):
            calls.add_metric([outcome], figures.get(f"webhooks:{outcome}", 0))
        yield from (jobs, errors, calls)
        lost = figures.get("lost_attempts", 0)
        yield CounterMetricFamily("stanserve_lost_attempts", "Attempts lost to a killed process.", lost)

        for name, description in (("build", "Time to build a model."), ("run", "Time to run a job that succeeded.")):
            counts = accumulate(figures.get(f"{name}:{bound}", 0) for bound in BUCKETS)
            buckets = list(zip(BUCKETS, counts, strict=True))
            yield HistogramMetricFamily(
                f"stanserve_{name}_seconds", description, buckets, figures.get(f"{name}:sum", 0)
            )

        yield from self._by_account()

    def _by_account(self) -> Iterator[Metric]:
        used = CounterMetricFamily("stanserve_account_core_seconds", "Time in slots.", labels=["account"])
        for each in self.accounts:
            used.add_metric([each.account], each.core_seconds)
        yield used
        for name, field, description in (
            ("storage_bytes", "storage", "Stored inputs, results, logs and checkpoints."),
            ("jobs_queued", "queued", "Jobs waiting."),
            ("jobs_running", "running", "Jobs running."),
        ):
            values = {each.account: getattr(each, field) for each in self.accounts}
            yield _gauges(f"account_{name}", description, "account", values)


def _gauges(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"stanserve_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
