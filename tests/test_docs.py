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


def test_the_clients_page_goes_from_a_csv_to_a_trace_plot(service, tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    options = {
        "cwd": tmp_path,
        "env": environment(url=service.url) | {"PATH": path},
        "capture_output": True,
        "text": True,
    }
    for language, command in (("sh", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        done = subprocess.run([*command, examples("docs/clients.md", language, service)], **options)
        assert done.returncode == 0, done.stderr
        assert (tmp_path / "trace.png").read_bytes().startswith(b"\x89PNG")
        (tmp_path / "trace.png").unlink()


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []
