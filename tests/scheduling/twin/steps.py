"""One step of a cluster: the passes, and a round of preemption. Each grant is compared as soon as it is known."""

import math
from itertools import dropwhile
from typing import NamedTuple

from tests.scheduling.twin.gangs import fits_on, model_on, place
from tests.scheduling.twin.order import by_age
from tests.scheduling.twin.placement import failed_test, imagined
from tests.scheduling.twin.preemption import Round
from tests.scheduling.twin.queues import Queues, admit
from tests.scheduling.twin.reservations import best_reservation, binding, equals, possible_nodes, reserve_in_turn
from tests.scheduling.twin.standing import Standing
from tests.scheduling.twin.victims import can_start_on
from tests.scheduling.twin.world import agree
from treadle.model.applications import RequestKey
from treadle.model.hardware import Assignment
from treadle.model.resources import GPUS

ALWAYS_COMPARED = 17
"""A reservation with no more nodes to choose from has the best."""


class Grant(NamedTuple):
    job: str
    request: RequestKey | None
    node: str
    assignment: Assignment


class Step:
    def __init__(self, twin, grants, layouts):
        """`grants` are the cluster's, by container and in order. It has a layout of the shares for each pass."""
        self.twin, self.world = twin, twin.world
        self.layouts = list(layouts)
        self.unmatched = list(grants.items())
        self.passed_over = []
        self.contested = {}
        """The jobs whose reserved nodes a later task has wanted in this pass."""
        self.next_timeout = math.inf

    def run(self, preempted):
        world = self.world
        self.schedule()
        if overdue := [job for job in world.jobs.values() if job.start_by <= world.now and not job.has_started]:
            for job in overdue:
                self.twin.remove(job)
            self.schedule()
        if self.unmatched and not world.rules.preemption:
            self.schedule()  # A pass that has used up its budget is followed by another.
        if world.rules.preemption:
            self.preempt(preempted)
        agree([], self.unmatched, "the grants that are left")

    def preempt(self, preempted):
        """`preempted` has the job for which the cluster stopped each victim."""
        world = self.world
        nominated, preemption = len(world.nominations), Round(world, self.passed_over, list(preempted))
        preemption.run()
        evictions = {victim.id: job.id for victim, job in preemption.evictions if not victim.stopping}
        agree(evictions, preempted, "the victims, and for whom")
        for victim, _ in preemption.evictions:
            victim.stopping, victim.ends_by = True, min(victim.ends_by, world.now + world.rules.preemption_grace_s)
        self.next_timeout = preemption.next_timeout
        if len(world.nominations) > nominated:
            self.schedule()
            self.next_timeout = world.now

    def schedule(self):
        self.world.layouts, in_front = [layout for layout, _ in self.layouts], self.layouts[0][1]
        self.layouts = self.layouts[1:] or self.layouts
        self.put_in_front(in_front)
        self.twin.end_unused_grants()
        for job in admit(self.world):
            for ask in job.asks.values():
                self.twin.begin_waiting(ask)
        self.queues = Queues(self.world)
        self.start_preemptors()
        self.start_elsewhere()
        is_sampled = self.world.rules.max_reservations and len(self.world.known) > ALWAYS_COMPARED
        while grant := self.allowed_grant() if is_sampled else self.next_grant():
            self.start(*grant)
        for job in self.contested:
            job.owed, self.world.promotions = min(job.owed, self.world.promotions), self.world.promotions + 1
        self.contested = {}

    def put_in_front(self, named):
        """Only a job that wins ties may be there, and no two of one leaf or user."""
        world = self.world
        jobs = [(world.jobs[job], is_master, key) for job, is_master, *key in named if job in world.jobs]
        world.in_front = [
            ask
            for job, is_master, key in jobs
            for ask in job.asks.values()
            if ask.is_master == is_master and (ask.key is None or list(ask.key) == key) and job.owed < math.inf
        ]
        parents = [ask.job.branch[-2] for ask in world.in_front]
        agree(list(dict.fromkeys(parents)), parents, "the leaves and users with a job in front")

    def is_next(self, ask):
        return bool(self.unmatched) and self.unmatched[0][1][:2] == (ask.job.id, ask.key)

    def place(self, ask, load, **options):
        return place(self.world, ask, load, taken=[grant.node for _, grant in self.unmatched[: ask.batch]], **options)

    def waiting(self):
        """A master's requests of one priority have no order, so the one that the cluster took is tried first."""
        return sorted(self.world.waiting(), key=self.is_next, reverse=True)

    def next_grant(self):
        world, load, found = self.world, self.world.load(), {}
        self.passed_over, world.arrears = [], Standing(self.queues).arrears(load)
        for ask in self.queues.order.of(self.waiting(), load):
            if self.queues.limit(ask, load):
                continue
            if not (wanted := self.place(ask, load)):
                self.pass_over(ask)
                continue
            earlier = tuple(other for other in self.passed_over if equals(other) != equals(ask))
            if not (reservations := binding(reserve_in_turn(world, self.queues, earlier, load, found), ask)):
                return ask, wanted

            def allows(node, load, ask=ask, reservations=reservations):
                return all(reservation.allows(ask, node, load) for reservation in reservations)

            if nodes := self.place(ask, load, allows=allows):
                # Only a task that they could keep out makes the cluster work them out.
                if any(wanted[0] in possible_nodes(world, each.ask, load) for each in reservations):
                    for reservation in reservations:
                        reservation.ask.has_reserved = True
                self.contested |= {each.ask.job: None for node in nodes for each in reservations if node in each.nodes}
                return ask, nodes
            for reservation in reservations:
                if any(not failed_test(world, ask, node, load) for node in reservation.nodes):
                    self.contested[reservation.ask.job] = None
            self.pass_over(ask)
        return None

    def pass_over(self, ask):
        self.passed_over.append(ask)
        if not ask.has_reserved and self.world.now not in ask.passed_over_at:
            ask.passed_over_at.append(self.world.now)

    def allowed_grant(self):
        """Where reservations compare samples, the twin knows only how many nodes they can keep, and not which.

        Nor does it know who wins ties by them. So it holds each grant to the order but for ties, and to the best node
        but for so many; and it holds each task that is passed over to having no more nodes than that.
        """
        world, load = self.world, self.world.load()
        wanted = {ask: self.place(ask, load) for ask in world.waiting() if not self.queues.limit(ask, load)}
        blocked = [ask for ask in wanted if not wanted[ask] and possible_nodes(world, ask, load)]
        if blocked:  # Then any other may find only reserved room, and reserve too.
            blocked += filter(wanted.get, wanted)
        self.contested |= dict.fromkeys(ask.job for ask in blocked)
        may_win = any(job.owed < math.inf for job in world.jobs.values())

        def most_kept_from(ask):
            """As if it lost every tie."""
            order = self.queues.order.of(world.waiting(), load, lambda a: len({*a.job.branch} & {*ask.job.branch}))
            earlier = dropwhile(wanted.get, (other for other in order[: order.index(ask)] if other in blocked))
            return sum(sorted(other.batch for other in earlier)[-world.rules.max_reservations :])

        ties = (lambda ask: not self.is_next(ask)) if may_win else by_age
        for ask in filter(wanted.get, self.queues.order.of(self.waiting(), load, ties)):
            most, closed = most_kept_from(ask) if blocked else 0, set()
            taken = [world.known[grant.node] for _, grant in self.unmatched[: ask.batch] if self.is_next(ask)]
            if ask.batch > 1 and most:
                if taken and fits_on(world, ask, taken, load):
                    return ask, taken
                continue
            while nodes := self.place(ask, load, allows=lambda node, _, closed=closed: node not in closed):
                if nodes == taken or len(closed) == most:
                    return ask, nodes
                closed.add(nodes[0])
        return None

    def start(self, ask, nodes):
        world = self.world
        model = model_on(world, ask, nodes, world.load())
        for node in nodes:
            container = imagined(ask, node, world.load().offering(model))
            container.id, granted = self.unmatched.pop(0) if self.unmatched else (None, None)
            agree(Grant(ask.job.id, ask.key, node.name, container.assignment), granted, "the next grant")
            container.started_at, container.ends_by = world.now, world.now + ask.time_limit_s
            container.launched = ask.key is None
            world.running.append(container)
            self.twin.grants += 1
            if ask.size.get(GPUS):
                world.gpu_tasks[ask.size.memory, ask.size.millicores, ask.size.get(GPUS)] += 1
            for card in container.assignment.fpgas:
                node.bitstreams[card], node.last_used[card] = ask.needs.wants.bitstream_sha256, self.twin.grants
        ask.count -= len(nodes)
        ask.job.has_started, ask.job.owed = True, math.inf
        self.contested.pop(ask.job, None)
        ask.forget_wait()
        world.in_front = [other for other in world.in_front if other is not ask]
        if not world.waits(ask):
            self.twin.end_waiting(ask)

    def start_preemptors(self):
        """Each whose room is free, leaving earlier ones theirs. One that has no victim left to wait for gives up."""
        world, queues = self.world, self.queues
        for nomination in list(world.nominations):
            ask, load = nomination.ask, world.load(world.nominations[: world.nominations.index(nomination)])
            if not queues.own_limit(ask, load) and can_start_on(
                world, queues, ask, nomination.nodes, load.offering(nomination.model)
            ):
                world.nominations.remove(nomination)
                self.start(ask, nomination.nodes)
            elif not set(nomination.awaits) & set(world.evicting):
                world.nominations.remove(nomination)

    def start_elsewhere(self):
        world, queues, stuck = self.world, self.queues, set()
        for nomination in list(world.nominations):
            ask, load = nomination.ask, world.load([other for other in world.nominations if other is not nomination])
            nodes = [] if ask in stuck or queues.limit(ask, load) else self.place(ask, load)
            if nodes and self.has_its_turn(ask, load):
                world.nominations.remove(nomination)
                self.start(ask, nodes)
            else:
                stuck.add(ask)

    def has_its_turn(self, ask, load):
        world = self.world
        order = self.queues.order.of(list(dict.fromkeys([ask, *world.waiting()])), load)
        earlier, held = order[: order.index(ask)], world.load()
        for other in earlier:
            if not self.queues.limit(other, held) and best_reservation(
                world, other, possible_nodes(world, other, held), held
            ):
                return False
        # The rules do not say whether an earlier job that can neither start nor reserve has the turn.
        return not earlier or world.either([self.is_next(ask), not self.is_next(ask)], ("turn", ask.job.id))
