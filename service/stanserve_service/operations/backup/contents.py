"""A backup is a folder: Redis's records as commands, the stored files, and a manifest with their checksums."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import redis
from pydantic import BaseModel

RECORDS = "redis.jsonl"
FILES = "store"
MANIFEST = "manifest.json"
_OURS = ("stanserve:", "rq:queue", "rq:job:")
_WORKERS = "stanserve:workers"  # They will not be there after a restore.
_WRITES = {"string": "SET", "hash": "HSET", "list": "RPUSH", "set": "SADD", "zset": "ZADD"}
_VALUES_A_COMMAND = 1000


class Manifest(BaseModel):
    format_version: Literal[2] = 2
    sha256: dict[str, str] = {}  # By path within the backup.


@dataclass(frozen=True)
class Key:
    """What a key of Redis holds, as a map. One that does not exist has no members."""

    name: str
    kind: str
    members: dict[str, Any]  # A sorted set's scores by member, a list's values by place, and so on.


def is_ours(name: str) -> bool:
    return name.startswith(_OURS) and not name.startswith(_WORKERS)


def our_keys(connection: redis.Redis) -> list[str]:
    found = {name.decode() for prefix in _OURS for name in connection.scan_iter(f"{prefix}*", 1000)}
    return sorted(filter(is_ours, found))


def commands(key: Key) -> Iterator[list[Any]]:
    """Yield the commands that make a key again, in any version of Redis."""
    match key.kind:
        case "hash":
            values = [part for pair in key.members.items() for part in pair]
        case "zset":
            values = [part for member, score in key.members.items() for part in (float(score), member)]
        case "list":
            values = [key.members[place] for place in sorted(key.members, key=int)]
        case _:
            values = list(key.members.values())
    for first in range(0, len(values), _VALUES_A_COMMAND):
        yield [_WRITES[key.kind], key.name, *values[first : first + _VALUES_A_COMMAND]]
