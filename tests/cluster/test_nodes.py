"""Nodes that come, go and fall silent, and a manager that restarts."""

import pytest

from tests.support.clusters import ADMIN, cluster, node, preempting, queue
from treadle.cluster.jobs.node_backoff import BACKOFF_S
from treadle.manager.state.recording import record
from treadle.model.constraints import Namespace
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import Refused
from treadle.model.jobs import JobState
from treadle.store.batch import Batch


def tags_by_node(sim):
    return sim.cluster.view.tag_report(Namespace("all"), "").nodes


def test_a_job_waits_for_the_first_node_and_says_so():
    sim = cluster(0, refuse_oversized=True)
    sim.submit("job", master=2)
    sim.advance(60)
    assert sim.why("job").reason == "no_nodes"
    sim.join(node("n"))
    sim.advance()
    assert sim.job("job").started_s == 60


def test_a_silent_node_keeps_its_tasks_until_it_is_given_up():
    sim = cluster(2, 2, node_timeout_s=60)
    sim.submit("job", tags=("web",))
    sim.advance()
    sim.cluster.nodes.fell_silent("n0", sim.now)
    sim.submit("new")
    sim.advance(59)
    assert (sim.job("job").nodes, sim.job("new").nodes) == ({"n0": 1}, {"n1": 1})
    sim.advance(1)
    assert (sim.job("job").nodes, sim.job("job").preempted, tags_by_node(sim)) == ({"n1": 1}, 0, {"n1": {"web": 1}})


def test_a_node_that_returns_late_gets_nothing_until_its_old_task_is_gone():
    sim = cluster(1, 2)
    sim.submit("job")
    sim.advance()
    old = sim.launched[0].container
    sim.cluster.nodes.lose("n0", sim.now)
    sim.join(node("n1", 1))
    sim.submit("next")
    sim.advance()
    sim.cluster.nodes.connected(node("n0", 2), sim.now, containers=[old])
    effects = sim.cluster.step(sim.now)
    assert ([stop.container for stop in effects.stops], effects.launches) == ([old], [])
    sim.cluster.nodes.container_ended("n0", old, Outcome(Cause.EXITED, 0), sim.now)
    sim.advance()
    assert [(each.job, each.turn.number) for each in sim.launched] == [("job", 1), ("job", 2), ("next", 1)]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("gang", [False, True])
def test_a_node_that_returns_before_a_new_attempt_has_begun_keeps_its_results_and_its_tasks(gang, restarts):
    sim = cluster(1, 3)
    sim.submit("job", tasks=3, gang=gang)
    sim.advance()
    early, ended, running = (attempt.container for attempt in sim.launched)
    sim.cluster.nodes.container_ended("n0", early, Outcome(Cause.EXITED, 0), sim.now)
    sim.cluster.nodes.fell_silent("n0", sim.now)
    sim.advance(100)
    assert sim.job("job").running == 0
    if restarts:
        sim.restart()
    sim.cluster.nodes.connected(node("n0", 3), sim.now, containers=[ended, running])
    assert sim.cluster.step(sim.now).stops == []
    sim.cluster.nodes.container_ended("n0", ended, Outcome(Cause.EXITED, 0), sim.now)
    sim.advance()
    assert (sim.job("job").tasks.succeeded, sim.job("job").running) == (2, 1)
    sim.cluster.nodes.container_ended("n0", running, Outcome(Cause.EXITED, 0), sim.now)
    sim.advance()
    assert (sim.job("job").state, len(sim.launched)) == ("succeeded", 3)


def test_a_task_that_is_taken_back_is_charged_once_for_its_time():
    sim = cluster(1)
    sim.submit("1")
    sim.advance()
    container, batch = sim.launched[0].container, Batch()
    sim.cluster.nodes.lose("n0", 100)
    record(sim.cluster.step(100), {}, 100, batch)
    sim.cluster.nodes.connected(node("n0"), 200, containers=[container])
    sim.cluster.nodes.container_ended("n0", container, Outcome(Cause.EXITED, 0, took_s=150), 200)
    record(sim.cluster.step(200), {}, 200, batch)
    usage = next(rows for statement, rows in batch.rows.items() if "INTO usage" in statement)
    assert sum(seconds for *_, resource, seconds in usage if resource == "vcores") == 150


def test_a_tasks_length_does_not_depend_on_its_nodes_clock():
    sim = cluster(1)
    sim.submit("job")
    sim.advance()
    sim.cluster.nodes.container_ended(
        "n0", sim.launched[0].container, Outcome(Cause.EXITED, 0, ended_at=9e9, took_s=2), 50
    )
    assert sim.launched[0].outcome.ended_at == 2


def test_a_job_has_ended_when_its_last_task_did_however_late_the_news_comes():
    sim = cluster(1)
    sim.submit("job", tasks=2)
    sim.advance(40)
    for attempt, took_s in zip(sim.launched, (5, 2), strict=True):
        sim.cluster.nodes.container_ended("n0", attempt.container, Outcome(Cause.EXITED, 0, took_s=took_s), 40)
    assert (sim.job("job").state, sim.job("job").finished_s) == ("succeeded", 5)


def test_a_job_that_is_cancelled_between_its_tasks_ends_then():
    sim = cluster(1, slots=1)
    sim.submit("job", tasks=2, throttle=1)
    sim.advance(10)
    sim.cluster.jobs.change("job", ADMIN, sim.now, held=True)
    sim.end("job")
    sim.advance(30)
    sim.cancel("job")
    assert sim.job("job").finished_s == 40


def test_a_launch_that_never_arrived_is_made_again_as_the_same_attempt():
    sim = cluster(1)
    sim.submit("job")
    sim.advance()
    sim.cluster.nodes.connected(node("n0"), sim.now, containers=[])
    sim.advance()
    assert [attempt.turn.number for attempt in sim.launched] == [1, 1]


def test_a_second_agent_cannot_take_a_name_that_is_in_use():
    sim = cluster(1)
    with pytest.raises(Refused, match="another agent"):
        sim.cluster.nodes.connected(node("n0"), sim.now, agent_id="other")


def test_after_a_restart_a_running_task_keeps_its_gpu_and_its_tags():
    spec = node("n", gpus=2)
    sim = cluster([spec])
    sim.submit("old", gpus=1, tags=("db",))
    sim.advance()
    sim.restart()
    sim.submit("new", tasks=2, gpus=1)
    sim.advance(5)
    assert (sim.running(), tags_by_node(sim)) == ({"old": 1}, {"n": {"db": 1}})
    sim.join(spec)
    sim.advance()
    assert [(attempt.job, *attempt.assignment.gpus) for attempt in sim.launched] == [("old", "gpu-0"), ("new", "gpu-1")]


def test_after_a_restart_no_task_of_an_array_runs_twice():
    sim = cluster(1, 2)
    sim.submit("job", tasks=5, lasts_s=10)
    sim.advance(15)
    sim.restart()
    sim.join(node("n0", 2))
    sim.advance(100)
    assert [attempt.turn.task for attempt in sim.launched] == [0, 1, 2, 3, 4]
    assert len({attempt.container for attempt in sim.launched}) == 5
    assert sim.job("job").finished_s == 30


@pytest.mark.parametrize("leave", ["set_drained", "set_health"])
def test_nodes_out_of_service_give_no_share_for_a_queue_to_hide_behind(leave):
    sim = preempting(4, 8, [queue("a"), queue("b")])
    for name in ("n2", "n3"):
        getattr(sim.cluster.nodes, leave)(name, "disks")
    sim.submit("first", "a", 100)
    sim.advance(1)
    sim.submit("second", "b", 100)
    sim.advance(60)
    assert sim.running() == {"first": 8, "second": 8}


def test_a_drained_node_counts_for_what_it_runs_and_a_silent_one_whole():
    sim = cluster(2, 8)
    sim.submit("job", tasks=3)
    sim.advance()

    def shared():
        sim.advance()
        return sim.queue("root").fair_share["vcores"]

    sim.cluster.nodes.set_drained("n0", "disks")
    sim.cluster.nodes.fell_silent("n1", sim.now)
    assert shared() == 11
    sim.end("job", 2)
    assert shared() == 9
    sim.cluster.nodes.set_drained("n0", None)
    assert shared() == 16


def fail_launches(sim, *nodes):
    sim.advance()
    while attempts := [attempt for name in nodes for attempt in sim.cluster.view.attempts_on(name)]:
        for attempt in attempts:
            sim.end_container(attempt.container, Cause.LAUNCH_FAILED, message="no such directory")
        sim.advance()


def test_a_node_that_cannot_start_a_job_does_not_eat_its_tasks():
    sim = cluster(2, 8)
    sim.submit("job", tasks=100, retries=1)
    fail_launches(sim, "n0")
    assert (len(sim.launched), sim.run("job").progress.failed) == (16, 0)
    sim.advance(BACKOFF_S)
    assert sim.running() == {"job": 16}


def test_a_job_that_no_node_can_start_fails_without_waiting():
    sim = cluster(3, 8)
    sim.submit("job", retries=4, retry_delay_s=0)
    fail_launches(sim, "n0", "n1", "n2")
    assert [attempt.node for attempt in sim.launched] == ["n0", "n1", "n2", "n2", "n2"]
    assert sim.job("job").state is JobState.FAILED
    sim.advance(BACKOFF_S)


def test_a_node_that_returns_hears_of_a_time_limit_that_was_changed_back():
    sim = cluster(1, 8)
    run = sim.submit("job", time_limit_s=7200)
    sim.advance()
    sim.cluster.jobs.change(run.id, ADMIN, sim.now, time_limit_s=600)
    sim.cluster.nodes.fell_silent("n0", sim.now)
    sim.cluster.jobs.change(run.id, ADMIN, sim.now, time_limit_s=7200)
    sim.advance()
    sim.join(node("n0"))
    assert sim.cluster.step(sim.now).retimed == sim.launched
