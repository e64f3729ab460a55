"""The life of a job: arrays, retries, dependencies, deadlines and moves."""

import pytest

from tests.support.clusters import ADMIN, bound, cluster, queue, size
from treadle.model.errors import NotFound, Refused
from treadle.model.reports import ContainerCounts, JobCounts


def turns(sim):
    return [(attempt.turn.task, attempt.turn.number) for attempt in sim.launched]


def test_an_array_runs_its_own_indexes_under_its_throttle():
    sim = cluster()
    sim.submit("job", array="1-7:2,20%2", lasts_s=10)
    sim.advance()
    assert (sim.running(), sim.why("job").reason) == ({"job": 2}, "throttle")
    sim.advance(100)
    assert ([task for task, _ in turns(sim)], sim.job("job").finished_s) == ([1, 3, 5, 7, 20], 30)


def test_a_failed_task_runs_again_until_its_retries_are_used():
    sim = cluster()
    sim.submit("job", retries=2)
    for _ in range(3):
        sim.advance(1)
        sim.end("job", exit_code=7)
    sim.advance()
    assert (turns(sim), sim.job("job").state, sim.job("job").exit_code) == ([(0, 1), (0, 2), (0, 3)], "failed", 7)


@pytest.mark.parametrize(("max_failures", "finished_s", "succeeded"), [(None, 10, 2), (1, 0, 0)])
def test_the_other_tasks_go_on_after_a_failure_unless_told_to_stop(max_failures, finished_s, succeeded):
    sim = cluster()
    sim.submit("job", tasks=3, lasts_s=10, max_failures=max_failures)
    sim.advance()
    sim.end("job", exit_code=1)
    sim.advance(10)
    job = sim.job("job")
    assert (job.state, job.finished_s, job.tasks.succeeded) == ("failed", finished_s, succeeded)


def test_a_gang_with_a_retry_starts_again_whole():
    sim = cluster()
    sim.submit("job", tasks=2, gang=True, retries=1)
    sim.advance()
    sim.end("job", exit_code=1)
    sim.advance()
    assert turns(sim) == [(0, 1), (1, 1), (0, 2), (1, 2)]
    sim.end("job", exit_code=1)
    sim.advance()
    assert (sim.job("job").state, sim.running()) == ("failed", {})


def test_a_job_starts_when_all_that_it_runs_after_have_succeeded():
    sim = cluster(queues=[queue("a", max_running_jobs=2)])
    sim.submit("quick", "a", lasts_s=10)
    sim.submit("slow", "a", lasts_s=30)
    sim.submit("last", "a", after=("quick", "slow"))
    sim.advance(20)
    assert (sim.why("last").reason, sim.why("last").message) == ("dependency", "it runs after job slow")
    assert sim.queue("a").running_jobs == 1
    sim.advance(10)
    assert sim.job("last").started_s == 30


def test_a_long_chain_fails_with_its_first_job():
    sim = cluster()
    sim.submit("j0")
    for number in range(1, 1500):
        sim.submit(f"j{number}", after=(f"j{number - 1}",))
    sim.cancel("j0")
    assert sim.job("j1").message == "its dependency, job j0, was cancelled"
    assert (sim.job("j1499").state, sim.job("j1499").message) == ("failed", "its dependency, job j1498, failed")


def test_a_dependency_must_exist():
    with pytest.raises(NotFound, match="no job ghost"):
        cluster().submit("job", after=("ghost",))


def test_a_job_fails_at_its_deadline_with_its_reason_and_never_starts():
    sim = cluster(1, 4)
    sim.submit("busy", tasks=4, lasts_s=600, priority=1)
    sim.submit("job", start_within_s=180)
    sim.advance(1000)
    job = sim.job("job")
    assert (job.state, job.started_s, job.finished_s) == ("failed", None, 180)
    assert job.message == "it did not start within 3m: no node has 1 GiB, 1 vcore free; it is short of vcores"


def test_room_that_comes_just_at_the_deadline_is_in_time():
    sim = cluster(1, 1)
    sim.submit("busy", lasts_s=60)
    sim.submit("job", start_within_s=60)
    sim.advance(100)
    assert sim.running() == {"job": 1}


def test_a_moved_job_takes_its_usage_along():
    sim = cluster(1, 8, [queue("small", maximum=bound(2)), queue("large")])
    sim.submit("job", "small", 5)
    sim.advance()
    sim.move("job", "large")
    sim.advance()
    assert (sim.queue("small").allocated, sim.queue("large").allocated) == (size(0), size(5))
    assert [event.text for event in sim.job("job").timeline] == [
        "submitted to root.small",
        "started on n0",
        "moved from root.small to root.large",
    ]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"maximum": bound(2)}, "over its `max`"),
        ({"max_running_jobs": 0}, "`max_running_jobs`"),
        ({"max_run_time_s": 60}, "no time limit"),
        ({"is_parent": True}, "is a parent"),
    ],
)
def test_a_move_passes_no_limit(settings, problem):
    sim = cluster(1, 8, [queue("a"), queue("b", **settings)])
    sim.submit("job", "a", 3)
    sim.advance()
    with pytest.raises(Refused, match=problem):
        sim.move("job", "b")
    sim.advance()
    assert sim.job("job").queue == "root.a"


def test_a_parents_statistics_cover_all_below_it():
    sim = cluster(1, 8, [queue("p", maximum=bound(6)), queue("p.a"), queue("p.b")])
    for name in ("done", "failed", "killed"):
        sim.submit(name, "p.a")
    sim.advance()
    sim.end("done")
    sim.end("failed", exit_code=1)
    sim.cancel("killed")
    sim.submit("running", "p.a", 4, user="bob")
    sim.advance()
    sim.submit("pending", "p.b", 2, slots=3, user="cy")
    sim.advance()
    report = sim.queue("p")
    assert report.jobs == JobCounts(submitted=5, pending=1, running=1, completed=1, killed=1, failed=1)
    assert report.containers == ContainerCounts(allocated=4, pending=2, reserved=0)
    assert (report.allocated, report.pending, report.available) == (size(4), size(6), size(2))
    assert (report.active_users, report.cluster_share, report.share_used) == (["bob", "cy"], 0.75, 0.6667)


@pytest.mark.parametrize("held_at_s", [0, 5])
def test_a_held_application_is_granted_nothing_until_its_release(held_at_s):
    sim = cluster(1, 4)
    sim.submit("filler", slots=3, lasts_s=10)
    sim.submit("app", tasks=2, master=1)
    if held_at_s:
        sim.advance(held_at_s)
        sim.cluster.jobs.change("app", ADMIN, sim.now, held=True)
    else:  # Between its master's start and its request.
        effects = sim.cluster.step(sim.now)
        sim.cluster.jobs.change("app", ADMIN, sim.now, held=True)
        sim.carry_out(effects)
    sim.advance(20)
    assert (sim.running(), sim.why("app").reason) == ({}, "held")
    sim.cluster.jobs.change("app", ADMIN, sim.now, held=False)
    sim.advance()
    assert sim.running() == {"app": 2}
