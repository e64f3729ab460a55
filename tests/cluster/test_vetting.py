"""What a live cluster refuses at once."""

import pytest

from tests.support.clusters import bound, cluster, node, queue
from treadle.model.errors import InputError, Refused
from treadle.model.queues import UserSpec


@pytest.fixture
def sim():
    nodes = [node("plain", 8), node("cards", 4, gpus=2, numa=(2, 2), licences=1)]
    queues = [queue("p", maximum=bound(3)), queue("p.a"), queue("tiny", max_container=bound(1), max_run_time_s=3600)]
    return cluster(nodes, queues=queues, users={"bob": UserSpec(maximum=bound(gpus=1))}, refuse_oversized=True)


@pytest.mark.parametrize(
    ("options", "asked", "there"),
    [
        ({"memory_mib": 9000}, "9000 MiB", "8192 MiB"),
        ({"vcores": 9}, "9 vcores", "8 vcores"),
        ({"gpus": 3}, "3 gpus", "2 gpus"),
        ({"slots": 6, "gpus": 1}, "6 vcores, 1 gpu", "8 vcores"),
        ({"slots": 3, "gpus": 1, "numa": "single"}, "3 vcores", "2 vcores"),
        ({"gpus": 1, "gpu_model": "H100"}, "H100", "A100"),
        ({"resources": {"licenses": 1}}, "1 licenses", "did you mean 'licences'"),
        ({"tasks": 13, "gang": True}, "13 vcores", "12 vcores"),
        ({"queue": "p.a", "memory_mib": 4096}, "4096 MiB", "maxResources of root.p allows 3 GiB"),
        ({"queue": "p.a", "tasks": 4, "gang": True}, "the gang asks for 4 vcores", "3 vcores"),
        ({"queue": "tiny", "vcores": 2}, "2 vcores", "maxContainerAllocation of root.tiny allows 1 vcore"),
        ({"queue": "tiny", "time_limit_s": 7200}, "2h", "1h"),
        ({"user": "bob", "gpus": 2}, "2 gpus", "user bob allows 1 gpu"),
    ],
)
def test_a_job_that_could_never_run_is_refused_with_both_numbers(sim, options, asked, there):
    with pytest.raises(Refused) as refusal:
        sim.submit("job", **options)
    assert asked in str(refusal.value) and there in str(refusal.value)
    assert not sim.scheduler.jobs


def test_a_node_that_is_down_still_counts(sim):
    sim.cluster.lose_node("plain", sim.now)
    sim.submit("job", slots=8)
    sim.advance()
    assert sim.why("job").reason == "no_room"


def test_a_job_may_ask_to_wait_for_a_larger_node(sim):
    sim.submit("job", slots=64, wait_for_nodes=True)
    sim.advance()
    assert not sim.why("job").waiting_helps
    sim.join(node("large", 64))
    sim.advance()
    assert sim.running() == {"job": 1}


def test_a_job_that_names_no_memory_counts_as_its_cores_share():
    sim = cluster([node("n", 4, memory_mib=16384)], refuse_oversized=True)
    assert sim.submit("job", memory_mib=None, vcores=2).submission.size == {"memory_mib": 8192, "vcores": 2}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"tasks": 2, "array": "1-3"}, "not both"),
        ({"array": "1-4%2", "gang": True}, "throttle"),
        ({"gpus": 1.5}, "whole cards"),
        ({"vcores": 0.0015}, "thousandths"),
        ({"resources": {"gpus": 1}}, "option of its own"),
        ({"bitstream": "aa"}, "needs a number of FPGAs"),
        ({"cwd": "data"}, "absolute"),
        ({"constraint": "NOTIN,web"}, "column 7"),
    ],
)
def test_options_that_make_no_sense_are_named(sim, options, problem):
    with pytest.raises(InputError, match=problem):
        sim.submit("job", **options)
