"""The API's socket, and the rule that only loopback may go without keys."""

import ipaddress
import os
import socket

from stanserve_common.problems import StanserveError
from stanserve_core.settings import Settings

# Names the descriptor of a socket that `stanserve serve` has already bound.
INHERITED = "_STANSERVE_LISTENER"
BACKLOG = 4096


def bind(settings: Settings) -> socket.socket:
    if INHERITED in os.environ:
        return socket.socket(fileno=int(os.environ.pop(INHERITED)))
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0])
        if not settings.needs_keys and not ipaddress.ip_address(address[0]).is_loopback:
            raise StanserveError(
                "forbidden",
                f"Listening on {settings.host} would let anyone on the network run programs here. "
                "Set STANSERVE_API_KEYS or STANSERVE_ACCOUNTS first.",
            )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
        # Connections inherit this. The kernel ends one whose client has taken no data for so long.
        idle = round(1000 * settings.idle_timeout.total_seconds())
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, idle)
        return listener
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        detail = f"Cannot listen on {settings.host} port {settings.port}: {reason}. Try another --port or --host."
        raise StanserveError("unavailable", detail) from None


def url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
