import pytest
from hypothesis import HealthCheck, settings

from tests.support.live import Site

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()
