"""What the kernel enforces. tests/agent/guest repeats the `check_` functions under cgroup v2."""

import os
import signal
import stat
import time
from pathlib import Path

import pytest

from tests.agent.rig import NOBODY, Rig, as_user, cgroups_named, eventually, is_running, needs_root
from treadle.agent.isolation.cgroup_root import own_cgroups
from treadle.model.containers import Cause
from treadle.model.hardware import Assignment, NumaShare

HOG = "dd if=/dev/zero of=/dev/null bs=80M count=1"
CARDS = "acl0/1:7,acl1/1:8,acl2/1:9"  # The numbers of /dev/full, /dev/random and /dev/urandom.
SMALL = {"memory_mib": 32, "vcores": 1}


def test_a_task_over_its_memory_is_killed_whole_with_the_numbers(rig):
    rig.start_enforcing("memory")
    check_memory_kill(rig)


def check_memory_kill(rig):
    launch = rig.launch(f"setsid sleep 600 & echo $! > bystander; {HOG}; sleep 600", size=SMALL)
    outcome = rig.outcome(launch)
    assert (outcome.cause, outcome.exit_code) == (Cause.OUT_OF_MEMORY, 137)
    assert "more than its memory limit of 32 MiB (peak use 3" in outcome.message
    assert outcome.message in rig.log(launch, "stderr")
    assert not is_running(*rig.pids("bystander"))
    assert rig.run(f"{HOG}; exit 0", size=SMALL).cause == Cause.OUT_OF_MEMORY
    assert rig.run("true", size=SMALL).cause == Cause.EXITED


def test_ranks_share_their_allocations_limit_and_end_before_it(rig):
    rig.start_enforcing("memory")
    check_room(rig)


def check_room(rig):
    size, take = {"memory_mib": 48, "vcores": 1}, "dd if=/dev/zero bs=30M count=1 2> /dev/null"
    host = rig.launch([], size=size, is_room=True)

    def rank(command):
        return rig.launch(command, size=size, within=host.container)

    assert rig.outcome(rank(f"{take} > /dev/null")).is_success
    # Each `dd` keeps its buffer while it waits for its reader.
    bystander = rank("echo $$ > bystander; exec sleep 600")
    rig.pids("bystander")
    pair = [rank(f"{take} | sleep 600") for _ in range(2)]
    killed = eventually(
        lambda: next((rig.outcomes[each.container] for each in pair if each.container in rig.outcomes), None)
    )
    assert killed.cause == Cause.OUT_OF_MEMORY and "limit of 48 MiB" in killed.message
    rig.stop(host)
    assert rig.outcome(host).usage.peak_memory_mib >= 40 and not is_running(*rig.pids("bystander"))
    assert rig.outcomes[bystander.container].cause == Cause.CANCELLED
    assert rig.outcome(rank("true")).message == "its allocation has ended"


def test_a_task_that_named_no_memory_may_pass_its_share(rig):
    rig.start_enforcing("memory")
    outcome = rig.run(HOG, size=SMALL, memory_is_limit=False)
    assert (outcome.cause, outcome.exit_code) == (Cause.EXITED, 0)
    assert outcome.usage.peak_memory_mib >= 80


def test_cpu_time_is_held_to_the_quota(rig):
    rig.start_enforcing("cpu")
    check_cpu_quota(rig)


def check_cpu_quota(rig):
    began = time.monotonic()
    outcome = rig.run("while :; do :; done", size={"memory_mib": 64, "vcores": 0.1}, time_limit_s=2, grace_s=0)
    assert 0 < outcome.usage.cpu_s < 0.1 * (time.monotonic() - began) + 0.1  # A busy machine only lowers it.


def test_forks_stop_at_the_limit(rig):
    rig.start_enforcing("pids", max_pids=5)
    check_fork_limit(rig, 5)


def test_a_fork_limit_beyond_the_kernels_costs_no_other_limit(rig):
    rig.start_enforcing("memory", max_pids=10_000_000)
    assert rig.run(HOG, size=SMALL).cause == Cause.OUT_OF_MEMORY


def test_cgroups_are_found_whatever_paths_are_called(tmp_path):
    (tmp_path / "cgroup").write_bytes(b"0::/caf\xe9\n")
    (tmp_path / "mountinfo").write_bytes(
        b"1 0 8:1 / /media/a\rb\x0cc rw - vfat /dev/sda1 rw\n2 0 0:9 / /my\\040cgroups rw - cgroup2 none rw\n"
    )
    assert own_cgroups(tmp_path) == {"cgroup": Path(os.fsdecode(b"/my cgroups/caf\xe9"))}


def check_fork_limit(rig, limit):
    shim_has_left = 'while grep -q "$TREADLE_CONTAINER" /proc/$PPID/cgroup; do :; done'
    launch = rig.launch(f"{shim_has_left}; for n in $(seq 2 99); do sleep 600 & echo $n; done")
    assert rig.outcome(launch).exit_code != 0
    assert int(rig.log(launch).split()[-1]) == limit


@needs_root
def test_a_task_can_open_its_own_card_and_no_other(rig):
    rig.start_enforcing("devices", hardware={"fpgas": CARDS})
    check_card_denial(rig)


def check_card_denial(rig):
    for card in rig.hellos[-1].node.hardware.fpgas:
        os.mknod(rig.work / card.alias, stat.S_IFCHR | 0o666, os.makedev(card.major, card.minor))
    key = {card.alias: card.key for card in rig.hellos[-1].node.hardware.fpgas}
    opens = 'echo "[$TREADLE_FPGAS]"; for card in acl?; do true < $card && echo $card; done; true'
    holder = rig.launch(["sleep", "600"], assignment=Assignment(fpgas=(key["acl0"],)))
    assert rig.output(opens, assignment=Assignment(fpgas=(key["acl1"],))).split() == ["[acl1]", "acl1"]
    assert rig.output(opens).split() == ["[]"]
    rig.stop(holder)
    rig.outcome(holder)


def test_a_task_is_bound_to_its_numa_node(rig, cgroups):
    cpu = max(os.sched_getaffinity(0))
    numa = [{"id": 0, "cpus": [cpu], "memory_mib": 256}]
    enforced = rig.start(cgroups=cgroups, hardware={"numa": numa}).node.enforced
    bound = Assignment(numa=(NumaShare(0, 256, 1000),))
    assert rig.output(["grep", "Cpus_allowed_list", "/proc/self/status"], assignment=bound).split()[1] == str(cpu)
    if "cpuset" in enforced:
        assert rig.output("taskset -c 0-1023 nproc", assignment=bound) == "1\n"


def test_two_agents_share_no_cgroup_and_leave_none(rig):
    rig.start_enforcing("pids")
    other = Rig()
    try:
        other.start()
        ours, theirs = (one.launch("echo $TREADLE_CONTAINER; sleep 600") for one in (rig, other))
        assert ours.container == theirs.container
        names = [eventually(lambda: rig.log(ours)).strip(), eventually(lambda: other.log(theirs)).strip()]
        assert names[0] != names[1] and all(map(cgroups_named, names))
    finally:
        other.close()
    assert not rig.outcomes
    rig.stop(ours)
    rig.outcome(ours)
    rig.end_agent(signal.SIGTERM)
    assert [cgroups_named(name.removesuffix("-c1")) for name in names] == [[], []]


def test_cgroups_that_a_task_makes_inside_its_own_go_with_it(rig):
    rig.start_enforcing("pids")
    own = own_cgroups()
    mine = f"{own.get('pids') or own['cgroup']}/$TREADLE_CONTAINER"
    name = rig.output(f"mkdir -p {mine}/a/b && echo $TREADLE_CONTAINER")
    assert cgroups_named(name.strip()) == []


def test_a_task_runs_and_is_told_when_its_cgroup_cannot_be_made(rig):
    rig.start_enforcing("pids", max_pids=-1)  # The kernel refuses it.
    launch = rig.launch("echo $TREADLE_CONTAINER")
    assert rig.outcome(launch).exit_code == 0
    assert "limits are not enforced" in rig.log(launch, "stderr")
    assert cgroups_named(rig.log(launch).strip()) == []


@needs_root
def test_without_privilege_limits_are_only_counted(rig):
    assert rig.start(prefix=as_user(NOBODY)).node.enforced == ()
    assert rig.run(HOG, size=SMALL, user="nobody").exit_code == 0


def test_the_default_size_follows_the_agents_own_limits(rig):
    own = own_cgroups().get("memory")
    if not own or not os.access(own, os.W_OK):
        pytest.skip("needs the right to make version 1 memory cgroups")
    cage = own / rig.root.name
    cage.mkdir()
    try:
        (cage / "memory.limit_in_bytes").write_text("1G")
        enter = f'echo $$ > {cage}/cgroup.procs && exec taskset -c {min(os.sched_getaffinity(0))} "$@"'
        node = rig.start(prefix=["sh", "-c", enter, "sh"], resources={"licences": 3}).node
        assert node.size == {"memory_mib": 768, "vcores": 1, "licences": 3}
        assert node.name == os.uname().nodename.partition(".")[0]
        outcome = rig.run("dd if=/dev/zero of=/dev/null bs=2G count=1", memory_is_limit=False)
        assert outcome.cause == Cause.OUT_OF_MEMORY and "the machine ran out of memory" in outcome.message
    finally:
        rig.end_agent(signal.SIGTERM)
        eventually(lambda: not (cage / "cgroup.procs").read_text())
        cage.rmdir()
