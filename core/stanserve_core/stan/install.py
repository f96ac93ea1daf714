"""Installs the conda-forge packages, and compiles what all models share."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stanserve_core import artifacts
from stanserve_core.locks import Lock
from stanserve_core.problems import StanserveError
from stanserve_core.stan.toolchain import COMPLETE, LEGACY_PACKAGE, NATIVE_SOURCES, PACKAGES, Toolchain

Report = Callable[[str], None]


def install(toolchain: Toolchain, report: Report) -> None:
    """Safe to repeat, to interrupt, and to run twice at once."""
    stages = ((toolchain.prefix, _install_packages), (toolchain.runtime, _compile_runtime))
    for folder, fill in stages:
        if (folder / COMPLETE).exists():
            continue
        with _only_installer(folder.parent, report):
            if not (folder / COMPLETE).exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(toolchain, report)
                subprocess.run(["sync", "--file-system", folder], check=False)
                (folder / COMPLETE).touch()
                artifacts.sync(folder)


@contextmanager
def _only_installer(cache: Path, report: Report) -> Iterator[None]:
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = Lock.take(cache / "setup.lock")
    while lock is None:
        report("Waiting for another setup to finish")
        lock = Lock.take(cache / "setup.lock", wait=True)
    with lock:
        yield


def _install_packages(toolchain: Toolchain, report: Report) -> None:
    report("Installing CmdStan, clang and Redis from conda-forge (450 MB)")
    downloads = toolchain.prefix.with_name("downloads")
    try:
        asyncio.run(_fetch(toolchain, downloads))
    except Exception as error:  # py-rattler's exceptions have no base of their own.
        detail = f"The toolchain could not be installed from conda-forge: {error}"
        raise StanserveError("unavailable", detail) from error
    shutil.rmtree(downloads)


async def _fetch(toolchain: Toolchain, downloads: Path) -> None:
    import rattler  # Slow to load, and needed once.
    from rattler.package_streaming import download_and_extract

    gateway = rattler.Gateway(cache_dir=downloads / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, toolchain.prefix, cache_dir=downloads / "packages")

    found = await gateway.query(["conda-forge"], [rattler.Subdir.current()], [LEGACY_PACKAGE], recursive=False)
    legacy = downloads / "legacy"
    await download_and_extract(rattler.Client(), str(found[0][0].url), legacy)
    shutil.copy(legacy / "bin/cmdstan/bin/stanc", toolchain.legacy_stanc)


def _compile_runtime(toolchain: Toolchain, report: Report) -> None:
    def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
        # An empty environment keeps the user's CPATH, conda and compiler settings out of the build.
        done = subprocess.run(command, cwd=toolchain.runtime, env={}, capture_output=True, text=True)
        if done.returncode != 0:
            raise StanserveError("build_failed", f"Setup could not compile Stan:\n{done.stderr[-4000:]}")
        return done

    shutil.copytree(NATIVE_SOURCES, toolchain.runtime, dirs_exist_ok=True)
    compiler = toolchain.compiler()
    linking = ["-fuse-ld=lld", "-no-pie", "-s", "-Wl,--gc-sections,--threads=1"]
    run(toolchain.prefix / "bin/clang", "-O2", *linking, "confine.c", "-lseccomp", "-o", "confine")

    report("Precompiling Stan's headers (about half a minute)")
    prelude = ["-x", "c++-header", str(toolchain.runtime / "prelude.hpp")]
    # Copying a cache or an image layer changes time stamps, which must not invalidate the header.
    options = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]
    run(*compiler, *options, "-c", *prelude, "-o", toolchain.header)
    macros = re.findall(r"^#define ([A-Za-z]\w*)", run(*compiler, "-dM", "-E", *prelude).stdout, re.M)
    (toolchain.runtime / "macros.txt").write_text("\n".join(macros))

    report("Compiling CmdStan's samplers (about a minute)")
    run(*compiler, "-include-pch", toolchain.header, "-c", "main.cpp", "-o", "main.o")

    # A confined clang cannot start the linker, so the command that it would run is kept.
    libraries = sorted(toolchain.cmdstan.glob("stan/lib/stan_math/lib/sundials_*/lib/*.a"))
    (toolchain.runtime / "model.o").touch()
    objects: list[str | Path] = ["model.o", toolchain.runtime / "main.o", *libraries, "-ltbb", "-pthread"]
    plan = run(compiler[0], "-###", *linking, "-Wl,--wrap=malloc", *objects, "-o", "model").stderr
    (toolchain.runtime / "link.json").write_text(json.dumps(shlex.split(plan.splitlines()[-1])))
    (toolchain.runtime / "model.o").unlink()
