"""stanserve: a REST sampling service for Stan, and its Python client."""

from typing import TYPE_CHECKING, Any

from stanserve.errors import (
    ConvergenceWarning,
    Error,
    InvalidData,
    InvalidProgram,
    InvalidRequest,
    JobCanceled,
    JobFailed,
    NotFound,
    StanWarning,
    Unauthorized,
    Unavailable,
)

if TYPE_CHECKING:
    from stanserve.batch import Batch
    from stanserve.client import Client
    from stanserve.fit import Fit

__all__ = [
    "Batch",
    "Client",
    "ConvergenceWarning",
    "Error",
    "Fit",
    "InvalidData",
    "InvalidProgram",
    "InvalidRequest",
    "JobCanceled",
    "JobFailed",
    "NotFound",
    "StanWarning",
    "Unauthorized",
    "Unavailable",
]


def __getattr__(name: str) -> Any:
    """The client loads on first use, since the service's own processes start from this package too."""
    if name not in ("Batch", "Client", "Fit"):
        raise AttributeError(name)
    from stanserve import client

    return getattr(client, name)
