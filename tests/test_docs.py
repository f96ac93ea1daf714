"""The manual's examples, run as they are printed."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from stanserve_core.settings import Settings

ROOT = Path(__file__).parents[1]


def examples(page, language, service):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return "\n".join(blocks).replace("localhost:8000", f"localhost:{service.settings['port']}")


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "Converged: yes"),
        ("docs/programs.md", '"status":"succeeded"'),
        ("docs/batches.md", "south,True,theta"),
    ],
)
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_curl_examples_work(service, page, printed):
    done = subprocess.run(["bash", "-ec", examples(page, "sh", service)], capture_output=True, text=True)
    assert printed in done.stdout, done.stdout + done.stderr


def test_cross_validation_chooses_a_lasso_and_held_out_data_agrees(service):
    names = {}
    exec(examples("docs/prediction.md", "python", service), names)
    names["api"].close()
    best = names["ranking"][0]
    assert best["labels"]["prior"].startswith("lasso")
    assert best["test_loss"] == min(row["test_loss"] for row in names["ranking"])


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []
