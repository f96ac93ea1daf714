"""Fills the cache: the conda-forge packages, and then the runtime."""

import asyncio
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stanserve_core import storage
from stanserve_core.locks import Lock
from stanserve_core.problems import StanserveError
from stanserve_core.stan.runtime import compile_runtime
from stanserve_core.stan.toolchain import COMPLETE, LEGACY_PACKAGE, PACKAGES, Toolchain

Report = Callable[[str], None]


def install(toolchain: Toolchain, report: Report) -> None:
    """Safe to repeat, to interrupt, and to run twice at once."""
    stages = ((toolchain.prefix, _install_packages), (toolchain.runtime, compile_runtime))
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
                storage.sync(folder)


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
