"""The shim takes on a task's surroundings to spawn it. None may stay behind, and no mishap may hold a task up."""

import os
import signal
from pathlib import Path

import pytest

from tests.agent.rig import SUPERVISOR, cgroups_named, eventually, is_running
from treadle.model.containers import Cause
from treadle.model.hardware import Assignment, NumaShare
from treadle.model.job_spec import Shell

LOOK_AROUND = """
echo $PPID; id; pwd; umask; ulimit -a; cat /proc/self/oom_score_adj; ls /proc/$$/fd; readlink /proc/$$/fd/0
env | grep -v TREADLE_CONTAINER | sort; grep -c "$TREADLE_CONTAINER" /proc/self/cgroup
grep -E '^(SigBlk|SigIgn|Cpus_allowed_list)' /proc/self/status; cut -d' ' -f2 /proc/self/numa_maps | sort -u
test "$(cut -d' ' -f6 /proc/$$/stat)" = $$
"""


@pytest.fixture
def user(rig):
    return "nobody" if os.geteuid() == 0 else rig.user


def test_a_task_finds_nothing_of_the_one_before(rig, cgroups, user):
    numa = [{"id": 0, "cpus": [max(os.sched_getaffinity(0))], "memory_mib": 256}]
    rig.start(cgroups=cgroups, hardware={"numa": numa})
    first = rig.output(LOOK_AROUND, user=user)
    unusual = {
        "user": user,
        "memory_is_limit": False,
        "assignment": Assignment(numa=(NumaShare(0, 256, 1000),)),
        "shell": Shell(0o077, limits={"nofile": 50, "stack": 1 << 20}),
        "env": {"SECRET": "1"},
        "input": b"text",
        "output": "log",
    }
    assert [rig.run([program], **unusual).exit_code for program in ("true", "absent")] == [0, 127]
    shim, agent = (Path("/proc", pid) for pid in (first.split()[0], str(rig.process.pid)))
    for file in ("cgroup", "oom_score_adj"):
        assert (shim / file).read_text() == (agent / file).read_text()
    assert (shim / "cwd").readlink() == Path("/")
    assert rig.output(LOOK_AROUND, user=user) == first


def test_a_limited_task_of_another_user_costs_no_copy_of_python(rig, user):
    def page_faults():
        return sum(int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7]) for pid in helpers)

    rig.start()
    for _ in range(20):
        helpers = rig.output(f"echo $PPID {SUPERVISOR}", user=user).split()
    before = page_faults()
    for _ in range(10):
        assert rig.run(["true"], user=user).is_success
    assert page_faults() - before < 500  # Each fork would cost hundreds.


@pytest.mark.parametrize("cause", [Cause.CANCELLED, Cause.TIME_LIMIT])
def test_a_task_that_hangs_as_it_starts_is_still_ended(rig, cgroups, user, cause):
    rig.start(cgroups=cgroups)
    os.mkfifo(rig.work / "unread")
    (rig.work / "unread").chmod(0o666)
    shim = int(rig.output("echo $PPID", user=user))
    launch = rig.launch(
        "touch ran", user=user, output="unread", grace_s=0, time_limit_s=0.2 if cause is Cause.TIME_LIMIT else None
    )
    if cause is Cause.CANCELLED:
        eventually(lambda: Path(f"/proc/{shim}/cwd").readlink() == rig.work)
        rig.stop(launch, grace_s=0)
    assert rig.outcome(launch).cause is cause
    assert not is_running(shim) and not (rig.work / "ran").exists()
    assert rig.run("true", user=user).is_success


def test_a_task_that_stops_its_shim_is_still_reaped(rig):
    rig.start()
    assert rig.run("kill -STOP $PPID; exit 3").exit_code == 3


def test_a_task_dies_with_its_supervisor_though_no_agent_runs(rig, cgroups):
    rig.start(cgroups=cgroups)
    launch = rig.launch(
        f"(setsid env -i sleep 600 & echo $! >> pids); echo $$ >> pids; echo {SUPERVISOR} >> pids; sleep 600"
    )
    *tree, supervisor = rig.pids("pids", 3)
    rig.end_agent()
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, tree)))
    rig.start(cgroups=cgroups)
    assert rig.outcome(launch).cause is Cause.LOST


def test_the_agent_ends_a_task_whose_supervisor_and_shim_were_killed_together(rig, cgroups):
    rig.start(cgroups=cgroups)
    unmarked = "exec env -i sh -c 'echo $$ >> pids; exec sleep 600'"
    launch = rig.launch(f"echo $TREADLE_CONTAINER > name; echo {SUPERVISOR} $PPID > pids; {unmarked}")
    supervisor, shim, task = rig.pids("pids", 2)
    eventually(lambda: cgroups or f"[{task}," in (rig.directory / "containers" / launch.container).read_text())
    for pid, number in ((supervisor, signal.SIGSTOP), (shim, signal.SIGKILL), (supervisor, signal.SIGKILL)):
        os.kill(pid, number)
    assert rig.outcome(launch).cause is Cause.LOST
    assert not is_running(task) and not cgroups_named((rig.work / "name").read_text().strip())


def test_a_task_neither_blocks_nor_ignores_any_signal(rig):
    rig.start()
    assert rig.output("exec grep -E '^Sig(Blk|Ign)' /proc/self/status").split()[1::2] == ["0" * 16] * 2
