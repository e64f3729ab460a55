"""Allocations and their steps, on a clock that the test turns."""

import itertools
import random

import pytest

from tests.support.clusters import cluster, fill, node, preempting, queue
from treadle.cluster import intake
from treadle.cluster.jobs.allocation import OVER
from treadle.cluster.steps.run import StepRun
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.allocations import allocation_launches
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import Forbidden, InputError, Refused
from treadle.model.job_spec import JobSpec, Step
from treadle.model.principal import Principal

ANN = Principal("ann")
_ids = itertools.count(1000)


def head(sim, name="a"):
    return next(iter(sim.run(name).running.values()))


def room(sim, name="a"):
    return {part.node: (part.ranks, part.size["vcores"]) for part in head(sim, name).room}


def step(sim, count=None, *, name="a", spec=None, **where):
    run = sim.cluster.steps.submit(
        str(next(_ids)), JobSpec(["x"], count=count, step=Step(name, **where), **(spec or {})), ANN, sim.now
    )
    sim.advance()
    return run


def nodes_of(run):
    return " ".join(rank.node for rank in sorted(run.attempts(), key=lambda rank: rank.turn.task))


def end_ranks(sim, run, *codes):
    for rank, code in zip(run.attempts(), codes, strict=False):
        sim.end_container(rank.container, Cause.EXITED, code)
    sim.advance()


def free(sim):
    return sum(each.free.millicores for each in sim.scheduler.index.by_name.values()) // 1000


def test_nodes_are_different_ones_and_the_command_is_launched_once():
    sim = cluster(3)
    fill(sim, "a", slots=2, nodes=2, ranks=3)
    assert sorted(room(sim).values()) == [(1, 2), (2, 2)]
    assert [attempt.head is None for attempt in sim.launched] == [True, False]
    assert (sim.job("a").tasks.total, sim.job("a").running, len(sim.job("a").nodes)) == (1, 1, 2)
    sim.end("a")
    sim.advance()
    assert (sim.job("a").state, free(sim)) == ("succeeded", 24)


def test_ranks_are_packed_on_unequal_nodes_with_one_launch_for_each():
    sim = cluster([node("big", 6, gpus=6), node("small", 2, gpus=2)])
    fill(sim, "a", ranks=8, gpus=1)
    assert room(sim) == {"big": (6, 6), "small": (2, 2)}
    assert [len(part.assignment.gpus) for part in head(sim).room] == [6, 2] and len(sim.launched) == 2
    assert nodes_of(step(sim)) == "big big big big big big small small"


def test_no_room_is_free_until_its_node_has_said_so():
    sim = cluster(2, 4)
    fill(sim, "a", ranks=8)
    sim.cancel("a")
    first, second = sim.cluster.step(sim.now).stops
    assert free(sim) == 0
    sim.end_container(first.container, Cause.CANCELLED)
    assert (free(sim), sim.job("a").state) == (4, "running")
    sim.end_container(second.container, Cause.CANCELLED)
    assert (free(sim), sim.job("a").state) == (8, "cancelled")


def test_an_array_of_allocations_starts_as_many_as_fit_and_each_ends_alone():
    sim = cluster(2, 4)
    fill(sim, "a", tasks=6, nodes=2)
    assert [len({part.node for part in each.room}) for each in sim.run("a").running.values()] == [2] * 4
    sim.end("a", exit_code=3)
    sim.advance()
    assert (sim.job("a").tasks.failed, sim.running(), len(sim.run("a").job.asks)) == (1, {"a": 4}, 5)


def test_preemption_takes_a_whole_allocation_and_no_more():
    sim = preempting(2, 4, [queue("x"), queue("y")])
    fill(sim, "a", "x", tasks=2, slots=2, nodes=2)
    fill(sim, "b", "y")
    sim.advance(11)
    assert (sim.running(), sim.preempted()) == ({"a": 1, "b": 1}, {"a": 1})


@pytest.mark.parametrize("script_exits_first", [False, True])
def test_a_lost_node_runs_it_again_even_if_the_script_goes_on_to_succeed(script_exits_first):
    sim = cluster(3, 4)
    fill(sim, "a", nodes=2)
    first, ranks = head(sim), step(sim)
    sim.cluster.nodes.lose(first.room[1].node, sim.now)
    if script_exits_first:
        sim.end_container(first.container, Cause.EXITED, 0)
    sim.advance()
    assert (sim.job("a").state, head(sim).turn.number, head(sim).turn.failures) == ("running", 2, 0)
    assert ranks.progress.state.is_final and not sim.cluster.view.ranks


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_script_that_fails_is_judged_only_once_its_other_nodes_have_answered(is_lost, restarts):
    sim = cluster(3, 2)
    fill(sim, "a", ranks=4)
    own, other = head(sim).room
    sim.end_container(own.container, Cause.EXITED, 9)
    sim.cluster.step(sim.now)  # The other node does not answer its order to stop.
    if restarts:
        sim.restart()
        sim.cluster.nodes.connected(node(own.node, 2), sim.now)
        sim.join(node("n2", 2))
    sim.end_container(own.container, Cause.EXITED, 9)
    if is_lost:
        sim.cluster.nodes.lose(other.node, sim.now)
    else:
        sim.end_container(other.container, Cause.CANCELLED)
    sim.advance()
    job = sim.job("a")
    assert (job.state, job.exit_code, job.tasks.failed) == (("running", None, 0) if is_lost else ("failed", 9, 1))
    assert free(sim) == (0 if is_lost else 6)


def test_a_script_that_was_given_up_starts_no_step_in_its_next_attempt():
    sim = cluster(2)
    fill(sim, "a", nodes=1)
    sim.cluster.nodes.lose(head(sim).node, sim.now)
    sim.advance()
    with pytest.raises(Refused, match="attempt 1 of job a has ended"):
        step(sim, attempt=1)
    assert step(sim, attempt=2).running


def test_steps_move_with_their_job_and_with_a_renamed_node():
    sim = cluster(0, queues=[queue("x"), queue("y")])
    sim.cluster.nodes.connected(node("old"), sim.now, "agent")
    fill(sim, "a", "x", nodes=1)
    run = step(sim)
    sim.move("a", "y")
    sim.cluster.nodes.connected(node("new"), sim.now, "agent", containers=[head(sim).container, *run.running])
    effects = sim.cluster.step(sim.now)
    assert [rank.node for rank in effects.step_attempts] == ["new"]
    assert [each.progress.queue for each in effects.steps.values()] == ["root.y"]


def test_what_steps_carry_counts_against_their_users_limit(monkeypatch):
    monkeypatch.setattr(intake, "MAX_CARRIED_BYTES", 1500)
    sim = cluster()
    fill(sim, "a", nodes=1)
    first = step(sim, spec={"input": bytes(1000)})
    with pytest.raises(Refused, match="would hold over"):
        step(sim, spec={"input": bytes(1000)})
    end_ranks(sim, first, 0)
    sim.cluster.jobs.forget(first.id)
    assert step(sim, spec={"input": bytes(1000)}).running


def test_a_step_that_meets_the_allocations_time_limit_fails_the_job():
    sim = cluster()
    fill(sim, "a", nodes=1, time_limit_s=100)
    sim.advance(40)
    own, other = step(sim, spec={"time_limit_s": 5}, overlap=True), step(sim)
    assert (own.progress.time_limit_s, other.progress.time_limit_s) == (5, 60)
    sim.end_container(own.attempts()[0].container, Cause.TIME_LIMIT)
    assert head(sim).stopping is None
    sim.cluster.jobs.change("a", ANN, sim.now, time_limit_s=50)
    sim.advance()
    assert other.progress.time_limit_s == 10
    sim.end_container(other.attempts()[0].container, Cause.TIME_LIMIT)
    sim.end("a")
    assert sim.job("a").state == "failed"


@pytest.mark.parametrize(
    ("count", "where", "expected"),
    [
        (None, {}, "n0 n0 n1 n1"),
        (2, {}, "n0 n1"),
        (3, {"nodes": 1}, "n0 n0 n0"),
        (None, {"on_nodes": ("n1",)}, "n1 n1"),
        (None, {"max_per_node": 1}, "n0 n1"),
        (4, {"cyclic": True}, "n0 n1 n0 n1"),
        (7, {}, "n0 n0 n0 n0 n1 n1 n1"),
    ],
)
def test_where_ranks_go(count, where, expected):
    sim = cluster(2)
    fill(sim, "a", slots=4, nodes=2, ranks=4)
    assert nodes_of(step(sim, count, **where)) == expected


def test_ranks_share_the_vcores_unless_they_name_some():
    sim = cluster(2)
    fill(sim, "a", slots=8, nodes=2)
    assert [step(sim, n, shares_vcores=True).submission.size["vcores"] for n in (None, 1, 3, 16)] == [8, 8, 4, 1]


def test_steps_run_side_by_side_while_they_fit_each_with_its_own_cards():
    sim = cluster([node("n0", gpus=4)])
    fill(sim, "a", slots=4, nodes=1, gpus=2)
    one, two, three = (step(sim, 1, spec={"gpus": 1}) for _ in range(3))
    cards = [list(rank.assignment.gpus) for run in (one, two) for rank in run.attempts()]
    assert cards == [[uuid] for uuid in head(sim).assignment.gpus] and not three.running
    assert step(sim, 1, node_gpus=0).running and step(sim, 4, overlap=True).running
    end_ranks(sim, two, 0)
    assert list(three.attempts()[0].assignment.gpus) == cards[1]


def test_waiting_steps_start_oldest_first_and_only_the_first_of_a_kind_is_looked_at(monkeypatch):
    sim = cluster()
    fill(sim, "a", slots=2, nodes=1)
    first, *small = (step(sim, 1, spec={"vcores": 2}), step(sim, 1), step(sim, 1, max_per_node=1), step(sim, 1))
    for _ in range(50):
        step(sim, 1)
    sim.cluster._state.steps.stop(step(sim, 2), OVER)
    sim.advance()
    looks, likeness = [], StepRun.likeness
    monkeypatch.setattr(StepRun, "likeness", lambda run: looks.append(run.id) or likeness(run))
    end_ranks(sim, first, 0)
    assert [bool(run.running) for run in small] == [True, True, False]
    assert set(looks) <= {run.id for run in small}


@pytest.mark.parametrize(("nodes", "is_listed"), [(128, True), (129, False)])
def test_a_list_of_nodes_that_is_too_long_for_a_variable_is_left_out(nodes, is_listed):
    sim = cluster([node(f"{number:03}".ljust(255, "n"), 1) for number in range(nodes)])
    fill(sim, "a", nodes=nodes, env_templates={"LIST": "{hostlist}", "COUNT": "{nodes}"})
    env = allocation_launches(sim.run("a"), sim.launched, sim.cluster.view, ManagerSettings())[0].env
    assert ("TREADLE_NODES" in env, "LIST" in env, env["COUNT"]) == (is_listed, is_listed, str(nodes))


@pytest.mark.parametrize(
    "fields",
    [
        {"env_templates": {f"A{number}": "{name}" * 600 for number in range(256)}},
        {"env_templates": {"A" * (5 << 20): "a"}},
        {"grid": {"v": ["x" * 30_000]}, "output": "{v:01}" * 600},
        {"grid": {"v": ["x" * 30_000]}, "env_templates": {"A": "{v}" * 600}},
        {"binary_env": [b"A=" + b"\xff" * (5 << 20)]},
        {"explicit_env": ("A" * (5 << 20),)},
    ],
    ids=range(6),
)
def test_what_would_make_a_launch_too_large_for_its_agent_is_refused(fields):
    with pytest.raises(InputError, match="command and environment may take"):
        cluster().submit("a", **fields)


def test_a_step_has_the_highest_code_but_not_that_of_ranks_stopped_for_a_failure():
    sim = cluster()
    fill(sim, "a", slots=3, nodes=1, ranks=3)
    patient = step(sim)
    end_ranks(sim, patient, 1, 7, 0)
    hasty = step(sim, kill_on_failure=True)
    others = hasty.attempts()[1:]
    sim.end_container(hasty.attempts()[0].container, Cause.EXITED, 5)
    for rank in others:
        sim.end_container(rank.container, Cause.CANCELLED, 143)
    sim.advance()
    assert [(run.progress.state, run.progress.exit_code) for run in (patient, hasty)] == [("failed", 7), ("failed", 5)]


@pytest.mark.parametrize("gang", [False, True])
def test_a_step_outlives_a_restart_and_a_lost_launch_is_sent_again(gang):
    sim = cluster(2)
    fill(sim, "a", nodes=2)
    running, waiting = step(sim, spec={"gang": gang}), step(sim)
    kept = running.attempts()[0]
    if gang:
        sim.cluster.steps.set_port(running.id, 20000)
    sim.restart()
    sim.join(node("n0"))
    sim.cluster.nodes.connected(node("n1"), sim.now, containers=[head(sim).room[1].container])
    sim.advance()
    running, waiting = (sim.cluster.view.steps[run.id] for run in (running, waiting))
    assert (nodes_of(running), kept.container in running.running) == ("n0 n1", True)
    end_ranks(sim, running, 0, 0)
    assert (running.progress.state, nodes_of(waiting), head(sim).turn.number) == ("succeeded", "n0 n1", 1)


def test_ranks_that_await_their_port_go_again_only_together():
    sim = cluster(2)
    fill(sim, "a", nodes=2)
    run = step(sim, spec={"gang": True})
    for rank, launched in zip(reversed(run.attempts()), ([], [[0, 1]]), strict=True):
        sim.end_container(rank.container, Cause.NEVER_STARTED)
        assert [[each.turn.task for each in some] for some in sim.cluster.step(sim.now).step_launches] == launched


def test_a_launch_that_a_sick_node_refused_waits_until_it_is_well():
    sim = cluster()
    fill(sim, "a", nodes=1)
    run = step(sim)
    sim.cluster.nodes.set_health("n0", "its disk is full")
    sim.end_container(run.attempts()[0].container, Cause.NEVER_STARTED)
    sim.advance()
    assert not run.running
    sim.cluster.nodes.set_health("n0", None)
    sim.advance()
    assert run.running


def test_steps_end_with_their_job():
    sim = cluster(2)
    fill(sim, "a", nodes=2)
    steps = step(sim), step(sim)
    sim.end("a")
    sim.advance()
    assert [run.progress.state for run in steps] == ["cancelled"] * 2 and sim.job("a").state == "succeeded"


def test_what_can_never_run_is_refused():
    sim = cluster(2, refuse_oversized=True)
    with pytest.raises(Refused, match=r"3 nodes.* has 2 such"):
        sim.submit("a", nodes=3)
    fill(sim, "a", nodes=2)
    fill(sim, "plain")
    for count, where, words in [
        (3, {}, "3 ranks of 1 vcore, and"),
        (None, {"nodes": 3}, "3 nodes"),
        (None, {"on_nodes": ("n9",)}, "n9 is not among"),
        (None, {"node_gpus": 1}, "1 GPUs on each node"),
        (None, {"name": "plain"}, "no allocation"),
        (None, {"task": 4}, "does not run"),
        (None, {"spec": {"retries": 1}}, "takes no --retries"),
    ]:
        with pytest.raises(InputError, match=words):
            step(sim, count, **where)
    with pytest.raises(Forbidden):
        sim.cluster.steps.submit("9", JobSpec(["x"], step=Step("a")), Principal("bob", is_admin=True), sim.now)


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_room_is_never_overdrawn_and_all_comes_back(seed):
    chance, specs = random.Random(seed), [node("n0", 6, gpus=2), node("n1", 4, gpus=2), node("n2", 2)]
    sim = preempting(specs, queues=[queue("x"), queue("y")], grace_s=2)
    for turn in range(60):
        view = sim.cluster.view
        heads = [each for each in view.attempts.values() if each.room and not each.stopping]
        containers = [each for each in (*view.attempts.values(), *view.ranks.values()) if each.launched]
        match chance.randrange(9):
            case 0 | 1:
                shape = chance.choice([{"nodes": 2}, {"ranks": 5}, {"nodes": 1, "slots": 2, "gpus": 2}])
                sim.submit(f"j{turn}", chance.choice("xy"), chance.choice([1, 3]), retries=1, **shape)
            case 2 | 3 | 4 if heads:
                some = chance.choice(heads)
                step(sim, chance.choice([None, 1]), name=some.job, task=some.turn.task, kill_on_failure=turn % 2)
            case 5 | 6 if containers:
                cause = chance.choice([Cause.EXITED] * 4 + [Cause.LOST, Cause.NEVER_STARTED])
                ended = chance.choice(containers)
                sim.end_container(ended.container, Cause.LOST if ended.head else cause, chance.randrange(2))
            case 7:
                sim.cluster.nodes.lose((lost := chance.choice(specs)).name, sim.now)
                sim.advance()
                sim.join(lost)
            case 8:
                sim.restart()
                sim.join(*specs)
        sim.advance(3)
        for part in (part for each in sim.cluster.view.attempts.values() for part in each.room):
            ranks = [rank for rank in sim.cluster.view.ranks.values() if rank.within == part.container]
            assert len(ranks) <= part.size["vcores"]
            assert len({rank.job for rank in ranks if rank.assignment.gpus}) <= 1
    for name in list(sim.cluster.view.jobs):
        sim.cancel(name)
    sim.advance(3)
    runs = sim.cluster.view.jobs_and_steps.values()
    assert all(run.progress.state.is_final for run in runs) and free(sim) == 12 and not sim.cluster.view.ranks


def test_a_step_has_ended_when_its_last_rank_did_however_late_the_news_comes():
    sim = cluster(1)
    fill(sim, "a", slots=2, nodes=1, ranks=2)
    run = step(sim, 2)
    sim.advance(40)
    for rank, took_s in zip(run.attempts(), (5, 2), strict=True):
        sim.cluster.nodes.container_ended("n0", rank.container, Outcome(Cause.EXITED, 0, took_s=took_s), sim.now)
    sim.advance()
    assert run.progress.ended_at - run.progress.started_at == 5
