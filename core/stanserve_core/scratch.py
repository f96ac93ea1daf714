"""Temporary folders that cannot outlive their owner for long, even if it is killed."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stanserve_core import host
from stanserve_core.locks import Lock


@contextmanager
def folder(root: Path) -> Iterator[Path]:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = None
    while lock is None:  # A sweep may take a new folder before its owner has locked it.
        path = root / f"tmp-{secrets.token_hex(8)}"
        path.mkdir(mode=0o700)
        lock = Lock.take(path, create=False)
    with lock:
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def sweep(root: Path) -> None:
    """Remove the folders whose owners have died."""
    for path in root.glob("tmp-*"):
        if lock := Lock.take(path, create=False):
            with lock:
                shutil.rmtree(path, ignore_errors=True)


def size(top: Path) -> int:
    """Return the bytes in a folder that may be changing."""
    total = 0
    for holder, _, names in os.walk(top):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(holder, name).stat().st_size
    return total


def is_largest(root: Path, own: Path) -> bool:
    """Say whether no other temporary folder holds more than this one."""
    return size(own) >= max(map(size, set(root.glob("tmp-*")) - {own}), default=0)


def host_folder(root: Path, name: str) -> Path:
    """A lasting folder for the processes of this host, even where several hosts mount `root`."""
    path = root / name / host.boot_id()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path
