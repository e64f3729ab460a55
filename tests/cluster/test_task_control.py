"""Cancelling some tasks, requeueing, resizing, and the time between retries."""

from itertools import chain

import pytest

from tests.support.clusters import ADMIN, cluster, fill, size
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import InputError
from treadle.model.waiting_tasks import MAX_DELAYED


def turns(sim):
    return [(attempt.turn.task, attempt.turn.number) for attempt in sim.launched]


def test_cancelled_tasks_never_run_and_the_rest_go_on():
    sim = cluster(1, 2)
    fill(sim, "job", array="10-15")
    assert sim.cluster.jobs.cancel_tasks("job", "10,13-14,99", "bob", sim.now)
    assert not sim.cluster.jobs.cancel_tasks("job", "10,13", "bob", sim.now)
    sim.restart()
    sim.end("job")  # It exits 0 before the order to stop arrives.
    sim.restart_and_rejoin()
    for _ in range(3):
        sim.end("job")
        sim.advance()
    job, run = sim.job("job"), sim.run("job")
    assert turns(sim) == [(10, 1), (11, 1), (12, 1), (15, 1)]
    assert (job.state, job.message, job.exit_code) == ("cancelled", "3 of 6 tasks cancelled by bob", None)
    assert (job.tasks.succeeded, job.tasks.cancelled, job.tasks.waiting) == (3, 3, 0)
    [record] = run.progress.cancellations
    assert (record.by, list(chain(*run.array.indexes_of(record.tasks)))) == ("bob", [10, 13, 14])


def test_a_cancelled_task_is_not_retried_nor_taken_back():
    sim = cluster(1, 2)
    fill(sim, "job", tasks=3, throttle=2, retries=1, retry_delay_s=60)
    sim.end("job", exit_code=1)
    [lost], spec = sim.run("job").running, sim.cluster.view.node("n0").record.spec
    sim.cluster.nodes.lose("n0", sim.now)
    sim.cluster.jobs.cancel_tasks("job", "0-1", "ann", sim.now)
    sim.cluster.nodes.connected(spec, sim.now, containers=[lost])
    assert not sim.running()
    sim.cluster.nodes.container_ended("n0", lost, Outcome(Cause.LOST), sim.now)
    sim.advance(100)
    assert [attempt.turn.task for attempt in sim.run("job").attempts()] == [2]


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_requeued_task_runs_again_however_it_ends(gang, exit_code):
    sim = cluster()
    fill(sim, "job", tasks=2, gang=gang)
    sim.cluster.jobs.requeue("job", ADMIN, sim.now)
    sim.restart()
    sim.end("job", 2, exit_code)
    sim.restart_and_rejoin()
    assert sorted(turns(sim)) == [(0, 1), (0, 2), (1, 1), (1, 2)]
    assert {attempt.turn.failures for attempt in sim.launched} == {0}
    sim.end("job", 2)
    assert sim.job("job").state == "succeeded"


def test_a_requeue_may_name_tasks_and_hold_the_job():
    sim = cluster()
    fill(sim, "job", tasks=2)
    sim.cluster.jobs.requeue("job", ADMIN, sim.now, "1", hold=True)
    sim.advance(1)
    assert (sim.running(), sim.why("job").reason, sim.launched[1].outcome.cause) == ({"job": 1}, "held", "requeued")
    sim.cluster.jobs.change("job", ADMIN, sim.now, held=False)
    sim.advance()
    assert turns(sim) == [(0, 1), (1, 1), (1, 2)]


@pytest.mark.parametrize(
    ("options", "tasks", "problem"),
    [
        ({"no_requeue": True}, None, "--no-requeue"),
        ({"hold": True}, None, "nothing to requeue"),
        ({"lasts_s": 0}, None, "has ended"),
        ({"gang": True}, "1", "is a gang"),
        ({}, "2", "has no task 2"),
        ({"master": 1}, None, "YARN application"),
    ],
)
def test_a_requeue_that_cannot_be_is_refused(options, tasks, problem):
    sim = cluster()
    fill(sim, "job", tasks=2, **options)
    with pytest.raises(InputError, match=problem):
        sim.cluster.jobs.requeue("job", ADMIN, sim.now, tasks)


@pytest.mark.parametrize("gang", [False, True])
def test_a_job_that_may_not_be_requeued_fails_with_its_node(gang):
    sim = cluster()
    fill(sim, "job", tasks=2, gang=gang, no_requeue=True)
    sim.cluster.nodes.lose("n0", sim.now)
    assert sim.job("job").state == "failed"


@pytest.mark.parametrize(
    ("causes", "state"),
    [
        ((Cause.NEVER_STARTED, Cause.NEVER_STARTED), "running"),
        ((Cause.NEVER_STARTED, Cause.CANCELLED), "failed"),
        ((Cause.NEVER_STARTED, Cause.EXITED), "failed"),
        ((Cause.EXITED, Cause.NEVER_STARTED), "failed"),
    ],
)
def test_a_gang_that_may_not_be_requeued_starts_again_only_if_none_of_it_ran(causes, state):
    sim = cluster()
    fill(sim, "job", tasks=2, gang=True, no_requeue=True)
    for cause in causes:
        sim.end("job", cause=cause)
    sim.advance()
    assert (sim.job("job").state, sim.job("job").exit_code) == (state, None)


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize(
    ("delay_s", "starts"),
    [
        (None, [0, 0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 811]),
        (100, [0, 100, 300, 600, 900]),
        (450, [0, 450, 900]),
    ],
)
def test_retries_are_spaced_out_across_restarts(gang, delay_s, starts):
    sim = cluster()
    sim.submit("job", tasks=1 + gang, gang=gang, retries=300, retry_delay_s=delay_s)
    while sim.now < 1000:
        sim.restart_and_rejoin()
        sim.end("job", 2, exit_code=1)
        if (why := sim.why("job")).reason == "retry":
            assert sim.job("job").state == "waiting"
            sim.advance(why.estimated_start_s - sim.now)
    assert [attempt.started_at for attempt in sim.launched if not attempt.turn.task][: len(starts)] == starts


@pytest.mark.parametrize("cause", [Cause.PREEMPTED, Cause.LOST])
def test_an_interrupted_task_runs_again_at_once(cause):
    sim = cluster()
    fill(sim, "job", retries=5, retry_delay_s=60)
    sim.end("job", cause=cause)
    sim.advance()
    assert sim.running() == {"job": 1}


def test_an_array_whose_tasks_all_fail_does_not_pile_up_retries():
    sim = cluster(1, 500)
    sim.submit("job", tasks=1_000_000, retries=1, retry_delay_s=60)
    for _ in range(4):
        sim.advance()
        sim.end("job", 500, exit_code=1)
    assert len(sim.launched) == MAX_DELAYED and "no new task begins" in sim.why("job").message


def test_a_new_size_is_for_the_tasks_that_start_afterwards():
    sim = cluster(1, 6)
    fill(sim, "job", tasks=4, throttle=1, time_limit_s=100)
    for slots in (3, 2):
        sim.cluster.jobs.change("job", ADMIN, sim.now, throttle=5 - slots, **size(slots))
        sim.advance()
        sim.restart_and_rejoin()
    sim.cluster.jobs.change("job", ADMIN, sim.now, time_limit_s=50)
    run = sim.run("job")
    assert [run.size_of(attempt) for attempt in run.attempts()] == [size(1), size(3), size(2)]
    assert {container.ends_by for container in run.job.containers.values()} == {50}
    assert (sim.job("job").allocated, sim.job("job").size) == (size(6), size(2))
    sim.end("job")
    sim.advance()
    assert sim.why("job").requested == size(2)
    sim.cluster.jobs.change("job", ADMIN, sim.now, **size(1))
    sim.advance()
    assert sim.job("job").allocated == size(6)


@pytest.mark.parametrize("options", [{"tasks": 2, "gang": True}, {"nodes": 2}, {"ranks": 1}])
def test_a_gang_or_an_allocation_is_resized_only_while_it_waits(options):
    sim = cluster(2, 4)
    fill(sim, "job", **options)
    with pytest.raises(InputError, match="requeue --hold"):
        sim.cluster.jobs.change("job", ADMIN, sim.now, **size(3))
    sim.cluster.jobs.requeue("job", ADMIN, sim.now, hold=True)
    sim.advance()
    sim.cluster.jobs.change("job", ADMIN, sim.now, held=False, **size(3))
    sim.advance()
    sim.restart_and_rejoin()
    assert sim.job("job").allocated == size(3 if "ranks" in options else 6)


@pytest.mark.parametrize(("sizes", "problem"), [({"vcores": 9}, "largest node"), ({"gpus": 1.5}, "whole cards")])
def test_a_size_that_a_new_job_could_not_have_changes_nothing(sizes, problem):
    sim = cluster(refuse_oversized=True)
    sim.submit("job")
    with pytest.raises(InputError, match=problem):
        sim.cluster.jobs.change("job", ADMIN, sim.now, priority=5, **sizes)
    assert (sim.job("job").size, sim.job("job").priority) == (size(1), 0)
