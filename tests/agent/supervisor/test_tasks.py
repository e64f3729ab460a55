"""Starting a task, and ending all of it."""

import os
import signal
from pathlib import Path

import pytest

from tests.agent.rig import SUPERVISOR, eventually, is_running
from treadle.agent.containers.record import Record
from treadle.model.containers import Cause
from treadle.model.signals import WarningSignal
from treadle.protocol.agent import Acknowledged, Ended, SendSignal, SetTimeLimit, SignalSent, Stop

# A child, one in a session of its own, and a daemon that has lost its parent and its environment and ignores SIGTERM.
TREE = """
sleep 600 & echo $! >> tree
setsid sleep 600 & echo $! >> tree
(setsid env -i sh -c 'trap "" TERM; echo $$ >> tree; exec sleep 600' &)
until [ "$(wc -l < tree)" = 3 ]; do sleep 0.01; done
"""


def test_output_and_exit_code_come_back(rig, cgroups):
    rig.start(cgroups=cgroups)
    launch = rig.launch("echo out; echo err >&2; exit 3")
    outcome = rig.outcome(launch)
    assert (outcome.cause, outcome.exit_code) == (Cause.EXITED, 3)
    assert (rig.log(launch), rig.log(launch, "stderr")) == ("out\n", "err\n")
    assert rig.run("kill -SEGV $$").exit_code == 128 + signal.SIGSEGV
    assert rig.run("kill -TERM $$").cause == Cause.EXITED


def test_a_task_starts_clean_whatever_the_agent_inherited(rig):
    rig.start(prefix=["sh", "-c", 'trap "" HUP INT; umask 077; exec env SECRET=1 "$@" 7</dev/null', "sh"])
    rig.run("true")  # The next has a supervisor that was used before.
    assert rig.output(["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]  # 3 is the listing itself.
    masks = rig.output(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).split()[1::2]
    # glibc keeps 32 and 33 for itself. Its posix_spawn, which make uses, leaves them ignored.
    assert [int(mask, 16) & ~(0b11 << 31) for mask in masks] == [0, 0]
    assert rig.output("umask; readlink /proc/self/fd/0; pwd").split() == ["0022", "/dev/null", str(rig.work)]
    env = dict(line.split("=", 1) for line in rig.output(["env"], env={"A": "é b", "HOME": "/usr"}).splitlines())
    assert env.pop("TREADLE_CONTAINER").startswith("treadle-")
    assert env == {
        "A": "é b",
        "HOME": "/usr",
        "PWD": str(rig.work),
        "USER": rig.user,
        "LOGNAME": rig.user,
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "CUDA_VISIBLE_DEVICES": "",
    }


def test_a_task_that_cannot_start_says_why(rig):
    rig.start()
    for name, content, mode in [
        ("unmarked", "#!/bin/sh\n", 0o644),
        ("windows", "#!/bin/sh\r\necho\r\n", 0o755),
        ("orphan", "#!/no/python\n", 0o755),
        ("foreign", "\x7fELF\0\0\0", 0o755),
    ]:
        (rig.work / name).write_bytes(content.encode())
        (rig.work / name).chmod(mode)
    for command, changes, exit_code, words in [
        (["pyhton"], {}, 127, "cannot run 'pyhton': no such program"),
        (["./absent"], {}, 127, "cannot run './absent': no such program"),
        ([""], {}, 127, "no such program"),
        (["./unmarked"], {}, 126, "Permission denied"),
        (["./windows"], {}, 127, "Windows line endings"),
        (["./orphan"], {}, 127, "interpreter '/no/python' is missing"),
        (["./foreign"], {}, 126, "Exec format error"),
        (["true"], {"cwd": "/no/where"}, 126, "cannot enter the directory '/no/where': No such file"),
        (["true", "a\0b"], {}, 126, "null byte"),
        (["true", "x" * 200_000], {}, 126, "Argument list too long"),
    ]:
        launch = rig.launch(command, **changes)
        outcome = rig.outcome(launch)
        assert (outcome.cause, outcome.exit_code) == (Cause.LAUNCH_FAILED, exit_code)
        assert words in outcome.message
        assert rig.log(launch, "stderr") == f"treadle: {outcome.message}\n"


def test_programs_are_found_as_a_shell_finds_them(rig):
    rig.start()
    for folder, mode in [("first", 0o644), ("second", 0o755)]:
        (rig.work / folder).mkdir()
        (rig.work / folder / "tool").write_text(f"echo {folder} $1\n")
        (rig.work / folder / "tool").chmod(mode)
    assert rig.output(["tool", "x"], env={"PATH": f"/absent:{rig.work}/first:second"}) == "second x\n"


def test_a_large_environment_arrives_whole(rig):
    rig.start()
    assert rig.output("echo ${#V9}", env={f"V{n}": "x" * 100_000 for n in range(10)}) == "100000\n"


def test_a_stop_ends_the_whole_tree(rig, cgroups):
    rig.start(cgroups=cgroups)
    launch = rig.launch(TREE + "wait")
    tree = rig.pids("tree", 3)
    rig.stop(launch, grace_s=0.2)
    outcome = rig.outcome(launch)
    assert not any(map(is_running, tree))
    assert (outcome.cause, outcome.exit_code, outcome.message) == (Cause.CANCELLED, 143, "cancelled by its owner")
    assert "treadle: cancelled by its owner\n" in rig.log(launch, "stderr")


def test_what_the_first_process_leaves_behind_is_ended(rig, cgroups):
    rig.start(cgroups=cgroups)
    outcome = rig.run(TREE + "exit 5", grace_s=0.2)
    assert not any(map(is_running, rig.pids("tree", 3)))
    assert (outcome.cause, outcome.exit_code) == (Cause.EXITED, 5)


def test_a_stop_after_the_exit_only_hurries_the_leftovers(rig):
    rig.start()
    launch = rig.launch(TREE + "echo $$ > first; exit 5", grace_s=600)
    (first,) = rig.pids("first")
    eventually(lambda: not Path(f"/proc/{first}").exists())
    rig.stop(launch, grace_s=0)
    assert (rig.outcome(launch).cause, rig.outcome(launch).exit_code) == (Cause.EXITED, 5)


def test_a_task_that_answers_a_stop_by_exiting_well_was_still_stopped(rig):
    rig.start()
    launch = rig.launch("trap 'echo saved; exit 0' TERM; echo $$ > pid; kill -STOP $$; while :; do sleep 0.05; done")
    (pid,) = rig.pids("pid")
    eventually(lambda: "(stopped)" in Path(f"/proc/{pid}/status").read_text())
    rig.stop(launch, Cause.PREEMPTED, "preempted for root.web")
    assert (rig.outcome(launch).cause, rig.outcome(launch).exit_code) == (Cause.PREEMPTED, 0)
    assert rig.log(launch) == "saved\n"


def test_a_second_stop_shortens_the_grace_and_keeps_the_cause(rig):
    rig.start()
    launch = rig.launch("trap '' TERM; echo $$ > pid; sleep 600")
    rig.pids("pid")
    rig.stop(launch, Cause.PREEMPTED, "é\x01" * 5000, grace_s=600)
    rig.stop(launch, Cause.CANCELLED, grace_s=0)
    assert (rig.outcome(launch).cause, rig.outcome(launch).exit_code) == (Cause.PREEMPTED, 137)


def test_a_stop_right_after_its_launch_is_never_missed(rig):
    rig.start()
    launches = []
    for _ in range(20):
        launches.append(rig.launch(["sleep", "600"]))
        rig.stop(launches[-1])
    assert {rig.outcome(launch).cause for launch in launches} == {Cause.CANCELLED}


def test_the_time_limit_ends_a_task(rig):
    rig.start()
    launch = rig.launch("printf partial >&2; trap '' TERM; sleep 600", time_limit_s=0.5, grace_s=0.1)
    assert rig.outcome(launch).cause == Cause.TIME_LIMIT
    assert "treadle: the task reached its time limit of 0.5s" in rig.log(launch, "stderr").splitlines()


def test_repeated_and_stray_messages_do_no_harm(rig):
    rig.start()
    rig.control.send(Stop("unknown", Cause.CANCELLED, "", 0))
    rig.control.send(Acknowledged(["unknown", "../agent.json"]))
    launch = rig.launch("echo ran >> runs")
    rig.control.send(launch)
    rig.outcome(launch)
    rig.control.send(launch)
    rig.stop(launch)
    rig.control.send(Acknowledged([launch.container]))
    rig.control.send(launch)
    rig.run("true")
    assert (rig.work / "runs").read_text() == "ran\n"
    assert [m.container for m in rig.received if isinstance(m, Ended)] == ["c1", "c2"]
    assert [path.name for path in rig.directory.glob("containers/*")] == ["c2"]
    assert (rig.directory / "agent.json").exists()


@pytest.mark.parametrize("field", ["container", "job"])
def test_an_id_is_never_a_path(rig, field):
    rig.start()
    assert rig.run("touch ran", **{field: "../../escaped"}).cause == Cause.LAUNCH_FAILED
    assert not list(rig.root.rglob("escaped")) and not list(rig.work.iterdir())


def test_usage_is_reported_while_running_and_at_the_end(rig, cgroups):
    rig.start(cgroups=cgroups, heartbeat_s=0.5)
    launch = rig.launch(["dd", "if=/dev/zero", "of=/dev/null", "bs=64M"])
    eventually(lambda: (usage := rig.usage(launch)) and usage.memory_mib >= 64 and usage.cpu_s >= 0.1)
    rig.stop(launch)
    usage = rig.outcome(launch).usage
    assert 64 <= usage.peak_memory_mib < 100
    assert usage.cpu_s >= 0.1


def test_more_tasks_than_the_usual_limit_on_open_files(rig):
    rig.start(prefix=["prlimit", "--nofile=40:1000"])
    assert rig.output("ulimit -n") == "40\n"
    launches = [rig.launch("echo $$ >> pids; exec sleep 600") for _ in range(60)]
    rig.pids("pids", 60)
    for launch in launches:
        rig.stop(launch)
    assert {rig.outcome(launch).cause for launch in launches} == {Cause.CANCELLED}


def test_supervisors_are_reused_and_replaced(rig):
    rig.start()
    supervisor = int(rig.output(f"echo {SUPERVISOR}"))
    assert int(rig.output(f"echo {SUPERVISOR}")) == supervisor
    for pid in (helpers := rig.descendants()):  # The fork server and the shim too.
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, helpers)))
    assert int(rig.output(f"echo {SUPERVISOR}")) != supervisor


@pytest.mark.slow
def test_idle_supervisors_exit(rig):
    rig.start()
    supervisor = int(rig.output(f"echo {SUPERVISOR}"))
    shim = int(rig.output("echo $PPID"))
    assert is_running(supervisor) and is_running(shim)
    eventually(lambda: not is_running(supervisor) and not is_running(shim))


def test_a_warning_comes_with_no_agent_and_again_after_more_time_is_given(rig):
    rig.start()
    script = "trap 'echo $$ >> warned' USR1; echo $$ > ready; while :; do sleep 0.05 & wait $!; done"
    launch = rig.launch(script, time_limit_s=7200, warning=WarningSignal("USR1", 3600))
    rig.pids("ready")
    rig.end_agent()
    with Record.open(rig.directory / "containers" / launch.container) as record:
        record.put(SetTimeLimit(launch.container, 3600.001))
    rig.pids("warned")
    rig.start()
    rig.control.send(SetTimeLimit(launch.container, 7200))
    rig.control.send(SendSignal(1, [launch.container], "CONT", "first"))  # Its answer shows that the limit was read.
    eventually(lambda: SignalSent(1, 1) in rig.received)
    rig.control.send(SetTimeLimit(launch.container, 3600.002))
    assert len(rig.pids("warned", 2)) == 2
