"""The cluster that a user's first command starts."""

import os
import signal
import subprocess
import sys

import pytest

from tests.agent.rig import needs_root
from tests.support.live import PATIENCE_S, eventually, until_exists
from tests.support.needs import TREADLE, program
from treadle.client.transport import open_unix
from treadle.config.state_dir import StateDir
from treadle.protocol.unix import peer_of

pytestmark = pytest.mark.slow
PROBE = "nice; grep Cpus_allowed_list /proc/self/status; ulimit -St; ulimit -Ht"
QUEUES = "[queues.etl]\nmax_run_time = '1h'\n"


@pytest.fixture
def own(site):
    site.name_no_cluster()
    return site


@pytest.mark.parametrize("may_undo", [True, False], ids=["with privilege", "without"])
def test_it_keeps_nothing_of_the_command_that_started_it(own, may_undo):
    limited = ["prlimit", f"--cpu=600:{'unlimited' if may_undo else 600}"]
    confined = ["nice", "-5", "taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *limited]
    powerless = [program("setpriv"), "--bounding-set=-sys_nice,-sys_resource"] * (os.geteuid() == 0 and not may_undo)
    first = [*confined, *powerless, TREADLE, "submit", "sleep", "600"]
    subprocess.run(first, env=own.env, check=True, stdout=subprocess.DEVNULL)
    eventually(lambda: own.api.job("1").running)
    assert own("run", "--vcores", 0.1, "sh", "-c", PROBE).stdout == subprocess.getoutput(PROBE) + "\n"
    assert [attempt.outcome for attempt in own.api.attempts("1")] == [None]


@needs_root
def test_it_is_found_after_the_machine_is_renamed(own):
    script = (
        f"hostname one; {TREADLE} submit --name long sleep 600; hostname two; {TREADLE} jobs; {TREADLE} down --kill"
    )
    done = subprocess.run([program("unshare"), "-u", "sh", "-c", script], env=own.env, capture_output=True, text=True)
    assert "long" in done.stdout and [path.name for path in own.state.parent.iterdir()] == ["one"]


def test_another_machines_cluster_in_a_shared_home_is_left_alone(own):
    other = own.state.with_name("another")
    other.mkdir(parents=True)
    (other / "machine").write_text("its-own-mark")
    own("run", "true")
    assert (own.state / "treadle.db").exists() and not (other / "treadle.db").exists()


@pytest.mark.parametrize("was_running", [False, True])
def test_a_job_typed_right_after_up_meets_its_queue_file(own, was_running):
    if was_running:
        own("run", "true")
    daemon = own.daemon("up", "--queues", own.write("queues.toml", QUEUES)).start(expect=None)
    assert own.json("status", own.submit("true", "--queue", "etl"))["time_limit_s"] == 3600
    daemon.expect("ready")


def test_a_mistake_in_that_file_does_not_stop_the_cluster_that_is_running(own):
    own("run", "true")
    assert "line 1" in own("up", "--queues", own.write("queues.toml", "[queues"), code=2).stderr
    assert own.api.job("1").state == "succeeded"


def test_a_process_that_only_mentions_up_is_not_waited_for(own):
    with subprocess.Popen(
        [sys.executable, "-c", "input()", "treadle", "up"], env=own.env, stdin=subprocess.PIPE
    ) as other:
        assert own.popen("run", "echo", "now").communicate(timeout=60) == ("now\n", "")
        other.communicate(b"\n")


def test_a_command_that_waits_starts_it_again_after_a_crash(own):
    run = own.popen("run", "--count", 2, "--throttle", 1, "sh", "-c", f"echo >>begun; {until_exists('go')}; echo done")
    own.written("begun")
    with open_unix(StateDir(own.state).api_socket) as connection:
        os.kill(peer_of(connection).pid, signal.SIGKILL)
    own.release("go")
    assert (run.communicate(timeout=PATIENCE_S)[0], run.returncode) == ("done\ndone\n", 0)


def test_a_command_that_waits_does_not_undo_a_down(own):
    run = own.popen("run", "sh", "-c", f"echo >>begun; {until_exists('go')}")
    own.written("begun")
    own("down")
    assert "still waiting" in run.stderr.readline() and not StateDir(own.state).is_claimed()
    own.release("go")
    own("jobs")
    run.communicate(timeout=PATIENCE_S)
    assert run.returncode == 0
