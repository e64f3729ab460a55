"""What earlier versions stored opens whole."""

import os
import shutil

import pytest

from tests.promises.store_a_cluster import STORED, start
from treadle.protocol.api import AuditQuery, JobsQuery, WindowsQuery

pytestmark = pytest.mark.slow
each_format = pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda path: path.name)


def has_steps(stored):
    return stored.name not in ("format-1", "format-2")


@each_format
def test_a_backup_is_restored(site, stored):
    """A backup is a store of its own."""
    assert (
        f"restored {9 if has_steps(stored) else 6} jobs"
        in site("restore", shutil.copy(stored / "treadle.db", site.folder), "--dir", site.state).stderr
    )
    start(site)
    assert site.api.job("1").name == "größe"


@pytest.mark.parametrize("saved", sorted(STORED.with_name("histories").iterdir()), ids=lambda path: path.name)
def test_a_saved_history_is_replayed(site, saved):
    jobs = list(site.json("simulate", saved)["jobs"].values())
    assert [(job["queue"], job["state"]) for job in jobs] == [
        ("root.etl", "succeeded"),
        ("root.other", "succeeded"),
        ("root.root", "failed"),
    ]
    assert jobs[0]["name"] == "two words"


@each_format
def test_a_stored_cluster_has_its_jobs_logs_and_labels_and_goes_on(site, stored):
    shutil.copytree(stored, site.state, copy_function=shutil.copyfile)
    site.state.chmod(0o700)
    start(site)
    api = site.api
    assert site.ended("6").exit_code == 7
    assert [(job.state, job.queue, job.tasks.total) for job in api.jobs(JobsQuery(all=True))][:6] == [
        (state, "root.etl", 2 if number == 3 else 1)
        for number, state in enumerate(["succeeded", "failed", "succeeded", "waiting", "waiting", "failed"], 1)
    ]
    assert api.job("1").name == "größe" and [attempt.outcome.exit_code for attempt in api.attempts("2")] == [3, 3]
    assert [site("logs", job).stdout for job in (1, 3, 6)] == ["out\nerr\n", "0.1\n0.01\n", "began\n"]
    assert api.nodes().nodes["n0"].labels == {"disk": "ssd"}
    assert "submitted job 1" in [entry.action for entry in api.audit(AuditQuery()).entries]
    assert site.start("true", queue="etl") == ("13" if has_steps(stored) else "7")
    if has_steps(stored):
        assert [(step.id, step.state, step.nodes) for step in api.steps(["7"])] == [("10", "succeeded", {"n0": 2})]
        assert site("logs", 10).stdout == "rank\nrank\n"
        assert (api.job("11").why.reason, api.job("12").tasks.cancelled) == ("dependency", 1)
        assert [window.reason for window in api.windows(WindowsQuery()).windows.values()] == ["kept"]
    if os.geteuid() == 0:  # The stored jobs are root's.
        site("release", 4)
        assert site.ended("5").state == "succeeded" and site("logs", 4).stdout == "kept\n"
        assert not has_steps(stored) or (site.ended("11").state, site("logs", 11).stdout) == ("succeeded", "copied\n")
