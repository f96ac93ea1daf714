"""The script that owns every record, on a real Redis and without workers."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Redis
from stanserve_common.jobs import Progress, Spec
from stanserve_common.problems import StanserveError
from stanserve_core.jobs.leases import Attempt, Cost
from stanserve_core.jobs.ledger import Ledger
from stanserve_core.jobs.owned import NewItem, OwnedJobs, Submission, new_id
from stanserve_core.jobs.records import Outcome
from stanserve_core.settings import Settings
from stanserve_core.toolchain.paths import Toolchain

SERVER = shutil.which(Toolchain.locate(Settings()).redis_server) or shutil.which("redis-server")
pytestmark = pytest.mark.skipif(not SERVER, reason="neither the toolchain nor a redis-server is installed")
SPEC = Spec(model="m", model_id="0", method="sample", seed=0, options={}, timeout=9, labels={"team": "a"})
FAILED = Outcome(error=StanserveError("timeout", "Too slow.").problem)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), SERVER) as redis:
        redis.client.config_set("appendonly", "no")
        yield redis


@pytest.fixture
def ledger(server):
    server.client.flushall()
    return Ledger(server.client)


def account(ledger, name="a"):
    return OwnedJobs(ledger, [name], 1000)


def submission(jobs):
    id = new_id()
    return Submission(id, SPEC, f"jobs/{id}", jobs.reserve(f"jobs/{id}"), stored=10)


def add_job(jobs):
    return jobs.create_job(submission(jobs)).job.id


def add_batch(jobs, count):
    items = [NewItem(new_id(), {"item": number, "labels": {}, "warnings": []}, (0, 0)) for number in range(count)]
    return jobs.create_batch(replace(submission(jobs), items=items)).id


def take(ledger):
    """Claim the next job as a worker would, and return the attempt with the record."""
    while id := ledger.connection.lmove("rq:queue:stanserve", "rq:queue:stanserve:intermediate"):
        attempt = Attempt(ledger, id.decode(), new_id())
        if record := attempt.claim():
            return attempt, record
    return None, None


def finish(attempt, outcome=None, seconds=0.0):
    return attempt.finish(outcome or Outcome(), Progress(), Cost(seconds, 5, {}))


def test_an_attempt_that_is_no_longer_current_changes_nothing(ledger):
    id = add_job(jobs := account(ledger))
    stale, _ = take(ledger)
    stale.lose()
    current, record = take(ledger)
    assert (finish(stale, FAILED), stale.save("manifest", 1, 7), record.job.attempt) == (None, False, 2)
    assert finish(current) == finish(current, FAILED) == jobs.job(id).job.status == "succeeded"


def test_only_losses_without_progress_fail_a_job(ledger):
    id = add_job(jobs := account(ledger))
    for made_progress in [True, False, False, True, True, False, False, False]:
        attempt, _ = take(ledger)
        assert not made_progress or attempt.save("manifest", 1, 7)
        attempt.lose()
    assert jobs.job(id).job.error.code == "worker_lost"


def test_creating_is_done_once_and_never_after_its_sender_has_given_up(ledger):
    new = submission(jobs := account(ledger))
    assert jobs.create_job(new) == jobs.create_job(new)
    late = submission(jobs)
    with pytest.raises(StanserveError, match="Nothing was queued"):
        jobs.create_job(replace(late, reservation=replace(late.reservation, clock_lead=0)))
    assert len(jobs.jobs([], 10, None)[0]) == 1 and ledger.call("due_trash") == [late.home]


def test_accounts_share_by_core_seconds_and_not_by_jobs(ledger):
    seconds = {"slow": 1.0, "quick": 0.1}
    for name in seconds:
        add_batch(account(ledger, name), 150)
    used = Counter()
    for _ in range(110):
        attempt, record = take(ledger)
        finish(attempt, seconds=seconds[record.owner])
        used[record.owner] += seconds[record.owner]
    assert used["slow"] == pytest.approx(used["quick"], rel=0.3)


def test_a_single_job_and_a_small_batch_do_not_wait_for_a_large_batch(ledger):
    add_batch(jobs := account(ledger), 300)
    finish(take(ledger)[0])
    small, single, order = add_batch(jobs, 2), add_job(jobs), []
    for _ in range(8):
        attempt, record = take(ledger)
        finish(attempt)
        order.append(record.job.batch or record.job.id)
    assert (order[0], order.count(small)) == (single, 2)


ACTIONS = "job batch take take succeed fail lose pause hand_back save save cancel retry delete".split()


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 99)), max_size=40))
def test_whatever_happens_counts_agree_and_no_waiting_job_is_stranded(server, steps):
    server.client.flushall()
    ledger, made, attempts = Ledger(server.client), [], []
    jobs = account(ledger)
    of_attempts = {
        "succeed": finish,
        "fail": lambda attempt: finish(attempt, FAILED),
        "lose": Attempt.lose,
        "pause": lambda attempt: attempt.pause(Progress(), 0),
        "hand_back": Attempt.hand_back,
    }
    for action, pick in steps:
        if action in ("job", "batch"):
            made.append((action, add_job(jobs) if action == "job" else add_batch(jobs, 1 + pick % 3)))
        elif action == "take":
            attempts += filter(None, take(ledger)[:1])
        elif action == "save":
            for attempt in attempts:
                attempt.announce_checkpoint(pick + 9)
                if pick % 2:
                    attempt.save("manifest", 1, pick)
        elif action in of_attempts and attempts:
            of_attempts[action](attempts.pop(pick % len(attempts)))
        elif action not in of_attempts and made:
            kind, id = made[pick % len(made)]
            try:
                getattr(jobs, f"{action}_{kind}")(id, *[None] * (action == "retry"))
            except StanserveError as error:
                assert error.problem.code in ("not_found", "conflict")

    listed = [record.job for record in jobs.jobs([("label", "team=a")], 1000, None)[0]]
    statuses, usage = Counter(job.status for job in listed), ledger.call("usage", owners=["a"])["a"]
    assert (usage["queued"], usage["running"]) == (statuses["queued"], statuses["running"])
    for batch in jobs.batches(100, None)[0]:
        assert Counter(batch.counts) == Counter(job.status for job in listed if job.batch == batch.id)
    for _ in range(statuses["queued"]):
        finish(take(ledger)[0])
    assert take(ledger) == (None, None)
    for kind, id in made:
        if ledger.read(kind, [id]):
            getattr(jobs, f"delete_{kind}")(id)
    assert ledger.call("usage", owners=["a"])["a"]["storage"] == 0 and not server.client.keys("stanserve:*index*")


def test_a_record_of_a_later_release_is_refused(ledger):
    jobs = account(ledger)
    add_job(jobs)
    (key,) = ledger.connection.keys("stanserve:job:*")
    ledger.connection.hincrby(key, "version")
    with pytest.raises(StanserveError, match="later release"):
        jobs.job(key.decode().rpartition(":")[2])
