"""The manual's examples, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import environment
from stanserve_core.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
# What each page's examples must print.
EXAMPLES = {
    ("README.md", "sh"): r"(?s)tension\[L\].*Converged: yes.*theta.*Converged: yes",
    ("docs/api.md", "sh"): '"status":"succeeded"',
    ("docs/batches.md", "sh"): r'(?s)B,23,\d+.*no fit for diet=Z.*"batch":2.*south,True,theta',
    ("docs/batches.md", "python"): r"(?s)p_above.*no fit for chick=99.*'batch': 2",
    ("docs/checks.md", "python"): "MISS  spread",
    ("docs/clients.md", "sh"): r"(?s)Converged: yes.*succeeded",
    ("docs/clients.md", "python"): r"(?s)True.*float64\(0\.8[56].*float64\(0\.98",
    ("docs/cmdstanpy.md", "python"): r"(?s)\(1000, 4, 8\) \(4000, 1\).*CmdStanMCMC \(4000,\)",
    ("docs/effects.md", "python"): r"(?s)tension\[L\] - tension\[H\] +1[45]\..*p_highest.*mean_upper.*wool\[B\] < 0",
    ("docs/effects.md", "sh"): r'(?s)P\(highest\).*"mean_lower".*exp\(wool\[B\]\)',
    ("docs/formulas.md", "sh"): r"(?s)sd\(day\|chick\).*Converged: yes.*distance.*Converged: yes",
    ("docs/formulas.md", "python"): r"(?s)threshold\[poor\|fair\].*good.*mean_upper.*\n-2[34]\d\d\.",
    ("docs/methods.md", "sh"): r"(?s)optimize.*pathfinder",
    ("docs/models.md", "sh"): r"weight\[2\]",
    ("docs/priors.md", "sh"): r"(?s)diet\[B\] +normal\(0, 20\).*normal\(10, 5\)",
    ("docs/programs.md", "sh"): '"status":"succeeded"',
    ("docs/results.md", "sh"): r"(?s)P\(>0\).*theta\[C\]",
    ("docs/sampler.md", "sh"): "iter_warmup=1000",
    ("docs/sampler.md", "python"): r"^\d+ [5-9]\d\d\d\.",
    ("docs/tables.md", "sh"): r'(?s)A\[day,weight\].*study=diets.*Deleted.*"rows":578.*"x":\[4.9,5.6\]',
    ("docs/tutorial.md", "python"): r"(?s)Converged: yes.*much spread.*\nTrue.*poisson +-4[01]\.0.*\[L\] +-16\..*45\.0",
}


def examples(page, language, service):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return "\n".join(blocks).replace("localhost:8000", f"localhost:{service.settings['port']}")


@pytest.mark.parametrize(("page", "language"), EXAMPLES)
def test_the_examples_work(service, tmp_path, page, language):
    script = examples(page, language, service)
    if "curl " in script and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    variables = environment(url=service.url) | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    done = subprocess.run([*RUNNERS[language], script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(EXAMPLES[page, language], done.stdout), done.stdout + done.stderr
    for picture in re.findall(r"\w+\.png", script):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")


def test_cross_validation_chooses_a_lasso_and_held_out_data_agrees(service, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("STANSERVE_URL", service.url)
    names = {}
    exec(examples("docs/prediction.md", "python", service), names)
    names["api"].close()
    names["client"].close()
    best = names["ranking"][0]
    assert best["labels"]["prior"].startswith("lasso")
    assert best["test_loss"] == min(row["test_loss"] for row in names["ranking"])


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path
