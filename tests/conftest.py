import pytest
from hypothesis import HealthCheck, settings

from harness import Service
from stanserve_core.settings import Settings
from stanserve_core.stan.setup import set_up

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def stan(tmp_path_factory):
    return set_up(Settings(data_dir=tmp_path_factory.mktemp("stan"), models_dir=None), print)


@pytest.fixture(scope="session")
def service(tmp_path_factory, stan):
    """A service with default settings, for tests that do it no harm."""
    with Service(tmp_path_factory.mktemp("service")) as service:
        yield service
        assert '"level": "error"' not in service.log()


@pytest.fixture(scope="session")
def api(service):
    return service.api
