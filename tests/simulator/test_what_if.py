"""Workload logs, the summary by queue, and comparing two queue files."""

import gzip
import json
import subprocess

import pytest

from tests.support.needs import TREADLE, public_data
from treadle.model.errors import InputError
from treadle.simulator.simulation import set_up
from treadle.simulator.summary import Stretch, means
from treadle.simulator.swf import read_swf


def line(number, submit_s, run_s, processors, *, asked_s=-1, status=1, user=-1, queue=-1):
    return f"{number} {submit_s} -1 {run_s} {processors} -1 -1 -1 {asked_s} -1 {status} {user} -1 -1 {queue} -1 -1 -1\n"


LOG = "; MaxProcs: 4\n" + line(1, 0, 100, 2, queue=1) + line(2, 0, 100, 2, queue=1) + line(3, 50, 100, 4, queue=2)


def simulate(folder, *arguments, code=0):
    done = subprocess.run([TREADLE, "simulate", *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done


def test_a_log_is_replayed_under_two_queue_files(tmp_path):
    (tmp_path / "log.swf").write_text(LOG)
    (tmp_path / "one.toml").write_text("[queues.q1]\nmax_running_jobs = 1\n")
    result = json.loads(simulate(tmp_path, "log.swf", "--compare", "one.toml", "--json").stdout)

    assert [job["started_s"] for job in result["jobs"].values()] == [0, 0, 100]
    assert result["summary"]["root.q2"] == {
        "jobs": 1,
        "rejected": 0,
        "never_started": 0,
        "unfinished": 0,
        "failed": 0,
        "mean_wait_s": 50,
        "p95_wait_s": 50,
        "mean_time_to_finish_s": 150,
        "last_finish_s": 200,
        "mean_slowdown": 1.5,
        "utilisation": 0.5,
        "gpu_utilisation": None,
        "fpga_utilisation": None,
        "preempted": 0,
    }
    assert (result["summary"]["root"]["utilisation"], result["summary"]["root.q1"]["mean_wait_s"]) == (1, 0)
    assert result["compared"]["root"]["utilisation"] == pytest.approx(2 / 3)
    assert result["compared"]["root.q1"]["p95_wait_s"] == 100


def test_a_log_is_replayed_on_other_nodes(tmp_path):
    (tmp_path / "log.swf").write_text(LOG)
    for name, vcores, key in (("more", 4, "add"), ("small", 2, "nodes")):
        nodes = [{"name": name, "memory_mib": 4096, "vcores": vcores}]
        (tmp_path / f"{name}.json").write_text(json.dumps({key: nodes}))
    result = json.loads(simulate(tmp_path, "log.swf", "--compare-nodes", "more.json", "--json").stdout)
    assert [result[run]["root.q2"]["mean_wait_s"] for run in ("summary", "compared")] == [50, 0]
    assert result["compared"]["root"]["utilisation"] == pytest.approx(800 / (8 * 150))

    both = ("log.swf", "--nodes", "small.json", "--compare-nodes", "more.json")
    *_, before, after = simulate(tmp_path, *both, "--report", "out.html").stdout.splitlines()
    assert before.split()[:5] == ["root.q2", "small.json", "1", "0", "1"]
    assert after.split()[:7] == ["root.q2", "more.json", "(compared)", "1", "0", "0", "(-1)"]
    assert '<span class="change better">-1</span>' in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, "changes nothing"),
        ({"remove": ["machine0"]}, "no node machine0 to remove; did you mean 'machine-0'"),
        ({"add": [{"name": "machine", "memory_mib": 1, "vcores": 1}]}, "two nodes named machine-0"),
        ({"node": []}, "did you mean 'nodes'"),
    ],
)
def test_a_bad_change_of_nodes_is_refused(tmp_path, change, cause):
    (tmp_path / "log.swf").write_text(LOG)
    (tmp_path / "nodes.json").write_text(json.dumps(change))
    assert cause in simulate(tmp_path, "log.swf", "--compare-nodes", "nodes.json", code=2).stderr


def test_tasks_that_still_run_and_nodes_that_join_late_are_counted(tmp_path):
    size = {"memory_mib": 1024, "vcores": 1}
    nodes = [{"name": "a", **size}, {"name": "b", "join_s": 50, **size}]
    jobs = [{"id": "runs", **size}, {"id": "waits", "memory_mib": 4096, "vcores": 1}]
    (tmp_path / "s.json").write_text(json.dumps({"until_s": 100, "nodes": nodes, "jobs": jobs}))
    root = json.loads(simulate(tmp_path, "s.json", "--json").stdout)["summary"]["root"]
    assert (root["utilisation"], root["never_started"], root["mean_wait_s"]) == (pytest.approx(2 / 3), 1, 50)


def test_the_report_stands_alone_and_names_stay_text(tmp_path):
    (tmp_path / "<b>.swf").write_text(LOG)
    simulate(tmp_path, "<b>.swf", "--report", "out.html")
    page = (tmp_path / "out.html").read_text()
    assert (page.count("<svg"), page.count("<polygon")) == (2, 4)
    assert "&lt;b&gt;.swf" in page
    assert not any(outside in page for outside in ("src=", "href=", "url(", "<script"))
    assert "must end in .html" in simulate(tmp_path, "<b>.swf", "--report", "<b>.swf", code=2).stderr


def test_a_plot_shows_the_mean_of_each_slice():
    assert means([Stretch(5, 25, 2), Stretch(30, 40, 1)], 40, 4) == [1, 2, 1, 1]


def test_what_a_log_does_not_say(tmp_path):
    lines = line(1, 0, 90, 8, asked_s=60, user=7) + line(1, 0, 45, 8, status=2) + line(2, 0, -1, -1, status=5)
    (tmp_path / "log.swf").write_bytes(lines.replace("\n", "\r\n").encode("utf-8-sig"))
    scenario, warnings = read_swf(tmp_path / "log.swf")
    assert [(job.id, job.user, job.time_limit_s, job.queue) for job in scenario.jobs] == [("1", "u7", 90, None)]
    assert (scenario.nodes[0].vcores, len(warnings)) == (8, 2)


def test_a_logs_jobs_fare_alike_if_they_leave_memory_as_they_end(tmp_path):
    lines = [line(n, n * 37 % 200, 10 + n % 7 * 9, 1 + n % 4, asked_s=100, user=n % 3) for n in range(60)]
    (tmp_path / "log.swf").write_text("".join(lines))
    scenario, _ = read_swf(tmp_path / "log.swf")
    keeping, forgetting = set_up(scenario, tmp_path), set_up(scenario, tmp_path)
    forgetting.keeps_ended = False
    for simulation in (keeping, forgetting):
        simulation.run_until(None)
    kept, left = (simulation.course(simulation.result()) for simulation in (keeping, forgetting))
    assert (kept.jobs, kept.summary()) == (left.jobs, left.summary())
    assert keeping.kinds_of_jobs() == forgetting.kinds_of_jobs()
    assert (len(kept.jobs), len(forgetting.cluster.view.jobs)) == (60, 0)


def test_a_job_with_only_part_lines_runs_for_their_sum_or_is_counted_as_left_out(tmp_path):
    parts = line(4, 7, 30, 2, status=2) + line(4, -1, 15, 2, status=3) + line(5, -1, 9, 1, status=4)
    (tmp_path / "log.swf").write_text(LOG + line(3, 50, 100, 4, status=3) + parts)
    scenario, warnings = read_swf(tmp_path / "log.swf")
    assert [(job.id, job.submit_s, job.duration_s) for job in scenario.jobs[2:]] == [("3", 50, 100), ("4", 7, 45)]
    assert [(text.split(",")[0], text[-3:]) for text in warnings] == [
        ("jobs left out", ": 1"),
        ("jobs with lines only for their parts", ": 1"),
    ]


def test_a_log_may_be_packed_or_saved_by_windows(tmp_path):
    text = "; a note\u2028that goes on\n" + LOG
    forms = {"a.swf": LOG.encode(), "b.swf.gz": gzip.compress(text.encode()), "c.swf": text.encode("utf-16")}
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    assert len({simulate(tmp_path, name, "--json").stdout for name in forms}) == 1
    (tmp_path / "cut.swf.gz").write_bytes(forms["b.swf.gz"][:-9])
    assert "cannot unpack" in simulate(tmp_path, "cut.swf.gz", code=2).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3\n", "line 1: a job has 18 numbers"),
        ("; header\n" + line(1, "0,5", 1, 1), "line 2: '0,5' is not a number"),
        (line(1, 0, "nan", 1), "not finite"),
        (line(1, 0, 1e30, 1), "out of range"),
        (line(1, 0, 1, 1) * 2, "line 2: there is already a job 1"),
        ("; header\n", "has no job"),
    ],
)
def test_a_bad_log_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "log.swf").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_swf(tmp_path / "log.swf")


@pytest.mark.slow
def test_every_job_of_a_published_log_runs(tmp_path):
    result = json.loads(simulate(tmp_path, public_data("traces/swf/lublin_256.swf"), "--json").stdout)
    assert [job["state"] for job in result["jobs"].values()] == ["succeeded"] * 10_000
