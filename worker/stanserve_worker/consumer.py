"""The RQ worker: takes a ticket when a slot is free, and runs its job in this process."""

import secrets
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from types import FrameType

import redis
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout
from rq.job import Job as Ticket
from rq.serializers import JSONSerializer

from stanserve_common.problems import StanserveError
from stanserve_core import logs
from stanserve_core.jobs.leases import Attempt
from stanserve_core.jobs.ledger import QUEUE, connect, forget_if_replica
from stanserve_worker.attempt import run_attempt
from stanserve_worker.resources import WorkerResources
from stanserve_worker.watch import Interrupted, Shutdown

_HEARTBEAT_SECONDS = 10
_PROBE_SECONDS = 5


class Consumer(SimpleWorker):
    """RQ's statuses, retries and registries go unused: they lose results, and each write waits for the disk.

    It does not fork for each job either. Chains are processes of their own, and the pool replaces a
    consumer that dies.
    """

    def __init__(self, resources: WorkerResources) -> None:
        settings = resources.settings
        # RQ changes the timeouts of the client that it is given, so the ledger has another.
        super().__init__(QUEUE, connection=connect(settings), serializer=JSONSerializer, worker_ttl=30)
        self._resources = resources
        self._ledger = resources.ledger
        self._grace = settings.grace.total_seconds()
        self._ending = Shutdown()
        self._next_heartbeat = self._next_probe = 0.0
        self._publishing_thread = ThreadPoolExecutor(1)
        self._concluded = self._publishing_thread.submit(lambda: None)

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Ticket, Queue] | None:
        while not self._ending.requested:
            self._resources.show_progress()
            self.heartbeat()
            try:
                self._require_store()
                if taken := self._take_ticket():
                    return taken
            except (redis.RedisError, StanserveError) as error:
                forget_if_replica(self.connection, error)
                self._resources.slots.release_down_to(0)
                time.sleep(0.25)
        return None

    def _require_store(self) -> None:
        """Leave jobs in the queue, where another host may take them, while this one cannot use the store."""
        if time.monotonic() > self._next_probe:
            self._resources.store.probe()
            self._next_probe = time.monotonic() + _PROBE_SECONDS

    def _is_slot_wanted(self) -> bool:
        self._resources.show_progress()
        return not self._ending.requested and self.queues[0].count > 0

    def _take_ticket(self) -> tuple[Ticket, Queue] | None:
        """Only the id is needed, so the rest of the ticket is never fetched."""
        slots, queue = self._resources.slots, self.queues[0]
        taken = None
        with suppress(DequeueTimeout):
            # A slot is kept from one job to the next only if that one is waiting already.
            taken = Queue.lmove(self.connection, queue.key, None if slots.held else 1)
        if taken is None:
            slots.release_down_to(0)
            return None
        ticket = Ticket(taken[1].decode(), self.connection)
        if self._ending.requested or not (slots.held or slots.take()):
            # Another host may have a slot now. If not, the job is still there when this one has.
            Attempt(self._ledger, ticket.id, "").return_ticket()
            slots.wait_for_first(self._is_slot_wanted)
            return None
        return ticket, queue

    def execute_job(self, job: Ticket, queue: Queue) -> None:
        self._resources.slots.touch()
        with suppress(Interrupted):
            run_attempt(self._resources, Attempt(self._ledger, job.id, secrets.token_hex(8)), self._ending, self._defer)

    def _defer(self, conclude: Callable[[], None]) -> None:
        """One job is stored while the next one runs, so that a slot does not wait for a disk."""

        def guarded() -> None:
            try:
                with suppress(Interrupted):
                    conclude()
            except Exception:  # The job's lease lapses, and it runs again.
                logs.exception("worker.crashed")

        self._concluded.result()
        self._concluded = self._publishing_thread.submit(guarded)

    def teardown(self) -> None:
        self._publishing_thread.shutdown()
        super().teardown()  # type: ignore[no-untyped-call]

    def heartbeat(self, timeout: int | None = None, pipeline: redis.client.Pipeline | None = None) -> None:
        if time.monotonic() > self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
            with suppress(redis.RedisError):
                super().heartbeat()

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        """SIGTERM allows the grace period; SIGINT hands the job back at once."""
        grace = self._grace if signum == signal.SIGTERM else 0
        self._ending.at = min(self._ending.at, time.monotonic() + grace)

    def clean_registries(self) -> None:
        """Only RQ's list of workers: the janitor recovers jobs."""
        worker_registration.clean_worker_registry(self.queues[0])
        self.last_cleaned_at = datetime.now(UTC)  # type: ignore[assignment]

    def check_for_suspension(self, burst: bool) -> None:
        """Left out: RQ's check ends the worker when Redis is away."""

    def subscribe(self) -> None:
        """Left out: RQ's stop commands are not used, and their thread can hang an exit."""
