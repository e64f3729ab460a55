"""Signals to a job, the warning before its time limit, and its grace period."""

import signal
import sys

import pytest

import treadle
from tests.support.live import eventually, is_alive, lines, until_exists
from treadle.model.errors import InputError, TreadleError
from treadle.model.job_spec import JobSpec
from treadle.model.signals import WarningSignal, allowed_grace_s, parse_warning
from treadle.protocol.api import AuditQuery, JobChange, Signal

TRAPS = 'for s in USR1 USR2; do trap "echo $1 $TREADLE_TASK_INDEX $s >> got" $s; done; echo >> ready\n'
WAIT = "until [ -e go ]; do sleep 0.05 & wait $!; done\n"

TRAINER = """
import multiprocessing, os, signal, time

def load(pipe):
    while True:
        pipe.send(pipe.recv())

ours, theirs = multiprocessing.Pipe()
worker = multiprocessing.get_context("fork").Process(target=load, args=[theirs])
worker.start()
theirs.close()

def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for _ in range(12):
        ours.send("batch")
        ours.recv()
        time.sleep(0.05)
    print("saved", flush=True)
    os._exit(0)

signal.signal(signal.SIGTERM, save)
print(worker.pid, flush=True)
time.sleep(600)
"""


def test_a_warning_is_a_signal_a_time_and_perhaps_whom_it_is_for():
    assert parse_warning("usr1") == parse_warning("10@1m") == WarningSignal("USR1", 60, "first")
    assert parse_warning("all:SIGTERM@1:30:00") == WarningSignal("TERM", 5400, "all")
    for text in ("", "USR3@60", "0", "USR1@", "USR1@soon", "B:USR1@60"):
        with pytest.raises(InputError):
            parse_warning(text)
    assert [WarningSignal("USR1", 90).after_s(limit) for limit in (600, 60)] == [510, 30]


@pytest.mark.parametrize(
    ("asked_s", "max_grace_s", "cancelled_s", "preempted_s"),
    [(None, None, 10, 15), (0, None, 0, 0), (600, None, 60, 15), (600, 300, 300, 300), (None, 2, 2, 2)],
)
def test_a_grace_period_is_capped(asked_s, max_grace_s, cancelled_s, preempted_s):
    assert allowed_grace_s(asked_s, max_grace_s, 10, is_preempted=False) == cancelled_s
    assert allowed_grace_s(asked_s, max_grace_s, 15, is_preempted=True) == preempted_s


def test_a_signal_reaches_every_process_or_each_tasks_first(cluster):
    cluster.write("child.sh", TRAPS + WAIT)
    job_id = cluster.start(f"sh child.sh child & set first; {TRAPS}{WAIT}wait", count=2)
    cluster.written("ready", 4)
    cluster("signal", job_id, "usr1", "--first")
    cluster.written("got", 2)
    with treadle.Client(cluster.state) as client:
        client.job(job_id).signal(signal.SIGUSR2, task=1)
    cluster.written("got", 4)
    assert "task 5 of job" in cluster("signal", job_id, "USR1", "--task", 5, code=1).stderr
    cluster.release("go")
    cluster.ended(job_id)
    assert sorted(lines(cluster.folder / "got")) == ["child 1 USR2", "first 0 USR1", "first 1 USR1", "first 1 USR2"]
    assert f"sent SIGUSR2 to task 1 of job {job_id}" in str(cluster.api.audit(AuditQuery()))
    with pytest.raises(InputError, match="has ended"):
        cluster.api.signal(job_id, Signal("USR1"))


@pytest.mark.parametrize("shell", ["", "trap : TERM; "], ids=["that dies", "with a trap"])
def test_a_trainer_below_a_shell_saves_while_its_workers_live(cluster, shell):
    cluster.write("train.py", TRAINER)
    job_id = cluster.start(f"{shell}{sys.executable} train.py; true", grace_s=600, output="out")
    [worker] = cluster.written("out")
    cluster.api.cancel(job_id)
    assert cluster.api.wait(job_id, 50).state == "cancelled"  # The worker's own SIGTERM ends it, within the grace.
    assert "saved" in lines(cluster.folder / "out")
    assert not is_alive(worker)


def test_a_job_is_told_what_it_will_not_get(cluster):
    said = cluster("submit", "--dry-run", "--signal", "USR1@60s", "--grace", "5m", "true").stderr
    assert "SIGUSR1 is not sent while the job has no time limit" in said
    assert "the grace period is cut to 1m" in said
    notices = []
    cluster.api.submit(JobSpec(["true"], warning=WarningSignal("USR2", 90), time_limit_s=60), notices.append)
    assert "SIGUSR2 comes after 30s" in notices[0]


@pytest.mark.slow
def test_a_queue_caps_the_grace_a_warning_follows_the_limit_and_a_node_out_of_touch_is_reported(site):
    site.manager("--queues", site.write("queues.toml", "[queues.quick]\nmax_grace = 0\n"))
    agent = site.agent("n1")
    script = f"set task; {TRAPS}{WAIT}"
    warned = site.start(script, time_limit_s=7200, warning=WarningSignal("USR1", 3600))
    stubborn = site.start(f"trap '' TERM; echo >> ready; {until_exists('never')}", queue="quick", grace_s=3600)
    site.written("ready", 2)
    site.api.cancel(stubborn)
    assert site.ended(stubborn).state == "cancelled"
    site.api.change(warned, JobChange(time_limit_s=3600.001))
    assert site.written("got") == ["task 0 USR1"]

    agent.kill()
    eventually(lambda: site.api.nodes().nodes["n1"].state != "up")
    with pytest.raises(TreadleError, match="task 0 did not get it, as n1 is out of touch"):
        site.api.signal(warned, Signal("USR2"))
    site.release("go")
    agent.start()
    assert site.ended(warned).state == "succeeded"
