"""A service that lasts for one command."""

import functools
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stanserve.errors import Unavailable
from stanserve_core import host
from stanserve_service.operations.serve.health import why_unhealthy

_READY = "stanserve is ready at "
_SHARED = (
    "STANSERVE_REDIS_URL",
    "STANSERVE_STORE_URL",
    "STANSERVE_SCRATCH_DIR",
    "STANSERVE_HOST",
    "STANSERVE_ACCOUNTS",
)


@contextmanager
def private_service(usual_url: str) -> Iterator[tuple[str, str] | None]:
    """Yield its URL and its key, or None if a service answers at the usual URL.

    It shares the user's cache of executables, and keeps nothing else.
    """
    if why_unhealthy(f"{usual_url}/healthz", 2) is None:
        yield None
        return
    print("No service is running, so a private one is started for this call.", file=sys.stderr)
    key = secrets.token_hex(24)
    environment = {name: value for name, value in os.environ.items() if name not in _SHARED}
    with (
        tempfile.TemporaryDirectory(prefix="stanserve-") as folder,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "stanserve", "serve", "--port", "0", "--data-dir", folder],
            env=environment | {"STANSERVE_API_KEYS": key},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=functools.partial(host.die_with, os.getpid()),
        ) as process,
    ):
        assert process.stderr is not None
        reader = threading.Thread(target=process.stderr.read)
        try:
            for line in process.stderr:
                if line.startswith(_READY):
                    reader.start()
                    yield line.removeprefix(_READY).strip(), key
                    return
                if not line.startswith("{"):  # Setup's progress, or why it failed.
                    print(line, end="", file=sys.stderr)
            raise Unavailable({"code": "unavailable", "detail": "A private service could not be started."})
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
            if reader.is_alive():
                reader.join()
