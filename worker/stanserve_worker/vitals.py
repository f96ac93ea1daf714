"""What each consumer shows of itself to its pool, in memory that they share."""

import threading
import time
from collections.abc import MutableSequence
from multiprocessing.sharedctypes import RawArray
from typing import cast

# For how many of the pool's checks, a second apart, a consumer may show no life at all, and no progress. Counting
# checks, not seconds, spares the consumers of a host that was suspended as a whole.
_DOUBTFUL, _FROZEN, _STUCK = 8, 20, 900


class Vitals:
    def __init__(self) -> None:
        self._counts = cast(MutableSequence[int], RawArray("i", 3))

    def begin(self) -> None:
        """Start showing life, in the consumer's own process."""

        def pulse() -> None:
            while True:
                self._counts[1] = 0
                time.sleep(0.5)

        self._counts[:] = [0, 0, 0]
        threading.Thread(target=pulse, daemon=True).start()

    def show_slots(self, count: int) -> None:
        self._counts[0] = count

    def show_progress(self) -> None:
        self._counts[2] = 0

    @property
    def slots_in_use(self) -> int:
        return self._counts[0]

    @property
    def is_silent(self) -> bool:
        return self._counts[1] > _DOUBTFUL

    def check_is_hung(self) -> bool:
        """Count one more of the pool's checks, and say whether the consumer should be replaced."""
        self._counts[1] += 1
        self._counts[2] += 1
        return self._counts[1] > _FROZEN or self._counts[2] > _STUCK
