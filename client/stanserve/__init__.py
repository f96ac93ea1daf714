"""stanserve: a REST sampling service for Stan, and its Python client."""

from importlib import import_module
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
    from stanserve.asynchronous import AsyncBatch, AsyncClient, AsyncFit
    from stanserve.batch import Batch
    from stanserve.client import Client
    from stanserve.fit import Fit

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AsyncFit",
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
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("stanserve.asynchronous" if name.startswith("Async") else "stanserve.client"), name)
