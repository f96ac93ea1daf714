"""How long work uses the cores that it is allowed, and learns that it must stop."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Cores(Protocol):
    def tick(self) -> None:
        """Call often during long work. Raises if the work is canceled or out of time."""

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """The results in order, from as many threads as there are cores to spare. It ticks between them."""


class OneCore:
    """For work outside any job, which nothing interrupts."""

    def tick(self) -> None:
        pass

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(task, items)
