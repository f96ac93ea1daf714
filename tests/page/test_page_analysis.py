"""An analysis on the page, from a file to a report."""

import pandas as pd
import pytest
from browsing import (
    LOOMS,
    MARKUP,
    button,
    cells,
    choose,
    downloaded,
    downloaded_table,
    give_roles,
    opened,
    run,
    run_again,
    shown,
    tab,
    visit,
)
from playwright.sync_api import expect

from harness import COIN, labelled

VISITS = {
    "visits": [n * n % 7 + 3 * (n % 2) for n in range(24)],
    "age": [20 + n for n in range(24)],
    "plan": ["basic", MARKUP] * 12,
    "town": list("abcd") * 6,
}


@pytest.fixture(scope="module")
def fit(api):
    return api.run(formula="visits ~ age + plan + (1 | town)", table=VISITS, coords={"plan": ["basic", MARKUP]})


def test_from_a_spreadsheet_to_a_report(page, service, api, tmp_path):
    pd.read_csv(LOOMS).to_excel(tmp_path / "looms.xlsx", index=False)
    opened(page, service)
    choose(page, tmp_path / "looms.xlsx")
    give_roles(page, breaks="Outcome", tension="Predictor")
    page.select_option("#family", "poisson")
    page.fill("#seed", "1")
    assert run(page)["formula"] == "breaks ~ tension"
    expect(page.get_by_role("status")).to_have_text("Converged.")
    first = shown(page, api)

    tab(page, "Checks")
    expect(page.locator("#misfits")).to_contain_text("found a misfit")
    expect(page.locator("#view li", has_text="spread:").first).to_contain_text("negbinomial")
    expect(page.get_by_alt_text("ppc plot")).to_be_visible()

    tab(page, "Compare")
    button(page, "Fit another model to this data").click()
    expect(page.locator("#form-note")).to_be_visible()
    give_roles(page, wool="Predictor")
    page.select_option("#family", "negbinomial")
    run(page)
    second = shown(page, api)
    tab(page, "Compare")
    button(page, "Compare").click()
    expect(page.locator("#conclusion")).to_contain_text("clearly better than the other: breaks ~ tension + wool")
    worse = api.read("/v1/compare", jobs=f"{first['id']},{second['id']}")["ranking"][1]
    assert cells(page, "Ranking", "poisson")[1] == f"{-worse['elpd_diff']:.1f} ± {worse['elpd_diff_se']:.1f}"
    page.get_by_role("link", name=f"{worse['elpd']:.1f}").click()
    expect(page.locator("#view dl")).to_contain_text(f"each row is left out (elpd){worse['elpd']:.1f}")
    page.go_back()

    tab(page, "Effects")
    estimate, _, chance = cells(page, "Table of effects", "tension[L] - tension[H]")
    means = pd.read_csv(LOOMS).groupby("tension")["breaks"].mean()
    assert (float(estimate), chance) == (pytest.approx(means["L"] - means["H"], abs=1), "over 99%")

    tab(page, "Predict")
    page.locator("#new-rows").get_by_label("tension").select_option("L")
    page.locator("#new-rows").get_by_label("wool").select_option("A")
    button(page, "Predict").click()
    assert 35 < float(cells(page, "Table of predictions", "tension L, wool A")[0].split()[0]) < 45

    report = downloaded(page, "Download report").read_text()
    assert "breaks ~ tension + wool" in report and "tension[L] - tension[H]" in report


def test_estimates_and_their_downloads_have_the_same_labels(page, service, api, fit):
    visit(page, service, fit)
    rows = labelled(api, fit)
    assert float(cells(page, "Summary", f"plan[{MARKUP}]")[0]) == pytest.approx(
        rows[f"plan[{MARKUP}]"]["mean"], abs=0.1
    )
    expect(page.get_by_role("rowheader", name="town[a]")).to_have_count(0)
    page.get_by_label(f"All {len(rows)} rows").check()
    page.get_by_label("All statistics").check()
    assert len(cells(page, "Summary", "town[a]")) == 11
    page.get_by_text("Work out a quantity").click()
    page.fill("#derive", "10 * age")
    page.press("#derive", "Enter")
    assert float(cells(page, "Derived quantity", "age")[0]) == pytest.approx(10 * rows["age"]["mean"], abs=0.01)

    assert list(downloaded_table(page, "Download summary").iloc[:, 0]) == list(rows)
    tab(page, "Details")
    assert downloaded_table(page, "CSV")["age"].mean() == pytest.approx(rows["age"]["mean"])


def test_effects_answer_the_question_that_is_put_and_are_worked_out_once(page, service, api, fit):
    visit(page, service, fit, "/effects")
    slope = float(cells(page, "Table of effects", "age, per unit")[0])
    assert slope == pytest.approx(labelled(api, fit)["age"]["mean"], abs=0.002)
    page.select_option("#effect-kind", "mean")
    page.select_option("#effect-of", "age")
    page.fill("#effect-at", "20; 40,5")
    page.select_option("#effect-by", "plan")
    expect(page.locator("#view")).to_contain_text("from before your changes")
    button(page, "Show effects").click()
    young, old = (float(cells(page, "Table of effects", f"age[{age}] | plan[basic]")[0]) for age in (20, 40.5))
    assert old - young == pytest.approx(20.5 * slope, abs=0.2)
    expect(page.get_by_alt_text("effect plot")).to_be_visible()
    page.reload()
    assert len(downloaded_table(page, "Download effects")["p_highest"].dropna()) == 4
    assert [job["method"] for job in api.read("/v1/jobs", fit=fit["id"])["jobs"]].count("effects") == 2


def test_typed_rows_are_predicted_and_survive_a_reload(page, service, api, fit):
    visit(page, service, fit, "/predict")
    first, second = (page.get_by_role("group", name=f"Row {n}") for n in (1, 2))
    first.get_by_label("age").fill("30")
    first.get_by_label("plan").select_option(MARKUP)
    first.get_by_label("town").fill("b")
    button(page, "Add a row").click()
    expect(second.get_by_label("age")).to_be_focused()
    second.get_by_label("age").fill("90")
    second.get_by_label("town").fill("=elsewhere")
    page.select_option("#level", "0.8")
    button(page, "Predict").click()
    expect(page.locator("#view")).to_contain_text("In 1 row, age is outside the fitted 20 to 43.")
    expect(page.get_by_role("rowheader", name="age 90")).to_contain_text("The fit has not seen this town.")
    page.reload()
    found = downloaded_table(page, "Download predictions")
    table = {"age": [30, 90], "plan": [MARKUP] * 2, "town": ["b", "=elsewhere"]}
    expected = api.post(f"{fit['links']['self']}/predictions", json={"table": table, "level": 0.8}).json()["rows"]
    assert list(found["town"]) == ["b", "'=elsewhere"]
    for name in ("mean", "mean_lower", "upper"):
        assert list(found[name]) == pytest.approx([row[name] for row in expected])

    page.select_option("#groups", "none")
    expect(first.get_by_label("town")).to_have_count(0)
    button(page, "Predict").click()
    expect(page.get_by_role("rowheader", name="age 90")).to_have_text(f"age 90, plan {MARKUP}")


def test_a_file_of_new_rows_keeps_its_order_its_gaps_and_its_other_columns(page, service, api, fit, tmp_path):
    visit(page, service, fit, "/predict")
    choose(page, tmp_path / "short.csv", "age\n30\n", "#new-file")
    expect(page.locator("#view").get_by_role("alert")).to_contain_text("plan")
    rows = [f"p{n};{'' if n == 1 else f'{20 + n % 20},5'};basic;a;-{n}" for n in range(1200)]
    choose(page, tmp_path / "new.csv", "\n".join(["id;age;plan;town;mean", *rows]), "#new-file")
    expect(page.get_by_role("rowheader", name="id p1,")).to_contain_text("A value is missing.")
    button(page.get_by_role("group", name="Pages of rows"), "Next").click()
    expect(page.get_by_role("rowheader", name="id p40,")).to_be_visible()
    found = downloaded_table(page, "Download predictions").set_index("id")
    table = {"age": [39.5], "plan": ["basic"], "town": ["a"]}
    (last,) = api.post(f"{fit['links']['self']}/predictions", json={"table": table}).json()["rows"]
    assert found.loc["p1199", ["table:mean", "mean"]].tolist() == [-1199, pytest.approx(last["mean"])]
    assert list(found.index[found["mean"].isna()]) == ["p1"]


def test_jobs_on_a_fit_that_were_made_elsewhere_are_shown_in_words(page, service, api, fit):
    job = api.run(method="generate", fit=fit["id"], table={"age": [25], "plan": ["basic"], "town": ["c"]})
    visit(page, service, job)
    expected = float(cells(page, "Table of predictions", "age 25, plan basic, town c")[0].split()[0])
    assert expected == pytest.approx(api.rows(job)["y_mean[1]"]["mean"], abs=0.06)

    visit(page, service, api.run(**COIN), "/predict")
    page.fill("#new-data", '{"n": 2, "x": [0, 0]}')
    button(page, "Predict").click()
    assert float(cells(page, "Summary", "x_rep[2]")[0]) == pytest.approx(0.25, abs=0.04)


def test_fits_that_differ_little_are_not_told_apart_and_other_rows_are_refused(page, service, api, fit):
    for name, rows in (("simpler", slice(None)), ("shorter", slice(20))):
        table = {column: values[rows] for column, values in VISITS.items()}
        api.run(formula="visits ~ plan", table=table, labels={"name": name})
    visit(page, service, fit, "/compare")
    button(page, "Compare").click()
    expect(page.locator("#view").get_by_role("alert")).to_contain_text("observations")
    page.locator("#candidates").get_by_label("shorter").uncheck()
    page.locator("#candidates").get_by_label("simpler").check()
    button(page, "Compare").click()
    expect(page.locator("#conclusion")).to_contain_text("cannot tell fits 1 and 2 apart")
    page.select_option("#scheme", label="whole groups of town (slow)")
    with page.expect_response("**/v1/compare?*", timeout=120_000) as reply:
        button(page, "Compare").click()
    assert [
        api.read(f"/v1/jobs/{row['job']}/summary")["evaluation"]["scheme"] for row in reply.value.json()["ranking"]
    ] == ["group"] * 2


def test_an_optimum_is_shown_without_intervals_or_chances(page, service, api):
    visit(page, service, api.run(formula="visits ~ age", table=VISITS, method="optimize"))
    (slope,) = cells(page, "Summary", "age")
    tab(page, "Effects")
    (effect,) = cells(page, "Table of effects", "age")
    assert float(effect) == pytest.approx(float(slope), abs=1e-3)


def test_a_fit_for_each_group_gives_effects_and_forecasts_for_each(page, service, api, tmp_path):
    rows = [
        f"{shop},{week},{slope * week + week**2 % 5 / 10}"
        for shop, slope in (("north", 1), ("south", 3))
        for week in range(12)
    ]
    opened(page, service)
    choose(page, tmp_path / "sales.csv", "\n".join(["name,week,sales", *rows, "west,1,", "west,2,5"]))
    give_roles(page, sales="Outcome", week="Predictor", name="A fit for each")
    expect(page.locator("#by")).to_contain_text("for each name: 3 in all")
    first = run(page, "batches")
    expect(page.locator("#counts")).to_have_text("2 succeeded, 1 failed")
    expect(page.locator("#failures li")).to_contain_text("name west")
    assert float(cells(page, "Summary", "name south: week")[0]) == pytest.approx(3, abs=0.05)
    tab(page, "Effects")
    assert float(cells(page, "Summary", "name north: week, per unit")[0]) == pytest.approx(1, abs=0.05)

    tab(page, "Predict")
    page.locator("#new-rows").get_by_label("week").fill("20")
    button(page, "Predict").click()
    expect(page.get_by_role("rowheader", name="name west")).to_contain_text("The fit for name=west failed")
    found = downloaded_table(page, "Download predictions")
    assert list(found["mean"][:2]) == pytest.approx([20.2, 60.2], abs=0.5)
    pd.DataFrame({"note": ["sale", "new"], "name": ["south", "east"], "week": 10}).to_parquet(tmp_path / "next.parquet")
    choose(page, tmp_path / "next.parquet", field="#new-file")
    assert float(cells(page, "Table of predictions", "note sale")[0].split()[0]) == pytest.approx(30.2, abs=0.3)

    page.reload()
    button(page, "Clear the form").click()
    run_again(page)
    second = run(page, "batches")
    assert [second[name] for name in ("formula", "by", "dataset")] == ["sales ~ week", ["name"], first["dataset"]]
    # An item has its batch's labels, but only its own rows.
    page.get_by_role("link", name="name north").first.click()
    expect(page.locator("#verdict")).to_be_visible()
    run_again(page)
    alone = run(page)
    assert (len(alone["table"]["week"]), "dataset" in alone["labels"]) == (12, False)
