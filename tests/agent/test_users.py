"""Whom a task runs as."""

import subprocess

from tests.agent.rig import NOBODY, as_user, needs_root
from treadle.model.containers import Cause

pytestmark = needs_root


def test_a_root_agent_runs_each_task_as_its_submitter(rig):
    rig.start(prefix=["setpriv", "--groups=4242"])
    expected = subprocess.run(["id", "nobody"], capture_output=True, text=True).stdout
    assert rig.output(["id"], user="nobody") == expected
    assert rig.output("echo $USER > /dev/stdout; grep CapEff /proc/self/status", user="nobody").split() == [
        "nobody",
        "CapEff:",
        "0" * 16,
    ]
    assert rig.output(["pwd"], user="nobody", cwd=None) == "/\n"  # It has no home.
    assert rig.run("kill -0 $PPID", user="nobody").exit_code == 1
    assert "no user 'stranger'" in rig.run("true", user="stranger").message


def test_the_directory_and_the_program_are_opened_as_the_user(rig):
    rig.start()
    private = rig.work / "private"
    private.mkdir(mode=0o700)
    (private / "tool").symlink_to("/bin/true")
    for outcome in (rig.run("true", user="nobody", cwd=str(private)), rig.run(["private/tool"], user="nobody")):
        assert outcome.cause == Cause.LAUNCH_FAILED and "Permission denied" in outcome.message


def test_only_the_users_own_processes_get_the_users_environment(rig):
    rig.start()
    rig.output(["/bin/true"], user="nobody", env={"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": f"{rig.work}/loaded"})
    assert [path.stat().st_uid for path in rig.work.iterdir()] == [NOBODY]


def test_an_agent_for_one_user_runs_nobody_elses_jobs(rig):
    rig.start(owner_only=True)
    launch = rig.launch("touch ran", user="nobody")
    assert rig.outcome(launch).cause == Cause.LAUNCH_FAILED
    assert "runs the jobs of root, not those of nobody" in rig.log(launch, "stderr")
    assert not list(rig.work.iterdir())


def test_an_agent_without_root_or_a_passwd_entry_runs_its_owners_jobs(rig):
    rig.start(prefix=as_user(54321))
    assert rig.output("id -u; echo $USER", user="54321").split() == ["54321", "54321"]
    outcome = rig.run("true", user="root")
    assert outcome.cause == Cause.LAUNCH_FAILED and "is not root" in outcome.message
