"""`stanserve worker`: one consumer a slot and a janitor, each replaced if it dies."""

import functools
import gc
import os
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Callable, MutableSequence
from contextlib import suppress
from datetime import UTC, datetime
from multiprocessing.sharedctypes import RawArray
from typing import Any, cast

import cmdstanpy
import redis
import scipy.fft
import scipy.special  # noqa: F401 - Loaded before forking, so that no consumer's first job waits for them.

from stanserve.shared.problems import StanserveError
from stanserve_core import host, logs
from stanserve_core.jobs import metrics
from stanserve_core.jobs.janitor import Janitor
from stanserve_core.jobs.ledger import Ledger, connect, redis_url
from stanserve_core.jobs.records import WorkerInfo
from stanserve_core.settings import MIB, Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.toolchain.paths import STAN_VERSION
from stanserve_core.toolchain.setup import Stan
from stanserve_worker.building.executables import Executables
from stanserve_worker.building.setup import remove_superseded
from stanserve_worker.consumer import Consumer
from stanserve_worker.resources import WorkerResources
from stanserve_worker.slots import Slots

_STOPS = {signal.SIGTERM, signal.SIGINT}
_RESPAWN_SECONDS = 0.5


def run_pool(stan: Stan, executables: Executables) -> None:
    """This process starts no thread and opens no connection, so that it stays safe to fork."""
    settings, confinement = stan.settings, stan.confinement
    redis_url(settings)
    # cmdstanpy makes this on import, for features that are not used, and a killed process would leave it.
    shutil.rmtree(cmdstanpy._TMPDIR, ignore_errors=True)
    if confinement.why_unavailable:
        logs.warning("confinement.unavailable", reason=confinement.why_unavailable)
    info = WorkerInfo(
        id=secrets.token_hex(6),
        host=socket.gethostname(),
        slots=settings.slots,
        slots_in_use=0,
        stan_version=STAN_VERSION,
        confined=confinement.why_unavailable is None,
        chain_memory=settings.chain_memory,
        max_output=settings.max_output,
        started_at=datetime.now(UTC),
    )
    in_use = cast(MutableSequence[int], RawArray("i", settings.slots))
    roles = [functools.partial(_consume, stan, executables, in_use, index) for index in range(settings.slots)]
    logs.info("worker.started", worker=info.id, slots=settings.slots)
    host.tune_allocator(largest=32 * MIB, spare=64 * MIB)
    gc.freeze()  # Children then share these pages, and their collections skip them.
    _supervise([*roles, functools.partial(_keep_house, settings, executables, in_use, info)])


def _supervise(roles: list[Callable[[], Any]]) -> None:
    watched = {*_STOPS, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    children = {_fork(role): role for role in roles}
    stopping = False
    while children:
        received = signal.sigwait(watched)
        if received in _STOPS:
            stopping = True
            for pid in children:
                os.kill(pid, received)
        for pid in list(children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                role = children.pop(pid)
                if not stopping:
                    logs.warning("worker.child_died", child=pid, status=os.waitstatus_to_exitcode(status))
                    time.sleep(_RESPAWN_SECONDS)
                    children[_fork(role)] = role


def _fork(role: Callable[[], Any]) -> int:
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        host.die_with(parent)
        role()
    except redis.RedisError:
        logs.warning("redis.unreachable")
    except BaseException:
        logs.exception("worker.crashed")
    finally:
        os._exit(0)


def _consume(stan: Stan, executables: Executables, in_use: MutableSequence[int], index: int) -> None:
    in_use[index] = 0
    slots = Slots(stan.settings, functools.partial(in_use.__setitem__, index))
    consumer = Consumer(
        WorkerResources(stan.settings, stan.confinement, executables, ArtifactStore(stan.settings), slots)
    )
    for stop in _STOPS:
        signal.signal(stop, consumer.request_stop)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    consumer.work(logging_level="WARNING")


def _keep_house(settings: Settings, executables: Executables, in_use: MutableSequence[int], info: WorkerInfo) -> None:
    ledger = Ledger(connect(settings))
    Janitor(settings, ledger, ArtifactStore(settings)).start(
        executables.tidy, lambda: remove_superseded(executables.runtime)
    )
    leaving = False
    while True:
        with suppress(StanserveError):
            metrics.report_worker(ledger, info.model_copy(update={"slots_in_use": sum(in_use)}), leaving=leaving)
        if leaving:
            return
        leaving = signal.sigtimedwait(_STOPS, 1) is not None
