"""Jobs, batches and submitted models, as one key's requests create, read and end them."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from stanserve.shared.jobs import ENDED, Batch, Spec
from stanserve.shared.problems import Problem, StanserveError, clip
from stanserve_core.jobs.ledger import FORMAT_VERSION, Fields, Ledger, batch_record, job_record, reaching_redis
from stanserve_core.jobs.records import BUILD, Record, Registration

# Longer than any upload to the artifact store takes.
_RESERVATION_MS = 3600 * 1000


def new_id() -> str:
    return secrets.token_hex(12)


def not_found(kind: str, id: str) -> StanserveError:
    return StanserveError("not_found", f"There is no {kind} {clip(id)}.")


@dataclass(frozen=True)
class Idempotency:
    key: str
    fingerprint: str


@dataclass(frozen=True)
class NewJob:
    id: str
    spec: Spec
    span: tuple[int, int] | None = None


@dataclass(frozen=True)
class Submission:
    """One job, or a batch of them, whose input is in the artifact store."""

    id: str
    spec: Spec
    home: str
    items: Sequence[NewJob] = ()
    model_home: str | None = None  # Where a model that this key has not sent before was stored.
    idempotency: Idempotency | None = None


def _job_fields(job: NewJob) -> dict[str, Any]:
    spec = job.spec
    fields: dict[str, Any] = {"id": job.id, "spec": spec.model_dump_json()}
    if spec.method == BUILD:
        return fields | {"hidden": 1, "indexes": "[]"}
    indexes = ["jobs", *(f"model:{name}" for name in (spec.model, spec.model_id) if name)]
    indexes += (f"label:{name}={value}" for name, value in spec.labels.items())
    if spec.fit:
        indexes.append(f"fit:{spec.fit}")
    if spec.batch:
        indexes.append(f"batch:{spec.batch}")
        fields |= {"batch": spec.batch, "span": orjson.dumps(job.span).decode()}
    return fields | {"indexes": orjson.dumps(indexes).decode()}


@dataclass(frozen=True)
class OwnedJobs:
    ledger: Ledger
    owner: str
    max_waiting: int

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self.ledger.call(operation, owner=self.owner, **arguments)

    def _existing(self, kind: str, operation: str, id: str, **arguments: Any) -> Any:
        found = self._call(operation, id=id, **arguments)
        if found is None:
            raise not_found(kind, id)
        return found

    def own(self, kind: str, id: str, found: Sequence[Fields]) -> Fields:
        """Another key's record is reported exactly as one that does not exist."""
        if not found or found[0].get("owner") != self.owner or "hidden" in found[0]:
            raise not_found(kind, id)
        return found[0]

    def _queue_full(self) -> StanserveError:
        detail = f"A key may have at most {self.max_waiting} jobs waiting. Try again when some have run."
        return StanserveError("queue_full", detail)

    def reserve(self, *prefixes: str) -> None:
        """Call before storing under a prefix, which is then emptied unless a record comes to own it."""
        self._call("reserve", prefixes=prefixes, milliseconds=_RESERVATION_MS)

    def find_earlier_request(self, idempotency: Idempotency | None) -> str | None:
        """The id of what an earlier request with the same idempotency key created."""
        earlier = idempotency and self._call("find_earlier_request", key=idempotency.key)
        if not idempotency or not earlier:
            return None
        if earlier["fingerprint"] != idempotency.fingerprint:
            detail = "This Idempotency-Key was used for a different request. Use a new key for each."
            raise StanserveError("idempotency_conflict", detail)
        return str(earlier["id"])

    def _create(self, new: Submission) -> Fields:
        model = {"id": new.spec.model_id} | ({"home": new.model_home} if new.model_home else {})
        reply = self._call(
            "create",
            version=FORMAT_VERSION,
            max_waiting=self.max_waiting,
            home=new.home,
            jobs=[_job_fields(job) for job in new.items or [NewJob(new.id, new.spec)]],
            batch={"id": new.id, "spec": new.spec.model_dump_json()} if new.items else None,
            model=None if new.spec.model or (new.spec.fit and not new.model_home) else model,
            key=new.idempotency and new.idempotency.key,
            fingerprint=new.idempotency and new.idempotency.fingerprint,
        )
        if "full" in reply:
            raise self._queue_full()
        if "earlier" in reply:
            kind, id = "batch" if new.items else "job", self.find_earlier_request(new.idempotency) or new.id
            return self.own(kind, id, self.ledger.read(kind, [id]))
        made: Fields = reply["made"]
        return made

    def _search(self, indexes: Sequence[str], limit: int, cursor: int | None) -> tuple[list[str], str | None]:
        ids: list[str] = []
        before = None if cursor is None else str(cursor)
        while True:
            page = self._call("search", indexes=indexes, limit=limit - len(ids), before=before)
            ids += page["ids"]
            before = page.get("cursor")
            if before is None or len(ids) == limit:
                return ids, before

    def create_job(self, new: Submission) -> Record:
        return job_record(self._create(new))

    def job(self, id: str) -> Record:
        return job_record(self.own("job", id, self.ledger.read("job", [id])))

    def jobs(
        self, filters: Sequence[tuple[str, str]], limit: int, cursor: int | None
    ) -> tuple[list[Record], str | None]:
        """Newest first. A filter is a `status`, `model`, `batch`, `fit` or `label`, and its value."""
        ids, following = self._search([f"{name}:{value}" for name, value in filters] or ["jobs"], limit, cursor)
        return [job_record(fields) for fields in self.ledger.read("job", ids)], following

    def cancel_job(self, id: str) -> Record:
        return job_record(self._existing("job", "cancel_job", id))

    def delete_job(self, id: str) -> str:
        """Returns the prefix to empty. If the caller fails to, the janitor does."""
        reply = self._existing("job", "delete_job", id)
        if "batch" in reply:
            detail = f"This job's data is stored with the rest of batch {reply['batch']}. Delete the batch."
            raise StanserveError("conflict", detail)
        return str(reply["home"])

    def create_batch(self, new: Submission) -> Batch:
        return batch_record(self._create(new))

    def batch(self, id: str) -> Batch:
        return batch_record(self.own("batch", id, self.ledger.read("batch", [id])))

    def batches(self, limit: int, cursor: int | None) -> tuple[list[Batch], str | None]:
        ids, following = self._search(["batches"], limit, cursor)
        return [batch_record(fields) for fields in self.ledger.read("batch", ids)], following

    def items(self, batch: str, page: int) -> Iterator[list[Record]]:
        """A batch's jobs in order, a page at a time."""
        with reaching_redis():
            ids: Any = self.ledger.connection.zrange(f"stanserve:index:{self.owner}:batch:{batch}", 0, -1)
        for start in range(0, len(ids), page):
            found = self.ledger.read("job", [id.decode() for id in ids[start : start + page]])
            yield [job_record(fields) for fields in found]

    def cancel_batch(self, id: str) -> Batch:
        return batch_record(self._existing("batch", "cancel_batch", id))

    def rerun_failed(self, id: str, timeout: float | None) -> Batch:
        reply = self._existing("batch", "rerun_failed", id, max_waiting=self.max_waiting, timeout=timeout)
        if "full" in reply:
            raise self._queue_full()
        return batch_record(reply["made"])

    def delete_batch(self, id: str) -> str:
        return str(self._existing("batch", "delete_batch", id)["home"])

    def model(self, id: str) -> Registration | None:
        fields = self._call("get_model", id=id)
        if fields is None:
            return None
        status, error = fields["status"], None
        if status == "failed":
            error = Problem.model_validate_json(fields["error"])
        elif status == "building" and fields.get("builder_status", "canceled") in ENDED:
            detail = "The job that was building this model ended first. Submit it, or a job for it, again."
            status, error = "failed", StanserveError("build_failed", detail).problem
        return Registration(home=fields["home"], status=status, error=error, builder=fields["builder"])

    def model_ids(self, limit: int, cursor: int | None) -> tuple[list[str], str | None]:
        return self._search(["models"], limit, cursor)

    def delete_model(self, id: str) -> list[str]:
        return list(self._existing("model", "delete_model", id))
