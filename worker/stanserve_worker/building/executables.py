"""Builds a model's executable at most once a host, and keeps a bounded cache of them."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stanserve_common.problems import StanserveError
from stanserve_core import logs, scratch
from stanserve_core.locks import Lock
from stanserve_core.settings import Settings
from stanserve_core.store import backends
from stanserve_core.toolchain.confinement import TICK_SECONDS, Confinement
from stanserve_core.toolchain.install import fill_once
from stanserve_modelling.cores import Cores
from stanserve_modelling.programs.models import Model, digest
from stanserve_worker.building.compiler import Compiler
from stanserve_worker.building.runtime import Runtime, compile_runtime

_DAY = 86400


@dataclass(frozen=True)
class Executable:
    path: Path
    build: str  # Two executables with the same build give the same draws, and can read each other's checkpoints.
    seconds: float | None  # How long it took to build, if that happened just now.


def _raise_if_failed_since(path: Path, since: float) -> None:
    with suppress(FileNotFoundError):
        if path.with_suffix(".failed").stat().st_mtime > since:
            raise StanserveError("build_failed", path.with_suffix(".failed").read_text())


class Executables:
    def __init__(self, settings: Settings, confinement: Confinement, runtime: Runtime, named: Iterable[Model]) -> None:
        """The `named` models' executables are kept for good, and all others within the cache's size."""
        self.runtime, self._named = runtime, {model.id for model in named}
        self._settings = settings
        self._confinement = confinement

    def path(self, model: Model, *, threads: bool = False) -> Path:
        shelf = self.runtime.folder.with_suffix(
            ".named" if model.id in self._named and not model.submitted else ".submitted"
        )
        return shelf / (digest(model.id, "threads") if threads else model.id)

    @contextmanager
    def use(
        self, model: Model, cores: Cores, *, threads: bool = False, asked_at: float = math.inf
    ) -> Iterator[Executable]:
        """Give the model's executable, building it if need be, and keep it from eviction meanwhile.

        A build that has failed since `asked_at` is not repeated, so a batch's items all fail by the first one's.
        """
        path, seconds = self.path(model, threads=threads), None
        while (held := Lock.take(path, shared=True, create=False)) is None:
            cores.tick()
            _raise_if_failed_since(path, asked_at)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            if builder := Lock.lease(path.with_suffix(".lock")):
                started = time.monotonic()
                runtime = self.runtime.with_threads() if threads else self.runtime
                if held := self._build_once(model, runtime, path, builder, cores):
                    seconds = time.monotonic() - started
                    break
            else:
                time.sleep(TICK_SECONDS)
        with held:
            with suppress(OSError):  # An image's cache may be read-only.
                held.touch()
            yield Executable(path, f"{self.runtime.build}/{path.name}", seconds)

    def _build_once(self, model: Model, runtime: Runtime, path: Path, builder: Lock, cores: Cores) -> Lock | None:
        def tick() -> None:
            builder.touch()
            cores.tick()

        try:
            if path.exists():
                return None
            fill_once(runtime.folder, lambda: compile_runtime(runtime, self._confinement, cores, tick), tick)
            # Building beside the cache lets a rename publish the result whole, or not at all.
            with scratch.folder(path.parent) as folder:
                built = Compiler(self._settings, self._confinement, runtime).build(model, folder, cores, tick)
                backends.sync(built)
                held = Lock.take(built, shared=True)
                built.rename(path)
            logs.info("model.built", model=model.id)
            self.tidy()
            return held
        except StanserveError as error:
            if error.problem.code == "build_failed":
                logs.warning("model.build_failed", model=model.id)
                path.with_suffix(".failed").write_text(str(error))
            raise
        finally:
            path.with_suffix(".lock").unlink(missing_ok=True)
            builder.release()

    def tidy(self) -> None:
        """Remove what killed builds left, and the least recently used executables beyond the cache's size."""
        scratch.sweep(self.runtime.folder.with_suffix(".named"))
        shelf = self.runtime.folder.with_suffix(".submitted")
        scratch.sweep(shelf)
        entries = []
        for path in shelf.glob("[0-9a-f]*"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        excess = sum(stat.st_size for stat, _ in entries) - self._settings.cache_size
        for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
            is_stale = path.suffix == ".lock" or (path.suffix == ".failed" and time.time() - stat.st_mtime > _DAY)
            if (excess > 0 or is_stale) and (idle := Lock.take(path, create=False)):
                with idle:
                    path.unlink()
                excess -= stat.st_size
