"""Which packages make up the toolchain, and where they live in the cache."""

import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stanserve_core.settings import Settings
from stanserve_modelling.programs.models import digest

STAN_VERSION = "2.39.0"
_WANTED = [f"cmdstan=={STAN_VERSION}", "clangxx 21.*", "lld 22.*", "redis-server 8.*", "libseccomp 2.*"]
# Where there is a list of exact builds, every host gets the same. Elsewhere, what is wanted is solved afresh.
_PINNED = Path(__file__).with_name(f"packages-{platform.machine()}.txt")
PACKAGES = _PINNED.read_text().splitlines() if _PINNED.exists() else _WANTED
# The last release that reads the syntax of older books. Only its stanc is kept.
LEGACY_PACKAGE = "cmdstan==2.32.1"
LAUNCHER_SOURCES = Path(__file__).with_name("launcher")


@dataclass(frozen=True)
class Toolchain:
    prefix: Path  # The conda-forge packages.
    launcher: Path  # The folder of the program that confines others.

    @classmethod
    def locate(cls, settings: Settings) -> Self:
        packages = digest(*PACKAGES, LEGACY_PACKAGE)[:12]
        launcher = digest(packages, *(path.read_text() for path in sorted(LAUNCHER_SOURCES.iterdir())))[:12]
        return cls(settings.cache_dir / f"toolchain-{packages}", settings.cache_dir / f"launcher-{launcher}")

    def installed(self) -> list[str]:
        """Return the name, version and build of each package."""
        return sorted(path.stem for path in self.prefix.glob("conda-meta/*.json"))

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
