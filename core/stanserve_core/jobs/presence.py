"""A worker's sign of life on its own host, which a health check can read while Redis is down."""

import socket
import time
from pathlib import Path

from stanserve_core import scratch
from stanserve_core.locks import Lock
from stanserve_core.settings import Settings

# A worker touches it every second, but may wait some seconds for Redis in between.
_SILENT_SECONDS = 20


def _path(settings: Settings) -> Path:
    """Containers may share the scratch folder, but each has its own host name."""
    return scratch.host_folder(settings.scratch_dir, "workers") / socket.gethostname()


def show(settings: Settings) -> Lock:
    """Return the sign, to be held and touched."""
    while not (sign := Lock.take(_path(settings), shared=True, wait=True)):
        pass
    return sign


def is_shown(settings: Settings) -> bool:
    path = _path(settings)
    if unheld := Lock.take(path):
        unheld.release()
        return False
    return time.time() - path.stat().st_mtime < _SILENT_SECONDS
