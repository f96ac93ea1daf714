"""A backup is a folder: Redis's records as commands, the stored files, and a manifest with their checksums."""

from collections.abc import Iterator
from typing import Any, Literal

import redis
from pydantic import BaseModel

RECORDS = "redis.jsonl"
FILES = "store"
MANIFEST = "manifest.json"
_PATTERNS = ("stanserve:*", "rq:queue*", "rq:job:*")
# These describe processes that will not be there after a restore.
_PASSING = ("stanserve:workers", "stanserve:backing_up", "stanserve:room_made")
_WRITES = {"string": "SET", "hash": "HSET", "list": "RPUSH", "set": "SADD", "zset": "ZADD"}
_VALUES_A_COMMAND = 1000


class Manifest(BaseModel):
    format_version: Literal[2] = 2
    sha256: dict[str, str] = {}  # By path within the backup.


def our_keys(connection: redis.Redis) -> list[str]:
    found = {key.decode() for pattern in _PATTERNS for key in connection.scan_iter(pattern, 1000)}
    return sorted(key for key in found if not key.startswith(_PASSING))


def commands(connection: redis.Redis) -> Iterator[list[Any]]:
    """Yield the commands that make our keys again, in any version of Redis. Nothing may be changing them."""
    for key in our_keys(connection):
        kind: Any = connection.type(key)
        values = [
            each.decode() if isinstance(each, bytes) else each for each in _values(connection, key, kind.decode())
        ]
        for first in range(0, len(values), _VALUES_A_COMMAND):
            yield [_WRITES[kind.decode()], key, *values[first : first + _VALUES_A_COMMAND]]
        milliseconds: Any = connection.pttl(key) if key.startswith("stanserve:staged:") else -1
        if milliseconds > 0:
            yield ["PEXPIRE", key, milliseconds]


def _values(connection: Any, key: str, kind: str) -> list[Any]:
    match kind:
        case "string":
            return [connection.get(key)]
        case "hash":
            return [part for pair in connection.hgetall(key).items() for part in pair]
        case "list":
            return list(connection.lrange(key, 0, -1))
        case "set":
            return sorted(connection.smembers(key))
        case "zset":
            return [
                part for member, score in connection.zrange(key, 0, -1, withscores=True) for part in (score, member)
            ]
    return []  # It has expired.
