"""`--exclusive` on nodes of unequal size, and `--on-node`."""

import pytest
from msgspec.structs import replace

from tests.scheduling.streams import Stream, seeds
from tests.support.clusters import bound, cluster, fill, node, preempting, queue, size
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.launches import launches
from treadle.model.containers import Cause
from treadle.model.errors import InputError, Refused
from treadle.model.job_spec import JobSpec
from treadle.model.principal import Principal
from treadle.model.queues import Bound, UserSpec


def unequal():
    return [node("large", 16), node("gpu", 8, gpus=2, fpgas=[None]), node("small", 4), node("medium", 8)]


def nodes_of(sim, name):
    return sorted(attempt.node for attempt in sim.run(name).running.values())


def test_a_task_takes_the_smallest_empty_node_that_holds_it_and_is_charged_for_all_of_it():
    sim = cluster(unequal())
    fill(sim, "first", slots=5, exclusive=True)
    fill(sim, "second", exclusive=True, tasks=2)
    assert (nodes_of(sim, "first"), nodes_of(sim, "second")) == (["medium"], ["large", "small"])
    assert sim.job("second").allocated == size(20)
    assert sim.queue("ann").allocated == size(28)


def test_nobody_joins_it_and_it_joins_nobody():
    sim = cluster([node("n0"), node("n1")], max_reservations=0)
    fill(sim, "small")
    fill(sim, "whole", tasks=2, exclusive=True)
    fill(sim, "more", tasks=20)
    assert sim.running() == {"small": 1, "whole": 1, "more": 7}
    assert sim.why("whole").message.startswith("no node is empty and has 1 GiB, 1 vcore")


@pytest.mark.parametrize(("memory_mib", "limit_mib"), [(None, 8192), (100, 100)])
def test_it_is_launched_with_every_core_and_card_and_with_the_memory_that_it_names(memory_mib, limit_mib):
    sim = cluster(unequal())
    spec = JobSpec(["true"], exclusive=True, gpus=1, memory_mib=memory_mib)
    run = sim.cluster.jobs.submit("job", spec, Principal("ann"), 0)
    [launch] = launches(run, sim.cluster.step(0).launches[0], ManagerSettings())
    assert launch.size == {"memory_mib": limit_mib, "vcores": 8, "gpus": 2, "fpgas": 1}
    assert (len(launch.assignment.gpus), len(launch.assignment.fpgas), launch.env["TREADLE_VCORES"]) == (2, 1, "8")
    assert launch.memory_is_limit == bool(memory_mib)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"queues": [queue("ann", maximum=bound(13))]}, "no_room"),
        ({"queues": [queue("ann", max_container=bound(8))]}, "no_room"),
        ({"queues": [queue("ann", max_per_user=bound(13))]}, "user_max"),
        ({"queues": [queue("ann", max_job_share=0.5)]}, "job_max"),
        ({"users": {"ann": UserSpec(maximum=bound(13))}}, "no_room"),
    ],
)
def test_a_node_that_would_pass_a_maximum_is_not_taken(limits, reason):
    sim = cluster([node("large", 16), node("small", 4), node("other", 4)], **limits)
    fill(sim, "job", tasks=5, exclusive=True)
    assert nodes_of(sim, "job") == ["other", "small"]
    why = sim.why("job")
    assert (why.reason, why.waiting_helps) == (reason, True)
    sim.end("job")
    sim.advance()
    assert nodes_of(sim, "job") == ["other", "small"]


def test_a_large_node_is_taken_once_the_queue_has_room_for_it():
    sim = cluster([node("large", 16), node("small", 4)], queues=[queue("a", maximum=bound(16))])
    fill(sim, "first", "a", on_nodes=("small",))
    fill(sim, "whole", "a", exclusive=True)
    why = sim.why("whole")
    assert why.message == "`max` allows root.a 16 GiB; 1 GiB is used, and all of large would be 16 GiB"
    assert (why.reason, [holder.job for holder in why.holders]) == ("queue_max", ["first"])
    sim.move("first", "default")
    sim.advance()
    assert nodes_of(sim, "whole") == ["large"]


def test_cards_that_it_did_not_ask_for_count_against_a_maximum_that_names_their_model():
    sim = cluster([node("gpu", gpus=2)], queues=[queue("a", maximum=Bound(gpu_models={"a100": 1000}))])
    fill(sim, "whole", "a", exclusive=True)
    why = sim.why("whole")
    assert (why.reason, why.waiting_helps, why.limit) == ("queue_max", False, {"gpus:a100": 1})


def test_with_keep_per_gpu_it_takes_a_node_with_gpus_only_if_it_asks_for_one():
    sim = cluster([node("gpu", gpus=2)], keep_per_gpu={"vcores": 1})
    fill(sim, "cpu", exclusive=True)
    assert "only a task that asks for a GPU" in sim.why("cpu").message
    fill(sim, "gpu", exclusive=True, gpus=1)
    assert sim.running() == {"gpu": 1}


def test_a_gang_leaves_a_large_node_that_would_keep_it_from_the_small_ones_that_it_needs():
    nodes = [node("large0", 12), node("large1", 12), node("n0"), node("n1")]
    sim = cluster(nodes, queues=[queue("a", maximum=bound(28))])
    fill(sim, "busy", "default", 2, 8, on_nodes=("n0", "n1"), time_limit_s=100, lasts_s=50)
    fill(sim, "gang", "a", 3, exclusive=True, gang=True)
    assert sim.why("gang").estimated_start_s == 100
    sim.advance(50)
    assert nodes_of(sim, "gang") == ["large0", "n0", "n1"]


def test_small_tasks_do_not_starve_it():
    sim = cluster([node("n0", 4), node("n1", 16)])
    for number in range(4):
        sim.submit(f"small{number}", "default", 9999, lasts_s=7 + number)
        sim.advance(1)
    sim.submit("whole", "default", 2, exclusive=True, gang=True)
    sim.advance(40)
    assert nodes_of(sim, "whole") == ["n0", "n1"]


def test_it_preempts_a_whole_node_and_is_preempted_only_if_its_queue_can_spare_one():
    sim = preempting(2, queues=[queue("a"), queue("b"), queue("c")], grace_s=5)
    fill(sim, "small", "a", 99)
    sim.submit("whole", "b", 2, exclusive=True)
    sim.advance(60)
    assert (sim.running(), sim.preempted()) == ({"small": 8, "whole": 1}, {"small": 8})
    sim.submit("third", "c", 99)
    sim.advance(60)
    assert sim.running() == {"small": 6, "whole": 1, "third": 2}
    sim.cancel("small")
    sim.cancel("third")
    sim.advance()
    sim.submit("again", "a", 99)
    sim.advance(60)
    assert sim.running() == {"whole": 1, "again": 8}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("slots", [4, 16])
def test_a_node_that_changes_stays_its_own_and_the_charge_stays_too(slots, restarts):
    sim = cluster([node("n0", 8)])
    fill(sim, "whole", exclusive=True)
    sim.join(node("n0", slots, gpus=1))
    if restarts:
        sim.restart()
        sim.join(node("n0", slots, gpus=1))
    fill(sim, "small", tasks=99)
    assert (sim.running(), sim.job("whole").allocated) == ({"whole": 1}, size(8))
    sim.end("whole")
    sim.advance()
    assert sim.running() == {"small": slots}


def test_a_job_runs_only_on_the_nodes_that_it_names():
    sim = cluster(3, slots=2)
    fill(sim, "job", tasks=9, on_nodes=("n1", "n2"))
    assert nodes_of(sim, "job") == ["n1", "n1", "n2", "n2"]
    assert sim.why("job").message.startswith("no node among n1, n2 has 1 GiB, 1 vcore free")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"on_nodes": ("smal",)}, "there is no node smal; did you mean 'small'"),
        ({"on_nodes": ("small",), "slots": 5}, "largest node has 4 vcores .counting only the nodes that it names"),
        ({"on_nodes": ("small",), "avoid_nodes": ("small",)}, "cannot both run on small and avoid it"),
        ({"exclusive": True, "gang": True, "tasks": 4, "slots": 5}, "needs 4 whole nodes at once, and only 3"),
        ({"exclusive": True, "queue": "a", "slots": 9}, "with whole nodes it asks for 16 vcores, and `max` of root.a"),
        ({"exclusive": True, "queue": "a", "gang": True, "tasks": 3}, "with whole nodes it asks for 20 vcores"),
    ],
)
def test_what_could_never_run_is_refused(options, problem):
    sim = cluster(unequal(), queues=[queue("a", maximum=bound(12))], refuse_oversized=True)
    with pytest.raises((Refused, InputError), match=problem):
        sim.submit("job", **options)


class WithWholeNodes(Stream):
    def task(self):
        options = super().task()
        if self.random.random() < 0.2:
            options |= {"on_nodes": (self.any_node(), self.any_node()), "avoid_nodes": ()}
        return options | {"exclusive": self.random.random() < 0.4}

    def job(self):
        options = super().job()
        return options | {"exclusive": False} if "application" in options else options

    def join(self):
        self.sim.join(self.node(self.any_node()))


@pytest.mark.parametrize("theme", ["limits", "models", "policies", "caps", "spare", "devices", "mixed"])
@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
def test_no_maximum_is_passed_no_node_is_shared_and_nothing_waits_in_vain(seed, theme, monkeypatch):
    stream = WithWholeNodes(seed, theme, nodes=4, preemption=seed % 2 == 0, application=0, constraint=0)
    sim, carry_out = stream.sim, stream.sim.carry_out

    def checked(effects):
        for attempt in (attempt for launch in effects.launches for attempt in launch if attempt.whole_node):
            job = sim.scheduler.jobs[attempt.job]
            container = job.containers[attempt.container]
            assert container.size == container.node.capacity and container.cards.keys() <= container.node.cards.keys()
            assert not container.ask.excludes(container.node)
            for owner in (*job.leaf.lineage, job.user) if not sim.scheduler.ledger.evicting else ():
                limits = {name: most for name, most in owner.maximum.items() if container.size.get(name)}
                assert all(owner.used.get(name) <= most for name, most in limits.items())
        carry_out(effects)

    monkeypatch.setattr(sim, "carry_out", checked)
    stream.play(40)
    sim.advance(1000)
    stopped = len(sim.stops)
    sim.advance(300)
    assert sim.stops[stopped:] == []
    while attempts := list(sim.cluster.view.attempts) or sim.cluster.view.open_windows:
        for container in attempts:
            sim.end_container(container, Cause.EXITED, 0)
        sim.advance(5)
    assert {name: why for name in sim.live() if (why := sim.why(name)).waiting_helps} == {}


class OnEqualNodes(Stream):
    """Some jobs take all of a node: by being exclusive, or by asking for all of it, which the twin can check."""

    def __init__(self, seed, theme, by_size):
        self.by_size = by_size
        super().__init__(seed, theme, nodes=4, preemption=seed % 2 == 0, application=0, cards=0, gpus=0)

    def node(self, name):
        return replace(super().node(name), size=size(8))

    def task(self):
        options = super().task()
        if self.random.random() < 0.3:
            options |= {"slots": 8, "vcores": 8} if self.by_size else {"slots": 1, "vcores": 1, "exclusive": True}
        return options

    def history(self):
        return [(now, *arguments[:3]) for now, event, *arguments in self.sim.transcript if event == "step"]


@pytest.mark.parametrize("theme", ["backfill", "limits", "shares", "policies"])
@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
def test_on_equal_nodes_it_is_scheduled_as_a_task_of_their_size(seed, theme):
    exclusive, by_size = OnEqualNodes(seed, theme, False), OnEqualNodes(seed, theme, True)
    exclusive.play(50)
    by_size.play(50)
    by_size.sim.check()
    assert exclusive.history() == by_size.history()
