import os
import signal
import tempfile
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

from harness import Service, eventually
from stanserve_core.programs.setup import set_up
from stanserve_core.settings import Settings
from stanserve_worker.building.setup import build_named_models

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Give each test process, and all that it starts, a cache folder in which only ArviZ's part is its own.

    ArviZ's first import of a day warns, and writes a stamp there through one temporary name. If two processes do so
    at once, one of them fails.
    """
    own = tempfile.TemporaryDirectory(prefix="stanserve-tests-")
    config.add_cleanup(own.cleanup)
    os.environ.setdefault("STANSERVE_CACHE_DIR", str(Settings().cache_dir))
    for name in ("fontconfig", "matplotlib", "pip", "rattler"):
        Path(own.name, name).symlink_to(platformdirs.user_cache_path(name, ensure_exists=True))
    os.environ["XDG_CACHE_HOME"] = own.name
    config.addinivalue_line("filterwarnings", r"ignore:\s*ArviZ is undergoing:FutureWarning")


@pytest.fixture(scope="session")
def stan(tmp_path_factory):
    return set_up(Settings(data_dir=tmp_path_factory.mktemp("stan"), models_dir=None), print)


@pytest.fixture(scope="session")
def executables(stan):
    return build_named_models(stan, print)


@pytest.fixture(scope="session")
def service(tmp_path_factory, executables):
    """A service with default settings, for tests that do it no harm."""
    with Service(tmp_path_factory.mktemp("service")) as service:
        yield service
        assert '"level": "error"' not in service.log()


@pytest.fixture(scope="session")
def api(service):
    return service.api


@pytest.fixture(autouse=True)
def idle_services(request):
    """A canceled job's chains take a moment to go, and a failed test may leave a job that never ends."""
    shared = [request.getfixturevalue(name) for name in request.fixturenames if name.endswith("service")]
    yield
    for service in shared:
        for status in ("queued", "running"):
            for job in service.api.read("/v1/jobs", status=status)["jobs"]:
                service.api.cancel(job)
        eventually(lambda service=service: not service.processes("chain") and not service.temporary())
