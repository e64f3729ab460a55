"""Allocations and steps, across two real agents."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
from tests.support.live import PATIENCE_S, Site, eventually, is_alive, until_exists
from tests.support.needs import TREADLE
from treadle.model.job_spec import Step
from treadle.protocol.api import Signal

pytestmark = pytest.mark.slow
STEP = f"{TREADLE} step"


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("steps"))
    try:
        site.leader = site.manager()
        settings = site.write("agent.toml", '[agent.hardware]\ngpus = [{ model = "A100", count = 4 }]')
        site.agents = [site.agent(name, "--config", settings) for name in ("n0", "n1")]
        yield site
    finally:
        site.close()


@pytest.fixture
def lab(two_nodes, tmp_path):
    with two_nodes.visited_from(tmp_path) as site:
        yield site


def hold(lab, *options):
    job_id = lab.submit(f"touch ready; {until_exists('end')}", *options)
    eventually((lab.folder / "ready").exists)
    return job_id


def test_a_script_runs_once_and_its_steps_have_ranks_hosts_and_their_own_cards(lab):
    show = "echo $TREADLE_NODE $TREADLE_RANK/$TREADLE_RANKS $LOCAL_RANK $TREADLE_VCORES $TREADLE_GPUS $MASTER_PORT"
    script = f"echo $TREADLE_NODES $TREADLE_RANKS; {STEP} -l --gpus 1 -- sh -c '{show}' | sort"
    first, *ranks = lab(
        "run", "-N", 2, "--ranks", 4, "--vcores", 4, "--gpus", 2, "sh", "-c", script
    ).stdout.splitlines()
    assert first == "n0,n1 4"
    assert [" ".join(line.split()[:5]) for line in ranks] == [f"{n}: n{n // 2} {n}/4 {n % 2} 2" for n in range(4)]
    assert len({(line.split()[1], line.split()[5]) for line in ranks}) == 4
    assert len({line.split()[6] for line in ranks}) == 1


def test_input_reaches_every_rank_and_exit_codes_and_usage_are_kept(lab):
    job_id = hold(lab, "-N", 2)
    lines = "".join(f"{n}\n" for n in range(100_000))
    with lab.popen("step", "--job", job_id, "-l", "wc", "-l", stdin=subprocess.PIPE) as piped:
        assert sorted(piped.communicate(lines, PATIENCE_S)[0].splitlines()) == ["0: 100000", "1: 100000"]
    with lab.write("in", "a\n").open() as file:
        assert lab.popen("step", "--job", job_id, "-l", "--input", 1, "cat", stdin=file).communicate()[0] == "1: a\n"
    busy = "import os, time\nwhile time.process_time() < 0.2: pass\nexit(3 + int(os.environ['RANK']))"
    lab("step", "--job", job_id, "--keep-going", sys.executable, "-c", busy, code=4)
    lab.release("end")
    assert lab.ended(job_id).usage.cpu_s >= 0.4
    steps = lab.json("status", job_id, "--steps")["steps"]
    assert [(step["number"], step["exit_code"]) for step in steps] == [(0, 0), (1, 0), (2, 4)]
    assert steps[2]["nodes"] == {"n0": 1, "n1": 1} and steps[2]["usage"]["cpu_s"] >= 0.4
    assert not {step["id"] for step in steps} & lab.json("jobs", "--all")["jobs"].keys()


def test_a_step_and_its_output_outlive_the_manager_and_the_agents(lab, two_nodes):
    rank = f"echo before; echo $$ >> pids; {until_exists('go')}; echo after"
    job_id = lab.submit(f"{STEP} -l sh -c '{rank}' > out && {STEP} true", "-N", 2)
    lab.written("pids", 2)
    for daemon in (two_nodes.leader, *two_nodes.agents):
        daemon.kill()
    lab.release("go")
    for daemon in (two_nodes.leader, *two_nodes.agents):
        daemon.start()
    assert lab.ended(job_id).state == "succeeded" and len(lab.written("pids")) == 2
    assert sorted(lab.written("out")) == ["0: after", "0: before", "1: after", "1: before"]


def test_a_rank_whose_launch_is_lost_goes_again_alone_and_meets_the_others(lab, two_nodes):
    job_id, deaf = hold(lab, "-N", 2), two_nodes.agents[1]
    deaf.process.send_signal(signal.SIGSTOP)
    try:
        step = lab.start("echo $RANK/$WORLD_SIZE $MASTER_PORT >> ranks", step=Step(job_id), gang=True)
        [first] = lab.written("ranks")
    finally:
        deaf.kill()
        deaf.start()
    assert lab.ended(step).state == "succeeded"
    assert lab.written("ranks") == [first, first.replace("0/2", "1/2")]


def test_only_the_present_attempts_script_starts_steps(lab):
    script = f"{STEP} true && ! TREADLE_ATTEMPT=7 {STEP} true"
    assert "attempt 7 of job" in lab("run", "-N", 1, "sh", "-c", script).stderr


def test_a_cancel_gives_ranks_their_grace_and_leaves_nothing(lab):
    rank = 'trap "echo saved; exit" TERM; cat /proc/self/cgroup >> cgroups; echo $$ >> pids; sleep 600 & wait'
    job_id = lab.submit(f"{STEP} sh -c '{rank}' > out", "-N", 2)
    pids = lab.written("pids", 2)
    lab.api.cancel(job_id)
    assert lab.ended(job_id).state == "cancelled" and not any(map(is_alive, pids))
    assert lab.written("out") == ["saved", "saved"]
    for line in lab.written("cgroups"):
        _, controllers, path = line.split(":", 2)
        assert "/treadle-" not in path or not Path(f"/sys/fs/cgroup/{controllers}{path}").parent.exists()


def test_a_signal_reaches_each_rank_once_whoever_sends_it(lab):
    rank = f'trap "echo got >> got" USR1; echo $$ >> pids; {until_exists("go")}'
    job_id = lab.submit(f"trap : USR1; {STEP} sh -c '{rank}' & trap \"kill -USR1 $!\" USR2; wait; wait; wait", "-N", 2)
    lab.written("pids", 2)
    for count, (name, to) in enumerate([("USR1", "steps"), ("USR1", "all"), ("USR2", "first")], 1):
        lab.api.signal(job_id, Signal(name, to))
        lab.written("got", 2 * count)
    lab.release("go")
    assert lab.ended(job_id).state == "succeeded" and len(lab.written("got")) == 6


def test_ranks_are_warned_of_the_allocations_time_limit(lab):
    rank = 'trap "echo saved >> saved; exit" USR1; echo $$ >> pids; sleep 600 & wait'
    job_id = lab.submit(f"{STEP} sh -c '{rank}'", "-N", 2, "--time", "2h", "--signal", "steps:USR1@1h")
    lab.written("pids", 2)
    lab("update", job_id, "--time", "3601s")
    assert lab.written("saved", 2) == ["saved"] * 2


def test_ranks_share_their_nodes_memory_limit(lab):
    if "memory" not in lab.api.nodes().nodes["n0"].enforced:
        pytest.skip("needs a memory cgroup")
    job_id = hold(lab, "-N", 1, "--ranks", 2, "--memory", "200M")
    take = "import time; held = b'x' * (130 << 20); time.sleep({})"
    lab("step", "--job", job_id, "-n", 1, sys.executable, "-c", take.format(0))
    assert "memory limit" in lab("step", "--job", job_id, sys.executable, "-c", take.format(600), code=137).stderr
    assert lab.api.job(job_id).state == "running"


def test_ctrl_c_cancels_the_step_alone_and_python_starts_steps_too(lab):
    job_id = hold(lab, "--ranks", 6)
    with lab.popen("step", "--job", job_id, "sh", "-c", "echo $$ >> pids; exec sleep 600") as step:
        pids = lab.written("pids", 6)
        step.send_signal(signal.SIGTERM)
        assert step.wait(PATIENCE_S) == 143 and not any(map(is_alive, pids))
    client = treadle.Client(lab.state)
    step = client.step([sys.executable, "-c", "import os; print(os.environ['TREADLE_STEP'])"], job=job_id, ranks=2)
    assert step.wait(PATIENCE_S).state == "succeeded" and list(map(json.loads, step.logs().split())) == [1, 1]
    assert [each.state for each in client.job(job_id).steps()] == ["cancelled", "succeeded"]
