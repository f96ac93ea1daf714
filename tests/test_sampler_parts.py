"""Runs the C++ tests in sampler/, which need the toolchain's compiler and headers, but no stanc and no runtime."""

import re
import subprocess
from pathlib import Path

import pytest

from stanserve_worker.building.runtime import SAMPLER_SOURCES, Runtime

SOURCE = Path(__file__).with_name("sampler") / "parts.cpp"


@pytest.fixture(scope="module")
def parts(stan, tmp_path_factory):
    """Built without optimisation, which takes a fraction of the time."""
    path = tmp_path_factory.mktemp("sampler") / "parts"
    compiler, *flags = Runtime.locate(stan.confinement.toolchain, "native").compiler()
    linking = ["-fuse-ld=lld", "-no-pie", "-static-libstdc++", "-static-libgcc"]
    subprocess.run([compiler, f"-I{SAMPLER_SOURCES}", *flags, "-O0", *linking, SOURCE, "-o", path], check=True, env={})
    return path


@pytest.mark.parametrize("name", re.findall(r"^TEST\((\w+)\)", SOURCE.read_text(), re.M))
def test_part(parts, name):
    done = subprocess.run([parts, name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
