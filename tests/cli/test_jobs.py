"""Arrays, dependencies, retries, limits and priorities, and what the cluster says about them."""

import csv
import json
import re
from datetime import datetime

import pytest

from tests.support.live import eventually, lines, until_exists
from tests.support.needs import TREADLE
from treadle.cli.main import MODULE_OF_COMMAND
from treadle.model.job_spec import JobSpec
from treadle.protocol.api import JobsQuery

pytestmark = pytest.mark.slow


def test_an_array_runs_each_index_once_within_its_throttle(cluster):
    job = cluster.submit(f"echo $TREADLE_TASK_INDEX >> ran; {until_exists('go')}", "--array", "1-9:2,20%2")
    assert sorted(cluster.written("ran", 2)) == ["1", "3"]
    report = cluster.api.job(job)
    assert (report.running, report.tasks.waiting, report.why.reason) == (2, 4, "throttle")
    cluster.release("go")
    assert cluster.ended(job).state == "succeeded"
    assert sorted(map(int, lines(cluster.folder / "ran"))) == [1, 3, 5, 7, 9, 20]


def test_a_failed_task_fails_its_job_and_the_other_tasks_still_run(cluster):
    done = cluster("run", "-n", 6, "sh", "-c", "echo ran; exit $((TREADLE_TASK_INDEX == 1 ? 9 : 0))", code=9)
    assert done.stdout == "ran\n" * 6 and "task 1: exited with code 9" in done.stderr
    job = cluster.ended(cluster.submit("false", "--array", "1-100%1", "--max-failures", 2))
    assert (job.state, job.tasks.failed) == ("failed", 2)


def test_a_job_runs_after_its_dependencies_and_fails_with_them(cluster):
    first = cluster.start(f"{until_exists('go')}; touch made")
    second = cluster.submit("test -e made", "--after", first)
    third = cluster.start("false", after=(second,))
    fourth = cluster.submit("touch wrongly", "--after", f"{first},{third}")
    assert cluster.api.job(second).why.reason == "dependency"
    cluster.release("go")
    assert cluster.ended(fourth).message == f"its dependency, job {third}, failed"
    assert cluster.ended(second).state == "succeeded"
    assert cluster.ended(cluster.start("touch wrongly", after=(third,))).state == "failed"
    assert not (cluster.folder / "wrongly").exists()


def test_tasks_are_paired_with_those_of_a_job_that_has_left_memory(cluster):
    first = cluster.ended(cluster.submit("test {n} != 1", "--grid", "n=0..2")).id
    second = cluster.submit("echo $TREADLE_TASK_INDEX >> ran", "-n", 3, "--depends", f"each_task:{first}")
    rescue = cluster.submit("true", "--depends", f"failure:{first}/1", "--comment", "a <note>", "--begin", "0.1s")
    assert (cluster.ended(second).state, sorted(lines(cluster.folder / "ran"))) == ("failed", ["0", "2"])
    assert cluster.ended(rescue).state == "succeeded" and "a <note>" in cluster("status", rescue).stdout
    again = cluster("rerun", first, second, "--failed").stdout.split()
    assert cluster.api.spec(again[1]).depends[0][0].job == again[0]


def test_a_task_that_requeues_itself_runs_again_and_one_that_is_cancelled_does_not(cluster):
    requeue = f"{TREADLE} requeue $TREADLE_JOB_ID --tasks $TREADLE_TASK_INDEX"
    script = f"trap '' TERM; echo $TREADLE_TASK_INDEX $TREADLE_ATTEMPT >> ran; test $TREADLE_ATTEMPT = 2 || {requeue}"
    job = cluster.submit(f"{script}; exit 0", "-n", 2, "--hold")
    cluster("cancel", job, "--tasks", 0)
    cluster("release", job)
    assert (cluster.ended(job).state, lines(cluster.folder / "ran")) == ("cancelled", ["1 1", "1 2"])
    assert [attempt.outcome.cause for attempt in cluster.api.attempts(job)] == ["requeued", "exited"]


def test_update_and_rerun_change_a_jobs_size(cluster):
    job = cluster.submit("echo $TREADLE_VCORES >> cores", "--hold")
    assert "--vcores: expected" in cluster("update", job, "--vcores", 0, code=2).stderr
    cluster("update", job, "--vcores", 2)
    cluster("release", job)
    cluster.ended(job)
    again = cluster.ended(cluster("rerun", job, "--memory", "100M").stdout.strip())
    assert (again.size, lines(cluster.folder / "cores")) == ({"memory_mib": 100, "vcores": 2}, ["2", "2"])


def test_a_task_is_retried_as_often_as_it_may_be(cluster):
    script = "echo try $TREADLE_ATTEMPT; test $TREADLE_ATTEMPT = 3"
    assert cluster("run", "--retries", 5, "sh", "-c", script).stdout == "try 1\ntry 2\ntry 3\n"
    job = cluster.ended(cluster.start(script, retries=1))
    assert job.state == "failed"
    assert [row.split()[:2] for row in cluster("status", job.id, "--tasks").stdout.splitlines()[1:]] == [
        ["0", "1"],
        ["0", "2"],
    ]


def test_a_task_is_stopped_at_its_time_limit(cluster):
    assert "time limit of 0.3s" in cluster("run", "--time", "0.3s", "sleep", 600, code=143).stderr


def test_a_job_that_misses_its_deadline_fails_with_the_reason_that_it_waited(cluster):
    cluster.start("sleep 600", vcores=4)
    done = cluster("run", "--start-within", "0.3s", "true", code=1)
    assert "did not start within 0.3s: no node has 1 GiB, 1 vcore free" in done.stderr


def test_higher_priority_starts_first(cluster):
    cluster.start(until_exists("go"), vcores=4)
    jobs = [cluster.submit(f"echo {n} >> order", "--vcores", 4, "--priority", n) for n in (0, -1, 5)]
    cluster.release("go")
    cluster("wait", *jobs)
    assert cluster.written("order") == ["5", "0", "-1"]


def test_why_and_a_dry_run_give_the_same_reason(cluster):
    assert "at once" in cluster("submit", "--dry-run", "true").stdout
    holder = cluster.start("sleep 600", vcores=4, time_limit_s=500)
    foreseen = json.loads(cluster("submit", "--dry-run", "--json", "true").stdout)["why"]
    assert len(list(cluster.api.jobs(JobsQuery()))) == 1
    job = cluster.start("true")
    why = cluster.json("why", job)
    assert why == foreseen
    assert (why["reason"], why["holders"][0]["job"], why["waiting_helps"]) == ("no_room", holder, True)
    assert why["estimated_start_s"] == pytest.approx(cluster.api.job(holder).started_s + 500, abs=20)
    assert f"job {holder} of" in cluster("why", job).stdout
    assert f"no_room: {why['message']}" in cluster("jobs").stdout


def test_a_label_set_at_run_time_starts_the_job_that_waits_for_it(cluster):
    job = cluster.submit("true", "--label", "disk=ssd")
    why = cluster.api.job(job).why
    assert (why.reason, why.waiting_helps) == ("label", False)
    cluster("label", "n0", "disk=ssd")
    assert cluster.ended(job).state == "succeeded"
    assert "disk=ssd" in cluster("nodes").stdout
    cluster("label", "n0", "--remove", "disk")
    assert cluster.json("nodes")["nodes"]["n0"]["labels"] == {}


def test_usage_adds_up_what_tasks_held(cluster):
    job = cluster.ended(cluster.start("sleep 0.5", queue="billed", vcores=2, memory_mib=512, count=2))
    held_s = sum(attempt.outcome.ended_at - attempt.started_at for attempt in cluster.api.attempts(job.id))
    rows = {row["queue"]: row for row in csv.DictReader(cluster("usage", "--csv").stdout.splitlines())}
    assert float(rows["root.billed"]["core_hours"]) == pytest.approx(2 * held_s / 3600, abs=1e-6)
    assert float(rows["root.billed"]["memory_gib_hours"]) == pytest.approx(held_s / 2 / 3600, abs=1e-6)
    assert cluster.json("usage", "--until", "2001-01-01") == {"usage": []}


def test_old_jobs_and_their_logs_are_forgotten_and_their_ids_are_not_reused(site):
    daemon = site.up("--config", site.write("settings.toml", "[manager]\nkeep_jobs = 2\n"))
    running, old = site.start("sleep 600"), site.start("echo old")
    logs = site.state / "agent/logs" / old
    eventually(logs.exists)
    eventually(lambda: not logs.exists())
    assert list(site.json("jobs", "--all")["jobs"]) == [running]
    assert f"no job {old}" in site("logs", old, code=2).stderr
    daemon.kill()
    daemon.start()
    assert int(site.start("true")) > int(old)


@pytest.mark.parametrize("nested", ["{0} run true", "{0} wait $({0} submit true)"])
def test_a_task_that_waits_for_a_job_whose_room_it_holds_is_a_deadlock(cluster, nested):
    parent = cluster.submit(nested.format(TREADLE), "--vcores", 4)
    [child] = eventually(
        lambda: [job for job in cluster.api.jobs(JobsQuery()) if job.why and not job.why.waiting_helps]
    )
    assert f"deadlock: what it needs is held by job {parent}" in cluster("why", child.id).stdout


def test_a_task_that_only_submits_a_job_is_worth_waiting_for(cluster):
    cluster.submit(f"{TREADLE} submit true > child; sleep 600", "--vcores", 4)
    [child] = cluster.written("child")
    assert cluster.api.job(child).why.waiting_helps


def test_a_dry_run_is_refused_and_warned_as_a_submission_is(cluster):
    assert "would run nothing" in cluster("submit", "--dry-run", "python", code=2).stderr
    assert "`treadle release ID`" in cluster("submit", "--dry-run", "--hold", "true").stdout
    answer = cluster.api.dry_run(JobSpec(["true"], env={"TREADLE_NODE": "x"}))
    assert "TREADLE_NODE: each task gets Treadle's own value" in answer.notice


def test_status_and_logs_name_the_file_that_has_the_output(cluster):
    one = cluster.ended(cluster.submit("echo one", "--grid", "lr=0.1", "--output", "out/{job}-{lr}-{attempt}.txt")).id
    file = cluster.folder / f"out/{one}-0.1-1.txt"
    assert lines(file) == ["one"]
    assert f"{file}\n" in cluster("status", one).stdout and f"{file}," in cluster("logs", one).stderr
    many = cluster.submit("true", "-n", 2, "--output", "{task}.txt")
    assert cluster.json("status", many)["output_file"] == f"{cluster.folder}/{{task}}.txt"
    assert f"{cluster.folder}/1.txt" in cluster("logs", many, "--task", 1).stderr


def test_jobs_are_listed_since_a_time_with_how_long_they_took(cluster):
    old, running = cluster.ended(cluster.start("true")), cluster.start("sleep 600")
    recent, held = cluster.ended(cluster.start("true")), cluster.start("true", hold=True, gpus=2, wait_for_nodes=True)
    between = datetime.fromtimestamp((old.finished_s + recent.finished_s) / 2).isoformat()
    assert list(cluster.json("jobs", "--since", between)["jobs"]) == [running, recent.id, held]
    assert old.id in cluster.json("jobs", "--since", "1h")["jobs"]
    headings, *rows = (re.split(" {2,}", line) for line in cluster("jobs").stdout.splitlines())
    shown = [(row[headings.index("GPUS")], row[headings.index("ELAPSED")][-1]) for row in rows]
    assert shown == [("-", "s"), ("2", "-")]


def test_the_help_lists_each_command_once_under_who_needs_it(cluster):
    shown = cluster("--help").stdout
    assert re.findall(r"^  ([a-z-]+)  ", shown.partition("Run jobs:")[2], re.MULTILINE) == list(MODULE_OF_COMMAND)
    assert shown.index("  submit ") < shown.index("(administrators):") < shown.index("  backup ")


def test_submit_says_when_a_dependency_has_failed_already(cluster):
    cluster.ended(failed := cluster.start("exit 1"))
    said = cluster("submit", "--after", failed, "--", "true").stderr
    assert f"has failed at once: its dependency, job {failed}, failed" in said
