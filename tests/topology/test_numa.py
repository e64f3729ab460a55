from tests.topology.builders import gpus, machine, numa, place, shares, size
from treadle.model.hardware import Assignment, Hardware, NumaShare, Wants


def used(box):
    return {node.id: (node.used_millicores / 1000, node.used_memory) for node in box.numa.accounts.values()}


def test_single_needs_one_node_with_room_though_the_total_is_enough():
    assert place(machine(numa((3, 3000), (3, 3000))), "a", size(4, 1000), numa="single") is None
    assert shares(place(machine(numa((3, 3000), (4, 3000))), "a", size(4, 1000), numa="single")) == {1: (4, 1000)}


def test_small_tasks_pack_so_that_a_whole_node_stays_free():
    box = machine(numa((4, 4000), (4, 4000)))
    for name in "abc":
        place(box, name, size(1, 500), numa="any")
    assert used(box) == {0: (3, 1500), 1: (0, 0)}
    assert shares(place(box, "whole", size(4, 4000), numa="single")) == {1: (4, 4000)}


def test_an_unbound_task_is_not_counted():
    box = machine(numa((2, 2000), (2, 2000)))
    assert place(box, "a", size(4, 4000)) == Assignment()
    assert used(box) == {0: (0, 0), 1: (0, 0)}


def test_a_machine_that_lists_no_nodes_is_one_node_and_binds_nothing():
    assert place(machine(size=size(8, 8000)), "a", size(8, 8000), numa="single") == Assignment()


def test_spill_uses_the_fewest_nodes():
    box = machine(numa((1, 1000), (1, 1000), (1, 1000), (4, 4000), (3, 3000)))
    assert shares(place(box, "a", size(7, 7000), numa="any")) == {3: (4, 4000), 4: (3, 3000)}


def test_spill_stays_on_one_socket():
    box = machine(numa(*[(4, 4000)] * 8, distance=lambda a, b: 12 if a % 2 == b % 2 else 32))
    assert sorted(shares(place(box, "a", size(16, 1000), numa="any"))) == [0, 2, 4, 6]


def test_only_the_memory_spills_when_the_cpus_fit():
    box = machine(numa((4, 4000), (4, 4000)))
    assert shares(place(box, "a", size(2, 6000), numa="any")) == {0: (2, 4000), 1: (0, 2000)}


def test_cpus_with_no_memory_take_it_from_their_nearest_node():
    box = machine(numa((4, 0), (1, 4000), (1, 4000), distance=lambda a, b: 12 if {a, b} == {0, 2} else 30))
    assert shares(place(box, "a", size(4, 3000), numa="single")) == {0: (4, 0), 2: (0, 3000)}


def test_memory_that_is_home_to_no_cpu_is_never_handed_out():
    box = machine(numa((4, 4000), (0, 32000)), size=size(4, 4000))
    assert shares(place(box, "a", size(1, 4000), numa="any")) == {0: (1, 4000)}
    assert place(box, "b", size(1, 1), numa="any") is None


def test_the_declared_size_is_shared_out_exactly():
    box = machine(numa((1, 1000), (1, 1000), (1, 2000)), size=size(64, 3001))
    assert [(node.millicores, node.memory) for node in box.numa.accounts.values()] == [
        (21333, 750),
        (21333, 750),
        (21334, 1501),
    ]
    assert place(machine(numa((2, 8000)), size=size(64, 100)), "a", size(64, 100), numa="single")


def test_the_node_of_the_tasks_card_is_preferred():
    box = machine(numa((4, 4000), (4, 4000)), gpus(1, nodes=[1]))
    assert shares(place(box, "a", size(1, 1000, gpus=1), numa="single")) == {1: (1, 1000)}


def test_a_card_beside_room_is_preferred():
    box = machine(numa((4, 4000), (4, 4000)), gpus(2, nodes=[0, 1]))
    place(box, "cpu", size(4, 1000), numa="single")
    assert place(box, "a", size(2, 1000, gpus=1), numa="single").gpus == {"g1": 1000}


def test_recovery_and_release_are_safe_to_repeat():
    box = machine(numa((4, 4000)))
    saved = Assignment((NumaShare(0, 1000, 2000), NumaShare(7, 500, 0)))
    assert box.take("a", saved) == box.take("a", saved) == ["NUMA node 7 is gone"]
    assert used(box) == {0: (2, 1000)}
    box.release("a")
    box.release("a")
    assert used(box) == {0: (0, 0)}


def test_a_new_scan_keeps_what_is_held_and_a_blank_copy_does_not():
    box = machine(numa((4, 4000), (4, 4000)))
    place(box, "a", size(4, 4000), numa="single")
    box.update(Hardware(numa((4, 4000))), size(4, 4000))
    assert not box.has_numa(size(1, 1), Wants(numa="any"))
    assert box.blank().has_numa(size(4, 4000), Wants(numa="single"))
