"""The manual's examples, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import environment
from stanserve_core.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The worked analyses, each of which shows what it prints and plots. The lasso has a test of its own.
ANALYSES = [page for page in PAGES if page.parent.name == "examples" and page.stem not in ("README", "lasso")]
NUMBER = re.compile(r"(?<![\w\[.])-?\d+\.\d+")
RUNNERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
# What each page's examples must print.
EXAMPLES = {
    ("README.md", "sh"): r"(?s)tension\[L\].*Converged: yes.*theta follows mu and tau.*theta.*Converged: yes",
    ("docs/api.md", "sh"): '"status":"succeeded"',
    ("docs/batches.md", "sh"): r'(?s)B,23,\d+.*no fit for diet=Z.*"batch":2.*south,True,theta',
    ("docs/batches.md", "python"): r"(?s)p_above.*no fit for chick=99.*'batch': 2",
    ("docs/checks.md", "python"): "MISS  spread",
    ("docs/clients.md", "sh"): r"(?s)Converged: yes.*succeeded",
    ("docs/clients.md", "python"): r"(?s)True.*float64\(0\.8[4-6].*float64\(0\.9[78]",
    ("docs/cmdstanpy.md", "python"): r"(?s)\(1000, 4, 8\) \(4000, 1\).*CmdStanMCMC \(4000,\)",
    ("docs/effects.md", "python"): r"(?s)tension\[L\] - tension\[H\] +1[45]\..*p_highest.*mean_upper.*wool\[B\] < 0",
    ("docs/effects.md", "sh"): r'(?s)P\(highest\).*"mean_lower".*exp\(wool\[B\]\)',
    ("docs/formulas.md", "sh"): r"(?s)sd\(day\|chick\).*Converged: yes.*distance.*Converged: yes",
    ("docs/formulas.md", "python"): "^$",
    ("docs/methods.md", "sh"): r"(?s)optimize.*pathfinder",
    ("docs/models.md", "sh"): r"weight\[2\]",
    ("docs/prediction.md", "python"): r"(?s)mean_upper.*\n-2[34]\d\d\..*\b8[89]\.\d+.*\b1(49|5[01])\.\d+.* -29\d\d\.",
    ("docs/priors.md", "sh"): r"(?s)diet\[B\] +normal\(0, 20\).*normal\(10, 5\)",
    ("docs/programs.md", "sh"): '"status":"succeeded"',
    ("docs/results.md", "sh"): r"(?s)P\(>0\).*theta\[C\]",
    ("docs/sampler.md", "sh"): "iter_warmup=1000",
    ("docs/sampler.md", "python"): r"^\d+ [5-9]\d\d\d\.",
    ("docs/tables.md", "sh"): r'(?s)A\[day,weight\].*study=diets.*Deleted.*"rows":578.*"x":\[4.9,5.6\]',
    ("docs/tutorial.md", "python"): r"(?s)Converged: yes.*much spread.*\nTrue.*poisson +-4[01]\.0.*\[L\] +-16\..*45\.0",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def examples(page, language, url):
    return "\n".join(blocks(page, language)).replace("localhost:8000", url.removeprefix("http://"))


def run(page, language, service, folder):
    """Run a page's code in a folder that stands in for a clone, and return what it prints."""
    script = examples(page, language, service.url)
    if "curl " in script and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    (folder / "docs").symlink_to(ROOT / "docs")
    (folder / ".venv").symlink_to(sys.prefix)
    variables = environment(url=service.url) | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    done = subprocess.run([*RUNNERS[language], script], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for picture in re.findall(r"[\w-]+\.png", script):
        assert (folder / picture).read_bytes().startswith(b"\x89PNG")
    return done.stdout


@pytest.mark.parametrize(("page", "language"), EXAMPLES)
def test_the_examples_work(service, tmp_path, page, language):
    printed = run(page, language, service, tmp_path)
    assert re.search(EXAMPLES[page, language], printed), printed


@pytest.mark.parametrize("page", ANALYSES, ids=lambda page: page.stem)
def test_an_analysis_prints_and_plots_what_it_shows(service, tmp_path, page):
    """Another processor gives other draws, so numbers may differ by Monte Carlo error and by rounding."""
    printed = run(page, "python", service, tmp_path)
    if os.environ.get("KEEP_PLOTS"):
        for picture in tmp_path.glob("*.png"):
            shutil.copy(picture, page.parent)
    assert {each.name for each in tmp_path.glob("*.png")} == set(re.findall(r"([\w-]+\.png)\)", page.read_text()))
    for shown, line in zip("".join(blocks(page, "text")).splitlines(), printed.splitlines(), strict=True):
        assert NUMBER.sub("0", line).split() == NUMBER.sub("0", shown).split(), printed
        if numbers := NUMBER.findall(shown):
            expected, digits = np.array(numbers, float), max(len(each.partition(".")[2]) for each in numbers)
            leeway = 0.1 * (np.ptp(expected) or abs(expected[0])) + 2 * 10**-digits
            assert np.array(NUMBER.findall(line), float) == pytest.approx(expected, abs=leeway), printed


def test_cross_validation_chooses_a_lasso_and_held_out_data_agrees(service):
    names, page = {}, "docs/examples/lasso.md"
    exec(examples(page, "python", service.url), names)
    names["api"].close()
    best = names["ranking"][0]
    assert best["labels"]["prior"].startswith("lasso")
    assert best["test_loss"] == min(row["test_loss"] for row in names["ranking"])
    shown = {" ".join(row[:2]): float(row[-1]) for row in map(str.split, blocks(page, "text")[0].splitlines())}
    assert {row["labels"]["prior"]: row["test_loss"] for row in names["ranking"]} == pytest.approx(shown, abs=0.05)


def test_the_logs_hold_no_data_or_program_even_where_an_error_quotes_it(service, api):
    table = {"y": [1, 2, 4, 3], "x": ["unlogged-a", "unlogged-b"] * 2}
    fit = api.run(formula="y ~ x", table=table)
    for request in (
        {"method": "generate", "fit": fit["id"], "table": {"x": ["unlogged-c"]}},
        {"program": "parameters { real unlogged } model {}"},
        {"model": "bernoulli", "data": {"n": 1, "x": ["unlogged"]}},
    ):
        assert "unlogged" in api.problem(**request)["detail"]
    assert "unlogged" not in service.log()


def test_the_families_and_functions_that_are_listed_as_missing_are_refused(api):
    rows = [line.split(" | ") for line in (ROOT / "docs/coming-from.md").read_text().splitlines()]
    missing = {row[0].strip("| "): re.findall(r"`(\w+)(?:\(\))?`", row[1]) for row in rows if len(row) == 3}
    table = {"y": [1, 2, 4, 3], "x": [1, 2, 3, 4]}
    for family in missing["Families"]:
        assert "no family" in api.refusal({"formula": "y ~ x", "table": table, "family": family})["detail"]
    for kind in ("Smooths", "Correlated residuals", "Groups", "Predictors", "Functions"):
        for name in missing[kind]:
            detail = api.refusal({"formula": f"y ~ {name}(x)", "table": table})["detail"]
            assert re.search(rf"{name}\(\) is not supported|no function {name}\.", detail), detail


def test_every_page_can_be_reached_from_the_readme():
    indexes = (ROOT / "README.md", ROOT / "docs/examples/README.md")
    linked = {index.parent / path for index in indexes for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path
