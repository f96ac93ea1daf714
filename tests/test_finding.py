"""Finding work, paging through a batch, and reading back a table's rows and a fit's columns."""

import csv
import io

import pytest

from harness import COIN, SHORT

TABLE = {
    "y": [n * n % 7 for n in range(12)] + [3],
    "x": [*range(12), None],
    "kind": [*"ab" * 6, "c"],
    "wet": [n % 3 == 0 for n in range(13)],
    "on": [f"2024-03-{n * n % 17 + 1:02}" for n in range(13)],
    "shop": [10, 9, 8, 7] * 3 + [7],
    "hours": [1] * 13,
}


@pytest.fixture(scope="module")
def fit(api):
    formula = "y ~ x + kind + wet + on + offset(hours) + (1 | shop)"
    request = {"formula": formula, "table": TABLE, "drop_missing": True, "coords": {"kind": ["b", "a"]}}
    return api.run(**request, options=SHORT, labels={"name": "Große Filiale"})


@pytest.fixture(scope="module")
def batch(api):
    items = [{"labels": {"shop": f"s{n}"}, "data": {"x": [1]} if n % 3 == 1 else {}} for n in range(7)]
    return api.wait(api.create("batches", COIN | {"items": items, "options": SHORT, "labels": {"run": "Paged"}}))


def ids(api, kind, **query):
    return [each["id"] for each in api.read(f"/v1/{kind}", **query)[kind]]


def test_work_is_found_by_parts_of_words_and_apart_from_what_derives_from_it(api, fit, batch):
    derived = api.run(method="generate", fit=fit["id"], labels=fit["labels"])
    assert ids(api, "jobs", search="filia GROSS") == [derived["id"], fit["id"]]
    assert ids(api, "jobs", search="filia gauss offset(", derived=False) == [fit["id"]]
    assert ids(api, "jobs", search=fit["id"]) == [fit["id"]]
    assert ids(api, "jobs", search="filia failed") == []
    assert ids(api, "batches", search="run=pag", converged=False) == [batch["id"]]
    assert ids(api, "batches", search="run=pag", converged=True) == []
    assert ids(api, "batches", fit=batch["id"]) == []


def test_a_batch_is_paged_in_its_own_order(api, batch):
    def items(**query):
        page = api.read(f"{batch['links']['self']}/items", **query)
        return [job["item"] for job in page["jobs"]], page["next"]

    assert items(limit=3, status="succeeded") == ([0, 2, 3], "5")
    assert items(limit=2, status="succeeded", cursor=5) == ([5, 6], None)
    assert items(search="S4") == ([4], None)
    assert items(converged=False)[0] == [0, 2, 3, 5, 6]
    rows = api.read(batch["links"]["summary"], first=2, skip=2, variables="theta")["rows"]
    assert [row["shop"] for row in rows] == ["s3", "s5"]
    assert api.get("/v1/batches/none/items").status_code == 404


def test_a_fit_describes_the_rows_that_it_fitted(api, fit):
    found = api.read(f"{fit['links']['self']}/columns")
    assert found["rows"] == 12
    assert {each.pop("name"): list(each.values()) for each in found["columns"]} == {
        "y": ["outcome", False, "number", 4, 0, 4],
        "x": ["predictor", True, "number", 12, 0, 11],
        "kind": ["predictor", True, "labels", 2, ["b", "a"]],
        "wet": ["predictor", True, "labels", 2, [False, True]],
        "on": ["predictor", True, "date", 9, "2024-03-01", "2024-03-17"],
        "hours": ["other", True, "number", 1, 1, 1],
        "shop": ["group", True, "labels", 4, ["7", "8", "9", "10"]],
    }
    assert api.get(f"{api.run(**COIN)['links']['self']}/columns").status_code == 422


def test_a_summary_can_lead_with_its_labels(api, fit):
    rows = list(csv.reader(io.StringIO(api.download(fit, "summary", format="csv", labels=True).decode())))
    assert rows[0][:3] == ["label", "name", "mean"]
    assert {("kind[a]", "b[3]"), ("lp__", "lp__")} <= {tuple(row[:2]) for row in rows}


def test_a_table_gives_as_many_rows_as_are_asked_for_and_uncut(api):
    text = "a,b\n" + f"1,{'w' * 99}\n" * 5
    assert api.post("/v1/tables?rows=4", json={"csv": text}).json()["rows"] == [["1", "w" * 99]] * 4
    assert api.post("/v1/tables?rows=4", json={"csv": text, "formula": "a ~ 1"}).status_code == 422
