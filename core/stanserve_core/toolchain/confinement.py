"""Starts stanc, the compiler and chains with no more rights than they need (see launcher/confine.c)."""

import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from stanserve_common.problems import StanserveError
from stanserve_core import scratch
from stanserve_core.settings import GIB, MIB, Settings
from stanserve_core.toolchain.paths import Toolchain

_C_LIBRARY = ("libc", "libm", "libdl", "libpthread", "librt", "libutil")
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# Callers look for a cancellation or a deadline this often.
TICK_SECONDS = 0.05


class Killed(Exception):
    """Something outside the service ended a process, which says nothing about the model."""


def raise_if_killed(status: int) -> None:
    if -status in _OUTSIDE_SIGNALS:
        raise Killed(signal.Signals(-status).name)


@dataclass(frozen=True)
class Limits:
    memory: int
    file_size: int
    seconds: float


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    messages: str


def _system_grants() -> list[str]:
    """Grant the host's loader and C library, the only files outside the toolchain that a program may read."""
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    loader = next(path for path in mapped if path.name.startswith("ld-"))
    libc = next(path for path in mapped if path.name.startswith(("libc.so", "libc-2")))
    files = [path for name in _C_LIBRARY for path in libc.parent.glob(f"{name}.so.*")]
    files += Path("/etc").glob("ld.so.cache")
    return ["-x", str(loader), *(part for path in files for part in ("-r", str(path)))]


class Confinement:
    def __init__(self, settings: Settings, toolchain: Toolchain) -> None:
        self.scratch_dir = settings.scratch_dir
        self._trusts_programs = settings.trust_programs
        self.toolchain = toolchain
        self._grants = _system_grants()
        self._mode = "full"
        with scratch.folder(settings.scratch_dir) as folder:
            probe = [str(toolchain.stanc), "--version"]
            tried = self.run(probe, folder, Limits(4 * GIB, MIB, 30))
        # Why this kernel cannot confine, if it cannot. Limits still apply to what runs regardless.
        self.why_unavailable = tried.messages.strip().removeprefix("confine: ") if tried.status else None
        if self.why_unavailable is not None:
            self._mode = "limits"

    def require_for_submitted_programs(self) -> None:
        if self.why_unavailable is not None and not self._trusts_programs:
            raise StanserveError(
                "forbidden",
                f"This host cannot confine submitted programs ({self.why_unavailable}), so only the operator's "
                "models run. The operator can move to Linux 5.13 or later with Landlock enabled, or set "
                "STANSERVE_TRUST_PROGRAMS=1 if every user is trusted with this account.",
            )

    def start(
        self,
        command: Sequence[str],
        folder: Path,
        limits: Limits,
        readable: Sequence[Path],
        stdout: IO[bytes] | int,
        stderr: IO[bytes] | int,
        inherited: Sequence[int] = (),
        stdin: int = subprocess.DEVNULL,
    ) -> subprocess.Popen[bytes]:
        """Start a process that dies with the calling thread. It can start no others, so killing it ends everything."""
        # The caller keeps the real deadline; the processor limit only covers the caller's being paused.
        numbers = (os.getpid(), limits.memory, limits.file_size, math.ceil(limits.seconds) + 30)
        grants = [*self._grants, "-x", command[0], *(part for path in readable for part in ("-r", str(path)))]
        launcher = [str(self.toolchain.launcher / "confine"), *(str(int(n)) for n in numbers), self._mode]
        return subprocess.Popen(
            [*launcher, *grants, "--", *command],
            cwd=folder,
            env={},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=inherited,
            start_new_session=True,
        )

    def run(
        self,
        command: Sequence[str],
        folder: Path,
        limits: Limits,
        readable: Sequence[Path] = (),
        tick: Callable[[], None] = lambda: None,
    ) -> Finished:
        """Run to the end, or raise TimeoutError. `tick` is called often, and may raise to stop the process."""
        deadline = time.monotonic() + limits.seconds
        # A pipe that only the process holds open hangs up when it exits. Not every Python has os.pidfd_open.
        ended, held = map(FileIO, os.pipe(), ("r", "w"))
        with ended, held, TemporaryFile(dir=folder) as stdout, TemporaryFile(dir=folder) as stderr:
            process = self.start(command, folder, limits, readable, stdout, stderr, [held.fileno()])
            try:
                held.close()
                watch = select.poll()
                watch.register(ended, select.POLLHUP)
                while not watch.poll(TICK_SECONDS * 1000):
                    tick()
                    if time.monotonic() > deadline:
                        raise TimeoutError
            finally:
                process.kill()
                process.wait()
            raise_if_killed(process.returncode)
            stdout.seek(0)
            stderr.seek(0)
            texts = (stream.read(16 * MIB).decode(errors="replace") for stream in (stdout, stderr))
            return Finished(process.returncode, *texts)
