"""The commands that run the service. Each imports only what its role needs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stanserve.cli.common import has_server

if TYPE_CHECKING:
    from stanserve_core.settings import Settings

Host = Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(help="Port to listen on.", show_default="8000")]
DataDir = Annotated[Path | None, typer.Option(help="Folder for jobs and results.")]
CacheDir = Annotated[Path | None, typer.Option(help="Folder for the toolchain and executables.")]
ModelsDir = Annotated[Path | None, typer.Option(help="Folder of your own models, served by name.")]
RedisUrl = Annotated[str | None, typer.Option(help="Such as redis://host:6379/0.")]
Slots = Annotated[int | None, typer.Option(help="Chains to run at once.", show_default="usable cores")]


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def _configured(**flags: object) -> Iterator["Settings"]:
    """Flags become environment variables, which is how child processes learn of them too."""
    if not has_server():
        _say(
            "stanserve: Only the client is installed. The server needs Linux: there, `pip uninstall stanserve-client`, "
            "then `pip install` the root of the repository. To use a server elsewhere, set STANSERVE_URL."
        )
        raise typer.Exit(2)
    os.environ.update({f"STANSERVE_{name.upper()}": str(v) for name, v in flags.items() if v is not None})
    # Cores are handed out as slots, so no library may start a thread for each.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    # Arrow's own allocator holds on to what it has freed.
    os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system")
    os.umask(0o077)

    from pydantic import ValidationError

    from stanserve.shared.problems import StanserveError
    from stanserve_core import logs
    from stanserve_core.settings import Settings

    try:
        settings = Settings()
    except ValidationError as failure:
        error = failure.errors()[0]
        _say(f"stanserve: STANSERVE_{str(error['loc'][0]).upper()}: {error['msg']}")
        raise typer.Exit(2) from None
    logs.configure()
    try:
        yield settings
    except (StanserveError, OSError) as error:
        _say(f"stanserve: {error}")
        raise typer.Exit(1) from None


def serve(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    models_dir: ModelsDir = None,
    redis_url: RedisUrl = None,
    slots: Slots = None,
) -> None:
    """Run the API, the workers and, unless a Redis URL is set, a private Redis."""
    with _configured(**locals()) as settings:
        from stanserve_service.serve.supervisor import supervise
        from stanserve_worker.building.setup import build_named_models

        supervise(settings, _say, lambda stan: build_named_models(stan, _say))


def api(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    models_dir: ModelsDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Run the API alone."""
    with _configured(**locals()) as settings:
        from stanserve_service.server import run_api

        run_api(settings, _say)


def worker(
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    models_dir: ModelsDir = None,
    redis_url: RedisUrl = None,
    slots: Slots = None,
) -> None:
    """Run this host's workers alone."""
    with _configured(**locals()) as settings:
        from stanserve_core.toolchain.setup import set_up
        from stanserve_worker.building.setup import build_named_models
        from stanserve_worker.pool import run_pool

        stan = set_up(settings, _say)
        run_pool(stan, build_named_models(stan, _say))


def setup(cache_dir: CacheDir = None, models_dir: ModelsDir = None) -> None:
    """Install the toolchain and build the shipped models. Safe to repeat."""
    with _configured(**locals()) as settings:
        from stanserve_core.toolchain.setup import set_up
        from stanserve_worker.building.setup import build_named_models

        stan = set_up(settings, _say)
        build_named_models(stan, _say)
        _say(f"Ready: {', '.join(name for name, model in stan.catalog.items() if model.is_listed)}")


def health(port: Port = None, data_dir: DataDir = None, redis_url: RedisUrl = None) -> None:
    """Exit with 0 if an API or a worker on this host is alive. For a container's health check."""
    with _configured(**locals()) as settings:
        from stanserve_service.serve.liveness import require_life

        require_life(settings)


def backup(
    path: Annotated[Path, typer.Argument(help="A folder to make.")],
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Copy all jobs, batches and models as they are at one moment. The service may be running."""
    with _configured(data_dir=data_dir, redis_url=redis_url) as settings:
        from stanserve_service.backup.saving import back_up

        back_up(settings, path.absolute(), _say)


def restore(
    path: Annotated[Path, typer.Argument(help="A backup's folder.")],
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Fill a stopped service that has no jobs from a backup."""
    with _configured(data_dir=data_dir, redis_url=redis_url) as settings:
        from stanserve_service.backup.restoring import restore_from

        restore_from(settings, path.absolute(), _say)
