"""The page's form: files, help with a formula, programs, and running a job again."""

import json

import pandas as pd
import pytest
from browsing import (
    MARKUP,
    button,
    cells,
    choose,
    downloaded_table,
    give_roles,
    opened,
    run,
    run_again,
    selected,
    shown,
    tab,
    visit,
)
from playwright.sync_api import expect


def refilled(page, service, job):
    visit(page, service, job)
    run_again(page)


def test_columns_are_described_and_their_roles_write_the_formula(page, service, tmp_path):
    rows = [f"{n / 4 or ''},{'uvw'[n % 3]},{n % 4},2024-01-{n + 1:02}" for n in range(12)]
    opened(page, service)
    choose(page, tmp_path / "t.csv", "\n".join([f"body mass,{MARKUP},dose,day", *rows]))
    expect(page.locator("#table-columns small")).to_contain_text(["1 missing", "3 labels", "whole numbers", "dates"])
    give_roles(page, dose="Categories", **{"body mass": "Outcome", MARKUP: "Group"})
    expect(page.locator("#formula")).to_have_value(f"`body mass` ~ factor(dose) + (1 | `{MARKUP}`)")
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text('tick "Leave out rows with missing values"')

    page.fill("#formula", "`body mass` | weights(dose + 1) ~ s( day ) + I(dose + 2); sigma ~ 1")
    expect(page.get_by_label("Role of dose")).to_have_value("typed")
    expect(page.get_by_label("Role of day")).to_have_value("curve")
    give_roles(page, day="Outcome")
    expect(page.locator("#formula")).to_have_value("day | weights(dose + 1) ~ I(dose + 2); sigma ~ 1")


def test_the_outcome_suggests_a_family_until_the_user_chooses_one(page, service, tmp_path):
    rows = range(40)
    table = {
        "gaussian": [50 + n for n in rows],
        "negbinomial": [n % 13 for n in rows],
        "bernoulli": ["yes", "no"] * 20,
        "cumulative": [1 + n % 5 for n in rows],
        "categorical": list("abcd") * 10,
        "beta": [(n + 1) / 50 for n in rows],
    }
    opened(page, service)
    choose(page, tmp_path / "t.csv", pd.DataFrame(table).to_csv(index=False))
    added = {
        "negbinomial | trials(gaussian)": "binomial",
        "beta | cens(bernoulli == 'no')": "weibull",
        "log(beta)": "gaussian",
    }
    for outcome, family in ({name: name for name in table} | added).items():
        page.fill("#formula", f"{outcome} ~ 1")
        expect(page.locator("#family")).to_have_value(family)
    page.select_option("#family", "student")
    page.fill("#formula", "beta ~ 1")
    expect(page.locator("#family")).to_have_value("student")
    button(page, "Use beta").click()
    expect(page.locator("#family")).to_have_value("beta")


def test_the_priors_that_are_shown_before_a_fit_are_the_ones_that_it_gets(page, service, api, tmp_path):
    opened(page, service)
    choose(page, tmp_path / "t.csv", "x,y\n" + "".join(f"{n},{n * n % 7}.5\n" for n in range(12)))
    page.fill("#formula", "y ~ x")
    page.click("#prior-choice summary")
    button(page, "Change the prior of x").click()
    page.keyboard.type("normal(0, 3)")
    expect(page.get_by_role("region", name="Priors")).to_contain_text("normal(0, 3)")
    previewed = {label: cells(page, "Priors", label)[0] for label in ("Intercept", "sigma")}
    run(page)
    assert shown(page, api)["priors"] == previewed | {"x": "normal(0, 3)"}


def test_a_file_with_ambiguous_numbers_is_read_again_as_the_user_says(page, service, tmp_path):
    opened(page, service)
    choose(page, tmp_path / "t.csv", "x;y\n1;1.234\n2;2.500\n3;2.100\n")
    expect(page.locator("#table-columns")).to_contain_text('open "How the file is read"')
    page.get_by_label("Decimal mark").select_option("point")
    expect(page.locator("#table-columns small").last).to_contain_text("numbers, such as 1.234")


def test_a_draft_survives_a_reload_and_running_again_brings_back_the_whole_file(page, service, api, tmp_path):
    rows = "".join(f"{n * n % 7}.5,{n or ''},{n % 5}\n" for n in range(12))
    opened(page, service)
    choose(page, tmp_path / "t.csv", f"y,x,unused\n{rows}")
    page.fill("#formula", "y ~ x")
    page.check("#drop_missing")
    page.click("#options summary")
    page.get_by_label("max_treedepth").fill("12")
    page.reload()
    first = run(page)
    assert (first["formula"], first["options"], first["drop_missing"]) == ("y ~ x", {"max_treedepth": 12}, True)
    job = shown(page, api)

    button(page, "Clear the form").click()
    page.fill("#formula", "half ~ typed")
    run_again(page)
    button(page, "Undo").click()
    expect(page.locator("#formula")).to_have_value("half ~ typed")
    run_again(page)
    give_roles(page, x="Not used", unused="Predictor")
    assert run(page)["options"] == {"max_treedepth": 12}
    assert api.read(shown(page, api)["links"]["request"])["table"]["unused"] == [n % 5 for n in range(12)]

    api.delete(f"/v1/datasets/{first['dataset']}")
    page.click("#run")
    expect(page.locator("#refusal")).to_have_text("The service no longer has t.csv. Choose the file again.")
    refilled(page, service, job)
    expect(page.locator("#form-note")).to_contain_text("does not have its whole file")
    assert list(run(page)["table"]) == ["y", "x"]


def test_from_a_csv_to_a_trace_plot_and_the_draws(page, service, tmp_path):
    opened(page, service, "bernoulli")
    choose(page, tmp_path / "flips.csv", "\ufeffday;heads\r\n" + "mon;1\r\n" * 7 + "tue;0\r\n")
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text("No column is named")
    page.fill("#name", MARKUP)
    page.fill("#seed", "1")
    page.locator("#columns").press_sequentially("x=heads")
    assert run(page)["options"] == {}  # The first click after typing counts.
    expect(page.get_by_role("status")).to_have_text("Converged.")
    expect(page.locator("#shown h2")).to_contain_text(MARKUP)
    expect(page.locator("#jobs li").first).to_contain_text(MARKUP)
    tab(page, "Plots")
    expect(page.get_by_alt_text("trace plot")).to_have_js_property("naturalWidth", 1056)
    page.select_option("#plot-kind", "density")
    expect(page.get_by_alt_text("density plot")).to_be_visible()
    tab(page, "Details")
    assert downloaded_table(page, "CSV")["theta"].mean() == pytest.approx(0.8, abs=0.02)


def test_the_file_that_is_shown_is_the_one_that_is_fitted(page, service, tmp_path):
    opened(page, service, "bernoulli")
    page.fill("#data", '{"mu_sd": 30}')
    choose(page, tmp_path / "x.csv", "x\n1\n0\n1\n")
    page.select_option("#model", label="normal")
    page.fill("#columns", "x=x")
    assert run(page)["data"] == {"mu_sd": 30, "x": [1, 0, 1], "n": 3}
    choose(page, tmp_path / "x.csv", "x\n5\n6\n")
    assert run(page)["data"]["x"] == [5, 6]
    pd.DataFrame({"x": [7, 8]}).to_excel(tmp_path / "x.xlsx")
    choose(page, tmp_path / "x.xlsx")
    assert run(page)["data"]["x"] == [7, 8]
    page.fill("#data", '{"x": [1]}')
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text("x comes from the file")
    expect(page.locator("#verdict")).to_have_count(0)


def test_a_family_has_its_own_links_and_keeps_them_when_run_again(page, service, tmp_path):
    opened(page, service)
    rows = "".join(f"{n},{['low', 'mid', 'high'][(n + n % 7) // 12]}\n" for n in range(30))
    choose(page, tmp_path / "t.csv", f"x,y\n{rows}")
    page.fill("#formula", "y ~ I(x >= 15)")
    page.select_option("#family", "gaussian")
    page.select_option("#link", "softplus")
    page.select_option("#family", "cumulative")
    expect(page.locator("#link option")).to_have_text(["logit", "probit", "cloglog"])
    page.select_option("#link", "probit")
    page.fill("#levels", "y = low, mid, high")
    page.click("#prior-choice summary")
    page.fill("#typed-priors", "I(x >= 15) = normal(0, 3)")
    first = run(page)
    expect(page.locator("#view")).to_contain_text("threshold[low|mid]", timeout=120_000)
    tab(page, "Predict")
    page.locator("#new-rows").get_by_label("x").fill("20")
    button(page, "Predict").click()
    chances = [float(cell.split()[0]) for cell in cells(page, "Table of predictions", "x 20")]
    assert sum(chances) == pytest.approx(1, abs=0.02)
    assert list(downloaded_table(page, "Download predictions"))[:4] == ["x", "mean[low]", "mean[mid]", "mean[high]"]
    button(page, "Clear the form").click()
    run_again(page)
    expect(page.locator("#link")).to_have_value("probit")
    second = run(page)
    assert [second[name] for name in ("link", "coords", "priors")] == ["probit", first["coords"], first["priors"]]


def test_names_do_not_outlive_the_columns_that_they_named(page, service, api, tmp_path):
    data = {"n": 3, "N": 2, "M": 1, "x": [[1, 0], [0, 1], [1, 1]], "y": [[1], [2], [4]], "fit_intercept": 0}
    choose_columns = {"model": "linear_regression", "columns": {"x": ["age", "size"], "y": ["price"]}}
    coords = api.post("/v1/tables", json=choose_columns | {"csv": "age,size,price\n1,2,3"}).json()["coords"]
    job = api.run(model="linear_regression", data=data, coords=coords)
    refilled(page, service, job)
    page.fill("#data", json.dumps(data | {"noise_sd": 2}))
    assert run(page)["coords"] == coords
    page.fill("#data", json.dumps(data | {"x": [row[::-1] for row in data["x"]]}))
    assert not run(page).get("coords")
    expect(page.locator("#shown")).to_contain_text("earlier job's coords")

    refilled(page, service, job)
    page.fill("#data", "")
    choose(page, tmp_path / "t.csv", "rooms,floor,rent\n1,0,1\n0,1,2\n1,1,4\n2,1,3\n")
    page.fill("#columns", "x=rooms,floor; y=rent")
    page.click("#run")
    expect(page.get_by_role("rowheader", name="A[rooms,rent]")).to_be_visible()


def test_a_formula_keeps_only_what_still_holds_of_its_earlier_job(page, service, api, tmp_path):
    table = {"y": [n * n % 7 for n in range(12)], "kind": list("ab") * 6, "dose": [1, 2, 4] * 4}
    job = api.run(formula="y ~ kind + factor(dose)", table=table, coords={"kind": ["b", "a"]}, variables=["b"])
    refilled(page, service, job)
    page.fill("#formula", "y ~ kind")
    assert run(page)["coords"] == {"kind": ["b", "a"]}
    expect(page.get_by_role("rowheader", name="sigma")).to_be_visible()
    page.fill("#formula", "y ~ factor(dose)")
    page.click("#run")
    expect(page.get_by_role("rowheader", name="factor(dose)[4]")).to_be_visible()
    page.fill("#formula", "y ~ dose")
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text("kept dose as labels")
    page.fill("#formula", "y ~ kind")
    choose(page, tmp_path / "t.csv", "y,kind\n1,u\n2,v\n4,u\n3,v\n")
    page.fill("#levels", "")
    page.click("#run")
    expect(page.get_by_role("rowheader", name="kind[v]")).to_be_visible()


def test_rows_dropped_for_one_formula_are_not_lost_to_another(page, service, api):
    table = {"y": [1, 3, 2, 5, 4, 90], "x": [1, 2, 3, 4, 5, None]}
    refilled(page, service, api.run(formula="y ~ x", table=table, drop_missing=True))
    page.fill("#formula", "y ~ 1")
    run(page)
    assert api.read(shown(page, api)["links"]["request"])["table"] == {"y": table["y"]}


def test_programs_are_kept_and_a_shipped_one_can_be_edited(page, service):
    opened(page, service, "Paste a program")
    page.fill(
        "#program", pasted := "generated quantities { real u = uniform_rng(1, 9); real one = square(sqrt(u)) / u; }"
    )
    page.select_option("#model", label="normal")
    page.click("#source summary")
    page.fill(
        "#program",
        page.input_value("#program").replace("generated quantities {", "generated quantities { real twice = 2 * mu;"),
    )
    page.click("#run")
    expect(page.get_by_role("rowheader", name="twice")).to_be_visible()
    page.select_option("#model", label="Paste a program")
    expect(page.locator("#program")).to_have_value(pasted)
    page.click("#run")
    assert cells(page, "Summary", "one")[:3] == ["1.00", "0.00", "1.00 to 1.00"]


def test_errors_point_to_what_was_typed_but_never_take_the_focus(page, service):
    opened(page, service, "bernoulli")
    page.fill("#data", '{"n": 2, "x": [1]}')
    page.press("#name", "Enter")
    expect(page.locator("#shown .problem")).to_contain_text("x has size 1")
    expect(page.locator("#name")).to_be_focused()
    button(page, "Show in the form").click()
    assert selected(page, "#data") == '"x"'

    page.fill("#data", '{"n": 1,\n "x": [1,],\n "alpha": 2}')
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text("At line 2, column")
    button(page, "Show in the form").click()
    assert selected(page, "#data") == ' "x": [1,],'

    page.select_option("#model", label="Paste a program")
    page.fill("#data", "")
    page.fill("#program", f"model {{\n  // {MARKUP}\n  target += q;\n}}")
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text(MARKUP)
    button(page, "Show in the form").click()
    assert selected(page, "#program") == "  target += q;"


def test_a_failed_job_points_into_its_own_program_and_data_whatever_the_form_holds(page, service, api):
    job = api.wait(api.submit(model="bernoulli", data={"n": 3, "x": [1, 0]}))
    opened(page, service, "bernoulli", f"#{job['id']}")
    page.click("#source summary")
    original = page.input_value("#program")
    page.fill("#program", "// An edit that the job never had.")
    page.select_option("#model", label="normal")
    button(page, "Show in the form").click()
    assert selected(page, "#data") == '"x"'
    assert (page.input_value("#program"), json.loads(page.input_value("#data"))["x"]) == (original, [1, 0])
