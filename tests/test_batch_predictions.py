"""One request over a batch of fits: predictions, effects and evaluations, each as one table."""

import asyncio
import csv
import io

import numpy as np
import pandas as pd
import pytest

from harness import COIN, stanserve
from stanserve import AsyncClient, Client, StanWarning

SLOPES = {"007": 1.0, "=south": 2.0, "east": 3.0}
STATISTICS = ("mean", "mean_lower", "mean_upper", "lower", "upper", "new_groups")


def sales():
    """Only east has rainy days, and the last shop has too few rows to fit."""
    noise = np.random.default_rng(1)
    skies = {shop: ["cloud", "sun", *["rain"] * (shop == "east")] for shop in SLOPES}
    rows = [
        (shop, week, skies[shop][week % len(skies[shop])], slope * week + noise.normal(0, 0.1))
        for shop, slope in SLOPES.items()
        for week in range(30)
    ]
    return pd.DataFrame([*rows, ("new", 0, "sun", 5.0)], columns=["shop", "week", "sky", "sales"])


def run(api, **request):
    return api.wait(api.create("batches", request))


@pytest.fixture(scope="module")
def fits(api):
    return run(api, formula="sales ~ week + sky", table=sales().to_dict("list"), by="shop", seed=1)


def fit_of(api, fits, shop):
    return api.read("/v1/jobs", batch=fits["id"], label=f"shop={shop}")["jobs"][0]


def test_each_row_gets_its_own_parts_prediction_or_its_reason(api, fits):
    rows = [
        ("east", 40, "rain", 120),
        (7.0, 40, "rain", "a level that the fit has not seen"),
        ("nowhere", 40, "sun", "no fit for shop=nowhere"),
        (7, 50, "sun", 50),
        (None, 1, "sun", "shop is missing"),
        ("=south", None, "sun", "Row 6, column week is missing"),
        ("new", 1, "sun", "The fit for shop=new failed"),
        ("East", 1, "sun", "like its 'east'"),
        ("=south", 10, "cloud", 20),
        ("east", "soon", "sun", "row 10 has the text 'soon'"),
        ("east", 50, "sun", 150),
    ]
    table = dict(zip(("shop", "week", "sky"), zip(*rows, strict=True), strict=False)) | {"mean": list(range(-1, 10))}
    done = run(api, method="generate", fit=fits["id"], table=table)
    assert (done["status"], done["total"], done["warnings"][0]["code"]) == ("succeeded", 3, "no_fit")
    found = api.read(done["links"]["predictions"])["rows"]
    assert [row["table:mean"] for row in found] == table["mean"]
    for row, (*_, expected) in zip(found, rows, strict=True):
        if isinstance(expected, str):
            assert row["mean"] is None and expected in row["error"]
        else:
            assert (row["mean"], row["converged"], row["error"]) == (pytest.approx(expected, abs=0.5), True, None)

    flat = [row | {"new_groups": None} for row in found]
    stored = pd.read_parquet(io.BytesIO(api.download(done, "predictions", format="parquet")))
    assert stored.astype(object).where(stored.notna(), None).to_dict("records") == flat
    lines = list(csv.DictReader(io.StringIO(api.download(done, "predictions", format="csv").decode())))
    assert (lines[0]["table:mean"], lines[8]["shop"], float(lines[8]["upper"])) == ("-1", "'=south", found[8]["upper"])


def test_the_numbers_are_those_of_the_parts_own_fit_and_an_item_repeats(api, fits):
    text = "order,week,shop,sky,change\n001,40,east,sun,-1.5\n002,3,007,sun,2\n003,41,east,rain,\n"
    done = run(api, method="generate", fit=fits["id"], table=text, options={"level": 0.8})
    found = api.read(done["links"]["predictions"])["rows"]
    assert list(found[0].items())[:5] == [
        ("order", "001"),
        ("week", 40),
        ("shop", "east"),
        ("sky", "sun"),
        ("change", -1.5),
    ]
    east, asked = fit_of(api, fits, "east"), {"table": {"week": [40, 41], "sky": ["sun", "rain"]}, "level": 0.8}
    alone = api.send_json(f"/v1/jobs/{east['id']}/predictions", asked).json()["rows"]
    assert [{name: row[name] for name in STATISTICS} for row in found[::2]] == alone
    (item,) = api.read("/v1/jobs", batch=done["id"], fit=east["id"])["jobs"]
    assert not item["keep_draws"]
    assert api.summary(api.run(**api.read(item["links"]["request"])))["predictions"] == alone


def test_a_table_of_which_no_row_has_a_fit_still_gets_its_reasons(api, fits):
    done = run(api, method="generate", fit=fits["id"], table={"shop": ["a", "b"], "week": [1, 2], "sky": ["sun"] * 2})
    errors = [row["error"] for row in api.read(done["links"]["predictions"])["rows"]]
    assert done["status"] == "failed" and errors == [f"The batch has no fit for shop={shop}." for shop in "ab"]


def test_effects_and_evaluations_come_back_as_one_table(api, fits):
    effects = run(api, method="effects", fit=fits["id"], options={"of": "week"})
    *rows, lacking = api.read(effects["links"]["summary"], above=1.5)["rows"]
    assert {row["shop"]: row["mean"] for row in rows} == pytest.approx(SLOPES, abs=0.02)
    assert [(row["p_above"], row["converged"]) for row in rows] == [(0, True), (1, True), (1, True)]
    assert lacking["shop"] == "new" and "failed" in lacking["error"]

    east = fit_of(api, fits, "east")
    own = api.read(run(api, method="evaluate", fit=fits["id"])["links"]["summary"])["rows"][2]
    assert own["elpd_loo"] == api.summary(api.run(method="evaluate", fit=east["id"]))["evaluation"]["elpd_loo"]
    later = sales().query("shop == 'east' and week > 20").to_dict("list")
    (held_out,) = api.read(run(api, method="evaluate", fit=fits["id"], table=later)["links"]["summary"])["rows"]
    alone = api.summary(api.run(method="evaluate", fit=east["id"], table=later))["evaluation"]
    assert (held_out["observations"], held_out["test_loss"]) == (9, alone["test_loss"])


def test_the_table_leads_with_labels_and_answers_questions(api, fits):
    rows = api.read(fits["links"]["summary"], variables="week,sky[rain]", quantiles=0.1, above=2.5)["rows"]
    assert list(rows[0])[:6] == ["item", "job", "shop", "converged", "label", "name"]
    assert [(row["label"], row["p_above"]) for row in rows] == [("week", 0), ("week", 0), ("week", 1), ("sky[rain]", 0)]
    draws = api.draws(fit_of(api, fits, "east"), variables="week")["week"]
    assert rows[2]["q10"] == pytest.approx(np.quantile(draws, 0.1))
    assert "Did you mean week" in api.get(fits["links"]["summary"], params={"variables": "weak"}).json()["detail"]


def test_fits_that_did_not_converge_are_counted_listed_and_marked(api, fits):
    options = {"iter_warmup": 20, "iter_sampling": 10, "chains": 2}
    table = sales().query("shop != 'new'").to_dict("list")
    short = run(api, formula="sales ~ week", table=table, by="shop", seed=1, options=options)
    assert (fits["not_converged"], short["not_converged"]) == (0, 3)
    assert api.read("/v1/jobs", batch=fits["id"], converged=False)["jobs"] == []
    page = api.read("/v1/jobs", batch=short["id"], converged=False, limit=2)
    rest = api.read("/v1/jobs", batch=short["id"], converged=False, cursor=page["next"])
    assert [job["item"] for job in page["jobs"] + rest["jobs"]] == [2, 1, 0]

    many = {"shop": ["east", "007"] * 3000, "week": list(range(6000))}
    started = api.create("batches", {"method": "generate", "fit": short["id"], "table": many})
    assert api.delete(short["links"]["self"]).status_code == 204
    rows = api.read(api.wait(started)["links"]["predictions"])["rows"]
    assert [row["week"] for row in rows] == many["week"]
    assert {(row["converged"], row["error"]) for row in rows} == {(False, None)}
    assert np.allclose(np.diff([row["mean"] for row in rows[::2]], 2), 0, atol=1e-6)


def test_a_batch_of_items_is_matched_by_their_labels(api):
    parts = sales().query("shop != 'new'").groupby("shop")
    items = [{"table": own.to_dict("list"), "labels": {"shop": shop}} for shop, own in parts]
    listed = run(api, formula="sales ~ 1", items=items, labels={"run": "a"}, seed=1)
    done = run(api, method="generate", fit=listed["id"], table={"shop": ["east", "007"]})
    means = [row["error"] or row["mean"] for row in api.read(done["links"]["predictions"])["rows"]]
    assert means == pytest.approx([43.5, 14.5], abs=1)


def test_what_cannot_be_done_is_refused(api, fits):
    def refusal(**request):
        return api.refusal({"method": "generate", "fit": fits["id"]} | request, "batches")["detail"]

    assert "no column shop" in refusal(table={"week": [1], "sky": ["sun"]})
    assert "no column sky" in refusal(table={"shop": ["east"], "week": [1]})
    assert "has 2 values" in refusal(table={"shop": ["east"], "week": [1], "sky": ["sun"], "id": [1, 2]})
    assert "has no label town" in refusal(by="town")
    assert "give `items`" in refusal(fit=fit_of(api, fits, "east")["id"])
    assert "not of a formula" in refusal(fit=run(api, **COIN, items=[{}])["id"])
    assert "only a summary" in api.get(f"{fits['links']['self']}/predictions").json()["detail"]


def test_python_fits_and_forecasts_in_two_calls(service):
    new = pd.DataFrame({"mean": [1, 2, 3], "shop": ["east", "far", "007"], "week": [40, 1, None]}, index=list("cab"))

    async def awaited():
        async with AsyncClient(service.url) as client:
            return await (await client.submit_batch("sales ~ week", sales(), by="shop", seed=1)).predict(new)

    with Client(service.url) as client, pytest.warns(StanWarning, match="2 rows have no prediction|1 parts have no"):
        fitted = client.submit_batch("sales ~ week", sales(), by="shop", seed=1, labels={"run": "python"})
        table, effects, evaluated = fitted.predict(new), fitted.effects(kind="difference"), fitted.evaluate()
        assert client.batch(table.attrs["batch"]).record.labels == {"run": "python"}
        pd.testing.assert_frame_equal(asyncio.run(awaited()), table)
    assert list(table) == ["table:mean", "shop", "week", *STATISTICS, "converged", "error"]
    assert table["mean"]["c"] == pytest.approx(120, abs=0.5) and "missing" in table["error"]["b"]
    assert list(effects["mean"][:3]) == pytest.approx([1, 2, 3], abs=0.02)
    assert list(evaluated["observations"][:3]) == [30] * 3


def test_the_command_writes_a_files_rows_with_their_predictions(service, fits, tmp_path):
    (tmp_path / "new.csv").write_text("id;shop;week;sky;change\n01;east;40,5;sun;-2\n02;7;10;sun;\n")
    done = stanserve("predict", fits["id"], "--data", "new.csv", "--output", "out.csv", cwd=tmp_path, url=service.url)
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["id"], row["change"]) for row in rows] == [("01", "-2"), ("02", "")]
    assert [float(row["mean"]) for row in rows] == pytest.approx([121.5, 10], abs=0.5)
    done = stanserve("effects", fits["id"], "--of", "week", url=service.url)
    assert done.returncode == 1 and "no fit for 1 of 4 parts" in done.stderr and len(done.stdout.splitlines()) == 5


def test_a_long_table_and_a_data_set_keep_their_rows_apart(service):
    options = {"iter_warmup": 100, "iter_sampling": 20, "chains": 1, "seed": 1}
    weeks = np.arange(120_000.0) % 30
    weeks[5] = np.nan
    with Client(service.url) as client, pytest.warns(Warning):
        fitted = client.submit_batch("sales ~ week", sales().query("shop == 'east'"), by="shop", **options)
        table = fitted.predict(pd.DataFrame({"shop": "east", "week": weeks}), variables="y_mean")
        stored = fitted.predict(client.upload(pd.DataFrame({"id": ["a", "b"], "shop": ["west", "east"], "week": 10})))
    assert np.allclose(table["mean"], 3 * weeks, atol=0.3, equal_nan=True)
    assert list(stored["id"]) == ["a", "b"] and stored["mean"][1] == pytest.approx(30, abs=0.3)
