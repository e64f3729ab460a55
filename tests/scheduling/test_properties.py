"""Random streams of events. Every cached total is recounted after each step, and every decision is the twin's.

TREADLE_SEEDS=0-5000 runs those seeds, in place of the few that every run takes.
"""

import ast
from pathlib import Path

import pytest

from tests.scheduling.streams import THEMES, Stream, seeds

TWIN = Path(__file__).with_name("twin")


def agrees_with_the_twin(stream, events):
    stream.play(events)
    stream.sim.check()


@pytest.mark.parametrize("theme", THEMES)
@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
def test_every_grant_is_the_twins_and_every_reason_is_true(seed, theme):
    agrees_with_the_twin(Stream(seed, theme, nodes=4, preemption=False), 60)


@pytest.mark.parametrize("theme", THEMES)
@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
def test_every_victim_is_the_twins_and_a_settled_cluster_preempts_no_more(seed, theme):
    stream = Stream(seed, theme, nodes=4, preemption=True)
    agrees_with_the_twin(stream, 60)
    stream.sim.advance(3000)
    stopped = len(stream.sim.stops)
    stream.sim.advance(300)
    assert stream.sim.stops[stopped:] == []


@pytest.mark.parametrize(
    ("seed", "theme", "events"),
    [
        pytest.param(36, "models", 50, marks=pytest.mark.slow),
        (23, "policies", 50),
        (73, "caps", 60),
        (4, "masters", 60),
    ],
)
def test_streams_that_meet_rare_cases(seed, theme, events):
    """A preemptor beside cores kept for GPUs, a minimum of GPUs that no node has, a round that reorders jobs, and a
    victim's job whose newest container is its master.
    """
    agrees_with_the_twin(Stream(seed, theme, nodes=4, preemption=True), events)


@pytest.mark.parametrize("theme", ["tags", "backfill", "cards", "masters", "shares", "models"])
@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
def test_more_nodes_than_a_later_reservation_compares(seed, theme):
    agrees_with_the_twin(Stream(seed, theme, nodes=[24, 24, 36, 20][seed % 4], preemption=seed % 2 == 1), 40)


@pytest.mark.parametrize(("theme", "nodes", "reserves"), [("cards", 90, False), ("backfill", 264, True)])
@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
def test_more_nodes_than_any_search_compares(seed, theme, nodes, reserves):
    agrees_with_the_twin(Stream(seed, theme, nodes, preemption=False, reserves=reserves), 25)


@pytest.mark.parametrize("seed", seeds(quick=2, slow=2))
def test_nothing_is_left_once_every_job_has_gone(seed):
    stream = Stream(seed, "mixed", nodes=4, preemption=True)
    stream.play(40)
    sim = stream.sim
    for name in sim.live():
        sim.cancel(name)
    sim.advance(10)
    scheduler = sim.scheduler
    assert not (
        scheduler.jobs
        or scheduler.preemptor.nominations.all
        or scheduler.ledger.evicting
        or scheduler.backlog.groups.all()
    )
    assert not (scheduler.backlog._classes or scheduler.backlog._wait_lists or scheduler.ledger.tags._tallies)
    assert set(scheduler.tree.by_path) == set(sim.config.queues)


def test_the_twin_imports_only_itself_and_the_model():
    nodes = [node for path in TWIN.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    ours = {module for module in modules if module.startswith(("treadle", "tests"))}
    assert ours
    assert [module for module in ours if not module.startswith(("treadle.model.", "tests.scheduling.twin."))] == []
