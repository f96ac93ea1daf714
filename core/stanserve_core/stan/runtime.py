"""Compiles what all models share, from native/: the launcher, the header, CmdStan's samplers and a link command."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stanserve_core import host
from stanserve_core.problems import StanserveError
from stanserve_core.stan.toolchain import HOT_FLAGS, NATIVE_SOURCES, UNITS, Toolchain
from stanserve_core.stan.translation import header_source

_LINKING = ("-fuse-ld=lld", "-no-pie", "-s", "-Wl,--gc-sections,--threads=1")
_TBB_HEADERS = """blocked_range concurrent_queue concurrent_unordered_map concurrent_vector global_control parallel_for
    parallel_invoke parallel_reduce task_arena task_group""".split()


def compile_runtime(toolchain: Toolchain, report: Callable[[str], None]) -> None:
    report("Compiling Stan's headers and samplers (about a minute and a half)")
    shutil.copytree(NATIVE_SOURCES, toolchain.runtime, dirs_exist_ok=True)
    (toolchain.runtime / "tbb").mkdir()
    for header in _TBB_HEADERS:
        (toolchain.runtime / f"tbb/{header}.h").write_text('#include "../serial_tbb.hpp"\n')
    with ThreadPoolExecutor(host.usable_cores()) as compilers:
        for step in [compilers.submit(make, toolchain) for make in (_launcher, _samplers, _header)]:
            step.result()
    _link_command(toolchain)


def _run(toolchain: Toolchain, *command: str | Path) -> subprocess.CompletedProcess[str]:
    # An empty environment keeps the user's CPATH, conda and compiler settings out of the build.
    done = subprocess.run(command, cwd=toolchain.runtime, env={}, capture_output=True, text=True)
    if done.returncode != 0:
        raise StanserveError("build_failed", f"Setup could not compile Stan:\n{done.stderr[-4000:]}")
    return done


def _launcher(toolchain: Toolchain) -> None:
    clang = toolchain.prefix / "bin/clang"
    _run(toolchain, clang, *_LINKING, "filter.c", "-lseccomp", "-o", "filter")
    _run(toolchain, toolchain.runtime / "filter")
    _run(toolchain, clang, "-O2", "-static", *_LINKING, "confine.c", "-o", "confine")


def _samplers(toolchain: Toolchain) -> None:
    _run(toolchain, *toolchain.compiler(), *HOT_FLAGS, "-c", "main.cpp", "-o", "main.o")


def _header(toolchain: Toolchain) -> None:
    source = toolchain.runtime / "header.hpp"
    common = _run(toolchain, toolchain.stanc, "--name=common__", "--print-cpp", "common.stan").stdout
    source.write_text(header_source(common))
    compiler = [*toolchain.compiler(), "-x", "c++-header", str(source)]
    # Copying a cache or an image layer changes time stamps, which must not invalidate the header.
    options = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]
    _run(toolchain, *compiler, *options, "-c", "-o", toolchain.header)
    macros = re.findall(r"^#define ([A-Za-z]\w*)", _run(toolchain, *compiler, "-dM", "-E").stdout, re.M)
    (toolchain.runtime / "macros.txt").write_text("\n".join(macros))


def _link_command(toolchain: Toolchain) -> None:
    """A confined clang cannot start the linker, so the command that it would run is kept."""
    objects = [f"{unit}.o" for unit in UNITS]
    for name in objects:  # It checks that they exist.
        (toolchain.runtime / name).touch()
    libraries = sorted(toolchain.cmdstan.glob("stan/lib/stan_math/lib/sundials_*/lib/*.a"))
    options = [
        # Loading the C++ library at run time would take a third of a small chain's time.
        *("-static-libstdc++", "-static-libgcc", "-pthread"),
        "-Wl,--wrap=malloc,--wrap=free,--wrap=realloc",
        "-Wl,--allow-multiple-definition",  # A program's functions are in each unit, and not all are templates.
    ]
    inputs: list[str | Path] = [*objects, toolchain.runtime / "main.o", *libraries]
    plan = _run(toolchain, toolchain.compiler()[0], "-###", *_LINKING, *options, *inputs, "-o", "model").stderr
    (toolchain.runtime / "link.json").write_text(json.dumps(shlex.split(plan.splitlines()[-1])))
