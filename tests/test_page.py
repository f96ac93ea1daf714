"""The web page, in headless Chromium."""

import json
import os
import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from harness import COIN, ENDLESS, Service, eventually

MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if executable is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable, args=QUIET) as browser:
        yield browser


@pytest.fixture
def page(browser):
    faults = []

    def keep_local(route):
        if route.request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    with browser.new_context() as context:
        context.route("**/*", keep_local)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        context.unroute_all(behavior="ignoreErrors")
    assert faults == []


def selected(page, field):
    return page.locator(field).evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def opened(page, service, model="bernoulli", address=""):
    page.goto(f"{service.url}/{address}")
    page.select_option("#model", label=model)


def run(page):
    """Press Run, and return the request."""
    with page.expect_request(lambda request: request.method == "POST" and request.url.endswith("/v1/jobs")) as sent:
        page.click("#run")
    return sent.value.post_data_json


def choose(page, path, text=None):
    if text is not None:
        path.write_text(text)
    with page.expect_response("**/v1/tables"):
        page.set_input_files("#file", path)


def test_from_a_csv_to_a_trace_plot_and_the_draws(page, service, tmp_path):
    opened(page, service)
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
    expect(page.get_by_alt_text("trace plot")).to_have_js_property("naturalWidth", 1056)
    button(page, "density").click()
    expect(page.get_by_alt_text("density plot")).to_be_visible()
    with page.expect_download() as download:
        button(page, "csv").click()
    assert pd.read_csv(download.value.path())["theta"].mean() == pytest.approx(0.8, abs=0.02)


def test_the_file_that_is_shown_is_the_one_that_is_fitted(page, service, tmp_path):
    opened(page, service)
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


def test_a_formula_is_fitted_and_run_again_with_changes_on_a_phone(page, service, tmp_path):
    page.set_viewport_size({"width": 390, "height": 760})
    opened(page, service, "A formula and a table")
    (tmp_path / "t.csv").write_text(
        "Größe;Art;y\n" + "".join(f"{n},5;{'ab'[n % 2]};{n * n % 7}\n" for n in range(20)), "cp1252"
    )
    choose(page, tmp_path / "t.csv")
    expect(page.locator("#preview th")).to_have_text(["Größe", "Art", "y"])
    page.fill("#formula", "y ~ Größe + Art")
    page.fill("#typed-priors", "Art[b] = normal(0, 3)")
    first = run(page)
    expect(page.locator("#verdict")).to_be_in_viewport()
    expect(page.locator("#priors")).to_contain_text("Art[b] ~ normal(0, 3)")
    page.get_by_role("region", name="Summary").evaluate("box => box.scrollLeft = 1000")
    expect(page.get_by_role("rowheader", name="Größe")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_alt_text("trace plot").click()
    assert page.locator("#enlarged img").bounding_box()["width"] > 1000

    page.reload()
    button(page, "Run again with changes").click()
    expect(page.locator("#formula")).to_have_value("y ~ Größe + Art")
    page.click("#options summary")
    page.get_by_label("max_treedepth").fill("12")
    second = run(page)
    assert (second["table"], second["priors"], second["options"]) == (
        first["table"],
        first["priors"],
        {"max_treedepth": 12},
    )
    expect(page.locator("#options-used")).to_contain_text("max_treedepth = 12")


def test_a_family_has_its_own_links_and_keeps_them_when_run_again(page, service, tmp_path):
    opened(page, service, "A formula and a table")
    rows = "".join(f"{n},{['low', 'mid', 'high'][(n + n % 7) // 12]}\n" for n in range(30))
    choose(page, tmp_path / "t.csv", f"x,y\n{rows}")
    page.fill("#formula", "y ~ I(x >= 15)")
    page.select_option("#link", "softplus")
    page.select_option("#family", "cumulative")
    expect(page.locator("#link option")).to_have_text(["logit", "probit", "cloglog"])
    page.select_option("#link", "probit")
    page.fill("#levels", "y = low, mid, high")
    page.fill("#typed-priors", "I(x >= 15) = normal(0, 3)")
    first = run(page)
    expect(page.get_by_role("rowheader", name="threshold[low|mid]")).to_be_visible(timeout=120_000)
    page.reload()
    button(page, "Run again with changes").click()
    expect(page.locator("#link")).to_have_value("probit")
    second = run(page)
    assert [second[name] for name in ("link", "coords", "priors")] == ["probit", first["coords"], first["priors"]]


def run_again(page, service, job):
    page.goto("about:blank")
    page.goto(f"{service.url}/#{job['id']}")
    button(page, "Run again with changes").click()
    expect(page.locator("#seed")).to_have_value(str(job["seed"]))


def test_names_do_not_outlive_the_columns_that_they_named(page, service, api, tmp_path):
    data = {"n": 3, "N": 2, "M": 1, "x": [[1, 0], [0, 1], [1, 1]], "y": [[1], [2], [4]], "fit_intercept": 0}
    choose_columns = {"model": "linear_regression", "columns": {"x": ["age", "size"], "y": ["price"]}}
    coords = api.post("/v1/tables", json=choose_columns | {"csv": "age,size,price\n1,2,3"}).json()["coords"]
    job = api.run(model="linear_regression", data=data, coords=coords)
    run_again(page, service, job)
    page.fill("#data", json.dumps(data | {"noise_sd": 2}))
    assert run(page)["coords"] == coords
    page.fill("#data", json.dumps(data | {"x": [row[::-1] for row in data["x"]]}))
    assert not run(page).get("coords")
    expect(page.locator("#shown")).to_contain_text("earlier job's coords")

    run_again(page, service, job)
    page.fill("#data", "")
    choose(page, tmp_path / "t.csv", "rooms,floor,rent\n1,0,1\n0,1,2\n1,1,4\n2,1,3\n")
    page.fill("#columns", "x=rooms,floor; y=rent")
    page.click("#run")
    expect(page.get_by_role("rowheader", name="A[rooms,rent]")).to_be_visible()


def test_a_formula_keeps_only_what_still_holds_of_its_earlier_job(page, service, api, tmp_path):
    table = {"y": [n * n % 7 for n in range(12)], "kind": list("ab") * 6, "dose": [1, 2, 4] * 4}
    job = api.run(formula="y ~ kind + factor(dose)", table=table, coords={"kind": ["b", "a"]}, variables=["b"])
    run_again(page, service, job)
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
    page.click("#run")
    expect(page.get_by_role("rowheader", name="kind[v]")).to_be_visible()


def test_rows_dropped_for_one_formula_are_not_lost_to_another(page, service, api):
    table = {"y": [1, 3, 2, 5, 4, 90], "x": [1, 2, 3, 4, 5, None]}
    run_again(page, service, api.run(formula="y ~ x", table=table, drop_missing=True))
    page.fill("#formula", "y ~ 1")
    page.click("#run")
    job = eventually(lambda: [each for each in api.read("/v1/jobs")["jobs"][:1] if each["formula"] == "y ~ 1"])[0]
    assert api.read(job["links"]["request"])["table"] == {"y": table["y"]}


def test_a_fit_of_the_priors_alone_says_so_in_its_verdict(page, service, api):
    request = {"formula": "y ~ 1", "table": {"y": [1, 3, 2, 5], "g": list("aabb")}, "prior_only": True, "seed": 1}
    job = api.run(**request)
    page.goto(f"{service.url}/#{job['id']}")
    expect(page.locator("#verdict.warning")).to_have_text("Priors only: these draws ignore the outcome. Converged.")
    expect(page.locator(f'li[data-id="{job["id"]}"]')).to_contain_text("priors only")
    page.goto(f"{service.url}/#{api.wait(api.create('batches', request | {'by': 'g'}))['id']}")
    expect(page.locator("#verdict")).to_have_text("Priors only: these draws ignore the outcome.")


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
    cells = page.locator("#shown tr", has_text="one").locator("td")
    expect(cells.first).to_have_text("1.00")
    assert cells.all_inner_texts()[2:8] == ["0.00", *["1.00"] * 5]


def test_errors_point_to_what_was_typed_but_never_take_the_focus(page, service):
    opened(page, service)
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


def test_a_double_click_makes_one_job_and_every_job_has_an_address(page, service, api):
    other = api.run(**COIN, labels={"name": "earlier"})
    opened(page, service, address=f"#{other['id']}")
    expect(page.locator("#shown h2")).to_contain_text("earlier")
    page.fill("#name", "twice")
    page.dblclick("#run", delay=150)
    expect(page.locator("#shown h2")).to_contain_text("twice")
    (job,) = api.read("/v1/jobs", label="name=twice")["jobs"]
    assert page.url.endswith(job["id"])
    page.go_back()
    expect(page.locator("#shown h2")).to_contain_text("earlier")
    page.goto(f"{service.url}/#nothing")
    expect(page.locator("#shown")).to_contain_text("There is no job or batch nothing")


def test_lists_keep_still_page_search_and_delete(page, service, api):
    jobs = [api.submit(**COIN, labels={"shop": "listed"}) for _ in range(11)]
    batches = [api.wait(api.create("batches", COIN | {"seed": seed, "items": [{}] * 12})) for seed in (1, 2)]
    opened(page, service)
    rows = page.locator("#jobs li")
    expect(rows.first).to_have_attribute("data-id", jobs[-1]["id"])
    newest = api.run(**COIN)
    expect(button(page, "Show 1 new")).to_be_visible()
    expect(rows.first).to_have_attribute("data-id", jobs[-1]["id"])
    button(page, "Show 1 new").click()
    expect(rows.first).to_have_attribute("data-id", newest["id"])
    for batch in batches:
        with page.expect_download() as download:
            button(page.locator(f'li[data-id="{batch["id"]}"]'), "Table").click()
        assert download.value.path().read_bytes() == api.download(batch, "summary", format="csv")

    page.fill("#find-label", "shop=listed")
    expect(page.locator("#batches li")).to_have_count(0)
    expect(rows.first).to_have_attribute("data-id", jobs[-1]["id"])
    button(page.locator("#jobs"), "Older").click()
    expect(rows).to_have_count(1)
    page.once("dialog", lambda question: question.accept())
    button(rows, "Delete").click()
    expect(rows).to_have_count(0)
    assert api.get(jobs[0]["links"]["self"]).status_code == 404


def test_a_batch_says_what_failed_and_what_its_table_leaves_out(page, service, api):
    items = [{"labels": {"shop": "north"}}, {}, {"data": {"x": [1]}, "labels": {"shop": "south"}}]
    batch = api.wait(api.create("batches", COIN | {"items": items}))
    opened(page, service, address=f"#{batch['id']}")
    expect(page.locator("#counts")).to_have_text("2 succeeded, 1 failed")
    expect(page.locator("#failures")).to_contain_text(re.compile("shop=south.*x has size 1"))
    expect(page.locator("#left-out")).to_contain_text("leave out 1 of 3 items: 1 failed")
    expect(page.get_by_role("rowheader", name="north: theta")).to_be_visible()
    button(page, "Retry the failed").click()
    eventually(lambda: page.wait_for_timeout(20) or api.read(batch["links"]["jobs"])["jobs"][0]["attempt"] == 2)


def test_keys_are_checked_and_changed_and_an_outage_is_told_and_outlived(page, tmp_path, stan):
    with Service(tmp_path, api_keys="first,second") as service:
        done, job = service.api.run(**COIN), service.api.submit(**ENDLESS)

        def enter(key):
            page.fill("#key", key)
            page.press("#key", "Enter")

        page.goto(f"{service.url}/#{job['id']}")
        for key, said in (("wrong", "does not accept"), ("\u201cfirst\u201d", "curly quote")):
            enter(key)
            expect(page.locator("dialog")).to_contain_text(said)
        page.reload()
        enter("first")
        expect(page.locator("#shown progress")).to_have_count(4)
        page.click(f'a[href="#{done["id"]}"]')
        expect(page.locator("#verdict")).to_be_visible()

        service.stop()
        button(page.locator(f'li[data-id="{job["id"]}"]'), "Cancel").click()
        expect(page.locator("#message")).to_contain_text("Could not cancel")
        button(page, "Download summary").click()
        expect(page.locator("#message")).to_contain_text("Could not download")
        button(page, "Change key").click()
        enter("second")
        expect(page.locator("#verdict, #jobs li")).to_have_count(0)
        service.start()
        page.select_option("#model", label="normal")
        expect(page.locator("#shown")).to_contain_text("There is no job or batch")
        page.goto("about:blank")


def test_nothing_of_one_key_is_left_for_the_next(page, tmp_path, stan):
    def change_key(key):
        button(page, "Change key").click()
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator("#model option", has_text="bernoulli")).to_have_count(1)

    def remains():
        script = """async () => JSON.stringify([
            (await import('/page/state.js')).state, {...sessionStorage}, {...localStorage}, document.body.innerHTML])"""
        return re.findall("secret|has changed|cannot be reached", page.evaluate(script))

    with Service(tmp_path / "service", api_keys="secret-key,second") as service:
        job = service.api.run(formula="secret ~ 1", table={"secret": [1, 2, 4]})
        page.goto(f"{service.url}/#{job['id']}")
        page.fill("#key", "secret-key")
        page.press("#key", "Enter")
        picture = page.get_by_alt_text("trace plot").get_attribute("src")
        button(page, "Run again with changes").click()
        expect(page.locator("#formula")).to_have_value("secret ~ 1")
        change_key("second")
        assert remains() == []
        loads = "url => Object.assign(new Image(), {src: url}).decode().then(() => true, () => false)"
        assert not page.evaluate(loads, picture)

        # A file is still being read, and a job's reply is on its way, when the key changes.
        change_key("secret-key")
        held = []
        page.route("**/v1/jobs", lambda route: held.append((route, route.fetch())))
        page.select_option("#model", label="bernoulli")
        page.fill("#name", "secret")
        page.click("#run")
        eventually(lambda: page.wait_for_timeout(20) or held)
        page.evaluate("() => { File.prototype.text = () => new Promise((resolve) => (window.finish = resolve)) }")
        page.set_input_files("#file", {"name": "d.json", "mimeType": "application/json", "buffer": b"{}"})
        change_key("second")
        held[0][0].fulfill(response=held[0][1])
        page.evaluate("""finish('{"secret": 1}')""")
        expect(page.locator("#jobs")).to_contain_text("None.")
        assert remains() == []
        page.goto("about:blank")


def test_the_api_reference_loads_nothing_from_another_host(page, service):
    page.goto(f"{service.url}/docs")
    expect(page.get_by_text("Create Job")).to_be_visible()
