"""Choosing what to evict so that one task, or one whole gang, can start."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final

from treadle.model.resources import FPGAS, GPUS, Resources
from treadle.scheduling.backlog.limits import counts_in, owner_at_maximum
from treadle.scheduling.nodes.index import has
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import Rejection, rejection, satisfies, shunned
from treadle.scheduling.placement.gangs import plan_gang
from treadle.scheduling.placement.maximums import Maximum, owners_of_maximums, passed_maximum
from treadle.scheduling.placement.placer import NodeFilter
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.placement.quotas import barred_models, passed_quota, quota_owners
from treadle.scheduling.preemption.nominations import can_start_on
from treadle.scheduling.preemption.policy import LeafRank, Tier
from treadle.scheduling.preemption.ranking import Ranking
from treadle.scheduling.preemption.starvation import Clock
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job, User

# The search compares so many nodes, from the first that will do. It meets the nodes of the likeliest victims first.
ENOUGH_CHOICES: Final = 64

Victim = list[Container]
"""What goes together: one container, a whole gang, or a master and its job's tasks."""
Found = tuple[list[Node], list[Container]]
Merit = tuple[LeafRank, Tier, int, float, float, int]
"""Of a node and its victims. Higher is better."""


class VictimSearch:
    """Works on a plan in which all earlier evictions are already done, and leaves that plan as it was."""

    def __init__(
        self, ask: Ask, ranking: Ranking, donors: list[Queue], plan: Plan, clock: Clock, only: NodeFilter | None
    ) -> None:
        self._owed_in = ranking.policy.owed_in(ask)
        self._clock = clock
        self._only = only
        self._ask = ask
        self._policy = ranking.policy
        self._ranking = ranking
        self._donors = {leaf: plan.ledger.running.get(leaf, {}) for leaf in donors}
        self._plan = plan
        self._ledger = plan.ledger
        self._gone = plan.ledger.evicting

    def find(self, allowed: int, roomy: int) -> Found:
        """A node for each container that starts together, or none; and the victims.

        `roomy` includes every node that has room without a further eviction.
        """
        victims: list[Victim] = []
        nodes = plan_gang(self._ask, self._ask.batch, self._choices(allowed, roomy, victims), self._plan)
        needed = self._without_needless(victims, nodes) if nodes else []
        return nodes, [container for victim in needed for container in victim]

    def _choices(self, allowed: int, roomy: int, victims: list[Victim]) -> Iterator[Node]:
        """Before each node is given, its victims are evicted in the plan and added to `victims`."""
        taken: set[Container] = set()
        while best := self._without_eviction(allowed & roomy) or self._best_node(allowed, taken):
            node, evicted = best
            for victim in evicted:
                self._plan.evict(victim)
                taken.update(victim)
                for container in victim:
                    roomy |= container.node.bit
            victims += evicted
            yield node

    def _without_eviction(self, bits: int) -> tuple[Node, list[Victim]] | None:
        ask, ledger = self._ask, self._ledger
        nodes = () if owner_at_maximum(ask) else ledger.index.nodes(bits)
        return next(
            ((node, []) for node in nodes if rejection(node, ask, ledger) is None and self._is_open(node)), None
        )

    def _best_node(self, allowed: int, taken: set[Container]) -> tuple[Node, list[Victim]] | None:
        in_order = self._jobs_in_order()
        if (first_job := next(in_order, None)) is None:
            return None
        best: tuple[Merit, Node, list[Victim]] | None = None
        compared = 0
        for node, newest in self._nodes_to_try(chain([first_job], in_order), allowed, taken):
            if not self._is_open(node):
                continue
            compared += best is not None
            if compared == ENOUGH_CHOICES:
                break
            least_rank = None if best is None else best[0][0]
            victims = self._clear(node, taken) if self._could_clear(node, least_rank) else None
            if victims == []:
                return node, []
            if victims is not None:
                merit = self._merit(node, victims)
                if best is None or merit > best[0]:
                    best = merit, node, victims
                if newest is not None and victims == [[newest]] and newest.ask.job is first_job:
                    break  # No other node can do better.
        return None if best is None else (best[1], best[2])

    def _merit(self, node: Node, victims: list[Victim]) -> Merit:
        jobs = [victim[0].ask.job for victim in victims]
        leaf_rank = min(self._ranking.of_leaf(job.leaf, self._ask) for job in jobs)
        tier, usage = min(map(self._ranking.of_job, jobs))
        newest = min(victim[0].started_at for victim in victims)
        return leaf_rank, tier, -sum(map(len, victims)), usage, newest, -node.slot

    def _nodes_to_try(
        self, jobs: Iterator[Job], allowed: int, taken: set[Container]
    ) -> Iterator[tuple[Node, Container | None]]:
        """Each with the newest container there of the first job that has one."""
        for job in jobs:
            if not allowed:
                return
            for container in reversed(job.containers.values()):
                if has(allowed, container.node) and container not in self._gone and container not in taken:
                    allowed ^= container.node.bit
                    yield container.node, container
        # Victims elsewhere help only against a maximum or a rack's tags.
        ask = self._ask
        if ask.constraint or ask.gang or owner_at_maximum(ask) or quota_owners(ask) or owners_of_maximums(ask):
            for node in self._ledger.index.nodes(allowed):
                yield node, None

    def _jobs_in_order(self) -> Iterator[Job]:
        """The jobs that can spare a container, in the policy's order, then the youngest first."""
        for leaf in sorted(self._donors, key=lambda leaf: self._ranking.of_leaf(leaf, self._ask), reverse=True):
            jobs = sorted(self._donors[leaf], key=lambda job: (self._ranking.of_job(job), job.sequence), reverse=True)
            for job in jobs:
                if any(map(self._may_take, job.asks)):
                    yield job

    def _clear(self, node: Node, taken: set[Container]) -> list[Victim] | None:
        """The victims that let one task start on the node, taken in the policy's order; `None` if none do."""
        plan, start = self._plan, self._plan.mark()
        victims: list[Victim] = []
        tried, gone, lacked = set(taken), set(taken), self._lacked(node)
        while (helpful := self._in_the_way(node)) is not None:
            takeable = set(filter(self._may_take, {container.ask for container in helpful}))
            candidates = [c for c in helpful if c.ask in takeable and c not in tried and c not in self._gone]
            if not candidates:
                plan.rewind(start)
                return None
            whole = self._with_its_gang(self._first_to_go(candidates))
            victim = [container for container in whole if container not in gone]
            tried.update(victim)
            if not self._can_spare(victim, lacked):
                continue
            before, was_satisfied = plan.mark(), self._satisfied(node)
            self._plan.evict(victim)
            if self._satisfied(node) or not was_satisfied:
                victims.append(victim)
                gone.update(victim)
            else:
                plan.rewind(before)
        plan.rewind(start)
        return self._without_needless(victims, [node])

    def _could_clear(self, node: Node, least_rank: LeafRank | None) -> bool:
        """By amounts alone, which is far cheaper than a trial. Only leaves of at least that rank may lose tasks."""
        room = node.free.copy()
        for container in self._ledger.containers_on[node].values():
            victim = container.ask
            ranks_high = least_rank is None or self._ranking.of_leaf(victim.job.leaf, self._ask) >= least_rank
            if ranks_high and self._may_take(victim):
                room.add(container.room)
        return self._ask.shape.size_on(node).fits_in(room)

    def _is_open(self, node: Node) -> bool:
        return self._only is None or self._only.admits(node, self._ask.shape, self._ask.time_limit_s)

    def _can_spare(self, victim: Victim, lacked: list[str]) -> bool:
        policy, ask = self._policy, self._ask
        is_fair = policy.reclaims(victim[0].ask.job, ask) or policy.can_spare(victim, ask, lacked, self._owed_in)
        return is_fair and self._clock.has_passed(max(container.protected_until() for container in victim))

    def _lacked(self, node: Node) -> list[str]:
        """The resources of which the node, or else a maximum, leaves the task too little."""
        ask, shape = self._ask, self._ask.shape
        lacked = shape.size_on(node).short_in(node.free if shape.needs_gpus else node.room_without_gpus())
        if shape.needs_devices and not node.machine.has_devices(shape.size, shape.wants, barred_models(node, ask)):
            lacked += [name for name in (GPUS, FPGAS) if shape.size.get(name)]
        if shape.exclusive and not lacked and (maximum := passed_maximum(node, ask)):
            return [maximum.resource]
        owner = None if lacked else owner_at_maximum(ask)
        return lacked if owner is None else _over_maximum(owner, ask.size)

    def _in_the_way(self, node: Node) -> list[Container] | None:
        """The containers whose going would help against what stops the task now; `None` if nothing stops it."""
        ask, size, on_node = self._ask, self._ask.size, self._ledger.containers_on
        why_not = rejection(node, ask, self._ledger)
        if why_not is Rejection.CONSTRAINT:
            tests = shunned(ask)
            index, tags = self._ledger.index, {test.tag for test in tests}
            near = index.by_rack[node.rack] if any(test.scope == "rack" for test in tests) else node.bit
            return [c for other in index.nodes(near) for c in on_node[other].values() if tags.intersection(c.ask.tags)]
        if why_not is Rejection.NUMA:
            return [container for container in on_node[node].values() if container.assignment.numa]
        if why_not is Rejection.QUOTA and (quotas := [q for m in node.gpu_models() if (q := passed_quota(m, ask))]):
            return [c for quota in quotas for c in self._counted_by(quota.owner) if quota.counts(c)]
        if why_not is Rejection.MAXIMUM and (maximum := passed_maximum(node, ask)):
            return self._counting_against(maximum)
        if why_not is not None:
            return _using(on_node[node].values(), self._lacked(node) or list(size.named))
        if owner := owner_at_maximum(ask):
            return _using(self._counted_by(owner), _over_maximum(owner, size))
        return None

    def _counting_against(self, maximum: Maximum) -> list[Container]:
        """None, if it is one that this policy's evictions are not meant to lift."""
        owner = maximum.owner
        if owner is None or isinstance(owner, Job):
            return []
        is_of_a_user = isinstance(owner, User) or (isinstance(owner, Cap) and owner.user is not None)
        if is_of_a_user and maximum.models is None and not self._policy.lifts_user_max:
            return []
        return [container for container in self._counted_by(owner) if maximum.counts(container)]

    def _counted_by(self, owner: Queue | User | Cap) -> Iterator[Container]:
        jobs = (job for running in self._donors.values() for job in running)
        counted = (job for job in jobs if any(counts_in(owner, ask) for ask in job.asks))
        return (c for job in counted for c in job.containers.values() if counts_in(owner, c.ask))

    def _may_take(self, ask: Ask) -> bool:
        return ask.job.leaf in self._donors and self._ranking.may_evict(ask, self._ask)

    def _first_to_go(self, candidates: list[Container]) -> Container:
        jobs = {container.ask.job for container in candidates}
        rank = {job: (self._ranking.of_leaf(job.leaf, self._ask), self._ranking.of_job(job)) for job in jobs}
        # Of equals the newest goes, which loses the least work.
        return max(reversed(candidates), key=lambda c: (not c.ask.is_master, rank[c.ask.job], c.started_at))

    def _with_its_gang(self, container: Container) -> Victim:
        ask = container.ask
        if ask.is_master:
            return [container, *(c for c in ask.job.containers.values() if c is not container and c not in self._gone)]
        if not ask.gang:
            return [container]
        return [other for other in ask.job.containers.values() if other.ask is ask and other not in self._gone]

    def _satisfied(self, node: Node) -> bool:
        ask = self._ask
        return ask.constraint is None or satisfies(node, ask.constraint, ask.job.id, self._ledger.tags)

    def _without_needless(self, victims: list[Victim], nodes: list[Node]) -> list[Victim]:
        """Put back each victim that the rest turn out to do without, the least deserving of eviction first."""
        for spared in reversed(victims):
            others = [victim for victim in victims if victim is not spared]
            start = self._plan.mark()
            self._plan.evict(chain(*others))
            if can_start_on(nodes, self._ask, self._plan):
                victims = others
            self._plan.rewind(start)
        return victims


def _using(containers: Iterable[Container], names: list[str]) -> list[Container]:
    return [container for container in containers if any(container.room.get(name) for name in names)]


def _over_maximum(owner: Queue | User | Cap, size: Resources) -> list[str]:
    return [
        name
        for name, limit in owner.maximum.items()
        if size.get(name) and owner.used.get(name) + size.get(name) > limit
    ]
