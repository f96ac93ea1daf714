"""Fills the cache with the conda-forge packages and the launcher."""

import asyncio
import functools
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from stanserve_common.problems import StanserveError
from stanserve_core.locks import Lock
from stanserve_core.store import backends
from stanserve_core.toolchain.paths import LAUNCHER_SOURCES, LEGACY_PACKAGE, PACKAGES, Toolchain

Report = Callable[[str], None]
# Written last into a folder of the cache, which without it is the remains of an interrupted setup.
COMPLETE = ".complete"


def install(toolchain: Toolchain, channel: str, report: Report) -> None:
    """Install what is missing. It is safe to repeat, to interrupt, and to run twice at once."""
    fill_once(toolchain.prefix, lambda: _install_packages(toolchain, channel, report), waiting_notice(report))
    fill_once(toolchain.launcher, lambda: _compile_launcher(toolchain), waiting_notice(report))
    hold_for_good(toolchain.prefix)
    hold_for_good(toolchain.launcher)


def fill_once(folder: Path, fill: Callable[[], None], while_waiting: Callable[[], None]) -> None:
    """Have a folder of the cache filled, by this process or by another that is at it already."""
    while not (folder / COMPLETE).exists():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        if (lock := Lock.take(folder, create=False)) is None:
            while_waiting()
            time.sleep(0.1)
            continue
        with lock:
            if (folder / COMPLETE).exists():
                return
            for remnant in folder.iterdir():
                shutil.rmtree(remnant) if remnant.is_dir() and not remnant.is_symlink() else remnant.unlink()
            fill()
            subprocess.run(["sync", "--file-system", folder], check=False)
            (folder / COMPLETE).touch()
            backends.sync(folder)


def waiting_notice(report: Report) -> Callable[[], None]:
    """Return a function that says, the first time that it is called, that another setup is running."""
    return functools.cache(lambda: report("Waiting for another setup to finish"))


@functools.cache
def hold_for_good(folder: Path) -> None:
    """Mark a folder of the cache as in use for as long as this process lives."""
    Lock.take(folder, shared=True, wait=True, create=False)


def _compile_launcher(toolchain: Toolchain) -> None:
    shutil.copytree(LAUNCHER_SOURCES, toolchain.launcher, dirs_exist_ok=True)
    clang = [str(toolchain.prefix / "bin/clang"), "-fuse-ld=lld", "-no-pie", "-s"]
    for command in (
        [*clang, "filter.c", "-lseccomp", "-o", "filter"],
        [str(toolchain.launcher / "filter")],
        [*clang, "-O2", "-static", "-Wl,--gc-sections", "confine.c", "-o", "confine"],
    ):
        # An empty environment keeps the user's CPATH, conda and compiler settings out of the build.
        done = subprocess.run(command, cwd=toolchain.launcher, env={}, capture_output=True, text=True)
        if done.returncode != 0:
            raise StanserveError("build_failed", f"Setup could not compile the launcher:\n{done.stderr[-4000:]}")


def _install_packages(toolchain: Toolchain, channel: str, report: Report) -> None:
    report("Installing CmdStan, clang and Redis from conda-forge (450 MB)")
    downloads = toolchain.prefix.with_name("downloads")
    try:
        asyncio.run(_fetch(toolchain, channel, downloads))
    except Exception as error:  # py-rattler's exceptions have no base of their own.
        detail = f"The toolchain could not be installed from conda-forge: {error}"
        raise StanserveError("unavailable", detail) from error
    shutil.rmtree(downloads)


async def _fetch(toolchain: Toolchain, channel: str, downloads: Path) -> None:
    import rattler  # Slow to load, and needed once.
    from rattler.package_streaming import download_and_extract

    gateway = rattler.Gateway(cache_dir=downloads / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel], PACKAGES, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, toolchain.prefix, cache_dir=downloads / "packages")

    found = await gateway.query([channel], [rattler.Subdir.current()], [LEGACY_PACKAGE], recursive=False)
    legacy = downloads / "legacy"
    await download_and_extract(rattler.Client(), str(found[0][0].url), legacy)
    shutil.copy(legacy / "bin/cmdstan/bin/stanc", toolchain.legacy_stanc)
