"""Work that grows with a job's data is done in a worker's slot: fair, charged, cancelable and recovered."""

import signal

import numpy as np
import pytest

from harness import COIN, Api, Service, eventually, heavy_formula

TABLE = {"y": [1, 3, 2, 5, 4], "x": [1, 2, 3, 4, 5], "g": list("aabbc")}


def is_preparing(api, job):
    return api.now(job)["phase"] == "preparing"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"formula": "y ~ x +"}, "ends too soon"),
        ({"formula": "y ~ z"}, "no column z"),
        ({"formula": "y ~ log(g)"}, "g must hold numbers"),
        ({"table": TABLE | {"x": [1, None, 3, 4, 5]}}, "Row 2, column x"),
        ({"family": "bernoulli"}, "0 or 1"),
        ({"priors": {"xx": "normal(0, 1)"}}, "Did you mean x?"),
        ({"priors": {"sigma": "normal(0)"}}, "needs numbers"),
        ({"coords": {"g": ["a"]}}, "uses no g"),
    ],
)
def test_a_slip_is_refused_at_once(api, changes, said):
    assert said in api.refusal({"formula": "y ~ x", "table": TABLE} | changes)["detail"]


def test_a_job_that_fails_in_preparation_can_be_read_back(api):
    request = {"formula": "y ~ x + I(2 * x)", "table": {"y": TABLE["y"], "x": TABLE["x"]}}
    job = api.wait(api.submit(**request))
    assert (job["error"]["code"], "collinear" in job["error"]["detail"]) == ("invalid_data", True)
    assert api.read(job["links"]["request"]).items() >= request.items()


def test_a_shipped_model_is_the_same_wherever_its_priors_are_derived(api):
    data = {"n": 2000, "x": np.random.default_rng(1).normal(size=2000).tolist()}
    request = {"model": "normal", "data": data, "seed": 1}
    batch = api.wait(api.create("batches", request | {"items": [{"data": {"n": 2000}}] * 8}))
    (item, *_) = api.read("/v1/jobs", batch=batch["id"])["jobs"]
    alone = api.submit(**api.read(item["links"]["request"]))
    assert alone["priors"] == item["priors"] != {} and api.draws(api.wait(alone)) == api.draws(item)
    assert api.run(method="generate", fit=item["id"])
    faulty = api.wait(api.create("batches", request | {"items": [{"data": {"n": 2000}}] * 7 + [{"data": {"n": 3}}]}))
    assert (faulty["counts"]["succeeded"], faulty["counts"]["failed"]) == (7, 1)


def test_heavy_formulas_make_room_are_charged_and_stop(tmp_path, executables):
    (tmp_path / "accounts.toml").write_text('[heavy]\nkeys = ["heavy"]\n[modest]\nkeys = ["modest"]')
    with (
        Service(tmp_path, accounts=tmp_path / "accounts.toml", api_keys="heavy") as service,
        Api(service.url, "modest") as modest,
    ):
        api, request = service.api, heavy_formula(60_000)
        jobs = [api.send_json("/v1/jobs", request, Idempotency_Key=key).json() for key in "aba"]
        assert jobs[0]["id"] == jobs[2]["id"]
        eventually(lambda: all(is_preparing(api, job) for job in jobs))
        modest.run(**COIN)
        assert all(api.now(job)["phase"] in ("preparing", None) and not api.now(job)["ended_at"] for job in jobs)
        assert api.read("/v1/usage")["core_seconds"] > 0
        for job in jobs:
            api.cancel(job)
        eventually(lambda: not any(worker["slots_in_use"] for worker in api.read("/v1/workers")["workers"]))
        assert api.failure(**request, timeout=0.1)["code"] == "timeout"


def test_a_prepared_job_goes_on_from_its_checkpoint(tmp_path, api):
    options = {"chains": 2, "iter_sampling": 400_000, "thin": 400}
    request = {"formula": "y ~ x", "table": TABLE, "seed": 1, "options": options | {"effort": 1}}
    with Service(tmp_path) as service:
        job = service.api.submit(**request)
        eventually(lambda: service.api.now(job)["progress"]["fraction"] > 0.1)
        service.stop(signal.SIGTERM)
        assert any(path.parent.name.startswith("checkpoint-") for path in service.stored())
        service.start()
        resumed, undisturbed = service.api.wait(job), api.run(**request)
        assert service.api.draws(resumed) == api.draws(undisturbed)
        assert (resumed["priors"], resumed["warnings"]) == (undisturbed["priors"], undisturbed["warnings"])
        assert service.api.run(method="generate", fit=job["id"], table={"x": [9]})
