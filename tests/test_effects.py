"""What is asked of a finished fit: effects, predictions at once, and derived rows."""

import asyncio
import csv
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from harness import COIN, SHORT, labelled, stanserve
from stanserve import AsyncClient, Client, StanWarning
from stanserve_common.problems import StanserveError
from stanserve_core.jobs.ledger import job_record
from stanserve_core.settings import MIB, Settings
from stanserve_service.intake.prediction_request import PredictionRequest
from stanserve_service.intake.submitting import Intake
from stanserve_service.results import predictors

RNG = np.random.default_rng(1)
SHOPS = pd.DataFrame(
    {"x": RNG.normal(size=60).round(2), "kind": ["b", "a", "c"] * 20, "town": np.repeat(list("uvwxyz"), 10)}
)
SHOPS["y"] = (3 + 2 * SHOPS.x + (SHOPS.kind == "c") + RNG.normal(size=6).repeat(10) + RNG.normal(size=60)).round(2)
REQUEST = {"formula": "y ~ x + kind + (1 | town)", "table": SHOPS.to_dict("list"), "seed": 1}
NEW = pd.DataFrame({"x": [1, None, 2], "kind": list("abc"), "town": ["u", "v", "new"]}, index=[7, 8, 9])

pytestmark = pytest.mark.filterwarnings("ignore::stanserve.StanWarning")


@pytest.fixture(scope="module")
def shops(api):
    return api.run(**REQUEST)


@pytest.fixture
def fit(service, shops):
    with Client(service.url) as client:
        yield client.fit(shops["id"])


def at_once(api, job, **request):
    return api.send_json(f"/v1/jobs/{job['id']}/predictions", request)


def test_a_linear_models_effects_are_its_coefficients(api, shops, fit):
    own, found = fit.summary(), fit.effects()
    assert list(found.index) == ["x", "kind[b] - kind[a]", "kind[c] - kind[a]"]
    np.testing.assert_allclose(found[["mean", "sd"]], own.loc[["x", "kind[b]", "kind[c]"], ["mean", "sd"]], rtol=1e-7)
    best = fit.summary(derive="kind[c] > max(0, kind[b])")["mean"].iloc[-1]
    means = fit.effects("kind", kind="mean")
    assert means.p_highest["kind[c]"] == pytest.approx(best)
    job = api.read(f"/v1/jobs/{means.attrs['job']}")
    assert "p_highest" in api.get(job["links"]["summary"], params={"format": "csv"}).text
    assert labelled(api, api.run(**api.read(f"/v1/jobs/{job['id']}/request"))) == labelled(api, job)


def test_a_table_may_bring_its_own_parts_and_weights_and_lack_the_groups(api, shops, fit):
    text = "x,kind,region,people\n0,a,007,1\n1,b,007,3\n2,c,south,5\n"
    cells = pd.read_csv(io.StringIO(text))
    first, second, third = fit.predict(cells, groups="none")["mean"]
    expected = {"mean | region[007]": (first + 3 * second) / 4, "mean | region[south]": third}
    options = {"of": [], "kind": "mean", "by": ["region"], "weights": "people", "groups": "none"}
    job = api.run(method="effects", fit=shops["id"], table=text, options=options)
    assert {label: row["mean"] for label, row in labelled(api, job).items()} == pytest.approx(expected)
    assert fit.effects(data=cells, **options)["mean"].to_dict() == pytest.approx(expected)
    generated = api.run(method="generate", fit=shops["id"], table=text, options={"groups": "none"})
    assert api.rows(generated)["y_mean[3]"]["mean"] == pytest.approx(third)


def test_effects_are_refused_where_they_mean_nothing(api, shops):
    coin = api.run(**COIN, options=SHORT)
    assert "formula" in api.refusal({"method": "effects", "fit": coin["id"]})["detail"]
    assert "kind" in api.refusal({"method": "effects", "fit": shops["id"], "options": {"of": ["knid"]}})["detail"]
    assert at_once(api, coin, table={"x": [1]}).status_code == 422


@pytest.mark.parametrize("level", [0.95, 0.8])
def test_predictions_at_once_are_those_of_a_job(api, fit, level):
    newest = api.read("/v1/jobs")["jobs"][0]["id"]
    with pytest.warns(StanWarning, match="has not seen town new"):
        quick = fit.predict(NEW, drop_missing=True, level=level)
    assert api.read("/v1/jobs")["jobs"][0]["id"] == newest
    pd.testing.assert_frame_equal(quick, fit.predict(NEW, drop_missing=True, level=level, labels={"as": "job"}))
    assert quick["upper"].isna().to_dict() == {7: False, 8: True, 9: False}


def test_a_job_may_give_predictions_alone(api, shops):
    request = {"method": "generate", "fit": shops["id"], "options": {"level": 0.8}}
    whole, alone = api.run(**request), api.run(**request, variables=[])
    assert api.summary(alone) == api.summary(whole) | {"variables": []} and not alone["keep_draws"]
    assert api.get(f"{alone['links']['self']}/summary?format=csv").status_code == 200
    assert api.get(f"{alone['links']['self']}/summary?format=text").status_code == 200
    assert "nothing to generate" in api.refusal(request | {"options": {}, "variables": []})["detail"]


def test_what_cannot_be_predicted_is_null(api, service, shops):
    lacking = at_once(api, shops, table={"x": [None], "kind": ["a"], "town": ["u"]}, drop_missing=True).json()
    assert [row["mean"] for row in lacking["rows"]] == [None]
    with Client(service.url) as client:
        point = client.run("y ~ x", SHOPS, method="optimize")
        for found in (point.predict(SHOPS), point.predict()):
            assert found.pop("mean").mean() == pytest.approx(SHOPS.y.mean(), abs=0.01) and found.isna().all(axis=None)


def test_a_column_called_b_leaves_a_way_to_all_the_coefficients(service):
    with Client(service.url) as client:
        fit = client.sample("y ~ b", SHOPS.rename(columns={"x": "b"}), seed=1)
        assert np.array_equal(fit.stan_variable("b[]")[:, 1], fit.stan_variable("b"))
        assert list(fit.summary("b[]").index) == ["Intercept", "b"]


def test_predictions_at_once_are_bounded_and_charged(api, shops):
    before = api.read("/v1/usage")["core_seconds"]
    reply = at_once(api, shops, table="x,kind,town\n1,a,u\n1,a,new\n")
    assert [row["new_groups"] for row in reply.json()["rows"]] == [[], ["town"]]
    assert api.read("/v1/usage")["core_seconds"] > before
    assert at_once(api, shops, table={"x": [1], "kind": ["a"]}, options={"groups": "none"}).status_code == 200
    assert at_once(api, shops, table={"x": [1], "kind": ["a"]}).json()["variable"] == "town"
    assert at_once(api, shops, table={"x": [1] * 1001}).status_code == 413
    assert at_once(api, shops, table="x,kind,town\n" + "1,a,u\n" * 1001).status_code == 413


def test_held_fits_are_bounded_and_freed_when_another_process_deletes_them(api, service, stan, shops, monkeypatch):
    settings = Settings(data_dir=service.data, redis_url=f"unix://{service.data}/redis/redis.sock")
    intake, table = Intake(replace(stan, settings=settings)), {"x": [1], "kind": ["a"], "town": ["w"]}
    others = [api.run(**REQUEST, options=SHORT) for _ in range(2)]
    held = predictors.Predictors(intake, None, memory=0.7 * MIB)
    monkeypatch.setattr(predictors, "_LARGEST_IN_MEMORY", 0)  # As for a fit with very many groups.

    def predict(job, cache=held):
        return cache.predict(job_record(*intake.ledger.read("job", [job["id"]])), PredictionRequest(table=table))

    for job in (shops, others[0], shops, others[1]):
        assert predict(job).model_dump()["rows"] == at_once(api, job, table=table).json()["rows"]
    assert held.jobs == [shops["id"], others[1]["id"]]
    api.delete(others[1]["links"]["self"])
    held.forget_deleted()
    assert held.jobs == [shops["id"]]
    with pytest.raises(StanserveError, match="too large"):
        predict(shops, predictors.Predictors(intake, None, disk=1000))


def test_categories_are_predicted_as_chances(service):
    table = SHOPS.assign(rating=pd.cut(SHOPS.y, 3, labels=["low", "so, so", "high"]))
    with Client(service.url) as client:
        fit = client.sample("rating ~ x", table, family="cumulative", seed=1)
        quick = fit.predict(NEW, drop_missing=True)
        pd.testing.assert_frame_equal(quick, fit.predict(NEW, drop_missing=True, labels={"as": "job"}))
        chances = fit.generate(NEW, drop_missing=True).stan_variable("y_mean")
        np.testing.assert_allclose(chances.mean(axis=0), quick["mean"])
        assert list(quick["mean"]) == ["low", "so, so", "high"] and quick["mean"].loc[7].sum() == pytest.approx(1)
        assert fit.effects()["mean"].sum() == pytest.approx(0, abs=1e-8)


def test_derived_rows_are_in_every_format(api, shops):
    query, x = (
        {"derive": "-x", "variables": "x", "above": -2, "quantiles": 0.1},
        labelled(api, shops, above=2, quantiles=0.9)["x"],
    )
    row = labelled(api, shops, **query)["-x"]
    assert (row["mean"], row["q10"], row["p_above"]) == pytest.approx((-x["mean"], -x["q90"], 1 - x["p_above"]))
    text, table = (api.get(shops["links"]["summary"], params=query | {"format": f}).text for f in ("text", "csv"))
    assert "\n-x " in text and [row["name"] for row in csv.DictReader(io.StringIO(table))][1:] == ["'-x"]


def test_a_printed_summary_folds_the_groups(fit):
    assert "Not shown: 6 effects" in str(fit) and "sd(Intercept|town)" in str(fit) and "town[u]" not in str(fit)
    assert "town[u]" in fit.summary_text("group_effect")


def test_the_command_and_asyncio_have_it_too(service, shops, fit, tmp_path):
    async def effects():
        async with AsyncClient(service.url) as client:
            return await (await client.fit(fit.id)).effects("x", at={"x": (0, 2)})

    assert asyncio.run(effects())["mean"]["x[2] - x[0]"] == pytest.approx(2 * fit.summary()["mean"]["x"])
    (path := tmp_path / "new.csv").write_text("x,kind\n1,a\n")
    for arguments, shown in [
        (["effects", "--of", "kind,x", "--at", "x=0,2", "--kind", "mean"], "P(highest)"),
        (["predict", "--data", path, "--groups", "none"], "y_mean[1]"),
        (["show", "--derive", "x / sigma"], "x / sigma"),
    ]:
        done = stanserve(*arguments, fit.id, url=service.url)
        assert shown in done.stdout, done.stderr
