"""`stanserve api`: the application under uvicorn."""

import gc
import resource
import socket
from collections.abc import Callable

import uvicorn

from stanserve_core import host, logs
from stanserve_core.jobs.ledger import redis_url
from stanserve_core.programs.setup import set_up
from stanserve_core.settings import MIB, Settings
from stanserve_service.app import create_app
from stanserve_service.http import listening
from stanserve_service.service import Service


class _Server(uvicorn.Server):
    service: Service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.changes.close()  # Long polls answer now, rather than hold up the exit.
        await super().shutdown(sockets)


def run_api(settings: Settings, report: Callable[[str], None]) -> None:
    redis_url(settings)
    listener = listening.bind(settings)
    # Each long poll holds a descriptor, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    host.tune_allocator(largest=4 * MIB, spare=16 * MIB)
    service = Service(set_up(settings, report))
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        backlog=listening.BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    server = _Server(config)
    server.service = service
    logs.info("api.started", url=listening.url(listener))
    gc.freeze()  # Otherwise each full collection walks all that was imported, and stalls requests.
    server.run([listener])
