"""What a user does on the page."""

from pathlib import Path

import pandas as pd
from playwright.sync_api import expect

from harness import eventually

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = "A formula and a table"
LOOMS = Path(__file__).parents[2] / "docs/looms.csv"
PHONE = {"width": 360, "height": 740}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def tab(page, name):
    page.get_by_role("navigation", name="Views of the result").get_by_role("link", name=name, exact=True).click()


def opened(page, service, model=FORMULA, address=""):
    page.goto(f"{service.url}/{address}")
    page.select_option("#model", label=model)


def visit(page, service, work, view=""):
    page.goto("about:blank")
    page.goto(f"{service.url}/#{work['id']}{view}")


def choose(page, path, text=None, field="#file"):
    if text is not None:
        path.write_text(text)
    with page.expect_response("**/v1/tables"):
        page.set_input_files(field, path)
    expect(page.locator(field)).to_have_value("")


def give_roles(page, **roles):
    for name, role in roles.items():
        page.get_by_label(f"Role of {name}", exact=True).select_option(label=role)


def run(page, kind="jobs"):
    """Press Run, and return the request once it has been answered."""
    with page.expect_response(lambda reply: reply.request.method == "POST" and reply.url.endswith(kind)) as reply:
        page.click("#run")
    expect(page.locator("#run")).to_have_attribute("aria-busy", "false")
    return reply.value.request.post_data_json


def shown(page, api, kind="jobs"):
    """The record of the work that the address names, once it has ended."""
    return api.wait(api.read(f"/v1/{kind}/{page.url.partition('#')[2].partition('/')[0]}"))


def run_again(page):
    button(page, "Run again with changes").click()
    expect(page.locator("#form-note")).to_contain_text("The form now holds")


def downloaded(page, name):
    with page.expect_download() as download:
        button(page, name).click()
    return download.value.path()


def downloaded_table(page, name):
    return pd.read_csv(downloaded(page, name))


def cells(page, table, name):
    """The texts of a row, by the start of its name."""
    row = page.get_by_role("region", name=table, exact=True).locator("tbody tr", has_text=name).first
    expect(row).to_be_visible()
    return row.locator("td").all_inner_texts()


def selected(page, field):
    expect(page.locator(field)).to_be_focused()
    return page.locator(field).evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)")


def until(page, probe):
    """Playwright handles the page's events only while it is called."""
    return eventually(lambda: page.wait_for_timeout(20) or probe())
