"""Retention, deleting by label or age, and downloads in parts."""

import json
import time
import uuid
from datetime import timedelta

import pytest

from harness import COIN, ENDLESS, SHORT, Api, Service, eventually, stanserve
from stanserve import Client, InvalidRequest

QUICK = COIN | {"options": SHORT}


def test_work_is_kept_for_its_own_retention(service, api):
    kept = api.run(**QUICK, retention="1d")
    with Client(service.url) as client:
        job = client.submit("bernoulli", COIN["data"], retention=timedelta(seconds=0.5)).job
    batch = api.create("batches", QUICK | {"items": [{}], "retention": 0.5})
    assert (kept["retention"], job.retention, batch["retention"]) == (86400, 0.5, 0.5)
    for id, path in ((job.id, job.links["self"]), (batch["id"], batch["links"]["self"])):
        eventually(lambda path=path: api.get(path).status_code == 404)
        eventually(lambda id=id: not any(id in str(file) for file in service.stored()))
    assert api.draws(kept)


@pytest.mark.parametrize("retention", ["soon", "", "-1d", -1, 0, True, "nan", 1e30, "9" * 400])
def test_a_bad_retention_is_refused(api, retention):
    refusal = api.refusal(QUICK | {"retention": retention})
    assert refusal["status"] == 422 and "retention" in refusal["detail"]


def test_the_operators_retention_is_the_most_and_an_admin_deletes_only_its_own(tmp_path, executables):
    (tmp_path / "accounts.toml").write_text('[a]\nkeys = ["admin"]\nadmin = true\n[b]\nkeys = ["user"]')
    with (
        Service(tmp_path, accounts=tmp_path / "accounts.toml", api_keys="admin", retention="1d") as service,
        Api(service.url, "user") as user,
    ):
        assert "86400" in user.refusal(QUICK | {"retention": "25h"})["detail"]
        theirs, own = user.run(**QUICK, retention="P1D"), service.api.run(**QUICK)
        assert service.api.delete("/v1/work?older_than=0&account=b").status_code == 422
        assert service.api.delete("/v1/work?older_than=0").json()["ids"] == [own["id"]]
        assert user.draws(theirs)


@pytest.mark.parametrize(
    "query",
    ["", "dry_run=false", "status=succeeded", "label=", "older_than=", "older_than=-1", "label=a=b&dryrun=true"],
)
def test_a_deletion_that_is_not_clear_is_refused(api, query):
    assert api.delete(f"/v1/work?{query}").status_code == 422


def test_a_nights_work_is_deleted_by_its_label(service, api):
    labels = {"night": (night := uuid.uuid4().hex)}
    job, other = api.run(**QUICK, labels=labels), api.run(**QUICK)
    batch = api.wait(api.create("batches", QUICK | {"items": [{}, {}], "labels": labels}))
    mixed = api.wait(api.create("batches", QUICK | {"items": [{"labels": labels}, {}]}))
    running = api.submit(**ENDLESS, labels=labels)
    with Client(service.url) as client:
        with pytest.raises(InvalidRequest, match="Say what to delete"):
            client.delete(label=[])
        assert client.delete(label=f"night={night}", older_than=timedelta(hours=1)).ids == []
        planned = client.delete(label=f"night={night}", dry_run=True)
    assert (planned.ids, planned.kept) == ([job["id"], batch["id"]], 1) and api.draws(job)
    done = stanserve("delete", "--label", f"night={night}", "--json", url=service.url)
    assert json.loads(done.stdout)["counts"] == {"job": 1, "batch": 1, "dataset": 0}
    eventually(lambda: not any(id in str(file) for file in service.stored() for id in planned.ids))
    assert api.draws(other) and api.now(mixed)["counts"]["succeeded"] == 2
    assert stanserve("delete", running["id"], url=service.url).stdout == f"Deleted {running['id']}\n"
    assert api.get(running["links"]["self"]).status_code == 404


def test_a_batch_that_was_canceled_and_retried_equals_an_undisturbed_one(api):
    def means(batch):
        assert api.wait(batch)["status"] == "succeeded"
        return [row["mean"] for row in api.read(batch["links"]["summary"])["rows"]]

    request = COIN | {"seed": 1, "items": [{}] * 30}
    batch = api.create("batches", request)
    assert api.cancel(batch)["status"] == "canceled"
    api.post(batch["links"]["retry"])
    assert means(batch) == means(api.create("batches", request))


def test_a_download_that_is_resumed_later_is_whole(api):
    job = api.run(**COIN, options={"iter_sampling": 6000})
    paths = [f"{job['links']['draws']}?format={each}" for each in ("json", "csv", "parquet", "netcdf", "cmdstan")]
    wholes = {path: api.get(path) for path in (*paths, job["links"]["summary"], job["links"]["logs"])}
    time.sleep(2)  # Formats that could hold the time of day count it in seconds, and zip in twos.
    for path, whole in wholes.items():
        length = len(whole.content)
        assert (whole.headers["content-length"], whole.headers["accept-ranges"]) == (str(length), "bytes")
        rest = api.get(path, headers={"Range": "bytes=7-", "If-Range": whole.headers["etag"]})
        assert (rest.status_code, rest.headers.get("content-range")) == (206, f"bytes 7-{length - 1}/{length}"), path
        assert rest.content == whole.content[7:]
    assert api.get(paths[1], headers={"Range": "bytes=3-600000"}).content == wholes[paths[1]].content[3:600_001]
    beyond = api.get(path, headers={"Range": f"bytes={length}-"})
    assert (beyond.json()["status"], beyond.headers["content-range"]) == (416, f"bytes */{length}")


def test_a_large_download_streams_unless_a_range_is_asked_for(api):
    job = api.run(**COIN, options={"chains": 1, "iter_sampling": 300_000, "effort": 1})
    path = f"{job['links']['draws']}?format=parquet"
    whole, end = api.get(path), api.get(path, headers={"Range": "bytes=-100"})
    assert "content-length" not in whole.headers and end.content == whole.content[-100:]
    assert end.headers["content-range"].endswith(f"/{len(whole.content)}")
    api.delete(job["links"]["self"])
