"""The page on a phone, and with a keyboard alone."""

from browsing import LOOMS, PHONE, button, choose, opened, run, run_again, shown, tab, visit
from playwright.sync_api import expect

UNNAMED = """() => [...document.querySelectorAll("input, select, textarea, button, a, img, progress")]
    .filter((each) => !(each.labels?.length || each.ariaLabel || each.alt))
    .filter((each) => !(each.matches("a, button") && each.textContent))
    .map((each) => each.outerHTML)"""
# An element that is put back in its place loses the focus, and the page is drawn again every few seconds.
MOVED_BY_A_REDRAW = """async () => {
    const [{ update }, watcher] = [await import("/page/base/state.js"), new MutationObserver(() => {})];
    watcher.observe(document.body, { childList: true, subtree: true });
    update({});
    return watcher.takeRecords().length;
}"""


def assert_fits_and_is_named(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every((box) => box.scrollWidth <= box.clientWidth)")
    assert (page.evaluate(UNNAMED), page.evaluate(MOVED_BY_A_REDRAW)) == ([], 0)


def test_on_a_phone_every_view_fits_and_a_link_opens_on_its_result(page, service, api, tmp_path):
    page.set_viewport_size(PHONE)
    opened(page, service)
    long = "Eine_sehr_lange_Bezeichnung_der_Art"
    rows = "".join(f"{n},5;{'ab'[n % 2]};{n * n % 7 * 1234}\n" for n in range(20))
    (tmp_path / "t.csv").write_text(f"Größe;{long};y\n{rows}", "cp1252")
    choose(page, tmp_path / "t.csv")
    expect(page.locator("#table-columns b")).to_have_text(["Größe", long, "y"])
    page.fill("#formula", f"y ~ Größe + {long}")
    page.select_option("#family", "gaussian")
    assert_fits_and_is_named(page)
    run(page)
    expect(page.locator("#verdict")).to_be_in_viewport()
    expect(page.locator("#shown")).to_be_focused()

    visit(page, service, shown(page, api))
    expect(page.locator("#verdict")).to_be_in_viewport()
    expect(page.locator("#request")).to_be_hidden()
    expect(page.get_by_role("columnheader", name="R-hat")).to_be_in_viewport(ratio=1)
    assert_fits_and_is_named(page)
    for name, part in (("Effects", "table"), ("Predict", "fieldset"), ("Details", "dl"), ("Plots", "img")):
        tab(page, name)
        expect(page.locator(f"#view {part}")).to_be_visible()
        assert_fits_and_is_named(page)
    button(page, "Enlarge the trace plot").click()
    assert page.locator("#enlarged img").bounding_box()["width"] > 1000
    button(page, "Close").click()

    button(page, "Earlier work").click()
    assert_fits_and_is_named(page)
    page.locator("#jobs li a").first.click()
    run_again(page)
    expect(page.locator("#form-note")).to_be_in_viewport()


def test_an_analysis_needs_only_the_keyboard(page, service):
    def reach(target, *keys, by="Tab"):
        expect(target).to_be_attached()
        for _ in range(60):
            if target.evaluate("each => each === document.activeElement"):
                break
            page.keyboard.press(by)
        expect(target).to_be_focused()
        for key in keys:
            page.keyboard.press(key)

    def view(name, by="Tab"):
        reach(page.locator(".tabs").get_by_role("link", name=name), "Enter", by=by)

    page.goto(service.url)
    with page.expect_file_chooser() as chooser:
        reach(page.locator("#file"), "Space")
    chooser.value.set_files(LOOMS)
    reach(page.get_by_label("Role of breaks"), "ArrowUp")
    reach(page.get_by_label("Role of tension"), "ArrowDown")
    reach(page.locator("#seed"), "1")
    reach(page.locator("#run"), "Enter")
    expect(page.locator("#shown h2")).to_contain_text("breaks ~ tension")
    expect(page.get_by_role("status")).to_have_text("Converged.")

    view("Effects")
    expect(page.get_by_role("status")).to_have_text("Ready: Effects of breaks ~ tension.")
    enlarge = button(page, "Enlarge the effect plot")
    reach(enlarge, "Enter")
    expect(button(page, "Close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(enlarge).to_be_focused()
    view("Predict", by="Shift+Tab")
    reach(page.locator("#new-rows").get_by_label("tension"), "ArrowDown")
    reach(button(page, "Predict"), "Enter")
    expect(page.get_by_role("status")).to_have_text("Predicted 1 row.")
    with page.expect_download():
        reach(button(page, "Download report"), "Enter", by="Shift+Tab")
    expect(button(page, "Download report")).to_be_focused()

    reach(button(page.locator("#shown"), "Delete"), "Enter")
    expect(button(page, "Keep it")).to_be_focused()
    expect(page.get_by_role("dialog")).to_contain_text("Also the 1 result")
    reach(button(page.get_by_role("dialog"), "Delete"), "Enter")
    expect(page.get_by_role("status")).to_have_text("Deleted.")
    expect(page.locator("#request")).to_be_focused()
