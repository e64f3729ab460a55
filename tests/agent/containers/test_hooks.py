"""The operator's prolog and epilog, and each task's scratch folder."""

import os
import pwd
import re
from pathlib import Path

import pytest

from tests.agent.rig import NOBODY, SUPERVISOR, eventually, is_running, needs_root
from tests.support.live import lines, until_exists
from treadle.agent.isolation.processes import uptime_s
from treadle.model.containers import Cause
from treadle.protocol.agent import Acknowledged, Ended


def hooks(rig, **scripts):
    for name, script in scripts.items():
        (rig.root / name).write_text(f"#!/bin/sh\ncd {rig.work}\n{script}\n")
        (rig.root / name).chmod(0o755)
    return {name: str(rig.root / name) for name in scripts}


def failure(rig, launch):
    rig.outcome(launch)
    ends = [each for each in rig.received if isinstance(each, Ended) and each.container == launch.container]
    return ends[-1].hook_failure


def test_hooks_surround_the_task_and_get_nothing_of_its_users(rig):
    prolog = "env > prolog.env; echo prolog >> log; sleep 600 & echo $! > monitor"
    rig.start(**hooks(rig, prolog=prolog, epilog="kill $(cat monitor); echo epilog $TREADLE_EXIT_CODE >> log"))
    hostile = dict.fromkeys(("BASH_ENV", "TREADLE_USER", "TREADLE_VALUE", "TREADLE_TASK_COUNT"), "from the user")
    launch = rig.launch("echo task >> log; exit 3", env=hostile, task=4)
    assert failure(rig, launch) is None
    assert lines(rig.work / "log") == ["prolog", "task", "epilog 3"]
    given = (rig.work / "prolog.env").read_text()
    assert "from the user" not in given
    assert {f"TREADLE_JOB_ID={launch.job}", "TREADLE_TASK_INDEX=4", f"TREADLE_USER={rig.user}"} <= set(given.split())


def test_after_a_failed_prolog_nothing_starts_until_the_manager_knows(rig):
    settings = hooks(rig, prolog="[ -e well ] || { echo no /data >&2; exit 4; }", epilog="echo epilog >> log")
    rig.start(**settings)
    launch = rig.launch("echo task >> log")
    reason = f"the prolog of job {launch.job} failed: prolog exited with 4: no /data"
    assert (failure(rig, launch), rig.outcome(launch).cause) == (reason, Cause.NEVER_STARTED)
    (rig.work / "well").touch()
    rig.end_agent()
    rig.outcomes.clear()
    rig.start(**settings)
    assert failure(rig, launch) == reason
    assert rig.run("echo task >> log").cause is Cause.NEVER_STARTED
    rig.control.send(Acknowledged([launch.container]))
    assert rig.run("echo later >> log").is_success
    assert lines(rig.work / "log")[0] == "epilog"
    assert "task" not in lines(rig.work / "log")
    assert lines(rig.work / "log").count("epilog") == 2


def test_an_epilog_that_hangs_is_killed_and_the_task_keeps_its_result(rig):
    rig.start(hook_timeout_s=0.2, **hooks(rig, epilog="exec sleep 600"))
    launch = rig.launch("true")
    assert failure(rig, launch).startswith(f"the epilog of job {launch.job} failed: it timed out")
    assert rig.outcome(launch).is_success


@pytest.mark.parametrize("during", ["prolog", "task", "epilog"])
def test_after_a_crash_the_epilog_runs_and_the_scratch_folder_goes(rig, during):
    def stage(name):
        return f"[ {name} != {during} ] || [ -e pid ] || {{ echo $$ > pid; {until_exists('go')}; }}; echo {name} >> log"

    settings = hooks(rig, prolog=stage("prolog"), epilog=stage("epilog")) | {"scratch": str(rig.root / "scratch")}
    rig.start(**settings)
    launch = rig.launch(f"touch $TMPDIR/file; echo {SUPERVISOR} > supervisor; {stage('task')}")
    [pid] = rig.pids("pid")
    rig.end_agent()
    if during == "task":
        os.kill(rig.pids("supervisor")[0], 9)
    [folder] = (rig.root / "scratch").iterdir()
    (folder.with_name(folder.name + "0") / "of a record that was lost").mkdir(parents=True)
    rig.start(**settings)
    assert failure(rig, launch) is None
    assert lines(rig.work / "log")[-1] == "epilog"
    eventually(lambda: not is_running(pid) and not any((rig.root / "scratch").iterdir()))


@needs_root
def test_each_task_has_a_private_tmpdir_and_its_removal_follows_no_link(rig):
    rig.start(scratch=str(rig.root / "scratch"))
    (rig.work / "kept").touch()
    litter = f"cd $TMPDIR; ln -s {rig.work} link; mkdir -p a/b; touch a/b/c; chmod 0 a/b a; ! mv $TMPDIR $TMPDIR.x 2>&-"
    options = {"user": pwd.getpwuid(NOBODY).pw_name, "env": {"TMPDIR": "/tmp"}}
    script = f'#!/bin/sh\nstat -c "%n %a %u" $TMPDIR "$0"; {litter}'.encode()
    tmpdir, copy = (line.split() for line in rig.output(["job"], script=script, **options).splitlines())
    assert (tmpdir[1:], copy[1:]) == (["700", str(NOBODY)], ["500", str(NOBODY)])
    assert Path(tmpdir[0]).is_relative_to(rig.root / "scratch")
    eventually(lambda: not any((rig.root / "scratch").iterdir()))
    assert (rig.work / "kept").exists()
    assert rig.output("echo $TMPDIR", explicit_env=("TMPDIR",), **options) == "/tmp\n"


def test_a_steps_rank_runs_no_hooks_and_shares_its_allocations_tmpdir(rig):
    rig.start(scratch=str(rig.root / "scratch"), **hooks(rig, prolog="echo prolog >> log", epilog="echo epilog >> log"))
    host = rig.launch(f"{until_exists('go')}; cat $TMPDIR/left >> log", is_room=True)
    for rank in (
        {"command": "echo plain >> $TMPDIR/left"},
        {"command": ["x"], "script": b"echo script >> $TMPDIR/left"},
    ):
        assert rig.run(**rank, within=host.container).is_success
    (rig.work / "go").touch()
    assert rig.outcome(host).is_success
    assert lines(rig.work / "log") == ["prolog", "plain", "script", "epilog"]


def test_an_agent_refuses_settings_that_cannot_work(rig):
    assert "the prolog /absent is not a file that the agent may execute" in rig.refusal(prolog="/absent")
    assert "cannot use the scratch folder" in rig.refusal(scratch=str(rig.root / "socket"))
    if os.geteuid() == 0:
        assert "users could replace" in rig.refusal(scratch=str(rig.work))


def test_an_allocations_time_limit_runs_during_its_prolog(rig):
    rig.start(**hooks(rig, prolog=f"touch began; {until_exists('go')}"))
    host = rig.launch("sleep 6000", is_room=True, time_limit_s=3000)
    eventually((rig.work / "began").exists)
    record = rig.directory / "containers" / host.container
    an_hour_ago = f'"at_uptime_s":{uptime_s() - 3600}'
    record.write_text(re.sub(r'"at_uptime_s":[\d.]+', an_hour_ago, record.read_text()))
    (rig.work / "go").touch()
    assert rig.outcome(host).cause is Cause.TIME_LIMIT
