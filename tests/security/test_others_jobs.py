"""What one user must not be able to do to another, or learn of them."""

import json
import re

import pytest
from msgspec.structs import replace

from tests.agent.rig import needs_root
from tests.security.test_tokens import person
from tests.support.live import Site
from treadle.model.errors import Forbidden, InputError, Refused
from treadle.model.job_spec import JobSpec
from treadle.protocol.api import AuditQuery, JobChange, Selection, Signal, TokenRequest

pytestmark = pytest.mark.slow
WAITS = JobSpec(["true"], "trial", queue="open", wait_for_nodes=True, labels={"no": "such"}, time_limit_s=7200)


def commands_of(cluster, folder, user, *groups):
    site = Site(folder)
    site.env["TREADLE_TOKEN"] = cluster.api.create_token(TokenRequest(user, groups)).token
    site.env["TREADLE_CLUSTER"] = json.loads((cluster.state / "endpoints.json").read_text())["http"]
    return site


@pytest.mark.parametrize(
    ("imposed", "undoing", "within"),
    [
        (JobChange(held=True), JobChange(held=False), JobChange(held=True)),
        (JobChange(time_limit_s=60), JobChange(time_limit_s=61), JobChange(time_limit_s=30)),
        (JobChange(priority=-5), JobChange(priority=0), JobChange(priority=-6)),
        (JobChange(throttle=2), JobChange(throttle=0), JobChange(throttle=1)),
    ],
)
def test_an_administrators_restriction_stands_until_an_administrator_lifts_it(cluster, imposed, undoing, within):
    ann, lead = person(cluster, "ann"), person(cluster, "lee", "leads")
    job_id = ann.submit(WAITS)
    cluster.api.change(job_id, imposed)
    ann.change(job_id, within)
    for lesser in (ann, lead):
        with pytest.raises(Forbidden, match="may not undo"):
            lesser.change(job_id, undoing)
    cluster.api.change(job_id, undoing)
    ann.change(job_id, imposed)
    ann.change(job_id, undoing)
    ann.cancel(job_id)


def test_only_those_who_may_cancel_a_job_may_signal_it(cluster):
    ann = person(cluster, "ann")
    job_id = ann.submit(WAITS)
    with pytest.raises(Forbidden):
        person(cluster, "bob").signal(job_id, Signal("KILL"))
    with pytest.raises(Refused, match="no running task"):
        ann.signal(job_id, Signal("KILL"))
    ann.cancel(job_id)


def test_an_owner_cannot_move_a_job_back(cluster):
    ann = person(cluster, "ann")
    job_id = ann.submit(WAITS)
    ann.move(job_id, "closed")
    cluster.api.move(job_id, "open")
    with pytest.raises(Forbidden, match="moved it"):
        ann.move(job_id, "closed")
    ann.cancel(job_id)


def test_a_selection_changes_only_the_jobs_that_were_meant(cluster, tmp_path):
    def cancelled():
        return [cluster.api.job(job_id).state == "cancelled" for job_id in jobs]

    jobs = [person(cluster, user).submit(WAITS) for user in ("bob", "ann", "bob", "cat")]
    ann = commands_of(cluster, tmp_path, "ann")
    assert ann.json("status", "--name", "trial", "--state", "waiting")["id"] == jobs[1]
    assert "left alone: 3" in ann("cancel", "--name", "trial").stderr
    ann("cancel", "--queue", "open", code=2)
    cluster("cancel", "--name", "trial", code=2)
    assert cancelled() == [False, True, False, False]
    cluster("cancel", "--name", "trial", "--user", "bob")
    assert cancelled() == [True, True, True, False]
    commands_of(cluster, tmp_path, "lee", "leads")("cancel", "--queue", "open")
    assert all(cancelled())


def test_an_empty_filter_does_not_select_everything(cluster, tmp_path):
    dee = person(cluster, "dee")
    job = dee.submit(WAITS)
    for command in ("cancel", "hold"):
        said = commands_of(cluster, tmp_path, "dee")(command, "--queue", "", "--state", "waiting", code=2).stderr
        assert "--queue is empty" in said
    with pytest.raises(InputError, match="is empty"):
        dee.cancel_selected(Selection(queue=""))
    assert dee.job(job).state == "waiting"
    dee.cancel(job)


def test_a_large_selection_is_cancelled_and_audited_job_by_job(cluster, tmp_path):
    ann, bob = person(cluster, "ann"), person(cluster, "bob")
    first, others = ann.submit(WAITS), bob.submit(WAITS)
    own = [first, *(ann.submit(replace(WAITS, after=(first,))) for _ in range(200))]
    with pytest.raises(InputError, match="select jobs by"):
        ann.cancel_selected(Selection())
    assert "may not cancel 1 of" in commands_of(cluster, tmp_path, "ann")("cancel", "--user", "*", code=2).stderr
    assert [cluster.api.job(job_id).state for job_id in (own[-1], others)] == ["cancelled", "waiting"]
    entries = [entry.action for entry in cluster.api.audit(AuditQuery("ann", 10)).entries]
    audited = re.findall(r"\d+", " ".join(each for each in entries if each.startswith("cancelled job")))
    assert sorted(audited) == sorted(own)


@needs_root
@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["PASSWORD=sesame", "psql"]},
        {"command": ["mysql --password=sesame prod"], "retries": 1},
        {"command": ["postgres://ann:pw@db/sesame"]},
        {"command": ["true"], "cwd": "/sesame"},
        {"command": ["true"], "output": "/proc/sesame/out"},
    ],
)
def test_a_command_that_cannot_start_is_quoted_to_its_owner_alone(cluster, fields):
    owner, other = person(cluster, "nobody"), person(cluster, "bob")
    job = owner.wait(owner.submit(JobSpec(queue="open", **fields)))
    assert "sesame" in job.message and "sesame" not in job.name
    assert "sesame" not in repr(other.job(job.id))


def test_down_through_an_agents_socket_says_what_it_needs(cluster):
    for option in ("--cluster", "--dir"):
        assert "is an agent's socket" in cluster("down", option, cluster.folder / "run/agent.sock", code=2).stderr
