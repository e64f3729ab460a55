"""A short run of the fault test, and proof that its checker can fail."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.live import eventually, lines
from tests.support.needs import PROJECT, program
from tests.system.machines import faults, ledger
from tests.system.machines.network import ENCLOSURE
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import JobState

SEED, FAULTS = 1, 25


@pytest.mark.slow
@pytest.mark.timeout(420)
def test_nothing_is_lost_or_doubled_under_faults(postgres, engines):
    if subprocess.run([*ENCLOSURE, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    program("ip")
    command = [sys.executable, "-m", "tests.system.machines.faults", "--seed", str(SEED), "--faults", str(FAULTS)]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert result["faults"].keys() == faults.KINDS.keys()
    assert result["violations"] == [] and result["attempts"] >= result["jobs_acknowledged"] > 0 and result["epochs"] > 1


def test_the_seed_fixes_the_plan():
    assert faults.plan(1, 100) == faults.plan(1, 100) != faults.plan(2, 100)


def task(folder, name="a", job="1", index=0, attempt=1, seconds=0, card=""):
    env = {"JOB_ID": job, "TASK_INDEX": index, "ATTEMPT": attempt, "NODE": "n1", "FPGAS": card}
    env = {"PATH": os.environ["PATH"]} | {f"TREADLE_{key}": str(value) for key, value in env.items()}
    return subprocess.Popen(ledger.command(name, seconds), cwd=folder, env=env, start_new_session=True)


def verdict(folder, state=JobState.SUCCEEDED, known=True, tasks=1, gang=False):
    report = SimpleNamespace(id="1", name="a", state=state, message="", tasks=SimpleNamespace(total=tasks))
    acknowledged = [("1", JobSpec(["true"], name="a", gang=gang))]
    found = ledger.violations(acknowledged, {"1": report} if known else {}, ledger.read(folder))
    return [violation.partition(":")[0] for violation in found]


@pytest.mark.parametrize(
    ("second_task", "cluster", "expected"),
    [
        ({"attempt": 2}, {}, []),
        ({}, {}, ["launched twice"]),
        ({"name": "b", "attempt": 2}, {}, ["id reused"]),
        ({"job": "2"}, {}, ["one submission became two jobs"]),
        ({"attempt": 2}, {"known": False}, ["lost"]),
        ({"attempt": 2}, {"tasks": 2}, ["lost"]),
        ({"attempt": 2}, {"state": JobState.FAILED}, ["lost"]),
        ({"attempt": 2, "index": 1}, {"tasks": 2, "gang": True}, ["lost"]),
        ({"attempt": 2}, {"state": JobState.RUNNING}, ["never ended", "lost"]),
    ],
)
def test_the_checker_names_each_broken_promise(tmp_path, second_task, cluster, expected):
    for fields in ({}, second_task):
        task(tmp_path, card="acl0", **fields).wait()
    assert verdict(tmp_path, **cluster) == expected


def test_the_checker_sees_two_tasks_on_one_card(tmp_path):
    holder = task(tmp_path, card="acl0", seconds=600)
    eventually(lambda: lines(tmp_path / "ledger"))
    task(tmp_path, card="acl0", attempt=2).wait()
    os.killpg(holder.pid, 9)
    holder.wait()
    assert verdict(tmp_path) == ["device held twice"]


@pytest.mark.parametrize(
    ("truth", "code", "stdout", "stderr", "is_wrong"),
    [
        (0, 0, ledger.STREAMED, "", False),
        (0, 1, "", "treadle: this copy of its output is not whole", False),
        (0, 0, ledger.STREAMED * 2, "treadle: still waiting", True),
        (3, 0, ledger.STREAMED, "", True),
        (3, 3, ledger.STREAMED[1:], "", True),
    ],
    ids=range(5),
)
def test_the_checker_compares_a_run_with_the_truth(truth, code, stdout, stderr, is_wrong):
    assert bool(list(ledger.run_violations([ledger.Run("a", truth, code, stdout, stderr)]))) == is_wrong


def test_the_checker_sees_a_success_without_its_step_an_epilog_that_is_missing_and_a_start_in_a_window(tmp_path):
    said = [ledger.Line(what, "a", "1", "0", "1", "n1") for what in ("start", "rank0", "end")]
    assert list(
        ledger.step_violations([("1", JobSpec(["x"], nodes=2))], {"1": SimpleNamespace(state="succeeded")}, said)
    )
    (tmp_path / "prolog.ledger").write_text("1-1 1-2")
    (tmp_path / "epilog.ledger").write_text("1-1")
    assert list(ledger.hook_violations(tmp_path)) == ["no epilog: container 1-2"]
    window = SimpleNamespace(nodes=("n1",), start_s=1, added_s=1, end_s=3)
    attempts = [SimpleNamespace(job=str(at_s), node="n1", started_at=at_s) for at_s in (0, 2, 4)]
    assert list(ledger.window_violations([window], attempts)) == ["started in a window: job 2 on n1"]
