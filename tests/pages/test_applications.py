"""The pages of a cluster that `treadle up` runs, with a YARN application in it."""

import pytest

from tests.pages.rig import fetch, url_of
from tests.support.yarn_web import web as web
from tests.support.yarn_web import yarn_site as yarn_site

pytestmark = pytest.mark.slow


def test_an_application_is_listed_and_its_master_is_among_its_tasks(web, yarn_site):
    application, _ = web.with_master()
    job = int(application.rpartition("_")[2])
    answer = fetch(yarn_site.api.page_link().url)
    cookie, key = answer.headers["Set-Cookie"].partition(";")[0], answer.headers["Location"].partition("#key=")[2]
    for path, shown in (("/", "1 job"), ("/jobs", f'id="job-{job}"'), (f"/jobs/{job}", '"chip">master')):
        assert shown in fetch(url_of(yarn_site) + path, Cookie=cookie, Treadle_Page_Key=key).text, path
