"""Compact gangs, quotas by GPU model, room kept for GPUs, and dedicated nodes."""

import pytest

from tests.support.clusters import cluster, config, fill, node, queue
from treadle.model.queues import Bound, UserSpec


def models(sim, name):
    return sorted(model for container in sim.run(name).job.containers.values() for _, model in container.cards)


def a100s(cards):
    return Bound(gpu_models={"a100": 1000 * cards})


def test_a_gang_takes_one_model_on_one_node():
    sim = cluster([node("a", gpus=2), node("t", gpus=["T4"] * 2), node("v", gpus=["V100"] * 4)])
    fill(sim, "gang", None, 4, gpus=1, gang=True)
    assert sim.job("gang").nodes == {"v": 4}


def test_a_gang_takes_one_model_of_nodes_that_have_two():
    sim = cluster([node(name, gpus=["T4", "A100", "A100"]) for name in "xy"])
    fill(sim, "gang", None, 4, gpus=1, gang=True)
    assert models(sim, "gang") == ["A100"] * 4


def test_a_gang_waits_for_one_model_and_says_so():
    sim = cluster([node("a", gpus=4), node("t", gpus=["T4"] * 2)])
    fill(sim, "first", gpus=1, gpu_model="a100", time_limit_s=50)
    fill(sim, "gang", None, 4, gpus=1, gang=True)
    why = sim.why("gang")
    assert (why.reason, why.estimated_start_s, why.short_of) == ("gang", 50, "gpus")
    assert "on one GPU model (A100)" in why.message
    sim.advance(50)
    assert sim.job("gang").nodes == {"a": 4}


@pytest.mark.parametrize(("tasks", "options"), [(6, {}), (2, {"constraint": "NOTIN,NODE,*"})])
def test_a_gang_mixes_models_if_no_one_could_ever_hold_it(tasks, options):
    sim = cluster([node("a", gpus=4), node("t", gpus=["T4"] * 2)])
    fill(sim, "gang", None, tasks, gpus=1, gang=True, **options)
    assert set(models(sim, "gang")) == {"A100", "T4"}


def test_a_gang_takes_the_fewest_nodes_before_the_fewest_racks_and_leaves_large_gaps_whole():
    small = [node(f"s{n}", 3, rack="/small") for n in range(4)]
    sim = cluster([*small, node("x", 8, rack="/x"), node("y", 8, rack="/y")])
    fill(sim, "gang", None, 10, gang=True)
    assert len(sim.job("gang").nodes) == 2
    sim = cluster([node("x", 8), node("y", 8), node("z", 2)])
    fill(sim, "gang", None, 10, gang=True)
    assert sim.job("gang").nodes == {"x": 8, "z": 2}


def test_a_gang_reserves_within_one_rack_and_leaves_the_others_open():
    sim = cluster(
        [node("a0", rack="/a"), node("a1", rack="/a"), node("b0", rack="/b")], queues=[queue("a"), queue("b")]
    )
    fill(sim, "first", "a", time_limit_s=50)
    fill(sim, "gang", "b", 2, 8, gang=True, same="rack")
    fill(sim, "later", "a", 99)
    assert sim.job("later").nodes == {"b0": 8}
    sim.advance(50)
    assert sim.job("gang").nodes == {"a0": 1, "a1": 1}


def test_waiting_does_not_help_a_gang_that_no_one_place_could_hold():
    sim = cluster([node("x", labels={"switch": "1"}), node("y", labels={"switch": "2"}), node("z")])
    fill(sim, "gang", None, 2, 8, gang=True, same="switch")
    why = sim.why("gang")
    assert (why.reason, why.waiting_helps) == ("gang", False)
    assert "one value of the label switch" in why.message


def test_a_quota_steers_tasks_to_the_other_cards_of_a_node():
    sim = cluster([node("n", gpus=["A100"] * 3 + ["T4"] * 2)], users={"ann": UserSpec(maximum=a100s(1))})
    fill(sim, "job", None, 9, gpus=1)
    assert models(sim, "job") == ["A100", "T4", "T4"]
    why = sim.why("job")
    assert (why.reason, why.waiting_helps, why.limit, why.short_of) == ("user_max", True, {"gpus:a100": 1}, "gpus")


def test_a_queues_quota_is_freed_by_an_end_on_another_node_and_outlives_a_restart():
    nodes = [node("x", gpus=2, labels={"n": "x"}), node("y", gpus=2, labels={"n": "y"})]
    sim = cluster(nodes, queues=[queue("p", maximum=a100s(2)), queue("p.a"), queue("p.b")])
    fill(sim, "first", "p.a", gpus=2, labels={"n": "x"})
    fill(sim, "second", "p.b", gpus=1, labels={"n": "y"})
    sim.restart()
    sim.join(*nodes)
    sim.advance()
    why = sim.why("second")
    assert (why.reason, [holder.job for holder in why.holders]) == ("queue_max", ["first"])
    sim.end("first")
    sim.advance()
    assert sim.running() == {"second": 1}


def test_a_job_at_its_quota_reserves_nothing():
    sim = cluster([node("n", gpus=4)], users={"ann": UserSpec(maximum=a100s(3))})
    fill(sim, "first", gpus=2)
    fill(sim, "second", gpus=3)
    fill(sim, "bob", None, 2, gpus=1, user="bob", priority=-1)
    assert sim.running() == {"first": 1, "bob": 2}


@pytest.mark.parametrize("options", [{"gpus": 2}, {"gpus": 1, "tasks": 2, "gang": True}])
def test_waiting_does_not_help_past_a_quota(options):
    sim = cluster([node("n", gpus=4)], users={"ann": UserSpec(maximum=a100s(1))})
    fill(sim, "job", **options)
    assert (sim.why("job").reason, sim.why("job").waiting_helps) == ("user_max", False)


@pytest.mark.parametrize("gang", [False, True])
def test_waiting_does_not_help_where_a_task_would_need_a_card_of_a_barred_model_too(gang):
    sim = cluster([node("n", gpus=["A100", "T4"])], users={"ann": UserSpec(maximum=a100s(0))})
    fill(sim, "job", gpus=2, gang=gang)
    assert (sim.why("job").reason, sim.why("job").waiting_helps) == ("user_max", False)


def test_what_a_gpu_task_leaves_of_its_kept_room_is_free_at_once():
    sim = cluster([node("n", gpus=2)], keep_per_gpu={"vcores": 3})
    fill(sim, "cpu", None, 99)
    why = sim.why("cpu")
    assert (sim.running(), why.reason, why.short_of) == ({"cpu": 2}, "no_room", "vcores")
    assert "keep_per_gpu" in why.message
    fill(sim, "train", None, 2, gpus=1)
    assert sim.running() == {"cpu": 6, "train": 2}


def test_why_names_the_label_that_a_dedicated_node_needs():
    sim = cluster([node("cpu"), node("gpu", gpus=2, labels={"partition": "gpu"}, dedicated=("partition",))])
    fill(sim, "job", gpus=1)
    why = sim.why("job")
    assert (why.reason, why.waiting_helps) == ("label", False)
    assert "partition=gpu" in why.message


def test_a_waiting_job_takes_the_labels_of_its_queue_after_a_reload_and_a_move():
    sim = cluster([node("gpu", labels={"p": "gpu"}, dedicated=("p",))], queues=[queue("a"), queue("b")])
    fill(sim, "job", "a", 99)
    sim.reload(config(queue("a", labels={"p": "gpu"}), queue("b")))
    sim.advance()
    assert sim.running() == {"job": 8}
    sim.move("job", "b")
    sim.end("job", 3)
    sim.advance()
    assert sim.running() == {"job": 5}


def test_a_gang_is_compact_within_the_rack_that_it_prefers():
    sim = cluster([node("other"), node("small", 2, rack="/r"), node("large", rack="/r")])
    fill(sim, "gang", None, 4, gang=True, prefer_racks=("/r",))
    assert sim.job("gang").nodes == {"large": 4}


def test_a_label_gives_the_rack_of_a_node_that_has_none_of_its_own():
    sim = cluster([node("a"), node("b"), node("c", rack="/r2", labels={"rack": "r1"})])
    fill(sim, "tagged", tags=("t",), lasts_s=5)
    for name, rack in (("a", "r1"), ("b", "r2")):
        sim.cluster.nodes.set_labels(name, {"rack": rack})
    assert sim.cluster.view.tags_in_rack("/r1") == {"t": 1}
    sim.advance(5)
    fill(sim, "gang", None, 2, 8, gang=True, same="rack")
    assert sim.job("gang").nodes == {"b": 1, "c": 1}


def test_a_part_of_a_card_does_not_count_on_the_rest_of_one_that_it_cannot_use():
    sim = cluster([node("mixed", gpus=["A100", "T4", "T4"]), node("small", gpus=["T4"])])
    sim.submit("first", gpus=0.7, gpu_model="a100")
    sim.advance()
    sim.submit("second", gpus=0.3, gpu_model="t4")
    sim.advance()
    assert [attempt.node for attempt in sim.launched] == ["mixed", "small"]
