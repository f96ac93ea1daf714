"""Where the toolchain lives, and the one set of flags that everything is built with."""

import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stanserve_core import host
from stanserve_core.settings import Settings
from stanserve_core.stan.models import digest

STAN_VERSION = "2.39.0"
PACKAGES = (f"cmdstan=={STAN_VERSION}", "clangxx 21.*", "lld 22.*", "redis-server 8.*", "libseccomp 2.*")
# The last release that reads the syntax of older books. Only its stanc is kept.
LEGACY_PACKAGE = "cmdstan==2.32.1"
NATIVE_SOURCES = Path(__file__).parent / "native"
# Written last into a folder of the cache, which without it is the remains of an interrupted setup.
COMPLETE = ".complete"

# Without contraction, a * b - c rounds the same whether or not the processor can fuse it.
_FLAGS = (
    "-std=c++17 -O3 -w -fno-math-errno -ffp-contract=off -ffunction-sections -fdata-sections -fno-pie "
    "-D_REENTRANT -DBOOST_DISABLE_ASSERTS -DTBB_INTERFACE_NEW"
)
# Clang's default threshold leaves calls in autodiff's innermost steps, which costs a seventh of a gradient's time.
HOT_FLAGS = ("-mllvm", "-inline-threshold=1000")
# The parts of a model that are compiled apart, with the flags that each adds, in the order that they are linked.
UNITS = {"gradient": HOT_FLAGS, "values": ()}
_HEADER_FOLDERS = (
    "src",
    "stan/src",
    "stan/lib/rapidjson_*",
    "lib/CLI11-*",
    "stan/lib/stan_math",
    "stan/lib/stan_math/lib/eigen_*",
    "stan/lib/stan_math/lib/boost_*",
    "stan/lib/stan_math/lib/sundials_*/include",
    "stan/lib/stan_math/lib/sundials_*/src/sundials",
)


def _processor_flags(cpu: str) -> list[str]:
    if platform.machine() != "x86_64":
        return [f"-mcpu={cpu}"]
    # Eigen's AVX-512 square root is an approximation that turns infinity into NaN.
    return [f"-march={cpu}", "-mno-avx512f"]


@dataclass(frozen=True)
class Toolchain:
    prefix: Path  # The conda-forge packages.
    runtime: Path  # What setup compiled from them, for this processor and these flags.
    flags: tuple[str, ...]

    @classmethod
    def locate(cls, settings: Settings) -> Self:
        flags = (*_FLAGS.split(), *_processor_flags(settings.cpu))
        packages = digest(*PACKAGES, LEGACY_PACKAGE)[:12]
        recipe = [*sorted(NATIVE_SOURCES.iterdir()), NATIVE_SOURCES.with_name("runtime.py")]
        processor = host.cpu_identity() if settings.cpu == "native" else ""
        build = digest(packages, processor, *flags, repr(UNITS), *(path.read_text() for path in recipe))[:12]
        return cls(settings.cache_dir / f"toolchain-{packages}", settings.cache_dir / f"runtime-{build}", flags)

    @property
    def cmdstan(self) -> Path:
        return self.prefix / "bin/cmdstan"

    @property
    def stanc(self) -> Path:
        return self.cmdstan / "bin/stanc"

    @property
    def legacy_stanc(self) -> Path:
        return self.prefix / "bin/stanc-legacy"

    @property
    def redis_server(self) -> Path:
        return self.prefix / "bin/redis-server"

    @property
    def header(self) -> Path:
        return self.runtime / "prelude.pch"

    def compiler(self) -> list[str]:
        """The start of every C++ command. Eigen's alignment follows the flags, so they must not vary."""
        folders = [f"-I{next(self.cmdstan.glob(pattern))}" for pattern in _HEADER_FOLDERS]
        return [str(self.prefix / "bin/clang++"), *self.flags, f"-I{self.runtime}", *folders]
