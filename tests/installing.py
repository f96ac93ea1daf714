"""Each way of installing runs the README's commands, from the last commit. `make test-install` runs this file.

Each test fills an environment from the package index, so `make test` leaves them out. They share the toolchain's cache.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness import environment, eventually, free_port
from test_docs import EXAMPLES, ROOT, RUNNERS, examples


def call(*command, folder, **settings):
    done = subprocess.run(command, cwd=folder, env=environment(**settings), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    call("git", "clone", "--quiet", ROOT, "clone", folder=tmp_path)
    return tmp_path / "clone"


def install(requirement, clone):
    """Return a folder with that package in `.venv`, and the manual's files. The clone is then gone."""
    folder = clone.with_name("elsewhere")
    shutil.copytree(clone / "docs", folder / "docs")
    call(sys.executable, "-m", "venv", ".venv", folder=folder)
    call(".venv/bin/pip", "install", "--quiet", "--no-compile", requirement, folder=folder)
    shutil.rmtree(clone)
    return folder


@contextmanager
def serving(*command, folder):
    port, log = free_port(), folder.with_name("log")
    variables = environment(port=port, data_dir=folder.with_name("data"))
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file, process_group=0)
    try:
        eventually(lambda: process.poll() is not None or "is ready" in log.read_text(), 900)
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)  # As Ctrl-C does.
        process.wait(60)


def check_the_readme(url, folder):
    printed = call(*RUNNERS["sh"], examples("README.md", "sh", url), folder=folder, url=url)
    assert re.search(EXAMPLES["README.md", "sh"], printed), printed
    assert "<!doctype html>" in call("curl", "--silent", "--fail", url, folder=folder)


def test_a_fresh_clone(clone):
    with serving("make", "serve", folder=clone) as url:
        check_the_readme(url, clone)


def test_the_git_url(clone):
    folder = install(f"git+{clone.as_uri()}", clone)
    with serving(".venv/bin/stanserve", "serve", folder=folder) as url:
        check_the_readme(url, folder)


def test_a_wheel(clone, tmp_path):
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", clone, folder=tmp_path)
    folder = install(next(tmp_path.glob("*.whl")), clone)
    with serving(".venv/bin/stanserve", "serve", folder=folder) as url:
        check_the_readme(url, folder)
        call(".venv/bin/python", "-c", examples("docs/tutorial.md", "python", url), folder=folder, url=url)


def test_the_client_alone(clone, service):
    folder = install(f"git+{clone.as_uri()}#subdirectory=client", clone)
    assert not re.search("fastapi|redis|scipy", call(".venv/bin/pip", "freeze", folder=folder))
    check_the_readme(service.url, folder)
    call(".venv/bin/python", "-c", examples("docs/tutorial.md", "python", service.url), folder=folder, url=service.url)
