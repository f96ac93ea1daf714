"""`stanserve health`: whether an API or a worker on this host is alive."""

import socket

from stanserve_common.problems import StanserveError
from stanserve_core.jobs import presence
from stanserve_core.settings import Settings
from stanserve_service.operations.serve.health import why_unhealthy


def require_life(settings: Settings) -> None:
    if presence.is_shown(settings) or why_unhealthy(f"http://127.0.0.1:{settings.port}/healthz", 3) is None:
        return
    from stanserve_core.jobs import metrics  # Redis knows of a worker that has another scratch folder.
    from stanserve_core.jobs.ledger import Ledger, connect

    workers = metrics.live_workers(Ledger(connect(settings))) if settings.redis_url else []
    if socket.gethostname() not in {worker.host for worker in workers}:
        raise StanserveError("unavailable", "No API or worker on this host is alive.")
