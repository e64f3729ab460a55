import pytest

from tests.support.live import Site
from treadle.protocol.api import JobsQuery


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
    site = Site(tmp_path)
    site.state.symlink_to(running_site.state)
    yield site
    for job_id in [site.api.cancel(job.id).id for job in site.api.jobs(JobsQuery())]:
        site.ended(job_id)
