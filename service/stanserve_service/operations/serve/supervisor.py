"""`stanserve serve`: keeps a private Redis, the API and the workers running, and stops them in order."""

import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stanserve_core import host, logs
from stanserve_core.programs.setup import Stan, set_up
from stanserve_core.settings import Settings
from stanserve_service.accounts.directory import read_accounts
from stanserve_service.http import listening
from stanserve_service.operations.serve import health, private_redis

_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_RESPAWN_SECONDS = 0.5
_PATIENCE_SECONDS = 6


@dataclass
class _Child:
    name: str
    command: Sequence[str | Path]
    environment: dict[str, str]
    descriptors: Sequence[int] = ()
    process: subprocess.Popen[bytes] | None = None
    started: float = 0

    def keep_alive(self) -> None:
        if self.process and (self.process.poll() is None or time.monotonic() < self.started + _RESPAWN_SECONDS):
            return
        if self.process:
            logs.warning("serve.child_died", child=self.name, status=self.process.returncode)
        self.started = time.monotonic()
        # In a session of its own, a child hears of Ctrl-C from us, in the right order.
        self.process = subprocess.Popen(
            self.command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            pass_fds=self.descriptors,
            start_new_session=True,
            preexec_fn=functools.partial(host.die_with, os.getpid()),
        )


def supervise(settings: Settings, say: Callable[[str], None], prepare: Callable[[Stan], object]) -> None:
    """Serve until a signal comes. `prepare` builds what the workers need, so that they start at once."""
    read_accounts(settings)
    # The socket is ours, so that requests wait in its backlog while a dead API is replaced.
    with private_redis.lock_data_folder(settings), listening.bind(settings) as listener:
        prepare(stan := set_up(settings, say))
        environment = dict(os.environ)
        stores = []
        if settings.redis_url is None:
            environment["STANSERVE_REDIS_URL"] = private_redis.url(settings)
            stores.append(_Child("redis", private_redis.command(settings, stan.confinement.toolchain), {}))
        command = [sys.executable, "-P", "-m", "stanserve"]
        inherited = {listening.INHERITED: str(listener.fileno())}
        roles = [
            _Child("api", [*command, "api"], environment | inherited, [listener.fileno()]),
            _Child("worker", [*command, "worker"], environment),
        ]
        _run(stores, roles, listening.url(listener), say, settings.grace.total_seconds())


def _run(stores: list[_Child], roles: list[_Child], url: str, say: Callable[[str], None], grace: float) -> None:
    received: list[int] = []
    for stop in _STOPS:
        signal.signal(stop, lambda number, _: received.append(number))
    why_not_ready: str | None = "It is starting."
    patience = time.monotonic() + _PATIENCE_SECONDS
    while not received:
        for child in (*stores, *roles):
            child.keep_alive()
        if why_not_ready is not None:
            why_not_ready = health.why_unhealthy(f"{url}/readyz", 0.5)
            if why_not_ready is None:
                say(f"stanserve is ready at {url}")
            elif time.monotonic() > patience:
                say(f"stanserve is not ready yet. {why_not_ready}")
                patience += 60
        time.sleep(0.05)
    # systemd sends SIGTERM to Redis too, and the workers need it to hand back their jobs.
    _stop(roles, received, grace + 10, needed=stores)
    _stop(stores, [signal.SIGTERM], 30)


def _stop(children: list[_Child], received: list[int], seconds: float, needed: Sequence[_Child] = ()) -> None:
    """SIGTERM lets running jobs use their grace period. Ctrl-C, or a second signal, hands them back now."""
    processes = [child.process for child in children if child.process]
    deadline, relayed = time.monotonic() + seconds, 0
    while any(process.poll() is None for process in processes):
        for child in needed:
            child.keep_alive()
        if relayed < len(received):
            relayed = len(received)
            for process in processes:
                process.send_signal(signal.SIGTERM if received == [signal.SIGTERM] else signal.SIGINT)
        if time.monotonic() > deadline:
            for process in processes:
                process.kill()
        time.sleep(0.02)
