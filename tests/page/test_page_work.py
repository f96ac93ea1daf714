"""Finding, retrying and deleting work on the page, and a batch's items."""

import re

from browsing import LOOMS, button, choose, downloaded, give_roles, opened, run, shown, tab, until, visit
from playwright.sync_api import expect

from harness import COIN, ENDLESS, SHORT


def delete(page, within):
    within.get_by_role("button", name="Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()


def test_a_double_click_makes_one_job_and_every_job_has_an_address(page, service, api):
    other = api.run(**COIN, labels={"name": "earlier"})
    opened(page, service, "bernoulli", f"#{other['id']}")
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


def test_lists_keep_still_page_search_and_lose_what_is_deleted(page, service, api):
    jobs = [api.submit(**COIN, seed=1, labels={"shop": "Listed Street"}) for _ in range(10)]
    doubtful = api.run(**COIN, options=SHORT, labels={"shop": "Listed Street"})
    failed = api.wait(api.submit(model="bernoulli", data={"n": 2, "x": [1]}, labels={"shop": "Listed Street"}))
    opened(page, service, address=f"#{doubtful['id']}")
    rows = page.locator("#jobs li")
    expect(rows.first).to_have_attribute("data-id", failed["id"])
    newest = api.run(**COIN)
    expect(button(page, "Show 1 new")).to_be_visible()
    expect(rows.first).to_have_attribute("data-id", failed["id"])
    button(page, "Show 1 new").click()
    expect(rows.first).to_have_attribute("data-id", newest["id"])

    page.fill("#find", "listed str")
    for status, job in (("failed", failed), ("not converged", doubtful)):
        page.select_option("#find-status", status)
        expect(rows).to_have_count(1)
        expect(rows).to_have_attribute("data-id", job["id"])
    api.delete(doubtful["links"]["self"])
    expect(rows).to_have_count(0)
    expect(page.locator("#shown")).to_contain_text("may have been deleted")

    page.select_option("#find-status", "")
    expect(rows).to_have_count(10)
    button(page.locator("#jobs"), "Next").click()
    expect(rows).to_have_count(1)
    delete(page, rows)
    expect(rows).to_have_count(0)
    assert api.get(jobs[0]["links"]["self"]).status_code == 404


def test_a_file_and_what_was_worked_out_go_with_the_last_fit_that_used_them(page, service, api):
    opened(page, service)
    choose(page, LOOMS)
    give_roles(page, breaks="Outcome", wool="Predictor")
    dataset = f"/v1/datasets/{run(page)['dataset']}"
    first = shown(page, api)
    run(page)
    second = shown(page, api)
    tab(page, "Effects")
    expect(page.get_by_role("region", name="Table of effects")).to_be_visible()
    button(page, "Remove the file").click()
    page.check("#find-derived")
    expect(page.locator("#jobs li").first).to_contain_text("Effects of breaks ~ wool")
    delete(page, page.locator("#shown"))
    expect(page.get_by_role("status")).to_have_text("Deleted.")
    assert (api.read("/v1/jobs", fit=second["id"])["jobs"], api.get(dataset).status_code) == ([], 200)
    delete(page, page.locator(f'li[data-id="{first["id"]}"]'))
    until(page, lambda: api.get(dataset).status_code == 404)


def test_a_batch_names_every_item_in_trouble_and_reaches_all_the_others(page, service, api):
    items = [{"labels": {"7": f"s{n}"}} for n in range(55)] + [{"data": {"x": [1]}, "labels": {"7": "south"}}]
    request = COIN | {"items": items, "labels": {"run": "all"}, "keep_draws": False, "seed": 1}
    batch = api.wait(api.create("batches", request | {"options": SHORT | {"chains": 1}}))
    visit(page, service, batch)
    expect(page.locator("#counts")).to_have_text("55 succeeded (55 not converged), 1 failed")
    expect(page.locator("#failures")).to_contain_text(re.compile("7 south.*x has size 1"))
    expect(page.locator("#left-out")).to_contain_text("1 of 56 items: 1 failed")
    page.click("#doubts summary")
    button(page.locator("#doubts"), "Next").click()
    expect(page.locator("#doubts li a")).to_have_text([f"7 s{n}" for n in range(5, 10)])
    for _ in range(2):
        button(page.locator("#view"), "Next").click()
    expect(page.get_by_role("rowheader", name="7 s54 (not converged): theta")).to_be_visible()
    assert downloaded(page, "Download table").read_bytes() == api.download(batch, "summary", format="csv")

    page.fill("#retry-timeout", "77")
    button(page, "Retry the failed").click()
    job = until(page, lambda: [job for job in api.read(batch["links"]["jobs"], limit=1)["jobs"] if job["attempt"] == 2])
    assert job[0]["timeout"] == 77
    tab(page, "Each fit")
    page.get_by_label("Find an item").fill("S53")
    page.get_by_role("list", name="Items", exact=True).get_by_role("link", name="s53").click()
    expect(page.locator("#verdict")).to_contain_text("Did not converge")


def test_a_job_that_timed_out_is_retried_with_longer_and_a_canceled_batch_is_retried(page, service, api):
    job = api.wait(api.submit(**ENDLESS, timeout=0.2))
    visit(page, service, job)
    expect(page.locator("#retry-timeout")).to_have_value("60")
    button(page, "Retry").click()
    expect(page.locator("#shown progress")).to_have_count(4)
    assert api.now(job)["timeout"] == 60
    button(page.locator("#shown"), "Cancel").click()
    expect(page.get_by_role("status")).to_have_text("The job is canceled.")

    batch = api.create("batches", ENDLESS | {"items": [{}, {}]})
    api.cancel(batch)
    visit(page, service, api.wait(batch))
    button(page, "Retry the canceled").click()
    expect(page.locator("#counts")).to_have_text(re.compile("running|queued"))
    assert api.now(batch)["counts"]["canceled"] == 0


def test_a_fit_of_the_priors_alone_says_so_in_its_verdict(page, service, api):
    request = {"formula": "y ~ 1", "table": {"y": [1, 3, 2, 5], "g": list("aabb")}, "prior_only": True, "seed": 1}
    job = api.run(**request)
    visit(page, service, job, "/checks")
    expect(page.locator("#verdict.warning")).to_have_text("Priors only: these draws ignore the outcome. Converged.")
    expect(page.locator(f'li[data-id="{job["id"]}"]')).to_contain_text("priors only")
    expect(page.get_by_alt_text("ppc plot")).to_be_visible()
    visit(page, service, api.wait(api.create("batches", request | {"by": "g"})))
    expect(page.locator("#verdict")).to_have_text("Priors only: these draws ignore the outcome.")
