"""How fast the scheduler is, in CPU time: `python bench/scheduler.py [--quick] [SECTION...]`."""

import argparse
import gc
import itertools
import math
import time
import tracemalloc
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cache
from heapq import heappop, heappush
from random import Random
from statistics import median
from typing import Any

import msgspec

from treadle.cluster.cluster import NOMINATIONS_IN_A_ROUND
from treadle.manager.leadership.term import PREEMPTION_INTERVAL_S
from treadle.model.constraints import parse_constraint
from treadle.model.nodes import NodeSpec
from treadle.model.queues import Bound, Defaults, QueueConfig, QueueSpec, UserSpec, lineage
from treadle.model.resources import MEMORY, VCORES, Resources
from treadle.model.rules import DEFAULT_RULES
from treadle.model.version import build_name
from treadle.scheduling.garbage_collection import collect_rarely
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.work import Ask, Container, Shape
from treadle.simulator.scenario import Scenario
from treadle.simulator.simulation import Result, Simulation

# Nodes, levels of ten queues each, and what Hadoop 3.1.1's FairScheduler placed per second on an idle 2-core machine.
SIZES = {"S": (100, 1, 104_000), "M": (1_000, 2, 84_000), "L": (10_000, 3, 49_000)}
TASKS_PER_NODE = 64
TASK = Shape(Resources(2048, 1000))
NODES_PER_RACK = 40
POOLS = 20
DRF = Defaults(policy="drf")
STARVING = Defaults(policy="drf", fair_share_timeout_s=10, fair_share_threshold=0.5)
MEAN_TASK_LENGTH_S = 300

Row = tuple[str, str, str]


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def tree_of(leaves: list[str], settings: dict[str, QueueSpec] | None = None, **rest: Any) -> QueueConfig:
    queues = {step: QueueSpec(is_parent=step != leaf) for leaf in ["root.default", *leaves] for step in lineage(leaf)}
    return QueueConfig(queues | (settings or {}), **{"defaults": DRF, **rest})


class Site:
    """A scheduler alone, on nodes of 128 GiB and 64 vcores."""

    def __init__(self, nodes: int, levels: int, preemption: bool = False) -> None:
        self.nodes = nodes
        self.leaves = [".".join(["root", *path]) for path in itertools.product("abcdefghij", repeat=levels)]
        self.scheduler = Scheduler(
            tree_of(self.leaves, defaults=STARVING if preemption else DRF), preemption=preemption
        )
        for n in range(self.nodes):
            size, labels = (
                {MEMORY: 128 * 1024, VCORES: 64},
                {"disk": "ssd" if n % 2 else "hdd", "pool": f"p{n % POOLS}"},
            )
            self.scheduler.put_node(NodeSpec(f"n{n}", size, f"/r{n // NODES_PER_RACK}", labels))
        self.scheduler.settle()

    def submit(
        self, tasks: int, constraint: str | None = None, shape: Shape = TASK, priority: int = 0, leaf: str | None = None
    ) -> None:
        """A job with a constraint tags its tasks `web`. The leaves take turns, unless one is named."""
        number = len(self.scheduler.jobs)
        leaf = leaf or self.leaves[number % len(self.leaves)]
        job = self.scheduler.add_job(f"j{number}", leaf, f"u{number % 100}", 0, priority=priority)
        self.scheduler.offer(job)
        ask = Ask(job, shape, tags=("web",), constraint=parse_constraint(constraint)) if constraint else Ask(job, shape)
        self.scheduler.set_count(ask, tasks, 0)

    def running(self) -> int:
        return sum(len(job.containers) for job in self.scheduler.jobs.values())


def crowded_site(size: str, constraint: str | None = None) -> Site:
    """As many jobs as nodes, asking for twice the cluster."""
    site = Site(*SIZES[size][:2])
    for _ in range(site.nodes):
        site.submit(2 * TASKS_PER_NODE, constraint)
    return site


def rate_of_filling(site: Site) -> float:
    seconds = cpu_seconds(lambda: site.scheduler.schedule(0))
    return site.running() / seconds


@cache
def filling_rate(size: str, runs: int, constraint: str | None = None) -> float:
    return median(rate_of_filling(crowded_site(size, constraint)) for _ in range(runs))


def filling(quick: bool) -> Iterator[Row]:
    sizes, runs = ("SM", 1) if quick else ("SML", 3)
    for size in sizes:
        plain, yarn = filling_rate(size, runs), SIZES[size][2]
        yield f"Placements/s filling {size}", f"{plain:,.0f}", f"{plain / yarn:.1f}x YARN's stated {yarn:,}"
    rate = filling_rate(sizes[-1], 1, "NOTIN,NODE,web")
    yield (
        f"Placements/s filling {sizes[-1]}, one task of a job per node",
        f"{rate:,.0f}",
        f"{rate / plain:.2f} of plain",
    )


def fifty_shapes() -> list[tuple[str | None, Shape]]:
    """Five need a label, and five take a node once."""
    sizes = itertools.product((1, 2, 3, 4, 5, 6, 8, 10, 12, 16), (1, 2, 3, 4, 6))
    return [
        (
            "NOTIN,NODE,web" if n % 11 == 0 else None,
            Shape(Resources(gib * 1024, cores * 1000), {"disk": "ssd"} if n % 11 == 2 else {}),
        )
        for n, (gib, cores) in enumerate(sizes)
    ]


class Churn:
    """A full cluster in which every job wants more, and tasks end at random. The rules are a manager's defaults."""

    def __init__(self, size: str, kinds: list[tuple[str | None, Shape]], on_pools: bool = False) -> None:
        """`on_pools` confines each leaf's jobs to one pool, and turns preemption on."""
        site, self.random = Site(*SIZES[size][:2], preemption=on_pools), Random(1)
        pools = [self.random.randrange(POOLS) for _ in site.leaves]
        for number in range(site.nodes):
            constraint, shape = self.random.choice(kinds)
            if on_pools:
                shape = Shape(shape.size, {"pool": f"p{pools[number % len(pools)]}"})
            site.submit(10**6, constraint, shape)
        self.scheduler, self.now = site.scheduler, 0.0
        self.running = self.scheduler.schedule(0)
        self.gap_s = MEAN_TASK_LENGTH_S / len(self.running)
        self.next_round_s = 0.0 if on_pools else math.inf
        self.victims: deque[Container] = deque()
        self.play(site.nodes, 5 * site.nodes)  # Filling leaves no gaps; a cluster in use has them.

    def play(self, ends_per_pass: int, ends: int) -> int:
        """Returns how many tasks started."""
        scheduler, running, started = self.scheduler, self.running, 0
        for _ in range(ends // ends_per_pass):
            self.now = now = self.now + ends_per_pass * self.gap_s
            for _ in range(ends_per_pass):
                at = int(self.random.random() * len(running))
                running[at], running[-1] = running[-1], running[at]
                scheduler.release(running.pop(), now)
            while self.victims and self.victims[0].ends_by <= now:
                scheduler.release(self.victims.popleft(), now)
            new = scheduler.schedule(now)
            running += new
            started += len(new)
            if self.next_round_s <= now:
                self.next_round_s = now + PREEMPTION_INTERVAL_S
                self.victims += scheduler.preempt(
                    now, lambda _: DEFAULT_RULES.preemption_grace_s, NOMINATIONS_IN_A_ROUND
                ).evicted_for
        return started

    def rate(self, ends_per_pass: int, seconds: float) -> float:
        """Releases and rounds of preemption are timed too. It goes on for whole intervals between such rounds."""
        ends = max(1, round(PREEMPTION_INTERVAL_S / self.gap_s / ends_per_pass)) * ends_per_pass
        gc.collect()
        began_s, started = time.process_time(), 0
        while (took_s := time.process_time() - began_s) < seconds:
            started += self.play(ends_per_pass, ends)
        return started / took_s


def churn(quick: bool) -> Iterator[Row]:
    size, runs, seconds = ("M", 1, 0.5) if quick else ("L", 3, 2.0)
    cases = {
        "one shape": ([(None, TASK)], False),
        "50 shapes": (fifty_shapes(), False),
        f"50 shapes on {POOLS} pools, preempting": (fifty_shapes(), True),
    }
    bases = dict.fromkeys((1000, 100, 1), (filling_rate(size, runs), "filling"))
    for name, (kinds, on_pools) in cases.items():
        full = Churn(size, kinds, on_pools)
        for ends_per_pass, (base, base_is) in bases.items():
            rate = full.rate(ends_per_pass, seconds)
            what = f"Placements/s on a full {size}, {name}, {ends_per_pass:,} ends a pass"
            yield what, f"{rate:,.0f}", f"{rate / base:.3f} of {base_is}"
            if len(kinds) == 1:
                bases[ends_per_pass] = rate, name


def memory(quick: bool) -> Iterator[Row]:
    size, yarn_mib = ("M", 80) if quick else ("L", 733)
    tracemalloc.start()
    site = crowded_site(size)
    site.scheduler.schedule(0)
    gc.collect()
    mib = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()
    yield f"Heap with {size} full", f"{mib:.0f} MiB", f"{mib / yarn_mib:.2f} of YARN's stated {yarn_mib} MiB"


def placement_s(nodes: int = 1000, levels: int = 2, jobs: int = 1000, backlog: int = 1000) -> float:
    """While filling, once the jobs are admitted. The backlog is further jobs, whose turn never comes."""
    site = Site(nodes, levels)
    for _ in range(jobs):
        site.submit(2 * TASKS_PER_NODE * nodes // jobs + 1)
    for _ in range(backlog):
        site.submit(TASKS_PER_NODE, priority=-1)
    site.scheduler.schedule(0, budget=0)
    return 1 / rate_of_filling(site)


def scaling(quick: bool) -> Iterator[Row]:
    """Cases take turns and the best of each counts: a shared machine's speed drifts by more than they differ."""
    tenfold = {"nodes": {"nodes": 10_000}, "queues": {"levels": 3}, "jobs": {"jobs": 10_000}}
    tenfold |= {"backlog": {"backlog": 10_000}}
    rounds = [[placement_s(**change) for change in ({}, *tenfold.values())] for _ in range(1 if quick else 7)]
    base, *costs = map(min, zip(*rounds, strict=True))
    yield "A placement at M, with a backlog of 1,000 jobs", f"{base * 1e6:.1f} µs", ""
    for name, cost in zip(tenfold, costs, strict=True):
        yield f"... with ten times the {name}", f"{cost * 1e6:.1f} µs", f"{cost / base:.2f}x"


def new_placement_s(bystanders: int) -> float:
    site = Site(*SIZES["M"][:2])
    for number in range(bystanders):
        site.submit(1, "NOTIN,NODE,web")
        site.submit(1, f"IN,RACK,all/db{number}")
    site.scheduler.schedule(0)

    def place_some() -> None:
        for _ in range(200):
            site.submit(1, "NOTIN,NODE,web")
            site.scheduler.schedule(0)

    return median(cpu_seconds(place_some) for _ in range(9)) / 200


def bystanders(quick: bool) -> Iterator[Row]:
    alone, crowded = new_placement_s(0), new_placement_s(2000)
    yield "A new job's placement at M", f"{alone * 1e6:.0f} µs", ""
    yield (
        "... beside 2,000 satisfied and 2,000 blocked constrained jobs",
        f"{crowded * 1e6:.0f} µs",
        f"{crowded / alone:.2f}x",
    )


def run_scenario(config: QueueConfig, **scenario: Any) -> Result:
    simulation = Simulation(msgspec.convert(scenario, Scenario), config)
    simulation.run_until(scenario["until_s"])
    return simulation.result()


def backlogs(quick: bool) -> Iterator[Row]:
    """Whole simulations of one-task jobs on 16 slots. Four times the jobs should take four times as long."""
    half = Bound({MEMORY: 8192})
    starving = Defaults("drf", fair_share_timeout_s=5, fair_share_threshold=1.0)
    leaves = ["root.a", "root.b"]
    cases = {
        "a full cluster": (tree_of(leaves), 10**7),
        "capped queues": (tree_of(leaves, dict.fromkeys(leaves, QueueSpec(maximum=Bound({MEMORY: 4096})))), 10**7),
        "a user's cap": (tree_of(leaves, default_user=UserSpec(maximum=half)), 10**7),
        "maxRunningApps": (tree_of(leaves, default_user=UserSpec(max_running_jobs=8)), 10**7),
        "preemption": (tree_of(leaves, defaults=starving), 10**7),
        "the result, while they wait": (tree_of(leaves), 0),
    }
    most = 2_000 if quick else 10_000
    for name, (config, until_s) in cases.items():
        few, many = (backlog_s(config, jobs, until_s, name == "preemption") for jobs in (most // 4, most))
        yield f"{most:,} one-task jobs: {name}", f"{many:.2f} s", f"{many / few:.1f}x a quarter of them"


def backlog_s(config: QueueConfig, count: int, until_s: float, preemption: bool) -> float:
    random = Random(1)
    jobs = [
        {"id": f"j{n}", "queue": "ab"[n % 2], MEMORY: 1024 * random.choice([1, 1, 2]), VCORES: 1}
        | {"duration_s": random.uniform(10, 100)}
        for n in range(count)
    ]
    nodes = [{"name": "n", "count": 2, MEMORY: 8192, VCORES: 8}]
    settings = {"preemption": preemption}
    return cpu_seconds(lambda: run_scenario(config, until_s=until_s, nodes=nodes, jobs=jobs, settings=settings))


def taking_back_s(nodes: int) -> float:
    config = tree_of(["root.a", "root.b"], defaults=Defaults("drf", fair_share_timeout_s=5, fair_share_threshold=1.0))
    task = {MEMORY: 1024, VCORES: 1, "count": nodes * TASKS_PER_NODE}
    jobs = [{"id": "a", "queue": "a", **task}, {"id": "b", "queue": "b", "submit_s": 1, **task}]
    group = {"name": "n", "count": nodes, MEMORY: 1024 * TASKS_PER_NODE, VCORES: TASKS_PER_NODE}
    return cpu_seconds(
        lambda: run_scenario(config, until_s=60, nodes=[group], jobs=jobs, settings={"preemption": True})
    )


def starved_leaves_s(size: str) -> tuple[int, int, float]:
    """A third of the leaves find their pools full. Returns how many, how many tasks a round evicts, and its time."""
    site = Site(*SIZES[size][:2], preemption=True)
    scheduler, late = site.scheduler, site.leaves[::3]
    shapes = {leaf: Shape(TASK.size, {"pool": f"p{n // 3 % POOLS}"}) for n, leaf in enumerate(site.leaves)}
    for leaves in ([leaf for leaf in site.leaves if leaf not in late], late):
        for leaf in leaves:
            site.submit(10**6, shape=shapes[leaf], leaf=leaf)
        scheduler.schedule(0)
    scheduler.preempt(0, lambda _: 0)
    seconds = cpu_seconds(lambda: scheduler.preempt(60, lambda _: 0, NOMINATIONS_IN_A_ROUND))
    return len(late), len(scheduler.ledger.evicting), seconds


def preemption(quick: bool) -> Iterator[Row]:
    leaves, victims, seconds = starved_leaves_s(size := "M" if quick else "L")
    yield f"A manager's round on {size}, for {leaves} starved leaves: {victims} victims", f"{seconds:.2f} s", ""
    nodes = 24 if quick else 100
    few, many = taking_back_s(nodes // 4), taking_back_s(nodes)
    victims = nodes * TASKS_PER_NODE // 2
    yield f"Taking back half a cluster: {victims:,} victims", f"{many:.2f} s", f"{many / few:.1f}x a quarter of them"


FPGA_NODES, CARDS_PER_NODE, BITSTREAMS, MEAN_TASK_S = 32, 2, 12, 60


def fpga_workload(count: int) -> list[tuple[float, float, str]]:
    """Arrival, length and bitstream of one-card tasks: Poisson at 50% load, bitstreams as popular as 1/rank."""
    random = Random(1)
    rate = 0.5 * FPGA_NODES * CARDS_PER_NODE / MEAN_TASK_S
    arrivals = itertools.accumulate(random.expovariate(rate) for _ in range(count))
    names = random.choices([f"ip{n}" for n in range(BITSTREAMS)], [1 / (n + 1) for n in range(BITSTREAMS)], k=count)
    return [(at_s, random.expovariate(1 / MEAN_TASK_S), name) for at_s, name in zip(arrivals, names, strict=True)]


def reprogrammed_by_yarns_rule(tasks: list[tuple[float, float, str]]) -> int:
    """The next node to send a heartbeat with a free card takes the task; there, a card that matches is preferred."""
    random = Random(2)
    free: dict[int, list[str | None]] = defaultdict(list, {n: [None] * CARDS_PER_NODE for n in range(FPGA_NODES)})
    busy: list[tuple[float, int, str]] = []
    reprogrammed = 0
    for at_s, lasts_s, name in tasks:
        while busy and (busy[0][0] <= at_s or not any(free.values())):
            _, node, held = heappop(busy)
            free[node].append(held)
        node = random.choice([node for node, cards in free.items() if cards])
        reprogrammed += name not in free[node]
        free[node].remove(name if name in free[node] else free[node][0])
        heappush(busy, (at_s + lasts_s, node, name))
    return reprogrammed


def fpgas(quick: bool) -> Iterator[Row]:
    tasks = fpga_workload(2_000 if quick else 10_000)
    nodes = [{"name": "n", "count": FPGA_NODES, MEMORY: 8192, VCORES: 8, "fpgas": [None] * CARDS_PER_NODE}]
    jobs = [
        {"id": f"j{n}", MEMORY: 1024, VCORES: 1, "fpgas": 1, "bitstream": name, "submit_s": at_s, "duration_s": lasts_s}
        for n, (at_s, lasts_s, name) in enumerate(tasks)
    ]
    ours = run_scenario(QueueConfig.per_user(), until_s=10**7, nodes=nodes, jobs=jobs).totals.reprogrammed
    theirs = reprogrammed_by_yarns_rule(tasks)
    workload = f"{len(tasks):,} tasks, {BITSTREAMS} bitstreams, {FPGA_NODES}x{CARDS_PER_NODE} cards, 50% load"
    yield f"FPGAs programmed: {workload}", f"{ours:,}", f"a model of YARN's rule: {theirs:,}, {theirs / ours:.1f}x"


SECTIONS = {
    section.__name__: section for section in (filling, churn, memory, scaling, bystanders, backlogs, preemption, fpgas)
}


def main(arguments: list[str] | None = None) -> None:
    collect_rarely()  # As the manager does.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller sizes, and one run of each")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    options = parser.parse_args(arguments)
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    print(f"Build: {build_name()}")
    for name in options.sections or SECTIONS:
        for what, measured, beside in SECTIONS[name](options.quick):
            print(f"{what:<80}{measured:>10}   {beside}", flush=True)


if __name__ == "__main__":
    main()
