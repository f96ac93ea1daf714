"""Processes for work that would hold Python's lock, and so stall every other request, or that needs much memory."""

import asyncio
import functools
import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar, TypeVarTuple

from stanserve_common.problems import StanserveError
from stanserve_core import host, logs

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Helpers:
    """Started when first needed, and replaced if one dies."""

    def __init__(self, count: int, memory: int) -> None:
        self._count = count
        self._memory = memory
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, action: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._count, context, _start, (os.getpid(), self._memory))
        pool = self._pool
        try:
            return await asyncio.wrap_future(pool.submit(_within_memory, functools.partial(action, *arguments)))
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise StanserveError("unavailable", "The process handling the request was stopped. Try again.") from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)


def _start(parent: int, memory: int) -> None:
    host.die_with(parent)
    logs.configure()
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (memory if most < 0 else min(memory, most), most))


def _within_memory(action: Callable[[], T]) -> T:
    try:
        return action()
    except MemoryError:
        pass  # Leaving the handler frees what was read, so that the error can be made.
    finally:
        host.release_memory()
    detail = "The request needs more memory than it may use (STANSERVE_REQUEST_MEMORY). Work with less data at a time."
    raise StanserveError("too_large", detail)
