"""A node whose prolog fails."""

import pytest

from tests.support.live import eventually

pytestmark = pytest.mark.slow


def test_the_node_is_drained_until_resumed_and_the_task_runs_elsewhere_with_no_retry(site):
    site.manager()
    site.write("prolog", f"#!/bin/sh\n[ -e {site.folder}/mended ] || {{ echo no /data; exit 1; }}\n").chmod(0o755)
    site.agent("n1", "--config", site.write("n1.toml", '[agent]\nprolog = "prolog"\nhook_timeout = "5m"\n'))
    job_id = site.start("echo $TREADLE_NODE $TREADLE_ATTEMPT > ran")
    eventually(lambda: f"drained: the prolog of job {job_id} failed" in site("nodes").stdout)
    site.agent("n2")
    assert site.ended(job_id).state == "succeeded"
    assert site.written("ran") == ["n2 1"]
    site.release("mended")
    site("node", "resume", "n1")
    assert site.ended(site.start("true", avoid_nodes=("n2",))).state == "succeeded"
