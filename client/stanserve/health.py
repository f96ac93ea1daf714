"""Asks this host's processes how they are."""

import json
import socket
import urllib.error
import urllib.request
from typing import TYPE_CHECKING

from stanserve_core.problems import StanserveError

if TYPE_CHECKING:
    from stanserve_core.settings import Settings


def obstacle(url: str, seconds: float) -> str | None:
    """Why a health route does not answer 200, if it does not."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=seconds):
            return None
    except urllib.error.HTTPError as refusal:
        with refusal:
            is_ours = refusal.headers.get_content_type() == "application/problem+json"
            return str(json.load(refusal)["detail"]) if is_ours else "Something other than stanserve answers."
    except OSError:
        return "The API does not answer."


def require_life(settings: "Settings") -> None:
    if obstacle(f"http://127.0.0.1:{settings.port}/healthz", 3) is None:
        return
    from stanserve_core.jobs import metrics  # Only a worker's check needs Redis.
    from stanserve_core.jobs.ledger import Ledger, connect

    workers = metrics.live_workers(Ledger(connect(settings))) if settings.redis_url else []
    if socket.gethostname() not in {worker.host for worker in workers}:
        raise StanserveError("unavailable", "No API or worker on this host is alive.")
