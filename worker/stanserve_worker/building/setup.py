"""Makes a host ready to run jobs: the runtime, and an executable for each named model."""

import platform
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from stanserve_core import logs
from stanserve_core.locks import Lock
from stanserve_core.programs.setup import Stan
from stanserve_core.toolchain.install import COMPLETE, Report, fill_once, hold_for_good, waiting_notice
from stanserve_modelling.cores import OneCore
from stanserve_modelling.programs.models import Model
from stanserve_modelling.regression.fitting.program import model_of
from stanserve_modelling.regression.shape import precompiled
from stanserve_worker.building.executables import Executables
from stanserve_worker.building.runtime import Runtime, compile_runtime

T = TypeVar("T")
R = TypeVar("R")
# A runtime that was used this recently may be wanted again, as when two versions take turns.
_IDLE_SECONDS = 3600
_PORTABLE_CPU = "x86-64-v2" if platform.machine() == "x86_64" else "generic"


@dataclass
class _AllCores(OneCore):
    threads: ThreadPoolExecutor

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self.threads.map(task, items)


def build_named_models(stan: Stan, report: Report) -> Executables:
    """Do what is not done yet, and return the cache of executables."""
    cpu = stan.settings.cpu
    runtime = Runtime.locate(stan.confinement.toolchain, _PORTABLE_CPU if cpu == "portable" else cpu)
    named = {model.id: model for model in (*stan.catalog.values(), *map(model_of, precompiled()))}.values()
    executables = Executables(stan.settings, stan.confinement, runtime, named)

    def compile_shared(cores: _AllCores) -> None:
        report("Compiling Stan's headers and samplers (about a minute and a half)")
        compile_runtime(runtime, stan.confinement, cores, cores.tick)

    def build(model: Model) -> None:
        report(f"Building {model.name}" + f" {model.id[:6]}" * bool(model.computed))
        with executables.use(model, OneCore()):
            pass

    with ThreadPoolExecutor(stan.settings.slots) as threads:
        fill_once(runtime.folder, lambda: compile_shared(_AllCores(threads)), waiting_notice(report))
        hold_for_good(runtime.folder)
        missing = [model for model in named if not executables.path(model).exists()]
        list(threads.map(build, sorted(missing, key=lambda model: -len(model.source.program))))
    remove_superseded(runtime)
    return executables


def remove_superseded(current: Runtime) -> None:
    """Remove the other runtimes that nothing uses, and then any toolchain that none of those left can need."""
    cache = current.folder.parent
    others = {path.with_suffix("") for path in cache.glob("runtime-*")} - {current.folder}
    kept = [other for other in others if _was_used_lately(other) or not _remove_unless_held(other)]
    if not kept:
        for folder in {*cache.glob("toolchain-*"), *cache.glob("launcher-*")}:
            if folder not in (current.toolchain.prefix, current.toolchain.launcher) and not folder.suffix:
                _remove_unless_held(folder)


def _was_used_lately(runtime: Path) -> bool:
    with suppress(FileNotFoundError):
        executables = runtime.parent.glob(f"{runtime.name}.*/[0-9a-f]*")
        return any(time.time() - path.stat().st_mtime < _IDLE_SECONDS for path in executables)
    return True


def _remove_unless_held(folder: Path) -> bool:
    """Remove a folder of the cache with those named after it, unless a process holds it or is filling it."""
    with suppress(OSError):  # An image's cache may be read-only.
        folder.mkdir(exist_ok=True)
        if lock := Lock.take(folder, create=False):
            with lock:
                (folder / COMPLETE).unlink(missing_ok=True)
                for path in (*folder.parent.glob(f"{folder.name}.*"), folder):
                    shutil.rmtree(path)
            logs.info("cache.removed", folder=folder.name)
            return True
    return False
