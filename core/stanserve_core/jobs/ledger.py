"""The connection to Redis, and the script through which every record changes (see lua/)."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
import redis
import rq
from rq.job import Job as Ticket
from rq.serializers import JSONSerializer

from stanserve_common.jobs import STATUSES, Batch, Job, Status
from stanserve_common.problems import StanserveError
from stanserve_core import logs
from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_core.toolchain.paths import STAN_VERSION

# A release refuses a record of a later version than its own, so raise this when an earlier one could not run a job.
FORMAT_VERSION = 3
QUEUE = "stanserve"
CHANGES = "stanserve:changes"
_READ_AT_ONCE = 25  # Each item repeats its batch's spec, and one call must not hold Redis for long.
Fields = Mapping[str, str]
# The records of a batch's items then share the text of its labels.
_parse_once = functools.lru_cache(maxsize=8)(orjson.loads)


def redis_url(settings: Settings) -> str:
    if settings.redis_url is None:
        raise StanserveError("unavailable", "Set STANSERVE_REDIS_URL, or run `stanserve serve`.")
    return settings.redis_url.get_secret_value()


def connect(settings: Settings) -> redis.Redis:
    """Clients made from a URL never resend a command, which might have been carried out already."""
    return redis.Redis.from_url(redis_url(settings), socket_timeout=4, socket_connect_timeout=2)


@contextmanager
def reaching_redis() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        if not isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError):
            logs.exception("redis.refused")
        raise StanserveError("unavailable", "The job queue cannot be reached. Try again shortly.") from error


def forget_if_replica(connection: redis.Redis, error: Exception) -> None:
    """Drop the connections to a server that has become a replica, which would refuse every write for good."""
    if isinstance(error, redis.ReadOnlyError) or "READONLY" in str(error):
        connection.connection_pool.disconnect(inuse_connections=False)


class Ledger:
    def __init__(self, connection: redis.Redis) -> None:
        self.connection = connection
        queue = rq.Queue(QUEUE, connection=connection, serializer=JSONSerializer)
        # A ticket is an RQ job whose id is ours. Workers read that id, and never call what a ticket names.
        ticket = Ticket.create("stanserve.job", connection=connection, serializer=JSONSerializer)
        names = {
            "name": queue.name,
            "queue": queue.key,
            "queues": queue.redis_queues_keys,
            "taken": queue.intermediate_queue_key,
            "job": Ticket.key_for(""),
            "ticket": ticket.data.decode(),
        }
        head = "local RQ = {" + ", ".join(f"{name} = {json.dumps(text)}" for name, text in names.items()) + "}"
        parts = [path.read_text() for path in sorted(Path(__file__).with_name("lua").glob("*.lua"))]
        self.source = "\n".join([head, *parts])
        self._script = connection.register_script(self.source)

    @contextmanager
    def reached(self) -> Iterator[None]:
        with reaching_redis():
            try:
                yield
            except redis.ResponseError as error:
                forget_if_replica(self.connection, error)
                raise

    def work_on_batch(self, id: str) -> None:
        """Do all the work that is noted for a batch, in calls that each hold Redis only briefly."""
        while self.call("work_on_batch", id=id):
            pass

    def call(self, operation: str, **arguments: Any) -> Any:
        """Run one operation of the script. An argument of None is left out, since Lua reads JSON's null as true."""
        given = orjson.dumps({name: value for name, value in arguments.items() if value is not None})
        with self.reached():
            reply = self._script(args=[operation, given])
        return None if reply is None else orjson.loads(reply)

    def read(self, kind: str, ids: Sequence[str]) -> list[Fields]:
        """Return the records that exist, in order. An item comes with what its batch has in common."""
        pages = (ids[start : start + _READ_AT_ONCE] for start in range(0, len(ids), _READ_AT_ONCE))
        return [fields for page in pages for fields in self.call("read", kind=kind, ids=page) if fields]


def account_name(owner: str) -> str:
    """Return the name under which users know an owner. A named account's owner is its name after an @.

    If the name was another account's before, a # and a number follow.
    """
    return owner.removeprefix("@").partition("#")[0]


def _shown_by_both(fields: Fields) -> dict[str, Any]:
    delivery = orjson.loads(fields["delivery"]) if "delivery" in fields else {"status": "waiting"}
    webhook = {"url": fields["webhook"], "status": "pending"} | delivery if "webhook" in fields else None
    times = {"created_at": _time(fields, "created"), "ended_at": _time(fields, "ended")}
    return {"id": fields["id"], "account": account_name(fields["owner"]), "webhook": webhook, **times}


def _time(fields: Fields, name: str) -> datetime | None:
    return datetime.fromtimestamp(int(fields[name]) / 1000, UTC) if name in fields else None


def _spec(fields: Fields) -> dict[str, Any]:
    if int(fields["version"]) > FORMAT_VERSION:
        raise StanserveError("unavailable", "This record was written by a later release of the service.")
    spec: dict[str, Any] = orjson.loads(fields["spec"])
    if "common" not in fields:
        return spec
    common: dict[str, Any] = _parse_once(fields["common"])
    return common | spec | {"batch": fields["batch"], "labels": common["labels"] | spec["labels"]}


def job_record(fields: Fields) -> Record:
    spec = _spec(fields)
    outcome = orjson.loads(fields.get("outcome", "{}"))
    path = f"/v1/jobs/{fields['id']}"
    parts = ("summary", "draws", "logs", "events", "request", "model", "data", "checks", "report", "cancel", "retry")
    state = _shown_by_both(fields) | {
        "status": fields["status"],
        "paused": "paused" in fields,
        "phase": fields.get("phase"),
        "progress": orjson.loads(fields.get("progress", "{}")),
        "attempt": fields["attempt"],
        "timeout": fields.get("timeout", spec["timeout"]),
        "stan_version": fields.get("stan_version", STAN_VERSION),
        "options": spec["options"] | outcome.get("options", {}),
        "priors": outcome.get("priors") or spec.get("priors", {}),
        "converged": outcome.get("converged"),
        "warnings": spec["warnings"] + outcome.get("warnings", []),
        "error": outcome.get("error"),
        "started_at": _time(fields, "started"),
        "links": {"self": path} | {part: f"{path}/{part}" for part in parts},
    }
    span = tuple(orjson.loads(fields["span"])) if "span" in fields else None
    job = Job.model_validate(spec | state)
    return Record(
        job=job,
        owner=fields["owner"],
        home=fields["home"],
        span=span,
        token=fields.get("token"),
        checkpoint=fields.get("checkpoint"),
        spent=float(fields.get("spent", 0)),
        asked_at=int(fields.get("retried", fields["created"])) / 1000,
        slots=int(fields["slots"]) if "slots" in fields else None,
        storage_left=int(fields["storage_left"]) if "storage_left" in fields else None,
    )


def batch_record(fields: Fields) -> Batch:
    counts = {status: int(fields.get(status, 0)) for status in STATUSES}
    total = sum(counts.values())
    status: Status
    if counts["queued"] or counts["running"]:
        status = "queued" if counts["queued"] == total else "running"
    else:
        status = "failed" if counts["failed"] else "canceled" if counts["canceled"] else "succeeded"
    path, spec = f"/v1/batches/{fields['id']}", _spec(fields)
    parts = ["summary", "cancel", "retry", *["predictions"] * (spec["method"] == "generate" and "by" in spec)]
    state = _shown_by_both(fields) | {
        "status": status,
        "total": total,
        "counts": counts,
        "not_converged": fields.get("not_converged"),
        "links": {"self": path, "jobs": f"/v1/jobs?batch={fields['id']}"} | {part: f"{path}/{part}" for part in parts},
    }
    return Batch.model_validate(spec | state)
