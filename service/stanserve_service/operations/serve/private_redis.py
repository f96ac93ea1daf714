"""The Redis that keeps its files in the data folder, for a service that is given no other."""

import functools
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import redis

from stanserve_common.problems import StanserveError
from stanserve_core import host
from stanserve_core.locks import Lock
from stanserve_core.settings import Settings
from stanserve_core.toolchain.paths import Toolchain

_LONGEST_SOCKET_PATH = 100
_LOCAL = (
    "--port 0 --unixsocket redis.sock --unixsocketperm 600 --loglevel warning --logfile redis.log --locale-collate C"
)
# Every write reaches the disk before it is acknowledged, so not even a power cut loses a job.
_DURABLE = "--appendonly yes --appendfsync always --maxmemory-policy noeviction"


def lock_data_folder(settings: Settings) -> Lock:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if lock := Lock.take(settings.data_dir / "serve.lock"):
        return lock
    detail = f"Another `stanserve serve` is using {settings.data_dir}. Stop it, or pass another --data-dir."
    raise StanserveError("conflict", detail)


def command(settings: Settings, toolchain: Toolchain) -> list[str | Path]:
    return [toolchain.redis_server, *_LOCAL.split(), "--dir", _folder(settings), "--save", "", *_DURABLE.split()]


def url(settings: Settings) -> str:
    """A socket's path has a length limit, so one deep in the tree is named through a descriptor."""
    folder = _folder(settings)
    path = str(folder / "redis.sock")
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        path = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}/redis.sock"
    return f"unix://{quote(path)}"


@contextmanager
def running(settings: Settings, toolchain: Toolchain) -> Iterator[redis.Redis]:
    """Run it for a while, and give a connection to it once it has loaded its files."""
    die_with_us = functools.partial(host.die_with, os.getpid())
    process = subprocess.Popen(command(settings, toolchain), env={}, preexec_fn=die_with_us)
    with process, redis.Redis.from_url(url(settings), socket_timeout=600) as connection:
        try:
            while not _answers(connection):
                if process.poll() is not None:
                    raise StanserveError("unavailable", "Redis could not load its files. Is it of a later version?")
                time.sleep(0.02)
            yield connection
        finally:
            process.terminate()


def _answers(connection: redis.Redis) -> bool:
    with suppress(redis.ConnectionError):
        return bool(connection.ping())
    return False


def _folder(settings: Settings) -> Path:
    (folder := settings.data_dir / "redis").mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
