"""Builds a model's executable at most once a host, and keeps a bounded cache of them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stanserve_core import logs, scratch, storage
from stanserve_core.cores import Cores
from stanserve_core.locks import Lock
from stanserve_core.stan import translation
from stanserve_core.stan.building import build
from stanserve_core.stan.confinement import TICK_SECONDS, Confinement
from stanserve_core.stan.models import Model, digest


class Executables:
    """The runtime's folder stands for the toolchain, the flags and the processor; a file's name for the rest."""

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self._settings = confinement.settings
        self._toolchain = confinement.toolchain
        self._recipe = Path(translation.__file__).read_text()

    def _path(self, model: Model) -> Path:
        shelf = "submitted" if model.submitted else "named"
        return self._toolchain.runtime.with_suffix(f".{shelf}") / digest(model.id, self._recipe)

    def has(self, model: Model) -> bool:
        return self._path(model).exists()

    @contextmanager
    def use(self, model: Model, cores: Cores) -> Iterator[tuple[Path, float | None]]:
        """The executable, safe from eviction meanwhile, and the seconds spent if this call built it."""
        path, seconds = self._path(model), None
        while (held := Lock.take(path, shared=True, create=False)) is None:
            cores.tick()
            path.parent.mkdir(mode=0o700, exist_ok=True)
            if builder := Lock.lease(path.with_suffix(".lock")):
                started = time.monotonic()
                if held := self._build_once(model, path, builder, cores):
                    seconds = time.monotonic() - started
                    break
            else:
                time.sleep(TICK_SECONDS)
        with held:
            with suppress(OSError):  # An image's cache may be read-only.
                held.touch()
            yield path, seconds

    def _build_once(self, model: Model, path: Path, builder: Lock, cores: Cores) -> Lock | None:
        try:
            if path.exists():
                return None
            # Building beside the cache lets a rename publish the result whole, or not at all.
            with scratch.folder(path.parent) as folder:
                built = build(self._confinement, model, folder, cores, builder.touch)
                storage.sync(built)
                held = Lock.take(built, shared=True)
                built.rename(path)
            logs.info("model.built", model=model.id)
            self.tidy()
            return held
        finally:
            path.with_suffix(".lock").unlink(missing_ok=True)
            builder.release()

    def tidy(self) -> None:
        """Remove what killed builds left, and the least recently used executables beyond the cache's size."""
        scratch.sweep(self._toolchain.runtime.with_suffix(".named"))
        shelf = self._toolchain.runtime.with_suffix(".submitted")
        scratch.sweep(shelf)
        entries = []
        for path in shelf.glob("[0-9a-f]*"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        excess = sum(stat.st_size for stat, _ in entries) - self._settings.cache_size
        for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
            if (excess > 0 or path.suffix == ".lock") and (idle := Lock.take(path, create=False)):
                with idle:
                    path.unlink()
                excess -= stat.st_size
