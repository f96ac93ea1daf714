"""Locks between processes that the kernel releases when their holder dies."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

# A holder that has not shown life for this long is paused or hung, and has lost its job too.
STALE_SECONDS = 10


class Lock:
    """A held flock on a file or folder."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def take(cls, path: Path, *, shared: bool = False, wait: bool = False, create: bool = True) -> Self | None:
        """None if someone else holds it, or if it does not exist and may not be created."""
        try:
            descriptor = os.open(path, os.O_RDONLY | (os.O_CREAT if create else 0), 0o600)
        except FileNotFoundError:
            if create:
                raise
            return None
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, mode)
            # The previous holder may have removed the file between our opening and locking it.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return cls(descriptor)
        os.close(descriptor)
        return None

    @classmethod
    def lease(cls, path: Path) -> Self | None:
        """Like `take`, for a holder that calls `touch` often. One that stops doing so is displaced."""
        if lock := cls.take(path):
            lock.touch()
            return lock
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > STALE_SECONDS:
                time.sleep(0.01)  # The holder may have taken it this instant, and be about to touch it.
                if time.time() - path.stat().st_mtime > STALE_SECONDS:
                    path.unlink()
        return None

    def touch(self) -> None:
        os.utime(self._descriptor)

    def release(self) -> None:
        os.close(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
