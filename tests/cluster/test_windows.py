"""A window's life, and what becomes of it when its nodes and jobs change."""

import pytest

from tests.support.clusters import ADMIN, cluster, job_spec, node
from treadle.model.applications import Application
from treadle.model.errors import NotFound, Refused
from treadle.model.principal import Principal
from treadle.model.reports import Overstay
from treadle.model.windows import MAX_WINDOWS

ANN = Principal("ann")


def add(sim, start_s, end_s, *nodes, **more):
    return sim.cluster.windows.add(nodes or ["n0"], start_s, end_s, sim.now, **more)


def state_of(sim, window):
    shown = [each.active for each in sim.cluster.view.node_report("n0").windows]
    return sim.cluster.view.window_report(window.id, sim.now).state, shown


def test_a_window_begins_and_goes_by_itself_across_a_restart():
    sim = cluster()
    window = add(sim, 100, 200)
    sim.submit("endless")
    sim.advance(99)
    assert (state_of(sim, window), sim.why("endless").reason) == (("planned", [False]), "window")
    sim.restart()
    sim.join(node("n0"))
    sim.advance(1)
    assert (state_of(sim, window), sim.running()) == (("active", [True]), {})
    sim.advance(500)
    assert (state_of(sim, window), sim.job("endless").started_s) == (("ended", []), 200)
    assert not sim.cluster.windows.remove(window.id, sim.now)


def test_removing_a_window_lets_tasks_in_and_its_id_is_never_used_again():
    sim = cluster()
    window = add(sim, 0, 200)
    sim.submit("job")
    sim.advance(50)
    assert sim.cluster.windows.remove(window.id, sim.now)
    sim.advance(10)
    assert (state_of(sim, window), sim.job("job").started_s) == (("removed", []), 50)
    sim.cluster.windows.forget(over_before=50)
    assert list(sim.cluster.view.windows) == ["1"]
    sim.cluster.windows.forget(over_before=51)
    sim.restart()
    assert add(sim, 100, 200).id == "2"
    with pytest.raises(NotFound, match="no window 1"):
        sim.cluster.windows.remove("1", sim.now)


def test_a_wrong_window_is_refused_whole():
    sim = cluster()
    sim.advance(50)
    with pytest.raises(NotFound, match="no node n9"):
        add(sim, 100, 200, "n0", "n9")
    for start_s, end_s in ((100, 100), (100, 60), (10, 50)):
        with pytest.raises(Refused):
            add(sim, start_s, end_s)
    assert not sim.cluster.view.windows


def test_the_nodes_of_all_windows_together_are_limited(monkeypatch):
    monkeypatch.setattr("treadle.cluster.commands.windows.MAX_WINDOW_NODES", 3)
    sim = cluster(2)
    add(sim, 0, 10, "n0", "n1")
    with pytest.raises(Refused, match="would name 4 nodes together"):
        add(sim, 20, 30, "n0", "n1")
    assert add(sim, 20, 30, "n1", "n1").nodes == ("n1",)


def test_windows_that_have_not_ended_are_limited(monkeypatch):
    assert MAX_WINDOWS == 1000, "the docs state it"
    monkeypatch.setattr("treadle.cluster.commands.windows.MAX_WINDOWS", 1)
    sim = cluster()
    add(sim, 0, 10)
    with pytest.raises(Refused, match="the limit"):
        add(sim, 20, 30)
    sim.advance(10)
    assert add(sim, 20, 30).id == "2"


@pytest.mark.parametrize("leave", ["lose", "forget"])
def test_a_window_holds_for_a_node_that_leaves_and_joins_again(leave):
    sim = cluster()
    add(sim, 0, 200)
    getattr(sim.cluster.nodes, leave)("n0", sim.now)
    sim.join(node("other"))
    sim.submit("job", tasks=9)
    sim.advance(10)
    sim.join(node("n0"))
    sim.advance(189)
    assert sim.job("job").nodes == {"other": 8}
    sim.advance(1)
    assert sim.job("job").nodes == {"other": 8, "n0": 1}


def test_a_window_follows_a_node_that_is_renamed():
    sim = cluster(nodes=0)
    sim.cluster.nodes.connected(node("n0"), 0, "agent")
    add(sim, 0, 5)
    add(sim, 0, 200)
    sim.advance(10)
    sim.cluster.nodes.connected(node("new"), sim.now, "agent")
    sim.submit("job")
    effects = sim.cluster.step(sim.now)
    assert ([each.window.nodes for each in effects.windows.values()], effects.launches) == ([("new",), ("new",)], [])


def test_a_new_window_names_the_tasks_that_may_outlast_its_start_and_the_windows_that_it_meets():
    sim = cluster([node("n0", labels={"in": "yes"}), node("n1")])
    for name, limit_s, user in (("in time", 100, "ann"), ("late", 101, "ann"), ("endless", None, "ann")):
        sim.submit(name, tasks=2, time_limit_s=limit_s, user=user, labels={"in": "yes"})
    sim.submit("welcome", user="bob", labels={"in": "yes"})
    sim.submit("elsewhere", avoid_nodes=("n0",))
    sim.advance()
    _, met, _ = add(sim, 50, 100), add(sim, 150, 300, "n0", "n1"), add(sim, 100, 200, "n1")
    window = add(sim, 100, 200, users=["bob"])
    assert sorted(sim.cluster.view.overstays(window, sim.now), key=lambda each: each.job) == [
        Overstay("endless", "ann", {"n0": 2}, None),
        Overstay("late", "ann", {"n0": 2}, 101),
    ]
    assert sim.cluster.view.overlapping(window) == [met.id]
    sim.advance(100)
    assert sim.running() == {"late": 2, "endless": 2, "welcome": 1, "elsewhere": 1}


def test_only_an_administrator_raises_a_limit_into_anothers_window():
    sim = cluster()
    add(sim, 100, 200, users=["bob"])
    sim.submit("hers", time_limit_s=50)
    sim.submit("his", time_limit_s=50, user="bob")
    sim.advance(10)
    change = sim.cluster.jobs.change
    change("his", Principal("bob"), sim.now, time_limit_s=500)
    change("hers", ANN, sim.now, time_limit_s=100)
    with pytest.raises(Refused, match="into window 1 on n0, which starts in 1m30s"):
        change("hers", ANN, sim.now, time_limit_s=101, priority=-1)
    assert (sim.job("hers").time_limit_s, sim.job("hers").priority) == (100, 0)
    change("hers", ADMIN, sim.now, time_limit_s=150)
    change("hers", ANN, sim.now, time_limit_s=140)
    sim.cluster.nodes.lose("n0", sim.now)  # It may yet come back with the task.
    with pytest.raises(Refused, match="into window 1"):
        change("hers", ANN, sim.now, time_limit_s=150)


def test_an_application_cannot_lengthen_its_life_into_a_window():
    sim = cluster()
    sim.cluster.jobs.submit_application("1", job_spec(), Application("SPARK"), ANN, 0, ends_at=80)
    sim.cluster.step(0)
    assert sim.cluster.view.overstays(add(sim, 100, 200), 0) == []
    with pytest.raises(Refused, match="into window 1"):
        sim.cluster.jobs.change("1", ANN, 0, ends_at=120)
