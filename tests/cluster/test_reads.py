"""No report, `why`, dry run or dry reload changes anything."""

from collections import deque
from contextlib import suppress
from enum import Enum
from random import Random

import pytest
from msgspec import Struct

from tests.support.clusters import Sim, bound, config, job_spec, node, queue
from treadle.model.errors import InputError
from treadle.model.principal import Principal
from treadle.model.resources import Resources
from treadle.model.rules import Rules

LEAVES = ["a", "b", "p.x", "p.y", "made"]
# Each is a function of the rest of the state, and is dropped whenever that changes.
CACHES = {
    "_instantaneous",
    "_steady",
    "reaching",
    "_has_node_sets",
    "_too_small",
    "_at_best",
    "_in_reach",
    "_pools",
    "_version",
    "_siblings",
    "_known",
    "_by_value",
    "_reaches",
    "_divisions",
    "_plain",
    "_reclaiming",
    "_reservable",
    "trials",
}


def snapshot(root):
    """Every object that can be reached, by its id, with its attributes."""
    objects, pending = {}, [root]

    def frozen(value):
        if value is None or isinstance(value, str | bytes | int | float | Enum) or callable(value):
            return value
        if isinstance(value, Struct):
            return repr(value)
        if isinstance(value, Resources):
            return tuple(value.amounts().items())
        if isinstance(value, dict):
            return {frozen(key): frozen(item) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            return frozenset(map(frozen, value))
        if isinstance(value, list | tuple | deque):
            return tuple(map(frozen, value))
        pending.append(value)
        return id(value)

    while pending:
        if id(thing := pending.pop()) not in objects:
            slots = (vars(cls).get(kind, ()) for cls in type(thing).mro() for kind in ("__slots__", "__mypyc_attrs__"))
            names = set(getattr(thing, "__dict__", ())).union(*slots) - CACHES - {"__dict__", "__weakref__"}
            attributes = {name: getattr(thing, name, None) for name in names}
            objects[id(thing)] = type(thing).__name__, frozen(attributes)
    return objects


def some(random, odds, **choices):
    return {name: random.choice(values) for name, values in choices.items() if random.random() < odds}


def any_queues(random):
    settings = {"weight": [0, 2], "minimum": [bound(3)], "maximum": [bound(6), bound(12)], "usage_half_life_s": [30]}
    queues = [queue(path, **some(random, 0.25, max_running_jobs=[2], **settings)) for path in ["p", *LEAVES[:-1]]]
    return config(*queues, defaults={"fair_share_timeout_s": 6, "min_share_timeout_s": 3})


def any_node(random, name):
    return node(name, random.choice([4, 8]), **some(random, 0.4, rack=["/r1", "/r2"], gpus=[2], numa=[(2, 2)]))


def any_job(random, others):
    constraints = ["NOTIN,NODE,all/web", "CARDINALITY,RACK,web,0,2", "NOTIN,NODE,*"]
    constraints += [f"{test},NODE,app-id/{other}/*" for other in others[-2:] for test in ("IN", "NOTIN")]
    options = {"queue": random.choice(LEAVES), "tasks": random.choice([1, 3, 9, 30]), "slots": random.choice([1, 2, 4])}
    options |= some(random, 0.3, gang=[True], time_limit_s=[8, 40], tags=[("web",)], constraint=constraints)
    return options | some(random, 0.15, gpus=[0.5, 1], numa=["single"], priority=[1], start_within_s=[15])


def read_everything(sim, random):
    view, now = sim.cluster.view, sim.now
    before = snapshot(sim.cluster)
    view.queue_reports(now)
    for name in view.nodes:
        view.node_report(name)
    reports = view.job_reports(now, detailed=True)
    for run in view.jobs.values():
        reports.of(run.submission, run.progress)
    for user in ("ann", "stranger"):
        with suppress(InputError):
            view.dry_run(job_spec(**any_job(random, list(view.jobs))), Principal(user), now)
    with suppress(InputError):
        view.dry_reload(any_queues(random), now)
    assert snapshot(sim.cluster) == before


def play(seed, with_reads):
    """On 24 nodes a reservation is found from a sample, which depends on the one before it."""
    random, for_reads = Random(seed), Random(-seed)
    sim = Sim(any_queues(random), Rules(preemption=True, preemption_grace_s=3, refuse_oversized=False))
    names = [f"n{number}" for number in range(24 if seed % 4 == 0 else 3)]
    sim.join(*(any_node(random, name) for name in names))
    for step in range(30):
        live, draw = list(sim.scheduler.jobs), random.random()
        with suppress(InputError):
            if draw < 0.55 or not live:
                more = some(random, 0.3, master=[1], user=["bob"]) | {"lasts_s": random.choice([5, 30, None])}
                sim.submit(f"j{step}", **any_job(random, live), **more)
            elif draw < 0.8:
                sim.end(random.choice(live), 2)
            elif draw < 0.87:
                sim.reload(any_queues(random))
            elif draw < 0.94:
                sim.join(any_node(random, random.choice(names)))
            else:
                sim.cluster.nodes.lose(random.choice(names), sim.now)
        if with_reads and for_reads.random() < 0.4:
            read_everything(sim, for_reads)
        sim.advance(random.choice([0, 1, 7]))
        if with_reads and for_reads.random() < 0.4:
            read_everything(sim, for_reads)
    return [(attempt.container, attempt.job, attempt.node, attempt.started_at) for attempt in sim.launched], sim.stops


@pytest.mark.parametrize("seed", range(8))
def test_reads_leave_the_state_as_it_was_and_change_no_later_grant(seed):
    launched, stopped = play(seed, with_reads=False)
    assert launched
    assert play(seed, with_reads=True) == (launched, stopped)
