"""Builds one model's executable, confined at every step."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from stanserve_common.problems import StanserveError, clip
from stanserve_core.settings import GIB, Settings
from stanserve_core.store import artifacts
from stanserve_core.toolchain.confinement import Confinement, Limits
from stanserve_modelling.cores import Cores
from stanserve_modelling.programs.models import Model
from stanserve_worker.building.runtime import MODEL_UNITS, Runtime
from stanserve_worker.building.translation import translate


class Compiler:
    def __init__(self, settings: Settings, confinement: Confinement, runtime: Runtime) -> None:
        self._settings = settings
        self._confinement = confinement
        self._runtime = runtime

    def build(self, model: Model, folder: Path, cores: Cores, tick: Callable[[], None]) -> Path:
        """Build in a folder, and return the executable. `tick` is called often, and may raise to stop the build."""
        runtime, allowed = self._runtime, self._settings.build_timeout.total_seconds()
        deadline = time.monotonic() + allowed

        def run(command: Sequence[str]) -> None:
            limits = Limits(max(self._settings.chain_memory, 4 * GIB), GIB, deadline - time.monotonic())
            try:
                done = self._confinement.run(command, folder, limits, [runtime.toolchain.prefix, runtime.folder], tick)
            except TimeoutError:
                detail = f"The program did not compile within {allowed:g} s. Make it smaller."
                raise StanserveError("build_failed", detail) from None
            if done.status != 0:
                raise _build_error(done.messages)

        for unit, cpp in translate(self._confinement, model, runtime.macros(), tick).items():
            (folder / f"{unit}.cpp").write_text(cpp, encoding="utf-8")
        compiler = [*runtime.compiler(), "-include-pch", str(runtime.header), "-c"]
        list(cores.map(run, [[*compiler, *flags, f"{unit}.cpp"] for unit, flags in MODEL_UNITS.items()]))
        run(runtime.link_command())
        return folder / "model"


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
