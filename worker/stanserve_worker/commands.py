"""The commands of a worker host. Each imports only what it needs."""

from stanserve_core.command_line import CacheDir, DataDir, ModelsDir, RedisUrl, Slots, configured, say


def worker(
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    models_dir: ModelsDir = None,
    redis_url: RedisUrl = None,
    slots: Slots = None,
) -> None:
    """Run this host's workers alone."""
    with configured(**locals()) as settings:
        from stanserve_core.programs.setup import set_up
        from stanserve_worker.building.setup import build_named_models
        from stanserve_worker.pool import run_pool

        stan = set_up(settings, say)
        run_pool(stan, build_named_models(stan, say))


def setup(cache_dir: CacheDir = None, models_dir: ModelsDir = None) -> None:
    """Install the toolchain and build the shipped models. Safe to repeat."""
    with configured(**locals()) as settings:
        from stanserve_core.programs.setup import set_up
        from stanserve_worker.building.setup import build_named_models

        stan = set_up(settings, say)
        build_named_models(stan, say)
        say(f"Ready: {', '.join(name for name, model in stan.catalog.items() if model.is_listed)}")


COMMANDS = (worker, setup)
