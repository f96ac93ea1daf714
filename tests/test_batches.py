"""Many data sets, one model."""

import csv
import io

import pandas as pd
import pytest

from harness import COIN, ENDLESS, SHORT, Api, Service, eventually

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


def test_singles_and_batches_of_different_keys_take_turns(tmp_path, stan):
    with Service(tmp_path, api_keys="a,b", slots=1) as service, Api(service.url, "b") as other:
        api = service.api

        def order(*named):
            jobs = [
                (job["started_at"], name)
                for name, client, made in named
                for job in (
                    client.read(client.wait(made)["links"]["jobs"])["jobs"] if "total" in made else [client.wait(made)]
                )
            ]
            return "".join(name for _, name in sorted(jobs))

        def hold_the_slot():
            blocker = api.create("batches", ENDLESS | {"items": [{}]})
            eventually(lambda: service.processes("chain"))
            return blocker

        blocker = hold_the_slot()
        made = [("A", api, api.create("batches", coins(6))), ("B", other, other.create("batches", coins(3)))]
        made.append(("s", api, api.submit(**COIN)))
        api.cancel(blocker)
        assert order(*made) == "sABABABAAA"

        blocker = hold_the_slot()
        made = [("L", api, api.create("batches", coins(12))), ("S", api, api.create("batches", coins(2)))]
        made += [("s", other, other.submit(**COIN)) for _ in range(3)]
        api.cancel(blocker)
        turns = order(*made)
        assert turns.startswith("sLsLs") and turns.endswith("L" * 6)
