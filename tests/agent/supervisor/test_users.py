"""Whom a task runs as."""

import subprocess
import sys
from pathlib import Path

from tests.agent.rig import NOBODY, SUPERVISOR, as_user, needs_root
from tests.support.needs import PROJECT, program
from treadle.model.containers import Cause
from treadle.model.job_spec import Shell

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
    assert rig.run(f"kill -0 {SUPERVISOR}", user="nobody").exit_code == 1
    assert "no user 'stranger'" in rig.run("true", user="stranger").message


def test_a_task_keeps_nothing_of_the_shims_way_back_to_root(rig):
    rig.start()
    status = dict(line.split(":\t") for line in rig.output(["cat", "/proc/self/status"], user="nobody").splitlines())
    assert status["Uid"].split() == status["Gid"].split() == [str(NOBODY)] * 4
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")} == {0}
    for secret in ("environ", "mem", "fd/0"):
        assert "Permission denied" in rig.output(f"! head -c 1 /proc/$PPID/{secret} 2>&1", user="nobody")


def test_why_a_task_was_stopped_is_written_only_where_its_user_may_write(rig):
    rig.start()
    for name, mode in (("open", 0o666), ("roots", 0o664)):
        (rig.work / name).touch()
        (rig.work / name).chmod(mode)
        outcome = rig.run(["/no/such"], user="nobody", output=name, notes_stop=True)
        assert outcome.cause is Cause.LAUNCH_FAILED
    assert (rig.work / "open").read_text() == "treadle: cannot run '/no/such': no such program\n"
    assert (rig.work / "roots").read_text() == ""


def test_a_shim_serves_one_user(rig):
    rig.start()
    first, second, other = (rig.output("echo $PPID", user=user) for user in ("nobody", "nobody", "root"))
    assert first == second != other


def test_a_task_whose_own_limit_leaves_no_room_for_it_fails_and_does_not_fault_the_node(rig):
    rig.start()
    outcome = rig.run(["true"], user="nobody", shell=Shell(limits={"nproc": 0}))
    assert (outcome.cause, outcome.exit_code) == (Cause.LAUNCH_FAILED, 126)
    assert rig.run(["true"], user="nobody").is_success


def test_the_directory_the_program_and_the_output_are_opened_as_the_user(rig):
    rig.start()
    private = rig.work / "private"
    private.mkdir(mode=0o700)
    (private / "tool").symlink_to("/bin/true")
    for changes in ({"cwd": str(private)}, {"command": ["private/tool"]}, {"output": "private/log"}):
        outcome = rig.run(**{"command": "true", "user": "nobody"} | changes)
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


@needs_root
def test_a_group_that_the_user_lacks_on_the_node_is_refused(rig):
    rig.start()
    outcome = rig.run("id", user="nobody", shell=Shell(group="root"))
    assert outcome.exit_code == 126 and "nobody is not in 'root'" in outcome.message
    assert "no group 'nonesuch'" in rig.run("id", user="nobody", shell=Shell(group="nonesuch")).message


@needs_root
def test_an_agent_without_root_gives_a_task_another_group_than_its_own(rig):
    program("sg")
    # sg drops the right to read everything, so folders above this Python are opened, for this agent's eyes only.
    above = {*Path(sys.executable).resolve().parents, *Path(sys.prefix).parents, *PROJECT.parents, PROJECT}
    closed = sorted(folder for folder in above if not folder.stat().st_mode & 0o001)
    (rig.root / "open").mkdir()
    mounts = "".join(f"mount -t overlay -o lowerdir={rig.root}/open:{each} overlay {each} && " for each in closed)
    in_group_1 = [program("setpriv"), f"--reuid={NOBODY}", "--regid=1", "--clear-groups"]
    rig.start(prefix=[program("unshare"), "-m", "sh", "-c", f'{mounts}exec "$@"', "sh", *in_group_1])
    script = "id -g; echo $LD_LIBRARY_PATH; grep SigIgn /proc/self/status | cut -c 21-; ls /proc/$$/fd"
    found = rig.output(script, user="nobody", shell=Shell(), env={"LD_LIBRARY_PATH": "/kept"})
    assert found.split() == [str(NOBODY), "/kept", "0000", "0", "1", "2"]
