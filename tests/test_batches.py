"""Many data sets, one model."""

import csv
import io
import uuid

import pandas as pd
import pytest

from harness import COIN, ENDLESS, SHORT, Service, eventually, figures

LABELS = ["=1+1", "+1", "-2", "@SUM(A1)", " =1", "007", 'a,"b"\nc', "né"]


def coins(count, **more):
    return COIN | {"options": SHORT, "items": [{}] * count} | more


@pytest.fixture(scope="module")
def batch(api):
    items = [{"data": {"x": [1] * k + [0] * (10 - k)}, "labels": {"shop": text}} for k, text in enumerate(LABELS)]
    items[3]["data"]["x"] = [1]
    items[5]["data"] |= {"n": 0, "x": []}
    request = COIN | {"seed": 1, "items": items, "labels": {"mean": "common", "+odd": "x"}}
    return api.wait(api.create("batches", request))


def test_each_item_gets_its_own_answer_and_a_bad_one_fails_alone(api, batch):
    assert (batch["status"], batch["total"]) == ("failed", 8)
    assert batch["counts"] == {"queued": 0, "running": 0, "succeeded": 7, "failed": 1, "canceled": 0}
    rows = [row for row in api.read(batch["links"]["summary"])["rows"] if row["name"] == "theta"]
    assert [row["item"] for row in rows] == [0, 1, 2, 4, 5, 6, 7]
    for row in rows:
        assert abs(row["mean"] - (0.5 if row["item"] == 5 else (row["item"] + 1) / 12)) < 5 * row["mcse_mean"]
        assert (row["shop"], row["label:mean"], row["converged"]) == (LABELS[row["item"]], "common", True)
    (failed,) = api.read("/v1/jobs", batch=batch["id"], status="failed")["jobs"]
    assert (failed["item"], failed["error"]["code"]) == (3, "invalid_data")


def test_an_item_is_reproduced_by_its_own_request(api, batch):
    jobs = api.read(batch["links"]["jobs"])["jobs"]
    assert len({job["seed"] for job in jobs}) == 8
    assert api.draws(api.run(**api.read(jobs[0]["links"]["request"]))) == api.draws(jobs[0])
    assert api.delete(jobs[0]["links"]["self"]).json()["code"] == "conflict"


def test_the_table_is_the_same_in_each_format_and_labels_stay_text(api, batch):
    rows = api.read(batch["links"]["summary"])["rows"]
    assert pd.read_parquet(io.BytesIO(api.download(batch, "summary", format="parquet"))).to_dict("records") == rows
    table = list(csv.DictReader(io.StringIO(api.download(batch, "summary", format="csv").decode(), newline="")))
    assert [float(row["mean"]) for row in table] == [row["mean"] for row in rows]
    assert [row["shop"] for row in table[::2]] == ["'=1+1", "'+1", "'-2", "' =1", *LABELS[5:]]
    assert "'+odd" in table[0]


def test_refused_data_names_the_items_and_queues_nothing(api):
    items = [{}, {"data": {"x": [None]}}, {}, {"data": {"alpah": 1}}]
    problem = api.refusal(COIN | {"items": items, "labels": {"refused": "yes"}}, "batches")
    assert problem["code"] == "invalid_data"
    assert [fault["item"] for fault in problem["items"]] == [1, 3]
    assert api.read("/v1/jobs", label="refused=yes")["jobs"] == []
    assert "items[1] has no field dat" in api.refusal(COIN | {"items": [{}, {"dat": {}}]}, "batches")["detail"]


def test_only_the_failed_items_run_again(api):
    options = {"chains": 1, "iter_warmup": 100_000, "iter_sampling": 10}
    batch = api.wait(api.create("batches", coins(2, options=options, timeout=0.001)))
    assert batch["counts"]["failed"] == 2
    retried = api.post(batch["links"]["retry"], params={"timeout": 60}, headers={"Prefer": "wait=60"}).json()
    assert retried["status"] == "succeeded"
    assert api.post(batch["links"]["retry"]).json() == retried
    assert [(job["attempt"], job["error"]) for job in api.read(batch["links"]["jobs"])["jobs"]] == [(2, None)] * 2


def test_the_largest_batch_is_accepted_canceled_and_deleted(service, api):
    common = {"n": 1, "x": [1], "alpha": 98765}
    batch = api.create("batches", coins(10_000, data=common, keep_draws=False))
    eventually(lambda: api.now(batch)["counts"]["succeeded"] > 3)
    assert api.get(batch["links"]["summary"]).json()["code"] == "not_ready"
    assert api.read(batch["links"]["summary"], partial=True)["rows"]
    batch = api.cancel(batch)
    assert (batch["status"], batch["counts"]["queued"], batch["total"]) == ("canceled", 0, 10_000)
    assert sum(b'{"alpha":98765' in content for content in service.contents()) == 1
    assert not any(batch["id"] in str(path) and path.suffix == ".parquet" for path in service.stored())
    assert api.delete(batch["links"]["self"]).status_code == 204
    eventually(lambda: not any(batch["id"] in str(path) for path in service.stored()))
    assert api.read(batch["links"]["jobs"])["jobs"] == []


def test_common_labels_are_kept_once_and_find_every_item(service, api):
    labels = {f"{index:02}" + "n" * 62: "v" * 256 for index in range(32)}
    name, items = next(iter(labels)), [{}] * 9_999
    with service.ledger() as redis:
        before = redis.info("memory")["used_memory"]
        batch = api.create("batches", ENDLESS | {"labels": labels, "items": [*items, {"labels": {name: "own"}}]})
        assert redis.info("memory")["used_memory"] - before < 40e6
    page = api.read("/v1/jobs", label=f"{name}={labels[name]}", limit=150)
    following = api.read("/v1/jobs", label=f"{name}={labels[name]}", limit=150, cursor=page["next"])
    assert [job["item"] for job in page["jobs"] + following["jobs"]] == list(range(9_998, 9_698, -1))
    assert [job["labels"] for job in api.read("/v1/jobs", label=f"{name}=own")["jobs"]] == [labels | {name: "own"}]
    assert api.delete(batch["links"]["self"]).status_code == 204
    assert api.refusal(COIN | {"items": [{"labels": labels}] * 2000}, "batches")["code"] == "too_large"


def test_deleting_a_running_batch_leaves_nothing(service, api):
    for _ in range(6):
        batch = api.create("batches", coins(200))
        eventually(lambda batch=batch: api.now(batch)["counts"]["succeeded"] > 3)
        api.delete(batch["links"]["self"])
        eventually(lambda batch=batch: not (service.data / "store/batches" / batch["id"]).exists())


def test_a_build_that_fails_is_not_repeated_for_each_item(tmp_path, stan):
    with Service(tmp_path, build_timeout=0.2) as service:
        source = f"// {uuid.uuid4()}\nparameters {{ real q; }} model {{ q ~ std_normal(); }}"
        batch = service.api.wait(service.api.create("batches", {"program": source, "items": [{}] * 40}))
        assert figures(service.api)["job_errors_total", "build_failed"] == batch["counts"]["failed"] == 40
        assert service.log().count("model.build_failed") == 1
