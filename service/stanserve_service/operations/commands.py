"""The commands that run and administer the service. Each imports only what its role needs."""

from pathlib import Path
from typing import Annotated

import typer

from stanserve.cli.server import hook
from stanserve_core.command_line import CacheDir, DataDir, Host, ModelsDir, Port, RedisUrl, Slots, configured, say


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
    with configured(**locals()) as settings:
        from stanserve_service.operations.serve.supervisor import supervise

        supervise(settings, say, lambda stan: hook("build_named_models")(stan, say))


def api(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    models_dir: ModelsDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Run the API alone."""
    with configured(**locals()) as settings:
        from stanserve_service.server import run_api

        run_api(settings, say)


def health(port: Port = None, data_dir: DataDir = None, redis_url: RedisUrl = None) -> None:
    """Exit with 0 if an API or a worker on this host is alive. For a container's health check."""
    with configured(**locals()) as settings:
        from stanserve_service.operations.serve.liveness import require_life

        require_life(settings)


def backup(
    path: Annotated[Path, typer.Argument(help="A folder to make.")],
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Copy all jobs, batches and models as they are at one moment. The service may be running."""
    with configured(data_dir=data_dir, redis_url=redis_url) as settings:
        from stanserve_service.operations.backup.saving import back_up

        back_up(settings, path.absolute(), say)


def restore(
    path: Annotated[Path, typer.Argument(help="A backup's folder.")],
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
) -> None:
    """Fill a stopped service that has no jobs from a backup."""
    with configured(data_dir=data_dir, redis_url=redis_url) as settings:
        from stanserve_service.operations.backup.restoring import restore_from

        restore_from(settings, path.absolute(), say)


COMMANDS = (serve, api, health, backup, restore)
