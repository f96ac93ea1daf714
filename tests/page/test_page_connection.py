"""The page's files, keys, lost replies and outages."""

import re
from pathlib import Path

import pytest
from browsing import LOOMS, button, choose, opened, run, run_again, tab, until
from playwright.sync_api import expect

import stanserve_service
from harness import COIN, ENDLESS, Service


@pytest.fixture(scope="module")
def keyed_service(tmp_path_factory, executables):
    with Service(tmp_path_factory.mktemp("keyed"), api_keys="secret-key,second", retention="1d") as service:
        yield service


def sign_in(page, key):
    page.fill("#key", key)
    page.press("#key", "Enter")


def test_the_pages_files_are_served_under_a_strict_policy_and_no_others(api):
    folder = Path(stanserve_service.__file__).parent / "page"
    for path in folder.rglob("*.js"):
        reply = api.get(f"/page/{path.relative_to(folder)}")
        assert reply.content == path.read_bytes()
        assert re.fullmatch(r"default-src 'self'; (?!.*unsafe).*", reply.headers["content-security-policy"])
    assert {api.get(f"/page/{name}").status_code for name in ("base", "base/none.js", "%2e%2e/app.py")} == {404}


def test_a_submit_whose_reply_is_lost_makes_one_job_however_it_is_sent_again(page, service, api):
    def lose_reply(route):
        route.fetch()
        route.abort()

    def made():
        return len(api.read("/v1/jobs", label="name=lost")["jobs"])

    opened(page, service, "bernoulli")
    page.fill("#name", "lost")
    page.route("**/v1/jobs", lose_reply)
    page.click("#run")
    expect(page.locator("#refusal")).to_contain_text("did not answer then, but it does now")
    page.unroute("**/v1/jobs")
    page.reload()
    expect(page.locator("#data")).not_to_have_value("{}")
    run(page)
    assert made() == 1
    page.route("**/v1/jobs", lose_reply, times=1)
    run(page)
    expect(page.locator("#shown h2")).to_contain_text("lost")
    assert made() == 2


def test_a_request_that_is_never_answered_ends(page, service):
    held = []
    page.clock.install()
    opened(page, service, "bernoulli")
    page.route("**/v1/**", lambda route: held.append(route))
    page.click("#run")
    until(page, lambda: {"GET", "POST"} <= {route.request.method for route in held})
    page.clock.fast_forward("06:00")
    expect(page.locator("#refusal")).to_have_text("The service did not answer in time.")
    expect(page.locator("#message")).to_contain_text("did not answer in time. Trying again.")
    expect(page.locator("#run")).to_have_attribute("aria-busy", "false")


def test_keys_are_checked_and_an_outage_is_told_and_outlived(page, keyed_service):
    service = keyed_service
    done, job = service.api.run(**COIN), service.api.submit(**ENDLESS)
    page.goto(f"{service.url}/#{job['id']}")
    for key, said in (("wrong", "does not accept"), ("\u201cfirst\u201d", "curly quote")):
        sign_in(page, key)
        expect(page.locator("dialog")).to_contain_text(said)
    page.reload()
    sign_in(page, "secret-key")
    expect(page.locator("#shown progress")).to_have_count(4)
    service.api.cancel(job)
    choose(page, LOOMS)  # The page asks for it to be kept for longer than this service allows.
    page.click(f'a[href="#{done["id"]}"]')
    expect(button(page, "Download summary")).to_be_visible()

    service.stop()
    expect(page.locator("#message")).to_have_text("The service cannot be reached. Trying again.")
    button(page, "Download summary").click()
    expect(page.locator("#message")).to_contain_text("Could not download")
    tab(page, "Plots")
    expect(page.locator("#view")).to_contain_text("cannot be reached")
    service.start()
    expect(page.get_by_alt_text("trace plot")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("cannot be reached")
    button(page, "Dismiss").click()
    expect(page.locator("#message")).to_have_count(0)
    page.goto("about:blank")


def test_nothing_of_one_key_is_left_after_signing_out(page, keyed_service):
    def change_key(key):
        button(page, "Sign out").click()
        assert remains() == []
        sign_in(page, key)
        expect(page.locator("#model option", has_text="bernoulli")).to_have_count(1)

    def remains():
        script = """async () => JSON.stringify([(await import('/page/base/state.js')).state, {...sessionStorage},
            {...localStorage}, document.title, document.body.innerHTML])"""
        return re.findall("secret|has changed|cannot be reached", page.evaluate(script))

    job = keyed_service.api.run(formula="secret ~ 1", table={"secret": [1, 2, 4]})
    page.goto(f"{keyed_service.url}/#{job['id']}/plots")
    sign_in(page, "secret-key")
    run_again(page)
    page.reload()
    expect(page.locator("#formula")).to_have_value("secret ~ 1")
    picture = page.get_by_alt_text("trace plot").get_attribute("src")
    change_key("second")
    loads = "url => Object.assign(new Image(), {src: url}).decode().then(() => true, () => false)"
    assert not page.evaluate(loads, picture)
    page.go_back()
    expect(page.locator("#shown")).to_contain_text("There is no job or batch")

    # A file is still being read, and a job's reply is on its way, when the key changes.
    button(page, "Sign out").click()
    sign_in(page, "secret-key")
    held = []
    page.route("**/v1/jobs", lambda route: held.append((route, route.fetch())))
    page.select_option("#model", label="bernoulli")
    page.fill("#name", "secret")
    page.click("#run")
    until(page, lambda: held)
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
