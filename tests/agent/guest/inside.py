"""Runs in the guest, where an agent takes many seconds to start: so there are few, and each is asked much."""

import os
import re
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.agent.isolation import test_limits as limits
from tests.agent.rig import NOBODY, Rig, as_user, is_running
from tests.agent.supervisor.test_tasks import TREE
from treadle.model.containers import Cause
from treadle.model.hardware import Assignment, NumaShare

CGROUPS = Path("/sys/fs/cgroup")
SLOW = {"heartbeat_s": 5}


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr("tests.agent.rig.PATIENCE_S", 300)  # Emulated on a busy machine, a start takes minutes.
    rig = Rig()
    yield rig
    rig.close()


def inside(cgroup):
    return ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"]


def check_pages_lie_on_the_assigned_node(rig, **changes):
    for node in (0, 1):
        fills = "x=$(head -c 4M /dev/zero | tr '\\0' x); grep Cpus_allowed_list /proc/$$/status; cat /proc/$$/numa_maps"
        cpus, *maps = rig.output(fills, assignment=Assignment((NumaShare(node, 256, 1000),)), **changes).splitlines()
        pages = Counter()
        for line in maps:
            if "anon=" in line and "file=" not in line:
                pages.update({int(found): int(count) for found, count in re.findall(r" N(\d+)=(\d+)", line)})
        assert cpus.split()[1] == str(node)
        assert list(pages) == [node] and pages[node] >= 1024


def test_as_root(rig):
    hello = rig.start(max_pids=20, hardware={"fpgas": limits.CARDS}, **SLOW)
    assert hello.node.enforced == ("memory", "cpu", "cpuset", "pids", "devices")
    assert [node.cpus for node in hello.node.hardware.numa] == [(0,), (1,)]
    limits.check_memory_kill(rig)
    limits.check_room(rig)
    limits.check_cpu_quota(rig)
    limits.check_fork_limit(rig, 20)
    limits.check_card_denial(rig)
    check_pages_lie_on_the_assigned_node(rig)

    on_node_1 = Assignment((NumaShare(1, 256, 1000),))
    assert rig.output("taskset -c 0,1 nproc", assignment=on_node_1) == "1\n"
    too_much = rig.run("dd if=/dev/zero of=/dev/null bs=600M count=1", assignment=on_node_1, memory_is_limit=False)
    assert too_much.cause == Cause.OUT_OF_MEMORY and "its NUMA nodes ran out of memory" in too_much.message

    launch = rig.launch(TREE + "echo $PPID > supervisor; wait")
    os.kill(*rig.pids("supervisor"), signal.SIGKILL)
    assert rig.outcome(launch).cause == Cause.LOST
    assert not any(map(is_running, rig.pids("tree", 3)))
    assert not list(CGROUPS.glob(f"treadle-*-{launch.container}"))


def test_in_a_delegated_cgroup_without_root(rig):
    (CGROUPS / "cgroup.subtree_control").write_text("+memory +cpu +cpuset +pids")
    home = CGROUPS / "delegated"
    home.mkdir()
    for path in (home, home / "cgroup.procs", home / "cgroup.subtree_control", home / "cgroup.threads"):
        os.chown(path, NOBODY, NOBODY)
    rig.user = "nobody"
    hello = rig.start(prefix=inside(home) + as_user(NOBODY), **SLOW)
    assert hello.node.enforced == ("memory", "cpu", "cpuset", "pids")
    limits.check_memory_kill(rig)
    rig.end_agent(signal.SIGTERM)
    assert not [path for path in home.iterdir() if path.is_dir()]


def test_as_root_beside_other_processes(rig):
    home = CGROUPS / "session"
    home.mkdir()
    hello = rig.start(prefix=[*inside(home), "timeout", "600"], hardware={"fpgas": limits.CARDS}, **SLOW)
    assert hello.node.enforced == ("devices",)
    limits.check_card_denial(rig)
    check_pages_lie_on_the_assigned_node(rig)  # By affinity and memory policy alone.
    assert not [path for path in home.iterdir() if path.is_dir()]
