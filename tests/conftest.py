from collections import Counter
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.images import Engines, Registry
from tests.support.live import Site

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The files that may take longest go first, so that no worker is left with one at the end."""
    longest_s = Counter()
    for item in items:
        if timeout := item.get_closest_marker("timeout"):
            longest_s[item.path] = max(longest_s[item.path], timeout.args[0])
    items.sort(key=lambda item: -longest_s[item.path])


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    settings = "[manager]\ncancel_grace = 2\n[agent]\ntask_log = '1M'\n"
    site.up("--config", site.write("settings.toml", settings))
    yield site
    site.close()


@pytest.fixture
def cluster(running_site, tmp_path):
    """A fresh folder, whose commands go to a node of 4 cores and 4 GiB that the module's tests share."""
    with running_site.visited_from(tmp_path) as site:
        yield site


@pytest.fixture(scope="session")
def engines():
    with closing(Engines()) as engines:
        yield engines


@pytest.fixture(scope="session")
def registry(engines, tmp_path_factory):
    with closing(Registry(tmp_path_factory.mktemp("registry") / "open")) as registry:
        yield registry
