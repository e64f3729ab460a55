import pytest

from tests.support.clusters import cluster, node, queue
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import Refused
from treadle.model.images import engine_labels
from treadle.model.jobs import JobState

TAG, OLD, NEW = "lab.example/x:v1", "sha256:" + "a" * 64, "sha256:" + "b" * 64


def with_engines(**rules):
    nodes = [node("bare"), *(node(name, labels=engine_labels([name])) for name in ("podman", "apptainer"))]
    return cluster(nodes, **rules)


def test_a_job_goes_only_where_its_image_can_run_whatever_labels_its_queue_allows():
    sim = with_engines(queues=[queue("strict", allowed_labels=())], refuse_oversized=True)
    sim.submit("sif", "strict", tasks=9, image="/x.sif")
    sim.advance()
    sim.submit("any", tasks=9, image=TAG)
    sim.advance()
    assert (sim.job("sif").nodes, sim.job("any").nodes) == ({"apptainer": 8}, {"podman": 8})


def test_with_no_engine_it_is_refused_or_told_why_it_waits():
    sim = cluster([node("n", labels=engine_labels(["podman"]))], refuse_oversized=True)
    with pytest.raises(Refused, match=r"a \.sif file needs Apptainer, and no node has one that works"):
        sim.submit("now", image="/x.sif")
    sim.submit("later", image="/x.sif", wait_for_nodes=True)
    sim.advance()
    assert "runs/apptainer" in sim.why("later").message


def test_the_first_digest_holds_for_every_node_and_after_a_restart():
    sim = with_engines()
    sim.submit("a", tasks=2, slots=8, image=TAG)
    sim.advance()
    first, second = sim.run("a").attempts()
    assert sim.cluster.images.pin("bare", first.container, TAG, NEW, sim.now) is None
    assert sim.cluster.images.pin(first.node, first.container, TAG, OLD, sim.now) == OLD
    sim.cluster.images.set_fetching(first.node, [first.container], sim.now)
    assert sim.job("a").fetching_image == 1
    sim.restart_and_rejoin()
    assert sim.cluster.images.pin(second.node, second.container, TAG, NEW, sim.now) == OLD


@pytest.mark.parametrize(("was_found", "state"), [(False, JobState.FAILED), (True, None)])
def test_a_bad_reference_ends_the_whole_job_unless_another_node_has_found_it(was_found, state):
    sim = with_engines()
    sim.submit("a", tasks=100, image=TAG, retries=5)
    sim.advance()
    first, second, *_ = sim.run("a").attempts()
    if was_found:
        sim.cluster.images.pin(second.node, second.container, TAG, OLD, sim.now)
    sim.cluster.nodes.container_ended(first.node, first.container, Outcome(Cause.LAUNCH_FAILED, no_such_image=True), 0)
    assert sim.run("a").progress.ending is state
