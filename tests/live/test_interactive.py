"""Reaching into a running task: its time limit, its terminal, its input, its limits and its ports."""

import time

import pytest

from tests.support.live import eventually, until_exists

pytestmark = pytest.mark.slow


def test_a_running_tasks_time_limit_is_lengthened_and_shortened(cluster):
    job_id = cluster.start(f"echo up > started; {until_exists('never')}", time_limit_s=8)
    cluster.written("started")
    old_limit_is_past = time.monotonic() + 9
    cluster("update", job_id, "--time", "1h")
    eventually(lambda: time.monotonic() > old_limit_is_past)
    assert cluster.api.job(job_id).running == 1
    cluster("update", job_id, "--time", "2s")
    assert "time limit of 2" in cluster.ended(job_id).message
