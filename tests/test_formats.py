"""What an earlier release stored, as frozen in formats/<version>/, still opens whole."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import Redis, Service, labelled

FORMATS = Path(__file__).with_name("formats")
FORMULAS = json.loads((FORMATS / "2-formulas/expected.json").read_text())


def holds(found, expected):
    """Whether a reply has all that it had then. It may have gained fields."""
    if isinstance(expected, dict):
        return all(holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


@contextmanager
def thawed(frozen, folder, stan):
    shutil.copytree(frozen / "store", folder / "data/store")
    with Redis(folder, stan.confinement.toolchain.redis_server) as redis:
        for line in (frozen / "redis.jsonl").read_text().splitlines():
            redis.client.execute_command(*json.loads(line))
        with Service(folder, redis_url=redis.url) as service:
            yield service.api


@pytest.mark.parametrize("frozen", sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def test_stored_work_reads_as_it_did_and_queued_work_runs(stan, tmp_path, frozen):
    expected = json.loads((frozen / "expected.json").read_text())
    with thawed(frozen, tmp_path, stan) as api:
        for path, reply in expected["replies"].items():
            assert holds(api.read(path), reply), path
        assert api.wait(api.read(f"/v1/jobs/{expected['queued']}"))["status"] == "succeeded"
        api.run(method="generate", fit=expected["fit"])
        api.run(**api.read(f"/v1/jobs/{expected['fit']}/request") | {"options": {"warm_start": expected["fit"]}})


@pytest.fixture(scope="module")
def earlier(stan, executables, tmp_path_factory):
    """Formulas that 0.2 coded otherwise, or gave other priors. The expected values are what 0.2 itself answered."""
    with thawed(FORMATS / "2-formulas", tmp_path_factory.mktemp("formulas"), stan) as api:
        yield api


def predicted(api, job):
    rows = api.read(job["links"]["summary"], variables="y_mean")["variables"]
    return [row["mean"] for row in rows]


def assert_samples_as_it_did(api, job, priors, moments):
    """Another processor gives other draws, so they need only agree within Monte Carlo error."""
    rows = labelled(api, job)
    assert job["priors"] == priors and rows.keys() - {"lp__"} == moments.keys()
    for label, then in moments.items():
        assert rows[label]["mean"] == pytest.approx(then["mean"], abs=0.75 * then["sd"]), label
        assert rows[label]["sd"] == pytest.approx(then["sd"], rel=0.5), label


@pytest.mark.parametrize("name", FORMULAS["fits"])
def test_an_earlier_formulas_fit_predicts_evaluates_and_extends_as_it_was_fitted(earlier, name):
    then, api = FORMULAS["fits"][name], earlier
    new = api.run(method="generate", fit=then["id"], table=FORMULAS["new_rows"])
    assert predicted(api, new) == pytest.approx(then["y_mean"], rel=1e-9)
    assert predicted(api, api.run(method="generate", fit=then["id"])) == pytest.approx(then["own_y_mean"], rel=1e-9)

    evaluation = api.summary(api.run(method="evaluate", fit=then["id"], options={"folds": 2}))["evaluation"]
    if name != "prior_only":  # Its few draws are too far from the data for an estimate that would repeat.
        assert evaluation["elpd_kfold"] == pytest.approx(then["elpd_kfold"], rel=0.2)
        evaluation = api.summary(api.run(method="evaluate", fit=then["id"]))["evaluation"]
        assert evaluation["elpd_loo"] == pytest.approx(then["elpd_loo"], rel=1e-6)

    request = api.read(f"/v1/jobs/{then['id']}/request") | {"options": {"extend": then["id"], "iter_sampling": 1000}}
    assert_samples_as_it_did(api, api.run(**request), then["priors"], then["extended"])


@pytest.mark.parametrize("name", FORMULAS["waiting"])
def test_an_earlier_formulas_waiting_work_ends_as_it_would_have(earlier, name):
    then, api = FORMULAS["waiting"][name], earlier
    job = api.wait(api.read(f"/v1/jobs/{then['id']}"))
    assert job["status"] == "succeeded", job["error"]
    if name == "generate":
        assert predicted(api, job) == pytest.approx(then["y_mean"], rel=1e-9)
    elif name == "kfold":
        assert api.summary(job)["evaluation"]["elpd_kfold"] == pytest.approx(then["elpd_kfold"], rel=0.2)
    else:
        assert_samples_as_it_did(api, job, then["priors"], then["moments"])
