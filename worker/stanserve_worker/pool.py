"""`stanserve worker`: one consumer a slot and a janitor, each replaced if it dies or hangs."""

import functools
import gc
import os
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import cmdstanpy
import redis
import scipy.fft
import scipy.special  # noqa: F401 - Loaded before forking, so that no consumer's first job waits for them.

from stanserve_common.problems import StanserveError
from stanserve_core import host, logs
from stanserve_core.jobs import metrics, presence
from stanserve_core.jobs.janitor import Janitor
from stanserve_core.jobs.ledger import Ledger, connect, redis_url
from stanserve_core.jobs.records import WorkerInfo
from stanserve_core.programs.setup import Stan
from stanserve_core.settings import MIB, Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.toolchain.paths import STAN_VERSION
from stanserve_worker.building.executables import Executables
from stanserve_worker.building.setup import remove_superseded
from stanserve_worker.consumer import Consumer
from stanserve_worker.resources import WorkerResources
from stanserve_worker.slots import Slots
from stanserve_worker.vitals import Vitals

_STOPS = {signal.SIGTERM, signal.SIGINT}
_RESPAWN_SECONDS = 0.5
_PROBE_SECONDS = 4


@dataclass(frozen=True)
class _Role:
    run: Callable[[], None]
    vitals: Vitals | None = None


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
    vitals = [Vitals() for _ in range(settings.slots)]
    roles = [_Role(functools.partial(_consume, stan, executables, each), each) for each in vitals]
    logs.info("worker.started", worker=info.id, slots=settings.slots)
    host.tune_allocator(largest=32 * MIB, spare=64 * MIB)
    gc.freeze()  # Children then share these pages, and their collections skip them.
    _supervise([*roles, _Role(functools.partial(_housekeeping, settings, executables, vitals, info))])


def _supervise(roles: list[_Role]) -> None:
    watched = {*_STOPS, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    children = {_fork(role.run): role for role in roles}
    stopping = False
    while children:
        received = signal.sigtimedwait(watched, 1)
        for pid, role in list(children.items()):
            if received is None and role.vitals and role.vitals.check_is_hung():
                logs.warning("worker.child_hung", child=pid)
                os.kill(pid, signal.SIGKILL)
            elif received and received.si_signo in _STOPS:
                stopping = True
                os.kill(pid, received.si_signo)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del children[pid]
                if not stopping:
                    logs.warning("worker.child_died", child=pid, status=os.waitstatus_to_exitcode(status))
                    time.sleep(_RESPAWN_SECONDS)
                    children[_fork(role.run)] = role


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


def _consume(stan: Stan, executables: Executables, vitals: Vitals) -> None:
    vitals.begin()
    settings = stan.settings
    ledger, slots = Ledger(connect(settings)), Slots(settings, vitals.show_slots)
    store = ArtifactStore(settings, ledger)
    resources = WorkerResources(settings, stan.confinement, executables, ledger, store, slots, vitals.show_progress)
    consumer = Consumer(resources)
    for stop in _STOPS:
        signal.signal(stop, consumer.request_stop)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    consumer.work(logging_level="WARNING")


def _housekeeping(settings: Settings, executables: Executables, vitals: list[Vitals], info: WorkerInfo) -> None:
    ledger = Ledger(connect(settings))
    store = ArtifactStore(settings, ledger)

    def check_store() -> None:
        try:
            store.probe()
        except StanserveError as error:
            info.problem = str(error)
        else:
            info.problem = None
            time.sleep(_PROBE_SECONDS)

    Janitor(settings, ledger, store).start(
        executables.tidy, lambda: remove_superseded(executables.runtime), check_store
    )
    leaving, sign = False, presence.show(settings)
    while True:
        sign.touch()
        hung = "Its processes are not responding." if all(each.is_silent for each in vitals) else None
        now = {"slots_in_use": sum(each.slots_in_use for each in vitals), "problem": info.problem or hung}
        with suppress(StanserveError):
            metrics.report_worker(ledger, info.model_copy(update=now), leaving=leaving)
        if leaving:
            return
        leaving = signal.sigtimedwait(_STOPS, 1) is not None
