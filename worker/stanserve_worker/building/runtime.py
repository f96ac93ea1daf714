"""The runtime: what all models share, compiled once from sampler/, and the flags that they are all built with."""

import functools
import json
import platform
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from stanserve_common.problems import StanserveError
from stanserve_core import host
from stanserve_core.settings import GIB
from stanserve_core.toolchain.confinement import Confinement, Finished, Limits
from stanserve_core.toolchain.paths import Toolchain
from stanserve_modelling.cores import Cores
from stanserve_modelling.programs.models import digest
from stanserve_modelling.regression.fitting.program import model_of
from stanserve_modelling.regression.shape import precompiled
from stanserve_worker.building.translation import header_source

_PACKAGE = Path(__file__).parents[1]
# A checkout has them at its top, and a wheel within this package.
SAMPLER_SOURCES = _PACKAGE / "sampler" if (_PACKAGE / "sampler").is_dir() else _PACKAGE.parents[1] / "sampler"
# Raise it when a chain could no longer go on from an older checkpoint just as it would have done then, or when
# an older build could not read a new one. stanserve_core.jobs.migration says which older ones still resume.
SAMPLER_VERSION = 3
# Without contraction, a * b - c rounds the same whether or not the processor can fuse it.
_FLAGS = (
    "-std=c++17 -O3 -w -fno-math-errno -ffp-contract=off -ffunction-sections -fdata-sections -fno-pie "
    "-D_REENTRANT -DBOOST_DISABLE_ASSERTS -DTBB_INTERFACE_NEW"
)
# Clang's default threshold leaves calls in autodiff's innermost steps, which costs a seventh of a gradient's time.
_HOT_FLAGS = ("-mllvm", "-inline-threshold=1000")
# The parts of a model that are compiled apart, with the flags that each adds, in the order that they are linked.
MODEL_UNITS = {"gradient": _HOT_FLAGS, "values": ()}
_DRIVER_UNITS = {"commands/main": (*_HOT_FLAGS, "-fno-access-control"), "chain/own_sampler": (), "commands/cmdstan": ()}
_LINKING = (
    *("-fuse-ld=lld", "-no-pie", "-s", "-Wl,--gc-sections,--threads=1"),
    # Loading the C++ library at run time would take a third of a small chain's time.
    *("-static-libstdc++", "-static-libgcc", "-pthread"),
    "-Wl,--wrap=malloc,--wrap=free,--wrap=realloc,--wrap=log,--wrap=log1p,--wrap=exp",
    "-Wl,--allow-multiple-definition",  # A program's functions are in each unit, and not all are templates.
)
_HEADER_FOLDERS = """src stan/src stan/lib/rapidjson_* lib/CLI11-* stan/lib/stan_math stan/lib/stan_math/lib/eigen_*
    stan/lib/stan_math/lib/boost_* stan/lib/stan_math/lib/sundials_*/include
    stan/lib/stan_math/lib/sundials_*/src/sundials""".split()
_TBB_HEADERS = """blocked_range concurrent_queue concurrent_unordered_map concurrent_vector global_control parallel_for
    parallel_invoke parallel_reduce task_arena task_group""".split()
_LIMITS = Limits(memory=16 * GIB, file_size=2 * GIB, seconds=3600)


def _processor_flags(cpu: str) -> list[str]:
    if platform.machine() != "x86_64":
        return [f"-mcpu={cpu}"]
    # Eigen's AVX-512 square root is an approximation that turns infinity into NaN.
    return [f"-march={cpu}", "-mno-avx512f"]


@dataclass(frozen=True)
class Runtime:
    toolchain: Toolchain
    # Its name is a digest of all that shapes an executable but the program.
    folder: Path
    flags: tuple[str, ...]
    # Names what shapes the draws, which the text of the sources does not. Hosts that share it share checkpoints.
    build: str

    @classmethod
    def locate(cls, toolchain: Toolchain, cpu: str) -> Self:
        flags = (*_FLAGS.split(), *_processor_flags(cpu))
        recipe = [Path(__file__).with_name(f"{name}.py") for name in ("runtime", "translation", "compiler")]
        texts = (path.read_text() for path in [*sorted(SAMPLER_SOURCES.glob("*/*.*")), *recipe])
        processor = host.cpu_identity() if cpu == "native" else ""
        arithmetic = digest(toolchain.prefix.name, *toolchain.installed(), processor, *flags)
        folder = toolchain.prefix.with_name(f"runtime-{digest(arithmetic, *texts)[:12]}")
        return cls(toolchain, folder, flags, f"sampler{SAMPLER_VERSION}-{arithmetic[:12]}")

    def with_threads(self) -> "Runtime":
        """Return the runtime in which each thread has a tape of its own. It samples, and does nothing else."""
        return replace(self, folder=self.folder.with_suffix(".threads"), flags=(*self.flags, "-DSTAN_THREADS"))

    @property
    def has_threads(self) -> bool:
        return "-DSTAN_THREADS" in self.flags

    @property
    def header(self) -> Path:
        return self.folder / "prelude.pch"

    def compiler(self) -> list[str]:
        """Return the start of every C++ command. Eigen's alignment follows the flags, so they must not vary."""
        folders = [f"-I{next(self.toolchain.cmdstan.glob(pattern))}" for pattern in _HEADER_FOLDERS]
        return [str(self.toolchain.prefix / "bin/clang++"), *self.flags, f"-I{self.folder}", *folders]

    def link_command(self) -> list[str]:
        return list(json.loads((self.folder / "link.json").read_text()))

    def macros(self) -> list[str]:
        return (self.folder / "macros.txt").read_text().split()


def compile_runtime(runtime: Runtime, confinement: Confinement, cores: Cores, tick: Callable[[], None]) -> None:
    """Fill the runtime's folder with the precompiled header, the driver's objects and the command that links."""

    def run(*command: str | Path) -> Finished:
        done = confinement.run(list(map(str, command)), runtime.folder, _LIMITS, [runtime.toolchain.prefix], tick)
        if done.status != 0:
            raise StanserveError("build_failed", f"Setup could not compile Stan:\n{done.messages[-4000:]}")
        return done

    def compile_part(name: str) -> None:
        if name == "header":
            _precompile_header(runtime, run)
        else:
            run(*runtime.compiler(), *_DRIVER_UNITS[name], "-c", f"{name}.cpp", "-o", f"{name}.o")

    shutil.copytree(SAMPLER_SOURCES, runtime.folder, dirs_exist_ok=True)
    (runtime.folder / "tbb").mkdir()
    for header in _TBB_HEADERS:
        (runtime.folder / f"tbb/{header}.h").write_text('#include "../model/tbb.hpp"\n')
    units = [name for name in _DRIVER_UNITS if not (runtime.has_threads and name == "commands/cmdstan")]
    list(cores.map(compile_part, ["header", *reversed(units)]))  # The slowest first.
    _save_link_command(runtime, units, run)


def _usual_formula() -> str:
    """Return a formula's program with the parts that most others share, so that they are quicker to build."""
    return model_of(next(shape for shape in precompiled() if shape.has_correlations)).source.program


def _precompile_header(runtime: Runtime, run: Callable[..., Finished]) -> None:
    source = runtime.folder / "header.hpp"
    (runtime.folder / "model/formula.stan").write_text(_usual_formula())
    names = ("common", "formula")
    stanc = functools.partial(run, runtime.toolchain.stanc, "--print-cpp")
    source.write_text(header_source({f"{n}__": stanc(f"--name={n}__", f"model/{n}.stan").output for n in names}))
    compiler = [*runtime.compiler(), "-x", "c++-header", str(source)]
    # Copying a cache or an image layer changes time stamps, which must not invalidate the header.
    run(*compiler, "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-c", "-o", runtime.header)
    macros = re.findall(r"^#define ([A-Za-z]\w*)", run(*compiler, "-dM", "-E").output, re.M)
    (runtime.folder / "macros.txt").write_text("\n".join(macros))


def _save_link_command(runtime: Runtime, units: Sequence[str], run: Callable[..., Finished]) -> None:
    """Keep the command that clang would run, since a confined clang cannot start the linker."""
    own = [f"{unit}.o" for unit in MODEL_UNITS]
    for name in own:  # It checks that they exist.
        (runtime.folder / name).touch()
    shared = [runtime.folder / f"{unit}.o" for unit in units]
    libraries = sorted(runtime.toolchain.cmdstan.glob("stan/lib/stan_math/lib/sundials_*/lib/*.a"))
    plan = run(runtime.compiler()[0], "-###", *_LINKING, *own, *shared, *libraries, "-o", "model").messages
    (runtime.folder / "link.json").write_text(json.dumps(shlex.split(plan.splitlines()[-1])))
