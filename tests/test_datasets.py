"""Tables that are sent once, and used by many jobs."""

import io
import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from harness import ENDLESS, SHORT, Api, Service, eventually, labelled, stanserve
from stanserve import Client, InvalidData, InvalidRequest, NotFound
from stanserve_common.datasets import MEDIA_TYPES


def shops(count):
    rng = np.random.default_rng(1)
    x, kind = rng.normal(size=count).round(3), rng.choice(["low", "high"], count)
    y = (1 + 2 * x + (kind == "high") + rng.normal(size=count)).round(3)
    return pd.DataFrame({"y": y, "x": x, "kind": kind, "shop": rng.choice(["a", "b"], count), "day": "2020-01-02"})


SMALL, LARGE = shops(60), shops(40_000)
FIT = {"formula": "y ~ x + kind", "seed": 1, "options": SHORT}
QUICK = {"seed": 1, "chains": 1, "iter_warmup": 100, "iter_sampling": 100}
pytestmark = pytest.mark.filterwarnings("ignore::stanserve.StanWarning", "ignore::stanserve.ConvergenceWarning")


def post(api, content, format="csv", headers=(), **query):
    headers = {"Content-Type": MEDIA_TYPES.get(format, format), **dict(headers)}
    return api.post("/v1/datasets", content=content, headers=headers, params=query)


def upload(api, frame=SMALL, format="csv", **query):
    getattr(frame, f"to_{format}")(file := io.BytesIO(), index=False)
    reply = post(api, file.getvalue(), format, **query)
    assert reply.status_code == 201, reply.text
    return reply.json()


@pytest.fixture(scope="module")
def fit(service):
    return service.api.run(**FIT, table=SMALL.to_dict("list"))


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_a_data_set_of_any_format_gives_what_the_table_does(api, fit, format):
    dataset = upload(api, format=format)
    kinds = {"y": "number", "x": "number", "kind": "binary", "shop": "binary", "day": "date"}
    assert (dataset["rows"], {each["name"]: each["kind"] for each in dataset["columns"]}) == (60, kinds)
    assert api.read(dataset["links"]["self"]) == dataset
    assert api.draws(api.run(**FIT, dataset=dataset["id"])) == api.draws(fit)

    def read(**fields):
        return api.send_json("/v1/tables", {"dataset": dataset["id"], **fields}).json()

    assert read(formula="y ~ x")["table"] == SMALL[["y", "x"]].to_dict("list")
    assert read(formula=FIT["formula"], family="gaussian")["priors"] == fit["priors"]
    assert read(model="normal")["data"] == {"n": 60, "x": SMALL.x.tolist()}
    assert read()["rows"][0] == list(map(str, SMALL.iloc[0]))


def test_a_data_set_stands_wherever_a_table_does(api, fit):
    id, table = upload(api, format="parquet")["id"], SMALL.to_dict("list")
    for method in ("generate", "effects", "evaluate"):
        jobs = [api.run(method=method, fit=fit["id"], seed=1, **rows) for rows in ({"dataset": id}, {"table": table})]
        assert api.summary(jobs[0])["variables"] == api.summary(jobs[1])["variables"]
    for fields in ({"dataset": id, "by": "shop"}, {"items": [{"dataset": id}, {"table": table}]}):
        assert api.wait(api.create("batches", FIT | fields))["counts"]["succeeded"] == 2
    assert api.run(**FIT | {"formula": "y ~ . - day - shop"}, dataset=id)["priors"] == fit["priors"]
    assert "either `table` or `dataset`" in api.refusal(FIT | {"dataset": id, "table": table})["detail"]
    assert "`dataset` only goes with a `formula`" in api.refusal({"model": "normal", "dataset": id})["detail"]
    assert "no column z" in api.refusal({"formula": "y ~ z", "dataset": id})["detail"]


def test_deleting_a_data_set_harms_no_queued_job(service, api, fit):
    dataset, ahead = upload(api), [api.submit(**ENDLESS) for _ in range(2)]
    job = api.submit(**FIT, dataset=dataset["id"])
    assert api.delete(dataset["links"]["self"]).status_code == 204 and job["status"] == "queued"
    assert dataset["id"] not in str(service.stored())
    for each in ahead:
        api.cancel(each)
    assert api.draws(api.wait(job)) == api.draws(fit) == api.draws(api.run(**api.read(job["links"]["request"])))
    assert api.refusal(FIT | {"dataset": dataset["id"]})["code"] == "not_found"


def test_data_sets_have_labels_retention_and_keys_as_jobs_do(service, api):
    label = f"night={uuid.uuid4().hex}"
    brief, kept = upload(api, label=label, retention=0.3), upload(api, label=label)
    eventually(lambda: api.get(brief["links"]["self"]).status_code == 404 and brief["id"] not in str(service.stored()))
    assert api.read("/v1/datasets", label=label)["datasets"] == [kept]
    assert api.delete("/v1/work", params={"label": label, "status": "failed"}).json()["ids"] == []
    assert api.delete("/v1/work", params={"label": label}).json()["ids"] == [kept["id"]]
    key = {"Idempotency-Key": label}
    first, again, other = (post(api, content, headers=key) for content in (b"y\n1\n", b"y\n1\n", b"y\n2\n"))
    assert (first.json(), other.status_code) == (again.json(), 409)


def test_how_a_file_is_read_is_kept_with_it(api):
    id = post(api, "y;shop\n1.234;Plzeň\n".encode("cp1250"), "text/csv; charset=cp1250", decimal=".").json()["id"]
    found = api.send_json("/v1/tables", {"dataset": id, "formula": "y ~ shop"}).json()
    assert found["table"] == {"y": [1.234], "shop": ["Plzeň"]}


@pytest.mark.parametrize(
    ("content", "format", "status", "said"),
    [
        (b"y\n1\n", "text/plain", 415, "text/csv"),
        (b"", "csv", 422, "is empty"),
        (b"y,x\n1,2,3\n", "csv", 422, "Row 2 has 3 cells"),
        (b"y\n1\n", "parquet", 422, "cannot be read as Parquet"),
        (b"PK\x03\x04", "excel", 422, "not a readable .xlsx"),
        pytest.param(b"y," * 5001 + b"\n1\n", "csv", 413, "at most 5,000 columns", id="wide"),
    ],
)
def test_a_bad_file_is_refused(api, content, format, status, said):
    reply = post(api, content, format)
    assert reply.status_code == status and said in reply.json()["detail"]


def test_a_data_set_is_private_counts_against_storage_and_is_backed_up(tmp_path, executables):
    (accounts := tmp_path / "accounts.toml").write_text('[a]\nkeys = ["a"]\nmax_storage = "3kB"\n[b]\nkeys = ["b"]\n')
    with (
        Service(tmp_path / "old", accounts=accounts, max_dataset="10kB") as service,
        Api(service.url, "a") as own,
        Api(service.url, "b") as other,
    ):
        path = (dataset := upload(own))["links"]["self"]
        assert (other.get(path).status_code, other.delete(path).status_code) == (404, 404)
        assert other.refusal(FIT | {"dataset": dataset["id"]})["code"] == "not_found"
        assert other.read("/v1/datasets")["datasets"] == []
        assert own.read("/v1/usage")["storage"] == dataset["size"] == len(SMALL.to_csv(index=False))
        assert post(own, SMALL.to_csv()).json()["code"] == "storage_full"
        assert post(other, b"y\n" + b"1\n" * 5000).json()["code"] == "too_large"
        assert stanserve("backup", tmp_path / "copy", data_dir=service.data).returncode == 0
        assert own.delete(path).is_success and own.read("/v1/usage")["storage"] == 0
    assert (tmp_path / "copy/store/datasets" / dataset["id"] / "table").read_text() == SMALL.to_csv(index=False)
    assert f"stanserve:dataset:{dataset['id']}" in (tmp_path / "copy/redis.jsonl").read_text()


def test_the_client_sends_a_large_table_as_a_data_set_and_the_job_keeps_it_once(service, api, tmp_path):
    frame = LARGE.assign(kind=pd.Categorical(LARGE.kind, ["low", "high"], ordered=True))
    frame.loc[7, "x"] = None
    frame.to_csv(tmp_path / "shops.csv", index=False)
    before = service.log().count("dataset.accepted")
    with Client(service.url) as client:
        with pytest.raises(InvalidData, match="Row 7, column x is missing"):
            client.sample(FIT["formula"], frame)
        fit = client.sample(FIT["formula"], frame, drop_missing=True, **QUICK)
        job = api.read(f"/v1/jobs/{fit.id}")
        assert labelled(api, job)["kind[high]"]["mean"] == pytest.approx(1, abs=0.05)
        repeat = api.read(job["links"]["request"])
        assert api.draws(api.run(**repeat)) == api.draws(job) and list(repeat["table"]) == ["y", "x", "kind"]
        for data in (pa.table(frame), tmp_path / "shops.csv"):
            priors = client.priors(FIT["formula"], data, drop_missing=True, coords={"kind": ["low", "high"]})
            assert priors == fit.priors
        assert service.log().count("dataset.accepted") == before + 3
        assert list(client.datasets(label="stanserve=temporary")) == []
        assert fit.predict({"x": [1], "kind": ["low"]})["mean"].tolist() == pytest.approx([3], abs=0.05)
        assert fit.effects(of=["x"])["mean"].tolist() == pytest.approx([2], abs=0.05)
        assert fit.extend(iter_sampling=120).predict({"x": [0], "kind": ["low"]}).shape[0] == 1
    files = [file.read_bytes() for file in service.stored() if fit.id in str(file) and file.suffix == ".jsonl"]
    assert sum(content.count(b'{".table":"') for content in files) == 1


def test_the_client_and_the_command_upload_list_and_delete(service, tmp_path):
    frame, label = SMALL.assign(kind=pd.Categorical(SMALL.kind, ["low", "unused", "high"])), uuid.uuid4().hex
    frame.to_parquet(tmp_path / "shops.parquet")
    id = stanserve("upload", tmp_path / "shops.parquet", "--label", f"a={label}", url=service.url).stdout.strip()
    with Client(service.url) as client:
        dataset = client.upload(frame, labels={"a": label}, retention="1h")
        fit = client.sample(FIT["formula"], dataset, **QUICK)
        assert "kind[high]" in fit.priors and len(fit.predict(id)) == 60
        listed = json.loads(stanserve("datasets", "--label", f"a={label}", "--json", url=service.url).stdout)
        assert [each["id"] for each in listed] == [dataset.id, id]
        with pytest.raises(InvalidRequest, match="only goes with a formula"):
            client.sample("normal", dataset)
        with pytest.raises(InvalidData, match="Column y mixes types"):
            client.upload({"y": [1, "a"]})
        assert stanserve("delete", id, url=service.url).returncode == 0
        client.delete_dataset(dataset)
        for gone in (id, dataset.id):
            with pytest.raises(NotFound):
                client.dataset(gone)
