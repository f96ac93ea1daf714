"""The web page, in headless Chromium."""

import os
import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from harness import ENDLESS, Service, eventually

MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=60_000)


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


def test_from_a_csv_to_a_trace_plot_and_the_draws(page, service, tmp_path):
    (tmp_path / "flips.csv").write_text("\ufeffday;heads\r\n" + "mon;1\r\n" * 7 + "tue;0\r\n")
    page.goto(service.url)
    page.select_option("#model", label="bernoulli")
    page.set_input_files("#file", tmp_path / "flips.csv")
    expect(page.locator("#problem")).to_contain_text("No column is named")
    page.fill("#columns", "x=heads")
    page.fill("#name", MARKUP)
    expect(page.locator("#notes")).to_have_text("Filled x, n.")
    page.fill("#seed", "1")
    page.click("#run")
    expect(page.locator("#job .good")).to_have_text("Converged.")
    expect(page.locator("#job h2")).to_contain_text(MARKUP)
    expect(page.locator("#jobs tr").first).to_contain_text(MARKUP)
    expect(page.get_by_alt_text("trace plot")).to_have_js_property("naturalWidth", 1056)
    page.get_by_role("button", name="density").click()
    expect(page.get_by_alt_text("density plot")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="csv", exact=True).click()
    assert pd.read_csv(download.value.path())["theta"].mean() == pytest.approx(0.8, abs=0.02)


def test_it_reads_excels_files_and_sends_the_models_name_and_only_the_options_filled_in(page, service, tmp_path):
    pd.DataFrame({"x": [1, 0, 1]}).to_excel(tmp_path / "flips.xlsx")
    (tmp_path / "flips.csv").write_text("Würfe;Tag\r\n1;Mo\r\n1;Di\r\n", encoding="cp1252")
    page.goto(service.url)
    page.select_option("#model", label="bernoulli")
    page.set_input_files("#file", tmp_path / "flips.xlsx")
    expect(page.locator("#data")).to_have_value(re.compile(r'"x": \[1,0,1\]'))
    page.fill("#columns", "x=Würfe")
    page.press("#columns", "Tab")
    expect(page.locator("#problem")).to_contain_text("no column Würfe")
    page.set_input_files("#file", tmp_path / "flips.csv")
    expect(page.locator("#data")).to_have_value(re.compile(r'"x": \[1,1\]'))
    page.fill("#chains", "2")
    with page.expect_request(f"{service.url}/v1/jobs") as sent:
        page.click("#run")
    assert (sent.value.post_data_json["model"], sent.value.post_data_json["options"]) == ("bernoulli", {"chains": 2})


def test_a_cell_that_is_constant_up_to_rounding_prints_plainly(page, service):
    page.goto(service.url)
    page.select_option("#model", label="Paste a program")
    page.fill("#program", "generated quantities { real u = uniform_rng(1, 9); real one = square(sqrt(u)) / u; }")
    page.click("#run")
    cells = page.locator("#job tr", has_text="one").locator("td")
    expect(cells.nth(1)).to_have_text("1.00")
    assert cells.all_inner_texts()[3:9] == ["0.00", *["1.00"] * 5]


def test_errors_point_to_the_line_or_the_variable(page, service):
    page.goto(service.url)
    page.select_option("#model", label="bernoulli")
    page.fill("#data", '{"n": 2, "x": [1]}')
    page.click("#run")
    expect(page.locator("#job .problem")).to_contain_text("x has size 1")
    assert selected(page, "#data") == '"x"'

    page.select_option("#model", label="Paste a program")
    page.fill("#program", f"model {{\n  // {MARKUP}\n  target += q;\n}}")
    page.click("#run")
    expect(page.locator("#problem")).to_contain_text(MARKUP)
    assert selected(page, "#program") == "  target += q;"


def test_it_asks_for_a_key_shows_the_chains_and_cancels(page, tmp_path, stan):
    with Service(tmp_path, api_keys="open-sesame") as service:
        job = service.api.submit(**ENDLESS)
        batch = service.api.create("batches", ENDLESS | {"items": [{}, {}]})
        page.goto(service.url)
        page.fill("#key", "open-sesame")
        page.press("#key", "Enter")
        page.locator("#batches").get_by_role("button", name="Cancel").click()
        eventually(lambda: page.wait_for_timeout(20) or service.api.now(batch)["status"] == "canceled")
        page.click(f'a[href="#{job["id"]}"]')
        expect(page.locator("#job progress")).to_have_count(4)
        page.locator("#job").get_by_role("button", name="Cancel").click()
        expect(page.locator("#job")).to_contain_text("canceled")
        page.goto("about:blank")


def test_the_api_reference_loads_nothing_from_another_host(page, service):
    page.goto(f"{service.url}/docs")
    expect(page.get_by_text("Create Job")).to_be_visible()
