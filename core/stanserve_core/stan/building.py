"""Builds one model's executable, confined at every step."""

import json
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from stanserve_core import artifacts
from stanserve_core.cores import Cores
from stanserve_core.problems import StanserveError, clip
from stanserve_core.settings import GIB
from stanserve_core.stan.confinement import Confinement, Limits
from stanserve_core.stan.models import Model
from stanserve_core.stan.toolchain import UNITS
from stanserve_core.stan.translation import translate


def build(confinement: Confinement, model: Model, folder: Path, cores: Cores, show_life: Callable[[], None]) -> Path:
    toolchain, settings = confinement.toolchain, confinement.settings
    allowed = settings.build_timeout.total_seconds()
    deadline = time.monotonic() + allowed

    def tick() -> None:
        show_life()
        cores.tick()

    def run(command: Sequence[str]) -> None:
        limits = Limits(max(settings.chain_memory, 4 * GIB), GIB, deadline - time.monotonic())
        try:
            done = confinement.run(command, folder, limits, [toolchain.prefix, toolchain.runtime], tick)
        except TimeoutError:
            detail = f"The program did not compile within {allowed:g} s. Make it smaller."
            raise StanserveError("build_failed", detail) from None
        if done.status != 0:
            raise _build_error(done.messages)

    for unit, cpp in translate(confinement, model, tick).items():
        (folder / f"{unit}.cpp").write_text(cpp, encoding="utf-8")
    compiler = [*toolchain.compiler(), "-include-pch", str(toolchain.header), "-c"]
    list(cores.map(run, [[*compiler, *flags, f"{unit}.cpp"] for unit, flags in UNITS.items()]))
    run(json.loads((toolchain.runtime / "link.json").read_text()))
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
