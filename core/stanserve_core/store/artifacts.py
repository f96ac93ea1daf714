"""The artifact store: inputs, draws, summaries and logs, in a folder or in S3-compatible storage."""

import errno
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from obstore.exceptions import BaseError

from stanserve.shared.problems import StanserveError, clip
from stanserve_core import logs
from stanserve_core.settings import Settings
from stanserve_core.store.backends import Bucket, Folder


def disk_full() -> StanserveError:
    return StanserveError(
        "storage_full", "The service's disk is nearly full. Delete finished jobs, or ask for more space."
    )


def is_disk_full(error: Exception) -> bool:
    """By the message, since the storage library's errors carry no number."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


@contextmanager
def _reached(*, reading: bool = False) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if reading and isinstance(error, FileNotFoundError):
            raise StanserveError("not_found", "What was stored for this request has been deleted.") from None
        if is_disk_full(error):
            raise disk_full() from None
        logs.warning("store.unreachable", reason=clip(str(error).partition("\n")[0], 300))
        raise StanserveError("unavailable", "The artifact store cannot be reached. Try again.") from None


class ArtifactStore:
    """Objects are written whole or not at all, and are durable once `put` returns."""

    def __init__(self, settings: Settings) -> None:
        self._reserve = settings.min_free_disk
        self._place = (Bucket if settings.store_url.startswith("s3://") else Folder)(settings.store_url)
        self._disks = [settings.scratch_dir, *([self._place.root] if isinstance(self._place, Folder) else [])]
        settings.scratch_dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, prefix: str, objects: Mapping[str, bytes]) -> None:
        with _reached():
            self._place.put(prefix, objects)

    def get(self, key: str, span: tuple[int, int] | None = None) -> bytes:
        with _reached(reading=True):
            return self._place.get(key, span)

    def delete(self, prefix: str) -> None:
        """Remove everything under a prefix."""
        with _reached(), suppress(FileNotFoundError):
            self._place.delete(prefix)

    def remove(self, prefix: str, names: Collection[str]) -> None:
        """Remove some of the objects under a prefix."""
        with _reached():
            self._place.remove(prefix, names)

    def require_room(self, share: float = 1.0, needed: int = 0) -> None:
        """Refuse when a disk would have less free than `share` of the reserve."""
        for folder in self._disks:
            with _reached():
                free = shutil.disk_usage(folder).free
            if free - needed < self._reserve * share:
                raise disk_full()

    def probe(self) -> None:
        """Raise unless the store takes a write now."""
        self.require_room()
        with _reached():
            self._place.probe()
