"""Stops a running job short of a full disk, which Redis could not survive."""

from pathlib import Path

from stanserve_core import scratch
from stanserve_core.settings import MIB
from stanserve_core.store import artifacts
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.store.identity import StoreUnavailable

# As shares of the reserve: the free space below which the largest writer stops, and below which every job does.
_SHORT, _LAST = 1 / 4, 1 / 32
# What counts as filling the disk: a small part of the room between those two, and more than logs and records take.
_STEP_SHARE, _LARGEST_STEP = 1 / 64, 8 * MIB


class DiskGuard:
    """A stopped job's space takes a while to come back, and meanwhile another job is the largest.

    So the largest is stopped only if the disk has gone on filling since it became that, and if it holds enough to help.
    """

    def __init__(self) -> None:
        self._most_free = 0  # Since the job became the largest on a disk that is short.

    def check(self, store: ArtifactStore, reserve: int, folder: Path) -> None:
        """Raise if the job that writes to this scratch folder must stop."""
        try:
            free = min(store.free_space().values())
        except StoreUnavailable:  # Whoever uses the store learns of that. A running chain need not stop for it.
            return
        if free < reserve * _LAST:
            raise artifacts.disk_full()
        if free >= reserve * _SHORT or not scratch.is_largest(folder.parent, folder):
            self._most_free = 0
            return
        self._most_free = max(self._most_free, free)
        step = min(reserve * _STEP_SHARE, _LARGEST_STEP)
        if self._most_free - free >= step and scratch.size(folder) >= step:
            raise artifacts.disk_full()
