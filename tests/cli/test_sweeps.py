"""Sweeps, job files, and changing one's mind."""

import sys

import pytest

from tests.support.live import eventually, lines, until_exists

pytestmark = pytest.mark.slow

NAMES = ["plain.txt", "two words.txt", 'it\'s "quoted".txt', "café ü.txt", "$(touch ran).txt", "-n"]


def test_a_script_given_as_a_job_file_and_a_mistyped_queue_are_named(cluster):
    script = cluster.write("train.sh", "#!/bin/sh\necho hi\n")
    assert f"to run it, end with: -- {script}" in cluster("submit", "-f", "train.sh", code=2).stderr
    assert "there is no queue root.nowhere" in cluster("jobs", "-q", "nowhere").stderr


def test_a_sweep_over_awkward_file_names_from_a_list_saved_on_windows(site):
    site.up()
    for name in NAMES:
        site.write(name, f"in {name}\n")
    (site.folder / "list").write_bytes("\r\n".join(NAMES).encode("utf-8-sig"))

    direct = site("run", "--each", "list", "--", "cat", "--", "{}").stdout
    site("run", "--each", "list", "--output", "out/{job}/{}.log", "--", "sh", "-c", "cat <{}; printf '%s\\n' {} >&2")

    assert sorted(direct.splitlines()) == sorted(f"in {name}" for name in NAMES)
    assert {name: lines(site.folder / f"out/2/{name}.log") for name in NAMES} == {
        name: [f"in {name}", name] for name in NAMES
    }
    assert not (site.folder / "ran").exists()


def test_only_the_failed_tasks_of_a_grid_run_again_with_their_values_after_a_restart(site):
    daemon = site.up()
    script = "echo {lr}/{seed} >>ran; [ {seed} != 2 ] || [ -e mended ]"
    report = "echo $TREADLE_ENDED_JOB $TREADLE_ENDED_STATE >>ends"
    first = site.submit(script, "--grid", "lr=0.1,0.01", "--grid", "seed=1..3", "--on-end", report, "--hold")
    daemon.kill()
    daemon.start()
    site("release", first)
    assert (site.ended(first).tasks.failed, site.written("ends")) == (2, [f"{first} failed"])

    (site.folder / "ran").rename(site.folder / "mended")
    second = site("rerun", first, "--failed").stdout.strip()

    assert (site.ended(second).state, sorted(lines(site.folder / "ran"))) == ("succeeded", ["0.01/2", "0.1/2"])
    assert site.written("ends", 2)[1] == f"{second} succeeded"
    assert "every task" in site("rerun", second, "--failed", code=2).stderr


def test_a_million_tasks_are_one_row_and_stop_at_their_most_failures(site):
    site.up()
    listing = site.popen("submit", "--each", "-", "--max-failures", 2, "--throttle", 1, "--", "false", stdin=-1)
    job_id = listing.communicate("".join(f"data/file-{n}.csv\n" for n in range(1_000_000)))[0].strip()

    job = site.ended(job_id)
    assert (job.state, job.tasks.total, job.tasks.failed) == ("failed", 1_000_000, 2)
    assert len(site("jobs", "--all").stdout.splitlines()) == 2


def test_a_job_file_says_what_the_options_do_and_options_go_over_it(site):
    site.up()
    text = """command = "echo {n} $A $B"
        name = "filed"
        memory = "100M"
        time = "1m"
        grid.n = [1, 2]
        env = { A = "a", B = "b" }
    """
    site.write("job.toml", text)

    assert sorted(site("run", "-f", "job.toml", "--env", "B=typed", "--time", "2m").stdout.splitlines()) == [
        "1 a typed",
        "2 a typed",
    ]
    job = site.json("status", "--name", "fil*")
    assert (job["size"]["memory_mib"], job["time_limit_s"]) == (100, 120)
    for mistake, said in [
        ("memroy = 1", "line 7: memroy: unknown key; did you mean 'memory'"),
        ('retries = "x"', "line 7"),
    ]:
        assert said in site("run", "-f", site.write("bad.toml", text + mistake), code=2).stderr


def test_a_held_queue_takes_jobs_and_starts_none_until_it_is_released(site):
    daemon = site.up("--queues", site.write("queues.toml", "[queues.a.x]\n[queues.b]\n"))
    site("queue", "hold", "a")
    held, free = site.start("true", queue="a.x"), site.start("true", queue="b")
    site.ended(free)
    daemon.kill()
    daemon.start()

    assert site.json("why", held)["message"].startswith("the queue root.a is held")
    assert "but the queue root.a is held" in site("release", held).stderr
    assert site.json("queues")["queues"]["root.a"]["fair_share"]["vcores"] == 0
    site("queue", "release", "a")
    assert site.ended(held).state == "succeeded"


def test_a_throttle_a_hold_and_a_priority_change_while_jobs_run(site):
    site.up(vcores=3)
    wide = site.start(until_exists("go"), count=9, throttle=1, name="wide")
    site("update", wide, "--throttle", 2)
    assert site.api.job(wide).running == 2
    site("hold", "--name", "wide")
    site("update", wide, "--throttle", 0)
    assert (site.api.job(wide).running, site.api.job(wide).why.reason) == (2, "held")

    early, late = (site.start(f"echo {name} >>order", vcores=3) for name in ("early", "late"))
    site("update", late, "--priority", 1)
    site.release("go")

    site.ended(early)
    assert lines(site.folder / "order") == ["late", "early"]
    site("cancel", "--state", "running", "--queue", "root")
    assert eventually(lambda: site.api.job(wide).state) == "cancelled"
    assert "--user" in site("cancel", code=2).stderr


def test_top_shows_use_queues_and_jobs(site):
    site.up()
    site.start(until_exists("go"), name="busy\x1b[2J")
    shown = site("top").stdout
    assert ("25% of 4 vcores" in shown, "busy\\x1b" in shown, "\x1b" in shown) == (True, True, False)


def test_slips_that_would_pass_in_silence_are_pointed_out(site):
    site.up("--queues", site.write("queues.toml", "[queues.vision]"))
    done = site("submit", "--hold", "--queue", "visoin", "--grid", "lr=1,2", "--", "echo", "{lrr}", "{print}")
    assert [line.rpartition("; ")[2] for line in done.stderr.splitlines()] == [
        "did you mean 'lr'?",
        "did you mean 'vision'?",
    ]
    assert "did you mean 'root.vision'" in site("move", 1, "visionn", code=2).stderr
    assert site("submit", "--hold", "--queue", "vision", "--grid", "lr=1,2", "--", "echo", "{lr}").stderr == ""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--grid", "lr=0.1", "--grid", "lr=0.01"], "--grid names lr twice"),
        ([f"--tag=t{number}" for number in range(65)], "--tag: at most 64 may be given"),
        (["--tag", "a b"], "--tag: a tag is 1 to 255 characters"),
    ],
)
def test_a_refused_option_is_named_with_its_cause(site, options, cause):
    site.up()
    assert cause in site("submit", *options, "--", "true", code=2).stderr


def test_a_rerun_and_an_output_file_leave_the_environment_as_it_was(site):
    site.up()
    show = "from os import environ as e; print(e['a.b'], e['TREADLE_TASK_COUNT']); exit(int(e['TREADLE_TASK_INDEX']))"
    site("run", "--count", 2, "--env", "a.b=c", "--output", "out{job}", "--", sys.executable, "-c", show, code=1)
    site.ended(site("rerun", 1, "--failed").stdout.strip())
    assert lines(site.folder / "out2") == ["c 2"]
    assert "cannot write the output to '.'" in site("run", "--output", ".", "--", "true", code=126).stderr


def test_values_are_filled_into_the_variables_that_are_given_and_not_into_inherited_ones(cluster):
    cluster.env["INHERITED"] = "{lr}"
    done = cluster("run", "--grid", "lr=1,$(2)", "--env", "LR=at {lr}", "--", "sh", "-c", 'echo "$LR $INHERITED"')
    del cluster.env["INHERITED"]
    assert (sorted(done.stdout.splitlines()), done.stderr) == (["at $(2) {lr}", "at 1 {lr}"], "")
