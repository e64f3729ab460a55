"""How much one round of preemption takes on."""

from tests.support.clusters import fill, preempting, queue
from treadle.cluster import cluster


def test_a_step_with_a_budget_leaves_some_victims_to_the_next(monkeypatch):
    monkeypatch.setattr(cluster, "NOMINATIONS_IN_A_ROUND", 3)
    sim = preempting(1, 16, [queue("a"), queue("b")], grace_s=5)
    fill(sim, "a", "a", 16)
    fill(sim, "b", "b", 16)
    assert [len(sim.cluster.step(10, budget=1000).stops) for _ in range(4)] == [3, 3, 2, 0]
