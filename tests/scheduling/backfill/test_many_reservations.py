"""Several reservations at once, short tasks, and windows."""

import pytest

from tests.support.clusters import bound, cluster, fill, node, queue
from treadle.model.errors import Refused
from treadle.model.principal import Principal
from treadle.model.windows import Window
from treadle.scheduling.backlog.entry import State

THREE = [queue("a"), queue("b"), queue("c")]


def half_full(nodes, queues=THREE, **rules):
    sim = cluster(nodes, 4, queues, **rules)
    fill(sim, "base", "a", nodes, 2, constraint="NOTIN,NODE,*", time_limit_s=100)
    return sim


@pytest.mark.parametrize(("most", "left"), [(100, 2), (1, 4), (0, 6)])
def test_each_of_several_like_jobs_reserves_a_node(most, left):
    sim = half_full(3, max_reservations=most)
    for name in ("first", "second"):
        sim.submit(name, "b", slots=4)
    fill(sim, "small", "a", 99)
    assert sim.running()["small"] == left


def test_jobs_that_wait_for_one_node_use_up_no_reservations():
    sim = cluster([node("fat", 8), node("n", 4, labels={"x": "y"})], queues=THREE, max_reservations=2)
    fill(sim, "base", "a", slots=7)
    fill(sim, "other", "a", slots=2)
    for slots in (5, 6, 7, 8):
        sim.submit(f"fat-{slots}", "b", slots=slots)
    sim.submit("whole", "c", slots=4, labels={"x": "y"})
    fill(sim, "small", "a", 99)
    assert "small" not in sim.running()


def test_no_more_is_reserved_than_a_maximum_would_let_start():
    sim = half_full(3, [queue("a"), queue("b", maximum=bound(4))])
    for number in range(3):
        sim.submit(f"whole-{number}", "b", slots=4)
    fill(sim, "small", "a", 99)
    assert sim.running()["small"] == 4


def test_a_dry_run_sees_reservations_that_no_pass_has_needed_yet():
    sim = half_full(2)
    sim.submit("first", "b", slots=4)
    fill(sim, "second", "c", slots=3)
    assert [sim.queue(name).reserved["vcores"] for name in "bc"] == [4, 3]


def test_only_short_tasks_use_room_whose_start_is_unknown():
    sim = cluster(1, 4, THREE, short_task_s=60)
    fill(sim, "notebook", "a")
    fill(sim, "whole", "b", slots=4)
    fill(sim, "long", "c", time_limit_s=61)
    fill(sim, "short", "c", time_limit_s=60)
    assert sim.running() == {"notebook": 1, "short": 1}
    assert "a time limit of at most 1m would let it in" in sim.why("long").message
    sim.submit("bob", "c", time_limit_s=60, user="bob")
    sim.advance()
    with pytest.raises(Refused, match="has reserved the room"):
        sim.cluster.jobs.change("bob", Principal("bob"), sim.now, time_limit_s=600)


def test_a_reservation_keeps_the_cards_that_it_needs_and_no_others():
    sim = cluster([node("n", gpus=["H100", "H100", "T4", "T4"])], queues=THREE)
    fill(sim, "base", "a", gpus=1, gpu_model="h100")
    fill(sim, "both", "b", gpus=2, gpu_model="h100")
    fill(sim, "h100", "a", gpus=1, gpu_model="h100")
    fill(sim, "t4", "a", 2, gpus=1, gpu_model="t4")
    assert sim.running() == {"base": 1, "t4": 2}


def test_a_window_for_some_users_keeps_only_others_out():
    sim = cluster()
    sim.scheduler.set_windows([Window("1", ("n0",), 100, 200, ("bob",))])
    fill(sim, "bob", user="bob")
    fill(sim, "short", time_limit_s=100)
    fill(sim, "long", time_limit_s=101)
    assert sim.running() == {"bob": 1, "short": 1}
    why = sim.why("long")
    assert (why.reason, why.waiting_helps, why.estimated_start_s) == ("window", True, 200)
    sim.advance(200)
    assert sim.job("long").started_s == 200


def test_why_tells_the_time_of_the_question_and_not_that_of_the_last_pass():
    sim = cluster(2, 4)
    sim.scheduler.set_windows([Window("1", ("n0", "n1"), 100, 200)])
    fill(sim, "base", None, 8, time_limit_s=90)
    fill(sim, "job", time_limit_s=50)
    assert (sim.why("job").reason, sim.why("job").estimated_start_s) == ("no_room", 200)
    sim.now = 60
    assert sim.why("job").reason == "window"


def test_room_is_not_kept_idle_for_a_start_that_a_window_rules_out():
    sim = cluster(1, 4, THREE)
    sim.scheduler.set_windows([Window("1", ("n0",), 100, 200)])
    fill(sim, "base", "a", time_limit_s=60)
    fill(sim, "whole", "b", slots=4, time_limit_s=50)
    fill(sim, "small", "c", time_limit_s=100)
    assert "small" in sim.running()


def test_small_reclaimable_tasks_do_not_starve_a_large_reclaimable_one():
    sim = cluster(1, 8, [queue("spare", reclaimable=True)], preemption=True)
    for number in range(8):
        fill(sim, f"first{number}", "spare", lasts_s=number + 1)
    sim.submit("large", "spare", slots=6)
    sim.submit("small", "spare", 999, lasts_s=8)
    sim.advance(30)
    assert sim.running() == {"large": 1, "small": 2}


def test_a_reservation_keeps_its_room_beside_what_is_kept_for_gpus():
    sim = cluster([node("n", 8, gpus=2)], queues=THREE, keep_per_gpu={"vcores": 1})
    for number in range(6):
        fill(sim, f"first{number}", "a", lasts_s=number + 1)
    sim.submit("large", "b", slots=5)
    sim.submit("small", "a", 999, lasts_s=6)
    sim.advance(30)
    assert sim.running() == {"large": 1, "small": 1}


def test_a_job_whose_only_room_is_reserved_reserves_another_node():
    sim = cluster([node("large", 8), node("small", 4)], queues=THREE)
    fill(sim, "notebook", "a")
    fill(sim, "whole", "b", slots=8)
    for number in range(4):
        fill(sim, f"first{number}", "a", lasts_s=number + 1)
    sim.submit("half", "c", slots=4)
    sim.submit("stream", "a", 999, lasts_s=4)
    sim.advance(30)
    assert sim.running() == {"notebook": 1, "half": 1}


def test_of_two_jobs_that_win_ties_the_one_that_did_so_first_keeps_its_place():
    sim = cluster([node("large", 8), node("small", 2)], queues=THREE)
    fill(sim, "base", "c", slots=4)
    sim.submit("older", "a", slots=2, hold=True)
    fill(sim, "whole", "b", slots=8)
    fill(sim, "tiny", "c", 9, avoid_nodes=("small",))
    fill(sim, "half", "c", avoid_nodes=("large",))
    sim.cluster.jobs.change("older", Principal("ann"), sim.now, held=False)
    fill(sim, "late", "c", avoid_nodes=("large",))
    sim.advance()
    assert sim.running() == {"base": 1, "half": 1}


def test_backfilled_tasks_that_all_end_at_once_do_not_take_the_node_again():
    sim = cluster(1, 4, THREE)
    fill(sim, "small", "a", 999, lasts_s=5, time_limit_s=8)
    sim.submit("large", "b", slots=4)
    sim.advance(12)
    assert sim.running() == {"large": 1}


def two_busy_queues(nodes, **options):
    sim = cluster(nodes, 4, THREE, short_task_s=0)
    for name, lasts_s in {"a1": 104, "a2": 138, "a3": 180, "b1": 97, "b2": 131, "b3": 173}.items():
        sim.submit(name, name[0], 999, lasts_s=lasts_s, **options)
    return sim


@pytest.mark.parametrize("nodes", [3, 6])
@pytest.mark.parametrize("options", [{}, {"time_limit_s": 1000}])
def test_a_large_job_starts_although_small_ones_of_its_queue_use_that_queues_part(nodes, options):
    sim = two_busy_queues(nodes, **options)
    sim.advance(300)
    sim.submit("large", "a", slots=4, lasts_s=10)
    sim.advance(1500)
    assert sim.job("large").state == "succeeded"


def test_a_job_behind_an_endless_task_never_keeps_an_earlier_queue_out():
    sim = two_busy_queues(1)
    sim.submit("notebook", "c")
    sim.advance(300)
    sim.submit("large", "a", slots=4)
    sim.advance(1500)
    assert sum(sim.running().get(name, 0) for name in ("b1", "b2", "b3")) >= 1


def test_a_short_job_behind_a_long_backlog_starts_without_the_others_being_tried():
    sim = half_full(1)
    sim.submit("whole", "b", slots=4)
    for number in range(50):
        sim.submit(f"long{number}", "c", time_limit_s=200 + number)
    sim.submit("short", "c", time_limit_s=50)
    sim.advance()
    assert sim.running() == {"base": 1, "short": 1}
    assert sum(entry.state is State.BLOCKED for entry in sim.scheduler.backlog.entries.values()) < 5
