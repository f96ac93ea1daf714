"""The artifact store: inputs, draws, summaries and logs, in a folder or in S3-compatible storage."""

import copy
import errno
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from obstore.exceptions import BaseError

from stanserve_common.problems import StanserveError, clip
from stanserve_core import logs
from stanserve_core.settings import Settings
from stanserve_core.store.backends import Folder, open_place
from stanserve_core.store.identity import Identity, Ledger, StoreUnavailable


def disk_full() -> StanserveError:
    return StanserveError(
        "storage_full", "The service's disk is nearly full. Delete finished jobs, or ask for more space."
    )


def account_full() -> StanserveError:
    detail = "This would take the account beyond its max_storage. Delete finished jobs, or ask for a higher limit."
    return StanserveError("storage_full", detail)


def is_disk_full(error: Exception) -> bool:
    """Tell by the message, since the storage library's errors carry no number."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


class TooLargeToRead(Exception):
    """An object is larger than this view of the store may load."""


@contextmanager
def _reached() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if is_disk_full(error):
            raise disk_full() from None
        logs.warning("store.unreachable", reason=clip(str(error).partition("\n")[0], 300))
        raise StoreUnavailable from None


class ArtifactStore:
    """Objects are written whole or not at all, and are durable once `put` returns."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._reserve = settings.min_free_disk
        self._place = open_place(settings.store_url)
        self._identity = Identity(self._place, ledger)
        self._disks = {"scratch": settings.scratch_dir}
        self._disks |= {"store": self._place.root} if isinstance(self._place, Folder) else {}
        self._largest_read: int | None = None
        settings.scratch_dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    def reading_at_most(self, size: int) -> Self:
        """Return a view of the store in which reading a larger object raises TooLargeToRead."""
        view = copy.copy(self)
        view._largest_read = size
        return view

    def require_small(self, size: int) -> None:
        """Raise TooLargeToRead if this is a bounded view, and work on so many bytes is beyond it."""
        if self._largest_read and size > self._largest_read:
            raise TooLargeToRead

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Check afterwards too, in case the store went away meanwhile."""
        with _reached():
            self._identity.check()
            yield
            self._identity.check()

    def put(self, prefix: str, objects: Mapping[str, bytes]) -> None:
        with self._changing():
            self._place.put(prefix, objects)

    def get(self, key: str, span: tuple[int, int] | None = None) -> bytes:
        with _reached():
            try:
                if self._largest_read:
                    self.require_small(span[1] - span[0] if span else self._place.size(key))
                return self._place.get(key, span)
            except FileNotFoundError:
                self._identity.check(thoroughly=True)
                if self._place.has(key):  # The store was away, and is back.
                    raise
        raise StanserveError("not_found", "What was stored for this request has been deleted.")

    def size(self, key: str) -> int:
        """Return an object's size, or 0 if there is none, which reading it will then explain."""
        with _reached():
            try:
                return self._place.size(key)
            except FileNotFoundError:
                return 0

    def names(self, prefix: str) -> set[str]:
        """Return the names of the objects under a prefix."""
        with _reached():
            return {key.removeprefix(f"{prefix}/") for key in self._place.keys(prefix)}

    def delete(self, prefix: str) -> None:
        """Remove everything under a prefix. If anything stays, the rest is still removed before this raises."""
        with self._changing():
            self._place.delete(prefix)

    def remove(self, prefix: str, names: Collection[str]) -> None:
        """Remove some of the objects under a prefix."""
        with self._changing():
            self._place.remove(prefix, names)

    def free_space(self) -> dict[str, int]:
        """Return the free bytes of each disk that the service writes to."""
        with _reached():
            return {name: shutil.disk_usage(folder).free for name, folder in self._disks.items()}

    def has_room(self, share: float = 1.0, needed: int = 0) -> bool:
        """Say whether every disk would keep `share` of the reserve free, after so many more bytes."""
        try:
            return min(self.free_space().values()) - needed >= self._reserve * share
        except StoreUnavailable:  # Whoever uses the store learns of that. A running chain need not stop for it.
            return True

    def require_room(self, share: float = 1.0, needed: int = 0) -> None:
        if not self.has_room(share, needed):
            raise disk_full()

    def probe(self) -> None:
        """Raise unless the store is the right one, and takes a write now."""
        with _reached():
            self._identity.check(thoroughly=True)
            self._place.probe()
