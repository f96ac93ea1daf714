"""The connection to Redis, and the script through which every record changes (see lua/)."""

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

from stanserve.shared.jobs import STATUSES, Batch, Job, Status
from stanserve.shared.problems import StanserveError
from stanserve_core import logs
from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_core.toolchain.paths import STAN_VERSION

# Version 2 only added fields, so a record of version 1 reads as one that has none of them.
FORMAT_VERSION = 2
QUEUE = "stanserve"
CHANGES = "stanserve:changes"
Fields = Mapping[str, str]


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
        if not isinstance(error, redis.ConnectionError | redis.TimeoutError):
            logs.exception("redis.refused")
        raise StanserveError("unavailable", "The job queue cannot be reached. Try again shortly.") from error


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

    def call(self, operation: str, **arguments: Any) -> Any:
        """None is left out of the arguments, because Lua would read a JSON null as true."""
        given = orjson.dumps({name: value for name, value in arguments.items() if value is not None})
        with reaching_redis():
            reply = self._script(args=[operation, given])
        return None if reply is None else orjson.loads(reply)

    def read(self, kind: str, ids: Sequence[str]) -> list[Fields]:
        """The records that exist, in order."""
        with reaching_redis(), self.connection.pipeline(transaction=False) as pipeline:
            for id in ids:
                pipeline.hgetall(f"stanserve:{kind}:{id}")
            return [_decoded(found) for found in pipeline.execute() if found]


def _decoded(found: Mapping[Any, Any]) -> Fields:
    return {name.decode(): value.decode() for name, value in found.items()}


def _time(fields: Fields, name: str) -> datetime | None:
    return datetime.fromtimestamp(int(fields[name]) / 1000, UTC) if name in fields else None


def _spec(fields: Fields) -> dict[str, Any]:
    if int(fields["version"]) > FORMAT_VERSION:
        raise StanserveError("unavailable", "This record was written by a later release of the service.")
    spec: dict[str, Any] = orjson.loads(fields["spec"])
    return spec


def job_record(fields: Fields) -> Record:
    spec = _spec(fields)
    outcome = orjson.loads(fields.get("outcome", "{}"))
    path = f"/v1/jobs/{fields['id']}"
    parts = ("summary", "draws", "logs", "events", "request", "cancel")
    state = {
        "id": fields["id"],
        "status": fields["status"],
        "phase": fields.get("phase"),
        "progress": orjson.loads(fields.get("progress", "{}")),
        "attempt": fields["attempt"],
        "timeout": fields.get("timeout", spec["timeout"]),
        "stan_version": fields.get("stan_version", STAN_VERSION),
        "options": spec["options"] | outcome.get("options", {}),
        "converged": outcome.get("converged"),
        "warnings": spec["warnings"] + outcome.get("warnings", []),
        "error": outcome.get("error"),
        "created_at": _time(fields, "created"),
        "started_at": _time(fields, "started"),
        "ended_at": _time(fields, "ended"),
        "links": {"self": path} | {part: f"{path}/{part}" for part in parts},
    }
    span = tuple(orjson.loads(fields["span"])) if "span" in fields else None
    job = Job.model_validate(spec | state)
    checkpoint, spent = fields.get("checkpoint"), float(fields.get("spent", 0))
    return Record(job, fields["owner"], fields["home"], span, fields.get("token"), checkpoint, spent)


def batch_record(fields: Fields) -> Batch:
    counts = {status: int(fields.get(status, 0)) for status in STATUSES}
    total = sum(counts.values())
    status: Status
    if counts["queued"] or counts["running"]:
        status = "queued" if counts["queued"] == total else "running"
    else:
        status = "failed" if counts["failed"] else "canceled" if counts["canceled"] else "succeeded"
    path = f"/v1/batches/{fields['id']}"
    state = {
        "id": fields["id"],
        "status": status,
        "total": total,
        "counts": counts,
        "created_at": _time(fields, "created"),
        "ended_at": _time(fields, "ended"),
        "links": {"self": path, "jobs": f"/v1/jobs?batch={fields['id']}"}
        | {part: f"{path}/{part}" for part in ("summary", "cancel", "retry")},
    }
    return Batch.model_validate(_spec(fields) | state)
