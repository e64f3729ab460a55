"""Idle GPUs, and the size that is suggested for a job's next run."""

import pytest

from tests.support.clusters import cluster, node, queue
from treadle.model.containers import Cause, Outcome, Usage
from treadle.model.hardware import IdleGpus, Idleness

LIMITED = [queue("gpu", max_gpu_idle_s=600), queue("gpu.short"), queue("gpu.notebooks", max_gpu_idle_s=0)]


def with_gpus():
    return cluster([node("a", gpus=1), node("b", gpus=1)], queues=LIMITED)


def idle(sim, nodes, seconds, *, after_s=0, is_certain=True):
    """Those nodes report every minute, of a spell that is `after_s` old. Returns the notices."""
    notices = []
    for idle_s in range(after_s + 60, after_s + seconds + 1, 60):
        sim.advance(60)
        for name in nodes:
            holders = [attempt.container for attempt in sim.cluster.view.attempts_on(name)]
            found = IdleGpus(
                {"gpu-0": idle_s}, dict.fromkeys(holders, Idleness(idle_s, idle_s if is_certain else None))
            )
            sim.cluster.idle_gpus.report(name, found, sim.now, notice_after_s=1800)
        notices += sim.jobs.effects.idle_notices
    return [(notice.job, notice.stop_in_s) for notice in notices]


def test_an_idle_job_is_warned_once_across_a_restart_and_fails_though_it_then_exits_with_0():
    sim = with_gpus()
    sim.submit("job", "gpu.short", gpus=1, on_nodes=("a",))
    assert idle(sim, "a", 360) == [("job", 300)]
    assert sim.job("job").timeline[-1].kind == "idle"
    assert sim.job("job").efficiency.idle_gpu_s == sim.cluster.view.node_report("a").gpu_idle_s["gpu-0"] == 360
    sim.restart_and_rejoin()
    assert idle(sim, "a", 180, after_s=360) == [] and not sim.stops
    idle(sim, "a", 60, after_s=540)
    sim.end("job", exit_code=0)
    job = sim.job("job")
    assert (job.state, job.exit_code) == ("failed", None)
    assert job.message == "stopped: its GPUs have been idle for 10m, and `max_gpu_idle` of root.gpu.short is 10m"
    assert sim.cluster.view.gpu_idle_times() == []


def test_a_job_that_was_long_idle_before_anyone_knew_still_gets_its_warning_in_time():
    sim = with_gpus()
    sim.submit("job", "gpu.short", gpus=1, on_nodes=("a",))
    sim.advance(9000)
    assert idle(sim, "a", 300, after_s=6000) == [("job", 300)]
    sim.advance(1000)
    assert not sim.stops
    assert idle(sim, "a", 540) == [("job", 300)] and not sim.stops


@pytest.mark.parametrize(("path", "is_certain"), [("gpu.notebooks", True), ("default", True), ("gpu.short", False)])
def test_with_no_limit_or_no_certainty_a_job_is_only_reported(path, is_certain):
    sim = with_gpus()
    sim.submit("job", path, gpus=1, on_nodes=("a",))
    assert idle(sim, "a", 7200, is_certain=is_certain) == [("job", None)]
    assert sim.running() == {"job": 1}


@pytest.mark.parametrize("shape", [{"tasks": 2, "gang": True}, {"nodes": 2}, {"tasks": 2, "master": 1}])
def test_work_on_several_nodes_is_stopped_only_once_all_its_cards_are_idle(shape):
    sim = with_gpus()
    sim.submit("job", "gpu.short", gpus=1, **shape)
    sim.advance(5)
    assert idle(sim, "a", 1200) == [] and not sim.stops
    assert idle(sim, "ab", 720) == [("job", 300)]
    sim.advance(1)
    assert sim.job("job").state == "failed" and "idle" in sim.job("job").message


def test_what_a_silent_node_last_said_stops_nothing():
    sim = cluster([node("a", gpus=1), node("b", gpus=1)], queues=LIMITED, node_timeout_s=9000)
    sim.submit("job", "gpu.short", tasks=2, gang=True, gpus=1)
    sim.advance(1000)
    assert idle(sim, "ab", 60, after_s=900) == [("job", 300)]
    sim.cluster.nodes.fell_silent("b", sim.now)
    idle(sim, "a", 1200, after_s=960)
    assert not sim.stops


def test_an_arrays_tasks_are_stopped_one_by_one():
    sim = with_gpus()
    sim.submit("job", "gpu.short", tasks=2, gpus=1)
    idle(sim, "a", 720)
    assert ([stop.node for stop in sim.stops], sim.running()) == (["a"], {"job": 1})


def ran(*, cpu_s=100, peak_mib=1000, exit_code=0, is_exact=True, **options):
    """A job of 8 cores and 8 GiB, whose tasks took 100 s."""
    sim = cluster([node("a", 16, gpus=1), node("b", 16)])
    sim.submit("job", slots=8, **options)
    sim.advance(100)
    outcome = Outcome(Cause.EXITED, exit_code, took_s=100, usage=Usage(cpu_s, 0, peak_mib), is_peak_exact=is_exact)
    for attempt in sim.run("job").attempts():
        sim.cluster.nodes.container_ended(attempt.node, attempt.container, outcome, sim.now)
    return sim.job("job").efficiency


@pytest.mark.parametrize(
    ("how", "suggested"),
    [
        ({}, {"vcores": 2, "memory_mib": 1536}),
        ({"nodes": 1}, {"vcores": 2, "memory_mib": 1536}),
        ({"cpu_s": 700, "peak_mib": 8000}, {}),
        ({"exit_code": 1}, {}),
        ({"is_exact": False}, {"vcores": 2}),
        ({"is_exact": False, "memory_mib": None}, {}),
        ({"peak_mib": 9000, "memory_mib": None}, {"vcores": 2, "memory_mib": 11520}),
        ({"time_limit_s": 150}, {"vcores": 5, "memory_mib": 1536}),
        ({"time_limit_s": 110}, {"memory_mib": 1536}),
        ({"gpus": 1}, {"memory_mib": 1536}),
        ({"nodes": 2}, {}),
        ({"exclusive": True}, {}),
    ],
)
def test_a_size_is_suggested_only_where_it_is_safe(how, suggested):
    assert ran(**how).suggested == suggested


def test_efficiency_is_of_all_that_was_held():
    assert (ran().cpu, ran(nodes=2).cpu, ran(exclusive=True).cpu) == (0.125, 0.125, 0.0625)
    assert (ran(peak_mib=2048).memory, ran(gpus=1).gpu) == (0.25, None)
