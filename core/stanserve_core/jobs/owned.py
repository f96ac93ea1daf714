"""Jobs, batches and submitted models, as one account's requests create, read and end them."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from stanserve_common.jobs import ENDED, Batch, Spec
from stanserve_common.problems import Problem, StanserveError, clip
from stanserve_core.jobs.ledger import FORMAT_VERSION, Fields, Ledger, batch_record, job_record
from stanserve_core.jobs.records import BUILD, Record, Registration
from stanserve_core.store.artifacts import account_full

# Longer than any upload to the artifact store takes.
_RESERVATION_MS = 3600 * 1000
# For this long, a request whose reply from Redis is lost asks again. After it, Redis refuses the request.
_CREATION_SECONDS = 6
_STAGED_AT_ONCE = 200
_MOST_SEARCHES = 200
_TESTED_AT_ONCE = 100


def new_id() -> str:
    return secrets.token_hex(12)


def not_found(kind: str, id: str) -> StanserveError:
    return StanserveError("not_found", f"There is no {kind} {clip(id)}.")


@dataclass(frozen=True)
class Idempotency:
    key: str
    fingerprint: str


@dataclass(frozen=True)
class NewItem:
    """One job of a batch."""

    id: str
    particular: dict[str, Any]  # What its spec adds to the batch's.
    span: tuple[int, int]


@dataclass(frozen=True)
class Reservation:
    clock_lead: float  # How many seconds Redis's clock is ahead of this host's monotonic one, at least.
    storage_left: float | None


@dataclass(frozen=True)
class Submission:
    """One job, or a batch of them, whose input is in the artifact store."""

    id: str
    spec: Spec
    home: str
    reservation: Reservation
    stored: int  # The bytes of its input.
    items: Sequence[NewItem] = ()
    model_home: str | None = None  # Where a model that this account has not sent before was stored.
    idempotency: Idempotency | None = None
    fit: Record | None = None  # The fit whose files it needs.
    webhook: str | None = None


def _text(value: Any) -> str:
    return orjson.dumps(value).decode()


def _label_indexes(labels: dict[str, str]) -> list[str]:
    return [f"label:{name}={value}" for name, value in labels.items()]


def _indexes(spec: Spec, labels: dict[str, str]) -> list[str]:
    indexes = ["jobs", *(f"model:{name}" for name in (spec.model, spec.model_id) if name), *_label_indexes(labels)]
    return [*indexes, f"fit:{spec.fit}"] if spec.fit else indexes


def _made_fields(new: Submission) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": new.id, "spec": new.spec.model_dump_json()}
    fields |= {"webhook": new.webhook} if new.webhook else {}
    fields |= {"refits": new.spec.refits} if new.spec.refits else {}
    fields |= {} if new.spec.retention is None else {"retention": str(round(1000 * new.spec.retention))}
    if new.items:
        return fields | {"labels": _text(_label_indexes(new.spec.labels)), "not_converged": 0}
    if new.spec.method == BUILD:
        return fields | {"hidden": 1, "indexes": "[]"}
    return fields | {"indexes": _text(_indexes(new.spec, new.spec.labels))}


def _item_fields(new: Submission, item: NewItem) -> str:
    labels = item.particular["labels"]
    indexes = [*_indexes(new.spec, labels), f"batch:{new.id}"]
    indexes += [f"fit:{item.particular['fit']}"] if "fit" in item.particular else []
    indexes += (f"replaces:{name}" for name in labels if name in new.spec.labels)
    fields = {"spec": _text(item.particular), "span": _text(item.span), "indexes": _text(indexes)}
    return _text({"id": item.id, "batch": new.id, **fields})


@dataclass(frozen=True)
class OwnedJobs:
    ledger: Ledger
    owners: Sequence[str]  # Those whose records it may use. The first owns what it creates.
    max_waiting: int = 0

    def of(self, owners: Sequence[str]) -> "OwnedJobs":
        return replace(self, owners=owners)

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self.ledger.call(operation, owner=self.owners[0], owners=self.owners, **arguments)

    def _existing(self, kind: str, operation: str, id: str, **arguments: Any) -> Any:
        found = self._call(operation, id=id, **arguments)
        if found is None:
            raise not_found(kind, id)
        if "full" in found:
            raise self._queue_full()
        return found

    def own(self, kind: str, id: str, found: Sequence[Fields]) -> Fields:
        """Return the record that was found. Another account's is reported exactly as one that does not exist."""
        if not found or found[0].get("owner") not in self.owners or "hidden" in found[0]:
            raise not_found(kind, id)
        return found[0]

    def _queue_full(self) -> StanserveError:
        detail = f"An account may have at most {self.max_waiting} jobs waiting. Try again when some have run."
        return StanserveError("queue_full", detail)

    def reserve(self, *prefixes: str) -> Reservation:
        """Call before storing under a prefix, which is then emptied unless a record comes to own it."""
        reply = self._call("reserve", prefixes=prefixes, milliseconds=_RESERVATION_MS)
        return Reservation(reply["now"] / 1000 - time.monotonic(), reply.get("storage_left"))

    def find_earlier_request(self, idempotency: Idempotency | None) -> str | None:
        """Return the id of what an earlier request with the same idempotency key created."""
        earlier = idempotency and self._call("find_earlier_request", key=idempotency.key)
        if not idempotency or not earlier:
            return None
        if earlier["fingerprint"] != idempotency.fingerprint:
            detail = "This Idempotency-Key was used for a different request. Use a new key for each."
            raise StanserveError("idempotency_conflict", detail)
        return str(earlier["id"])

    def _create(self, new: Submission) -> Fields:
        kind, model = "batch" if new.items else "job", {"id": new.spec.model_id}
        model |= {"home": new.model_home} if new.model_home else {}
        deadline = time.monotonic() + _CREATION_SECONDS
        arguments = {
            "kind": kind,
            "made": _made_fields(new),
            "count": len(new.items) or 1,
            "builder": new.items[0].id if new.items else new.id,
            "model": None if new.spec.model or (new.spec.fit and not new.model_home) else model,
            "key": new.idempotency and new.idempotency.key,
            "fingerprint": new.idempotency and new.idempotency.fingerprint,
            "fit": new.fit and new.fit.job.id,
            "pins": new.fit and new.fit.home,
            "not_after": 1000 * (deadline + new.reservation.clock_lead),
        }
        while True:
            try:
                reply = self._call(
                    "create",
                    version=FORMAT_VERSION,
                    max_waiting=self.max_waiting,
                    home=new.home,
                    stored=new.stored,
                    **arguments,
                )
                break
            except StanserveError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
        if "full" in reply:
            raise self._queue_full()
        if "no_storage" in reply:
            raise account_full()
        if "missing" in reply:
            raise not_found("job", reply["missing"])
        if "late" in reply:
            raise StanserveError("unavailable", "The job queue answered too slowly. Nothing was queued. Try again.")
        if "earlier" in reply:
            id = self.find_earlier_request(new.idempotency) or new.id
            return self.own(kind, id, self.ledger.read(kind, [id]))
        made: Fields = reply["made"]
        return made

    def search(
        self, indexes: Sequence[str], limit: int, cursor: int | None, unbatched: bool = False
    ) -> tuple[list[str], str | None]:
        """Return a page of the ids that are in all the indexes, newest first, and the cursor of the next."""
        found: list[tuple[int, str]] = []
        for owner in self.owners:
            own: list[tuple[int, str]] = []
            before = 2**46 if cursor is None else min(cursor, 2**46)
            while before is not None and len(own) <= limit:
                page = self.ledger.call(
                    "search", owner=owner, indexes=indexes, limit=limit + 1, before=before, unbatched=unbatched
                )
                own += map(tuple, page["found"])
                before = page.get("before")
            found += own
        found.sort(reverse=True)
        return [id for _, id in found[:limit]], str(found[limit - 1][0]) if len(found) > limit else None

    def create_job(self, new: Submission) -> Record:
        return job_record(self._create(new))

    def job(self, id: str) -> Record:
        return job_record(self.own("job", id, self.ledger.read("job", [id])))

    def jobs(
        self, filters: Sequence[tuple[str, str]], limit: int, cursor: int | None, *, unbatched: bool = False
    ) -> tuple[list[Record], str | None]:
        """Return a page, newest first. A filter is a `status`, `model`, `batch`, `fit` or `label`, and its value."""
        ids, following = self.search(
            [f"{name}:{value}" for name, value in filters] or ["jobs"], limit, cursor, unbatched
        )
        return [job_record(fields) for fields in self.ledger.read("job", ids)], following

    def jobs_where(
        self,
        is_wanted: Callable[[Record], bool],
        filters: Sequence[tuple[str, str]],
        limit: int,
        cursor: int | None,
        *,
        unbatched: bool = False,
    ) -> tuple[list[Record], str | None]:
        """Return a page of those that also pass a test. If few do, it may be short although more follow."""
        found: list[Record] = []
        for _ in range(_MOST_SEARCHES):
            page, following = self.jobs(filters, _TESTED_AT_ONCE, cursor, unbatched=unbatched)
            places = [place for place, record in enumerate(page) if is_wanted(record)][: limit - len(found)]
            found += (page[place] for place in places)
            if len(found) == limit:
                return found, self.jobs(filters, places[-1] + 1, cursor, unbatched=unbatched)[1]
            if following is None:
                break
            cursor = int(following)
        return found, following

    def cancel_job(self, id: str) -> Record:
        return job_record(self._existing("job", "cancel_job", id))

    def retry_job(self, id: str, timeout: float | None) -> Record:
        reply = self._existing("job", "retry_job", id, max_waiting=self.max_waiting, timeout=timeout)
        if "made" not in reply:
            raise StanserveError("conflict", f"Only a failed job can be retried, and this one is {reply['status']}.")
        return job_record(reply["made"])

    def delete_job(self, id: str) -> str:
        """Delete the record, and return the prefix to empty. If the caller fails to, the janitor does."""
        reply = self._existing("job", "delete_job", id)
        if "batch" in reply:
            detail = f"This job's data is stored with the rest of batch {reply['batch']}. Delete the batch."
            raise StanserveError("conflict", detail)
        return str(reply["home"])

    def create_batch(self, new: Submission) -> Batch:
        for first in range(0, len(new.items), _STAGED_AT_ONCE):
            items = [_item_fields(new, item) for item in new.items[first : first + _STAGED_AT_ONCE]]
            self.ledger.call("stage_items", id=new.id, items=items)
        return self._worked_on(self._create(new))

    def _worked_on(self, fields: Fields) -> Batch:
        """Do the work that has been accepted for a batch. An outage is no failure, since a janitor then does it."""
        with suppress(StanserveError):
            self.ledger.work_on_batch(fields["id"])
            fields = next(iter(self.ledger.read("batch", [fields["id"]])), fields)
        return batch_record(fields)

    def batch(self, id: str) -> Batch:
        return batch_record(self.own("batch", id, self.ledger.read("batch", [id])))

    def batches(
        self, limit: int, cursor: int | None, is_wanted: Callable[[Batch], bool] = lambda _: True
    ) -> tuple[list[Batch], str | None]:
        """Return a page, newest first. If few are wanted, it may be short although more follow."""
        found: list[Batch] = []
        for _ in range(_MOST_SEARCHES):
            ids, following = self.search(["batches"], limit - len(found), cursor)
            found += filter(is_wanted, map(batch_record, self.ledger.read("batch", ids)))
            if following is None or len(found) == limit:
                break
            cursor = int(following)
        return found, following

    def items(self, batch: str, page: int, start: int = 0) -> Iterator[list[Record]]:
        """Yield a batch's jobs in order from the item `start`, a page at a time."""
        owner = self.own("batch", batch, self.ledger.read("batch", [batch]))["owner"]
        with self.ledger.reached():
            ids: Any = self.ledger.connection.zrange(f"stanserve:index:{owner}:batch:{batch}", start, -1)
        for first in range(0, len(ids), page):
            found = self.ledger.read("job", [id.decode() for id in ids[first : first + page]])
            yield [job_record(fields) for fields in found]

    def cancel_batch(self, id: str) -> Batch:
        return self._worked_on(self._existing("batch", "cancel_batch", id))

    def retry_batch(self, id: str, timeout: float | None) -> Batch:
        return self._worked_on(
            self._existing("batch", "retry_batch", id, max_waiting=self.max_waiting, timeout=timeout)
        )

    def delete_batch(self, id: str) -> str:
        """Delete the records, and return the prefix to empty."""
        self._worked_on(fields := self._existing("batch", "delete_batch", id))
        return str(fields["home"])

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
        return self.search(["models"], limit, cursor)

    def delete_model(self, id: str) -> list[str]:
        return list(self._existing("model", "delete_model", id))
