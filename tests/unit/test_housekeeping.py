"""Storage, renamings, retention and deleting, in the script on a real Redis."""

from dataclasses import replace

import pytest

from stanserve_common.problems import StanserveError
from stanserve_core.jobs.deleting import Choice, delete_ended
from unit.test_ledger import account, add_batch, add_job, finish, ledger, pytestmark, server, submission, take

__all__ = ["ledger", "pytestmark", "server"]


def set_accounts(ledger, limits=None, **keys):
    accounts = {name: {"limits": limits or {}, "keys": own.split()} for name, own in keys.items()}
    return dict(ledger.call("set_accounts", accounts=accounts))


def storage(ledger, owner="a"):
    return ledger.call("usage", owners=[owner])[owner]["storage"]


def test_work_that_is_under_way_together_cannot_share_the_same_room(ledger):
    set_accounts(ledger, {"max_storage": "27"}, a="key")
    jobs = account(ledger, "@a")
    first, second, third = (submission(jobs) for _ in range(3))
    jobs.create_job(first), jobs.create_job(second)
    with pytest.raises(StanserveError, match="max_storage"):
        jobs.create_job(third)
    one, other = take(ledger)[0], take(ledger)[0]
    assert one.announce_checkpoint(6)
    with pytest.raises(StanserveError, match="max_storage"):
        other.announce_checkpoint(6)
    assert (finish(one), finish(other), storage(ledger, "@a")) == ("succeeded", "running", 25)


def test_a_checkpoint_that_was_never_committed_goes_with_its_job(ledger):
    add_job(account(ledger))
    attempt, record = take(ledger)
    attempt.announce_checkpoint(100)
    assert storage(ledger) == 110
    finish(attempt)
    assert (ledger.call("due_trash"), storage(ledger)) == ([record.checkpoints], 15)


def test_what_a_stale_attempt_wrote_goes_but_not_its_successors_checkpoint(ledger):
    id = add_job(jobs := account(ledger))
    stale, record = take(ledger)
    stale.lose()
    take(ledger)[0].save("manifest", 1, 7)
    stale.abandon(record)
    assert ledger.call("due_trash") == [record.results]
    jobs.delete_job(id)
    ledger.connection.delete("stanserve:trash")
    stale.abandon(record)
    assert set(ledger.call("due_trash")) == {record.results, record.checkpoints}


@pytest.mark.parametrize(
    ("files", "adopted"),
    [
        ([{"new": "k1 k3"}], {"@old": "@new"}),
        ([{"other": "k9"}, {"new": "k1"}], {"@old": "@new"}),
        ([{"new": "k1 k2"}, {"old": "k1 k2"}], {"@old": "@old#2", "@new": "@old#2"}),
        ([{"old": "k3", "other": "k1 k2"}], {}),
        ([{"one": "k1", "other": "k2"}], {}),
        ([{"old": "k2"}, {"other": "k1"}], {}),
    ],
    ids=["renamed", "in two steps", "and back", "keys moved", "split", "a key that had been revoked"],
)
def test_only_a_name_that_has_gone_passes_its_work_on_and_only_to_one_heir(ledger, files, adopted):
    set_accounts(ledger, old="k1 k2")
    assert [set_accounts(ledger, **file) for file in files][-1] == adopted


def expire(ledger, retention=None):
    while ledger.call("expire", retention=retention):
        pass


def test_a_record_expires_once_its_webhook_is_settled(ledger):
    jobs = account(ledger)
    id = jobs.create_job(replace(submission(jobs), webhook="http://ours")).job.id
    finish(take(ledger)[0])
    expire(ledger, 0)
    (fields,) = ledger.read("job", [id])
    ledger.call("settle_webhook", name=f"job:{id}", owner="a", ended=fields["ended"], delivery='{"status":"failed"}')
    expire(ledger, 0)
    assert ledger.read("job", [id]) == []


def test_refits_do_not_expire_before_the_job_that_needs_them(ledger):
    refits = add_batch(jobs := account(ledger), 1)
    finish(take(ledger)[0])
    new = submission(jobs)
    jobs.create_job(replace(new, spec=new.spec.model_copy(update={"refits": refits})))
    expire(ledger, 0)
    assert jobs.batch(refits).status == "succeeded"


def test_a_canceled_batch_goes_on_with_the_items_that_had_not_succeeded(ledger):
    id = add_batch(jobs := account(ledger), 150)
    finish(take(ledger)[0])
    stale, _ = take(ledger)
    stale.announce_checkpoint(9)
    jobs.cancel_batch(id)
    assert jobs.retry_batch(id, None).counts["queued"] == 149
    assert finish(stale) is None and not any(
        "checkpoint" in str(each) for each in ledger.connection.zrange("stanserve:trash", 0, -1)
    )
    for _ in range(149):
        finish(take(ledger)[0])
    assert (jobs.batch(id).status, storage(ledger)) == ("succeeded", 10 + 150 * 5)


def test_deleting_goes_through_many_pages_and_spares_other_accounts_and_unfinished_work(ledger):
    jobs, other = account(ledger), account(ledger, "b")
    for _ in range(30):
        jobs.cancel_job(add_job(jobs)), jobs.cancel_job(add_job(jobs)), jobs.cancel_batch(add_batch(jobs, 2))
    theirs, waiting = other.cancel_job(add_job(other)).job.id, add_job(jobs)
    assert delete_ended(jobs, Choice(["team=a"], 3600, None), dry_run=False).ids == []
    assert delete_ended(jobs, Choice(["team=b"], 0, None), dry_run=False).ids == []
    assert delete_ended(jobs, Choice([], 0, "failed"), dry_run=False).ids == []
    planned, done = (delete_ended(jobs, Choice(["team=a"], 0, None), dry_run=each) for each in (True, False))
    assert (done.counts, done.kept, done.ids) == ({"job": 60, "batch": 30, "dataset": 0}, 1, planned.ids)
    assert [record.job.id for record in jobs.jobs([], 10, None)[0]] == [waiting]
    assert other.job(theirs) and storage(ledger) == 10
