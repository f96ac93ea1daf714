"""Spreads a job's compiling and summarising over the slots that no other job wants."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import TypeVar

from stanserve_core.toolchain.confinement import TICK_SECONDS
from stanserve_worker.slots import Slots
from stanserve_worker.watch import Unwanted, Watch

T = TypeVar("T")
R = TypeVar("R")
# More would mostly wait for Python's lock, each holding its share of the draws in memory.
_MOST_THREADS = 4


class SpareSlots:
    """The worker's side of `stanserve_modelling.cores.Cores`. The job holds one slot throughout."""

    def __init__(self, slots: Slots, watch: Watch, resources: ExitStack) -> None:
        self._resources = resources
        self._slots = slots
        self._watch = watch
        self._abandoned = False

    def tick(self) -> None:
        if self._abandoned:
            raise Unwanted
        self._watch.check()

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        # A caller that fails leaves the results unread, and their threads and slots must still go with the job.
        return self._resources.enter_context(closing(self._spread(task, deque(items))))

    def _spread(self, task: Callable[[T], R], waiting: deque[T]) -> Generator[R, None, None]:
        if len(waiting) == 1:
            self.tick()
            yield task(waiting[0])
            return
        threads = ThreadPoolExecutor(_MOST_THREADS)
        started: deque[Future[R]] = deque()
        try:
            while waiting or started:
                self.tick()
                for future in filter(Future.done, started):
                    future.result()  # A failure need not wait for its turn.
                busy = [future for future in started if not future.done()]
                self._slots.release_down_to(max(1, len(busy)))
                while waiting and len(started) < _MOST_THREADS and (not busy or self._slots.take_extra()):
                    busy.append(threads.submit(task, waiting.popleft()))
                    started.append(busy[-1])
                if started[0].done():
                    yield started.popleft().result()
                else:
                    wait(busy, TICK_SECONDS, FIRST_COMPLETED)
        finally:
            self._abandoned = True
            threads.shutdown()
            self._abandoned = False
            self._slots.release_down_to(1)
