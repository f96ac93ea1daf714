"""What surrounds a formula's fit: previews, its program and data, and its family and link in every client."""

import csv
import io
import json
import zipfile

import arviz
import numpy as np
import pandas as pd
import pytest

import stanserve
from harness import COIN, labelled
from harness import stanserve as command
from stanserve_modelling.regression.families import FAMILIES

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=120).round(3)
TABLE = {"x": X.tolist(), "g": list("abc") * 40, "y": (2 * X + RANDOM.normal(size=120)).round(3).tolist()}
TABLE["rating"] = np.array(["low", "so, so", "high"])[np.digitize(TABLE["y"], [-1, 1])].tolist()
ORDER = ["low", "so, so", "high"]
CSV = pd.DataFrame(TABLE).to_csv(index=False)


def preview(api, **fields):
    return api.send_json("/v1/tables", fields).json()


def test_a_preview_has_the_priors_that_the_job_gets(api):
    request = {"formula": "y ~ . - rating", "family": "student", "priors": {"g": "normal(0, 2)"}}
    found, job = preview(api, **request, csv=CSV), api.run(**request, table=CSV)
    assert (found["formula"], found["priors"]) == (job["formula"], job["priors"])
    assert preview(api, **request, table=TABLE)["priors"] == job["priors"]
    terms = {term["label"]: term for term in found["terms"]}
    assert terms["g[b]"] == {"label": "g[b]", "also": ["g", "b"], "prior": "normal(0, 2)", "is_default": False}
    assert terms["x"]["is_default"]
    assert "priors" not in preview(api, formula="rating ~ x", csv=CSV)


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"family": "poison"}, "invalid_request", "poisson"),
        ({"family": "gamma"}, "invalid_data", "above 0"),
        ({"link": "probit"}, "invalid_request", "no link probit"),
        ({"priors": {"z": "normal(0, 1)"}}, "invalid_request", "no parameter"),
        ({"formula": None}, "invalid_request", "go with a `formula`"),
        ({"table": {"x": [1, 2], "y": [1]}}, "invalid_data", "values"),
        ({"table": {"x": [1] * 500_001, "y": [1] * 500_001}}, "too_large", "1,000,000"),
        ({"table": {"x": list(map(str, range(400))) * 7, "y": [1, 2] * 1400}}, "too_large", "1,120,000"),
    ],
)
def test_a_preview_refuses_what_a_job_would_and_what_is_too_large(api, fields, code, words):
    problem = preview(api, **{"formula": "y ~ x", "table": TABLE} | fields)
    assert problem["code"] == code and words in problem["detail"], problem


def test_each_column_has_a_kind_and_the_families_that_suit_it(api):
    text = """share;cost;visits;won;town;day;weight;none;change
    0,5;0;3;yes;a;2020-01-01;1;;-1,5
    0,25;1,5;;no;b;2020-01-02;2 kg;;2
    0,75;7;20;yes;c;2020-01-03;3;;0"""
    kinds = {each["name"]: each for each in preview(api, csv=text)["kinds"]}
    assert [(each["kind"], each["families"][:1]) for each in kinds.values()] == [
        *[("number", ["beta"]), ("number", ["hurdle_gamma"]), ("count", ["poisson"]), ("binary", ["bernoulli"])],
        *[("labels", ["cumulative"]), ("date", []), ("unreadable", []), ("empty", []), ("number", ["gaussian"])],
    ]
    assert "2 kg" in kinds["weight"]["problem"] and (kinds["visits"]["missing"], kinds["visits"]["distinct"]) == (1, 2)
    assert not {"hurdle_poisson", "beta"} & {*kinds["visits"]["families"]}
    long = preview(api, csv="x\n" + "1\n2\n" * 125_000)
    assert long["row_count"] == 250_000 and long["rows_examined"] <= 100_000


def test_the_command_lists_families_and_previews_priors(service, tmp_path):
    listed = json.loads(command("families", "--json", url=service.url).stdout)
    assert [each["name"] for each in listed] == list(FAMILIES)
    (path := tmp_path / "table.csv").write_text(CSV)
    flags = ["--family", "cumulative", "--link", "probit", "--levels", 'rating=low,"so, so",high']
    flags += ["--prior", "I(x >= 0)=normal(0, 3)"]
    done = command("priors", "rating ~ I(x >= 0)", "--data", path, *flags, url=service.url)
    assert "threshold[low|so, so]" in done.stdout and "normal(0, 3)" in done.stdout, done.stderr


def test_a_formulas_program_can_be_edited_and_run_with_its_data(service, api, tmp_path):
    program, data = tmp_path / "model.stan", tmp_path / "data.json"
    with stanserve.Client(service.url) as client:
        fit = client.sample("y ~ x", TABLE, seed=1)
        done = command("show", fit.id, "--save-program", program, "--save-data", data, url=service.url)
        assert done.returncode == 0, done.stderr
        assert client.model(fit.job.model_id).program == fit.code() == program.read_text()
        program.write_text(fit.code().replace("model {\n", "model {\n  b[2] ~ normal(0, 0.1);\n"))
        edited = client.sample(program, data, seed=1).summary().loc["b[2]"]
        slope = fit.summary().loc["x"]
    assert 0 < edited["mean"] < slope["mean"] - 5 * slope["sd"]
    predicted = api.run(method="generate", fit=fit.id)
    assert fit.id in api.get(f"/v1/jobs/{predicted['id']}/data").json()["detail"]
    assert api.get("/v1/models/formula").status_code == 404


def test_a_jobs_data_is_its_own_laid_over_its_batchs(api):
    long = [0, 1, 1] * 400_000  # It spans several blocks.
    batch = api.wait(api.create("batches", COIN | {"items": [{}, {"data": {"n": len(long), "x": long}}]}))
    first, second = sorted(api.read(batch["links"]["jobs"])["jobs"], key=lambda job: job["item"])
    declared = api.read(f"/v1/jobs/{first['id']}/model")["inputs"]
    for job, sent in ((first, COIN["data"]), (second, {"n": len(long), "x": long})):
        data = api.read(f"/v1/jobs/{job['id']}/data")
        assert {name: data[name] for name in sent} == sent and data.keys() >= declared.keys()


@pytest.mark.filterwarnings("ignore::stanserve.errors.StanWarning")
def test_a_family_and_its_link_reach_every_export_and_later_job(service, api, tmp_path):
    model = {"family": "cumulative", "link": "probit", "coords": {"rating": ORDER}}
    labels = ["threshold[low|so, so]", "threshold[so, so|high]", "x"]
    with stanserve.Client(service.url) as client:
        fit = client.sample("rating ~ x", TABLE, **model, seed=1)
        assert fit.priors == client.priors("rating ~ x", TABLE, **model)
        assert fit.extend(100).job.link == "probit"
        parts = client.submit_batch("rating ~ x", TABLE, by="g", **model, seed=1).wait().fits()
        assert [(part.job.status, part.job.link) for part in parts] == [("succeeded", "probit")] * 3
        assert list(fit.draws_pd(labels)) == labels
        fit.generate({"x": [-3, 3]}).save_draws(tmp_path / "new.nc")
        tree = fit.to_arviz()
    job = api.read(f"/v1/jobs/{fit.id}")
    assert labelled(api, api.run(**api.read(job["links"]["request"]))) == labelled(api, job)
    assert {*labels} <= {*next(csv.reader(io.StringIO(api.download(job, "draws", format="csv", labels=True).decode())))}
    archive = zipfile.ZipFile(io.BytesIO(api.download(job, "draws", format="cmdstan")))
    assert b"threshold.2" in archive.read(next(name for name in archive.namelist() if name.endswith(".csv")))
    assert list(tree.posterior["cut"].values) == labels[:2]
    assert {*np.unique(tree.posterior_predictive["rating"])} == {*np.unique(tree.observed_data["rating"])} == {1, 2, 3}
    chances = arviz.from_netcdf(tmp_path / "new.nc").posterior["y_mean"].mean(["chain", "draw"])
    assert chances.sel(category="low")[0] > 0.9 and chances.sel(category="high")[1] > 0.9
