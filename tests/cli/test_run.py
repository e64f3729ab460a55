"""Running, watching and stopping a job from the command line."""

import signal
import sys

import pytest

from tests.support.live import eventually, is_alive, until_exists
from treadle.protocol.api import JobsQuery

# One child leaves the session, and one ignores SIGTERM.
TREE = """
setsid sh -c 'echo $$ >> pids; exec sleep 600' &
sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &
echo $$ >> pids; wait
"""


def test_output_that_has_gone_from_its_node_is_said_to_be_missing(cluster):
    job_id = cluster.ended(cluster.start("echo 12345")).id
    next(cluster.state.glob(f"agent/logs/{job_id}/*/stdout.0")).write_text("12")
    shown = cluster("logs", job_id, code=1)
    assert shown.stdout == "12" and "the last 4 bytes of stdout are no longer on n0" in shown.stderr


def test_run_keeps_the_streams_apart_and_exits_with_the_jobs_code(cluster):
    done = cluster("run", "--", "sh", "-c", "echo out; printf err >&2; exit 3", code=3)
    assert (done.stdout, done.stderr) == ("out\n", "err")


def test_arguments_and_bytes_pass_unchanged(cluster):
    run = cluster.popen("run", "printf", r"\377\0%s|%s|%s", "--name", "a 'b' $c", "", text=False)
    assert run.communicate() == (b"\xff\0--name|a 'b' $c|", b"")


def test_a_task_has_the_submitters_directory_and_environment_and_knows_who_it_is(cluster):
    cluster.env |= {"INHERITED": "two\nlines é", "TREADLE_FPGAS": "the submitter's", "TREADLE_JOB_ID": "too"}
    script = 'echo "$PWD|$INHERITED|$ADDED|$TREADLE_JOB_ID $TREADLE_TASK_INDEX $TREADLE_ATTEMPT $TREADLE_NODE"'
    script += "$TREADLE_FPGAS"
    job = cluster.submit(script, "--env", "ADDED=a=b")
    assert cluster("logs", "-f", job).stdout == f"{cluster.folder}|two\nlines é|a=b|{job} 0 1 n0\n"


def test_a_missing_program_is_named_once(cluster):
    assert cluster("run", "no-such", code=127).stderr == "treadle: cannot run 'no-such': no such program\n"
    assert "sh -c 'echo hi'" in cluster("run", "echo hi", code=127).stderr


def test_a_failure_is_explained_only_where_the_exit_code_does_not_say_it_all(cluster):
    assert "failed" not in cluster("run", "--retries", "1", "sh", "-c", "exit 3", code=3).stderr
    assert "2 of 2 tasks failed" in cluster("run", "-n", "2", "sh", "-c", "exit 3", code=3).stderr


def test_wait_and_status_tell_how_jobs_ended(cluster):
    good, bad = cluster.start("true"), cluster.submit("exit 7", "--name", "seven")
    cluster("wait", good)
    assert f"job {bad} failed: exited with code 7" in cluster("wait", good, bad, code=1).stderr
    status = cluster.json("status", bad)
    assert (status["name"], status["state"], status["exit_code"], status["why"]) == ("seven", "failed", 7, None)
    assert [event["text"].split()[0] for event in status["timeline"]] == ["submitted", "started", "exited", "failed"]
    cluster("wait", "--timeout", "0.1", cluster.start("sleep 600"), code=124)


def test_logs_follows_a_job_as_it_writes(cluster):
    job = cluster.start(f"echo first; {until_exists('go')}; echo second >&2")
    follower = cluster.popen("logs", "-f", job)
    assert follower.stdout.readline() == "first\n"
    cluster.release("go")
    assert follower.communicate() == ("second\n", "")
    assert "no task with the index 5" in cluster("logs", job, "--task", 5).stderr


def test_the_lines_of_several_tasks_never_mix(cluster):
    script = "printf $TREADLE_TASK_INDEX; sleep 0.3; printf $TREADLE_TASK_INDEX"
    assert sorted(cluster("run", "-n", 4, "sh", "-c", script).stdout.splitlines()) == ["00", "11", "22", "33"]


def test_a_log_over_its_limit_keeps_both_ends_and_says_what_is_missing(cluster):
    job = cluster.ended(cluster.start("seq 1000000"))
    shown = cluster("logs", job.id, code=1)
    assert shown.stdout.startswith("1\n2\n") and shown.stdout.endswith("\n1000000\n")
    assert len(shown.stdout) <= 1 << 20
    written = sum(len(f"{number}\n") for number in range(1, 1000001))
    assert f"{written - len(shown.stdout):,} bytes of stdout were dropped" in shown.stderr
    assert f"not whole: {written - len(shown.stdout):,} bytes" in cluster("status", job.id).stdout
    assert cluster("logs", job.id, "--only", "stderr").stdout == ""


@pytest.mark.slow
def test_cancel_ends_the_whole_tree(cluster):
    job = cluster.start(TREE)
    pids = cluster.written("pids", 3)
    cluster("cancel", job)
    assert not any(map(is_alive, pids))
    assert cluster.api.job(job).state == "cancelled"
    assert "had already ended" in cluster("cancel", job).stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["ctrl-c", "hangup"])
def test_a_signal_to_run_ends_the_whole_tree(cluster, number):
    run = cluster.popen("run", "sh", "-c", TREE, through=["env", f"--default-signal={number.name}"])
    pids = cluster.written("pids", 3)
    run.send_signal(number)
    run.communicate()
    assert run.returncode == 128 + number
    assert not any(map(is_alive, pids))


def test_run_cancels_its_job_when_its_reader_goes_away(cluster):
    run = cluster.popen("run", "sh", "-c", "while sleep 0.05; do echo more; done")
    run.stdout.readline()
    run.stdout.close()
    assert (run.wait(), run.stderr.read()) == (141, "")
    assert not list(cluster.api.jobs(JobsQuery()))


def test_a_memory_kill_shows_in_status(cluster):
    if "memory" not in cluster.api.nodes().nodes["n0"].enforced:
        pytest.skip("needs a memory cgroup")
    job = cluster.ended(cluster.start(f"{sys.executable} -c 'b\"x\" * (500 << 20)'", memory_mib=50))
    status = cluster.json("status", job.id)
    assert status["state"] == "failed" and "memory limit of 50 MiB" in status["message"]
    assert 40 <= status["usage"]["peak_memory_mib"] <= 51


def test_a_name_with_escape_codes_stays_text(cluster):
    name = "\x1b]0;x\x07[b]\n\u202e"
    job = cluster.start("sleep 600", name=name)
    eventually(lambda: cluster.api.job(job).running)
    for command in (["jobs"], ["status", job], ["queues", "root"]):
        assert r"\x1b]0;x\x07[b]\n\u202e" in cluster(*command).stdout
    assert cluster.json("jobs")["jobs"][job]["name"] == name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("submit --memory 5G true", ["5120 MiB", "4096 MiB"]),
        ("run --vcores 5 true", ["5 vcores", "4 vcores"]),
        ("submit --gang -n 5 true", ["5 vcores", "4 vcores"]),
        ("submit --gpus 1 true", ["1 gpu", "0 gpus"]),
        ("submit --memory lots true", ["--memory", "'lots'"]),
        ("submit --count 0 true", ["--count"]),
        ("submit --array 5-1 true", ["5-1"]),
        ("submit --constraint NOTIN,NOD,x true", ["column 7"]),
        ("submit --after 9999 true", ["no job 9999"]),
        ("submit --near 9999 true", ["no job 9999"]),
        ("submit --queue root true", ["parent queue"]),
        ("status " + "9" * 30, ["no job 999"]),
        ("queues nowhere", ["no queue root.nowhere"]),
        ("stauts 1", ["did you mean 'status'"]),
    ],
)
def test_a_refusal_names_its_cause(cluster, command, said):
    done = cluster(*command.split(), code=2)
    assert done.stdout == "" and all(part in done.stderr for part in said), done.stderr
    assert not list(cluster.api.jobs(JobsQuery()))
