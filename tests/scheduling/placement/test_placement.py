"""Which node a task goes to: tags, labels, locality, NUMA nodes and cards."""

import pytest
from msgspec.structs import replace

from tests.support.clusters import cluster, node
from treadle.model.hardware import Hardware, NumaNode


def test_a_fourth_replica_names_the_tag_and_the_nodes_and_starts_when_one_goes():
    sim = cluster(3)
    sim.submit("web", tasks=4, tags=("web",), constraint="NOTIN,NODE,web")
    sim.advance()
    why = sim.why("web")
    assert why.message == "its constraint on web rules out each node with room: n0, n1, n2"
    assert (why.reason, why.nodes_failed) == ("constraint", {"constraint": 3})
    sim.end("web")
    sim.advance()
    assert (sim.job("web").nodes, sim.why("web")) == ({"n0": 1, "n1": 1, "n2": 1}, None)


@pytest.mark.parametrize(
    ("constraint", "nodes"),
    [
        ("NOTIN,NODE,db", {"n0": 1, "n1": 1, "n2": 1}),
        ("NOTIN,NODE,not-self/db", {"n1": 4, "n2": 4}),
        ("NOTIN,NODE,all/db", {"n1": 1, "n2": 1}),
        ("IN,NODE,app-id/other/db", {"n0": 3}),
        ("IN,RACK,app-tag/team/db", {"n0": 3, "n1": 4}),
        ("IN,RACK,app-tag/nobody/db", {}),
        ("CARDINALITY,RACK,db,0,1", {"n0": 2, "n2": 2}),
        ("CARDINALITY,NODE,all/db,all/cache,1,2", {}),
        ("AND(IN,RACK,not-self/db:NOTIN,NODE,all/db)", {"n1": 1}),
        ("OR(IN,NODE,not-self/db:disk=ssd)", {"n0": 3, "n2": 4}),
    ],
)
def test_constraints_count_by_namespace_and_scope(constraint, nodes):
    sim = cluster([node("n0", 4, rack="/a"), node("n1", 4, rack="/a"), node("n2", 4, labels={"disk": "ssd"})])
    sim.submit("other", tags=("db",), job_tags=("team",))
    sim.advance()
    sim.submit("job", tasks=99, tags=("db",), constraint=constraint)
    sim.advance()
    assert sim.job("job").nodes == nodes


def test_a_tag_that_appears_wakes_an_older_job_at_that_instant():
    sim = cluster(2)
    sim.submit("app", constraint="IN,NODE,all/db")
    sim.advance(10)
    sim.submit("db", tags=("db",), avoid_nodes=("n0",))
    sim.advance()
    assert (sim.job("app").started_s, sim.job("app").nodes) == (10, {"n1": 1})


def test_tags_follow_a_node_to_another_rack():
    sim = cluster([node("n0", 1, rack="/a"), node("n1", 1, rack="/b")])
    sim.submit("db", tags=("db",))
    sim.submit("app", constraint="IN,RACK,all/db")
    sim.advance()
    assert sim.running() == {"db": 1}
    sim.join(node("n0", 1, rack="/b"))
    sim.advance()
    assert sim.running() == {"db": 1, "app": 1}


def test_a_new_placement_tests_no_satisfied_or_blocked_job():
    sim = cluster(4, 64)
    for number in range(50):
        sim.submit(f"satisfied{number}", tags=("web",), constraint="NOTIN,NODE,web")
        sim.submit(f"blocked{number}", constraint=f"IN,NODE,all/db{number}")
    sim.advance()
    sim.end("satisfied0")
    sim.submit("new", tags=("web",), constraint="NOTIN,NODE,web")
    started = sim.scheduler.schedule(sim.now, budget=1)
    assert ([container.ask.job.id for container in started], sim.scheduler.passes.unfinished) == (["new"], False)


def test_a_label_set_at_run_time_starts_the_job_that_wanted_it():
    sim = cluster([node("n0", labels={"os": "debian"}), node("n1", labels={"os": "debian"})])
    sim.submit("job", labels={"os": "debian", "disk": "ssd"})
    sim.advance()
    assert (sim.why("job").reason, sim.why("job").waiting_helps) == ("label", False)
    sim.cluster.nodes.set_labels("n1", {"disk": "ssd"})
    sim.advance()
    assert sim.job("job").nodes == {"n1": 1}


def test_a_job_takes_its_preferred_node_then_its_rack_and_after_a_wait_any():
    sim = cluster([node("far", 1), node("near", 1, rack="/a"), node("home", 1, rack="/a")], locality_wait_s=3)
    sim.submit("job", tasks=3, prefer_nodes=("home",), prefer_racks=("/a",))
    sim.advance(2)
    assert sim.why("job").reason == "locality"
    sim.advance(1)
    assert [(attempt.node, attempt.started_at) for attempt in sim.launched] == [("home", 0), ("near", 0), ("far", 3)]


def test_nothing_waits_for_a_preferred_node_that_does_not_exist():
    sim = cluster(1)
    sim.submit("job", prefer_nodes=("gone",))
    sim.advance()
    assert sim.running() == {"job": 1}


def test_a_task_for_one_numa_node_goes_where_one_is_free_or_waits():
    sim = cluster([node("split", 6, numa=(3, 3)), node("whole", 6, numa=(4, 2))])
    sim.submit("job", tasks=2, slots=4, numa="single")
    sim.advance()
    assert (sim.job("job").nodes, sim.why("job").reason) == ({"whole": 1}, "numa")
    sim.submit("spilling", slots=4, numa="any")
    sim.advance()
    assert sorted(share.millicores for share in sim.launched[-1].assignment.numa) == [1000, 3000]


def test_cpus_without_memory_borrow_it_from_a_neighbour():
    memories = [0, 32768, 32768, 0]
    numa = [NumaNode(n, tuple(range(12 * n, 12 * n + 12)), mib, {n ^ 1: 16}) for n, mib in enumerate(memories)]
    sim = cluster([replace(node("n", 48, memory_mib=65536), hardware=Hardware(tuple(numa)))])
    sim.submit("job", tasks=4, vcores=12, memory_mib=8192, numa="single")
    sim.advance()
    shares = [share for attempt in sim.launched for share in attempt.assignment.numa]
    assert sorted(share.id for share in shares if share.millicores) == [0, 1, 2, 3]
    assert sorted(share.id for share in shares if share.memory_mib) == [1, 1, 2, 2]


def test_small_gpu_jobs_pack_and_leave_a_whole_node():
    sim = cluster([node("n0", gpus=4), node("n1", gpus=4)])
    for gpus in (2, 1, 4):
        sim.submit(f"takes{gpus}", gpus=gpus)
        sim.advance()
    assert [attempt.node for attempt in sim.launched] == ["n0", "n0", "n1"]


def test_cpu_work_keeps_off_free_gpus_while_it_can():
    sim = cluster([node("gpu", 4, gpus=2), node("plain", 4)])
    sim.submit("cpu", tasks=5)
    sim.advance()
    assert sim.job("cpu").nodes == {"plain": 4, "gpu": 1}


def test_each_gpu_goes_to_one_job_and_comes_back_for_a_retry():
    sim = cluster([node("n", gpus=4)])
    sim.submit("job", gpus=4, retries=1)
    sim.advance()
    sim.end("job", exit_code=1)
    sim.advance()
    assert [len(attempt.assignment.gpus) for attempt in sim.launched] == [4, 4]
    sim.end("job")
    sim.submit("five", tasks=5, gpus=1)
    sim.advance()
    assert len({card for attempt in sim.launched[2:] for card in attempt.assignment.gpus}) == 4
    assert (sim.running(), sim.why("five").reason) == ({"five": 4}, "devices")


def test_cards_are_offered_again_only_once_their_container_has_ended():
    sim = cluster([node("n", gpus=2)])
    sim.submit("stubborn", gpus=2)
    sim.submit("next", gpus=2)
    sim.advance()
    sim.cancel("stubborn")
    assert not sim.cluster.step(sim.now).launches
    sim.end("stubborn", exit_code=137)
    sim.advance()
    assert sim.running() == {"next": 1}


def test_a_card_that_fails_a_scan_is_withheld_alone_and_returns():
    spec = node("n", fpgas=(None, None))
    sim = cluster([spec])
    first, second = spec.hardware.fpgas
    sim.cluster.nodes.set_hardware("n", Hardware(fpgas=(replace(first, problem="it was reset"), second)))
    sim.submit("job", tasks=2, fpgas=1)
    sim.advance()
    assert [attempt.assignment.fpgas for attempt in sim.launched] == [(second.key,)]
    sim.cluster.nodes.set_hardware("n", spec.hardware)
    sim.advance()
    assert sim.launched[1].assignment.fpgas == (first.key,)


def test_a_task_goes_to_the_node_with_the_fewest_cards_to_program():
    sim = cluster([node("cold", fpgas=(None, None)), node("half", fpgas=("aa", "bb")), node("hot", fpgas=("aa",) * 3)])
    sim.submit("job", tasks=3, fpgas=2, bitstream="aa")
    sim.advance()
    assert [attempt.node for attempt in sim.launched] == ["hot", "half", "cold"]
    assert sim.scheduler.passes.reprogrammed == 3


def test_a_blank_card_is_programmed_first_and_then_a_bitstream_that_is_idle_twice():
    sim = cluster([node(f"n{n}", fpgas=(held,)) for n, held in enumerate(["rare", "common", "common", None])])
    sim.submit("job", tasks=2, fpgas=1, bitstream="new")
    sim.advance()
    assert [attempt.node for attempt in sim.launched] == ["n3", "n1"]


def test_a_card_keeps_its_bitstream_unless_a_task_took_it_without_one():
    sim = cluster([node("n", fpgas=(None,))])
    counts = []
    for number, bitstream in enumerate(["aa", "AA", None, "aa"]):
        sim.submit(f"j{number}", fpgas=1, bitstream=bitstream, lasts_s=1)
        sim.advance(1)
        counts.append(sim.scheduler.passes.reprogrammed)
    assert counts == [1, 1, 1, 2]


def test_a_task_without_gpus_leaves_the_cpus_that_free_gpus_need():
    sim = cluster([node("tight", 8, gpus=2), node("ample", 32, gpus=4)])
    sim.submit("usual", slots=4, gpus=1)
    sim.advance()
    sim.submit("cpus", slots=4)
    sim.advance()
    assert (sim.job("usual").nodes, sim.job("cpus").nodes) == ({"tight": 1}, {"ample": 1})


def test_a_share_of_a_gpu_leaves_no_rest_that_is_too_small_for_the_usual_task():
    sim = cluster([node("shared", gpus=1), node("empty", gpus=1)])
    for name, gpus in [("half", 0.5), ("less", 0.3)]:
        sim.submit(name, gpus=gpus)
        sim.advance()
    assert (sim.job("half").nodes, sim.job("less").nodes) == ({"shared": 1}, {"empty": 1})


def test_whole_cards_go_to_the_fullest_node_whatever_has_run():
    sim = cluster([node("five", 16, gpus=5), node("four", 16, gpus=4)])
    sim.submit("large", gpus=4)
    sim.advance()
    sim.end("large")
    sim.submit("small", gpus=1)
    sim.advance()
    assert sim.job("small").nodes == {"four": 1}


def test_a_shape_that_comes_back_finds_the_room_freed_while_it_was_away():
    sim = cluster(80, 1)
    sim.submit("first", tasks=80)
    sim.advance()
    for freed in (1, 70):
        sim.end("first", freed)
        sim.advance()
        sim.submit(f"after{freed}", tasks=freed)
        sim.advance()
        assert sim.running()[f"after{freed}"] == freed
