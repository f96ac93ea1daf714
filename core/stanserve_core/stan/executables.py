"""Builds a model's executable at most once a host, and keeps a bounded cache of them."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stanserve_core import artifacts, logs, scratch
from stanserve_core.locks import Lock
from stanserve_core.problems import StanserveError, clip
from stanserve_core.settings import GIB
from stanserve_core.stan import translation
from stanserve_core.stan.confinement import TICK_SECONDS, Confinement, Limits
from stanserve_core.stan.models import Model, digest

Tick = Callable[[], None]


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
    def use(self, model: Model, tick: Tick = lambda: None) -> Iterator[tuple[Path, float | None]]:
        """The executable, safe from eviction meanwhile, and the seconds spent if this call built it."""
        path, seconds = self._path(model), None
        while (held := Lock.take(path, shared=True, create=False)) is None:
            tick()
            path.parent.mkdir(mode=0o700, exist_ok=True)
            if builder := Lock.lease(path.with_suffix(".lock")):
                started = time.monotonic()
                if held := self._build_once(model, path, builder, tick):
                    seconds = time.monotonic() - started
                    break
            else:
                time.sleep(TICK_SECONDS)
        with held:
            with suppress(OSError):  # An image's cache may be read-only.
                held.touch()
            yield path, seconds

    def _build_once(self, model: Model, path: Path, builder: Lock, tick: Tick) -> Lock | None:
        def show_life() -> None:
            builder.touch()
            tick()

        try:
            if path.exists():
                return None
            # Building beside the cache lets a rename publish the result whole, or not at all.
            with scratch.folder(path.parent) as folder:
                built = self._build(model, folder, show_life)
                artifacts.sync(built)
                held = Lock.take(built, shared=True)
                built.rename(path)
            logs.info("model.built", model=model.id)
            self.tidy()
            return held
        finally:
            path.with_suffix(".lock").unlink(missing_ok=True)
            builder.release()

    def _build(self, model: Model, folder: Path, tick: Tick) -> Path:
        toolchain, allowed = self._toolchain, self._settings.build_timeout.total_seconds()
        deadline = time.monotonic() + allowed
        cpp = translation.translate(self._confinement, model, tick)
        (folder / "model.cpp").write_text(cpp, encoding="utf-8")
        steps = (
            [*toolchain.compiler(), "-include-pch", str(toolchain.header), "-c", "model.cpp", "-o", "model.o"],
            json.loads((toolchain.runtime / "link.json").read_text()),
        )
        for command in steps:
            limits = Limits(max(self._settings.chain_memory, 4 * GIB), GIB, deadline - time.monotonic())
            try:
                done = self._confinement.run(command, folder, limits, [toolchain.prefix, toolchain.runtime], tick)
            except TimeoutError:
                detail = f"The program did not compile within {allowed:g} s. Make it smaller."
                raise StanserveError("build_failed", detail) from None
            if done.status != 0:
                raise _build_error(done.messages)
        return folder / "model"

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


def _build_error(messages: str) -> StanserveError:
    if "No space left" in messages:
        return artifacts.disk_full()
    if "out of memory" in messages or "bad_alloc" in messages:
        return StanserveError("build_failed", "The compiler ran out of memory. Make the program smaller.")
    reason = re.search(r"error: (.*)", messages)
    said = re.sub(r"/\S*/", "", reason[1]) if reason else "it stopped without a message"
    return StanserveError(
        "build_failed", f"stanc accepted the program, but the C++ compiler did not: {clip(said, 500)}"
    )
