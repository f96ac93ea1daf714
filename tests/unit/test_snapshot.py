"""A backup's view of Redis is of one moment, whatever the ledger does while it is read."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from stanserve_common.jobs import Progress
from stanserve_common.problems import StanserveError
from stanserve_core.jobs.ledger import Ledger
from stanserve_core.jobs.owned import Idempotency, OwnedJobs, new_id
from stanserve_service.operations.backup import contents, snapshot
from unit.test_ledger import FAILED, account, add_batch, finish, ledger, pytestmark, server, submission, take

__all__ = ["ledger", "pytestmark", "server"]


class Interrupted(Ledger):
    """Lets something else happen after each of its operations."""

    def __init__(self, connection, meanwhile):
        super().__init__(connection)
        self.meanwhile = meanwhile

    def call(self, operation, **arguments):
        reply = super().call(operation, **arguments)
        self.meanwhile()
        return reply


class Unhurried(Ledger):
    """Leaves the work on a batch noted, as an API that died would."""

    def work_on_batch(self, id):
        pass


def everything(redis):
    reads = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"list": lambda name: redis.lrange(name, 0, -1),
        b"zset": lambda name: redis.zrange(name, 0, -1, withscores=True),
    }
    return {name: reads[redis.type(name)](name) for name in redis.keys() if redis.ttl(name) == -1}  # noqa: SIM118


@pytest.mark.parametrize("seed", range(4))
def test_a_snapshot_restores_to_exactly_what_redis_held_when_it_began(ledger, tmp_path, seed):
    redis, chance = ledger.connection, random.Random(seed)
    jobs = OwnedJobs(Unhurried(redis), ["a"], 100_000)
    made, attempts = [("batch", add_batch(jobs, 450))], []

    def act():
        kind, id = chance.choice(made)
        match action := chance.choice("job job batch work take take end end cancel retry delete".split()):
            case "job":
                new = replace(submission(jobs), idempotency=Idempotency(new_id(), "same"), webhook="http://ours")
                made.append(("job", jobs.create_job(new).job.id))
            case "batch":
                made.append(("batch", add_batch(jobs, chance.choice([2, 130]))))
            case "work":
                for id in ledger.call("neglected_batches", milliseconds=0):
                    ledger.call("work_on_batch", id=id)
            case "take":
                attempts.extend(filter(None, take(ledger)[:1]))
            case "end" if attempts:
                ends = [finish, lambda a: finish(a, FAILED), lambda a: a.lose(), lambda a: a.pause(Progress(), 1)]
                chance.choice(ends)(attempts.pop())
            case "cancel" | "retry" | "delete":
                with suppress(StanserveError):
                    getattr(jobs, f"{action}_{kind}")(id, *[None] * (action == "retry"))

    for _ in range(20):
        act()
    expected = everything(redis)
    busy = Interrupted(redis, lambda: [act() for _ in range(5)])
    keys = list(snapshot.keys_at_one_moment(busy, tmp_path))
    assert everything(redis) != expected and not redis.exists(snapshot.EARLIER)

    redis.flushall()
    for key in keys:
        for command in contents.commands(key):
            redis.execute_command(*command)
    assert everything(redis) == expected


def test_a_snapshot_that_lapsed_is_refused(ledger, tmp_path):
    add_batch(account(ledger), 2)
    lapsing = Interrupted(ledger.connection, lambda: ledger.connection.delete(snapshot.EARLIER))
    with pytest.raises(StanserveError, match="lost touch"):
        list(snapshot.keys_at_one_moment(lapsing, tmp_path))
