"""Reads our keys as they were at one moment, with ordinary commands, while the service changes them.

The ledger keeps what each key held before its first change (lua/0_calls.lua), and that is laid over what was read.
"""

import secrets
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import orjson

from stanserve_common.problems import StanserveError
from stanserve_core.jobs.ledger import Ledger
from stanserve_service.operations.backup.contents import Key, is_ours, our_keys

EARLIER = "stanserve:snapshot"
LEASE_SECONDS = 60  # The caller renews it, so the ledger soon stops keeping anything for a backup that was killed.
_AT_ONCE = 100


def keys_at_one_moment(ledger: Ledger, scratch: Path) -> Iterator[Key]:
    with tempfile.TemporaryFile(dir=scratch) as spool:
        ledger.call("start_snapshot", id=(id := secrets.token_hex(8)), seconds=LEASE_SECONDS)
        try:
            spool.writelines(orjson.dumps(key) + b"\n" for key in changing_keys(ledger))
            replaced, amended = _earlier(ledger)
        finally:
            has_lasted = ledger.call("end_snapshot", id=id)
        if not has_lasted:
            detail = f"The backup lost touch with Redis for over {LEASE_SECONDS} s. Nothing was saved. Run it again."
            raise StanserveError("unavailable", detail)
        spool.seek(0)
        for line in spool:
            if (key := Key(**orjson.loads(line))).name not in replaced:
                yield _amend(key, amended.pop(key.name, []))
    for name in sorted(filter(is_ours, {*replaced, *amended})):
        yield _amend(replaced.get(name, Key(name, "none", {})), amended.get(name, []))


def changing_keys(ledger: Ledger) -> Iterator[Key]:
    """Yield our keys, each as it is when its turn comes."""
    names = our_keys(ledger.connection)
    for first in range(0, len(names), _AT_ONCE):
        for part, cursor in ledger.call("read_keys", names=names[first : first + _AT_ONCE], cursor=0, count=_AT_ONCE):
            key = Key(**part)
            while cursor != "0":
                [(part, cursor)] = ledger.call("read_keys", names=[key.name], cursor=cursor, count=_AT_ONCE)
                key.members.update(part["members"])
            yield key


def _earlier(ledger: Ledger) -> tuple[dict[str, Key], dict[str, list[Key]]]:
    """Return by name the keys that the ledger has kept whole, and the single members that it has kept of any."""
    replaced, amended = {}, defaultdict(list)
    for field, text in ledger.connection.hscan_iter(EARLIER, count=_AT_ONCE):
        if field != b"id":
            key = Key(**orjson.loads(text))
            if field.decode() == key.name:
                replaced[key.name] = key
            else:
                amended[key.name].append(key)
    return replaced, amended


def _amend(key: Key, earlier: list[Key]) -> Key:
    members = key.members | {member: value for each in earlier for member, value in each.members.items()}
    kind = earlier[0].kind if earlier else key.kind
    return Key(key.name, kind, {member: value for member, value in members.items() if value is not False})
