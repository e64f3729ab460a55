"""Room that is kept for one ask, and what it lets later tasks do."""

import math

from msgspec.structs import replace

from treadle.model.resources import GPUS, MILLI, Resources
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.placer import NodeFilter
from treadle.scheduling.work import NOTHING, Ask, Job, Shape

Rank = tuple[float, bool, float, int]
"""Lower is sooner: by time limits; else where nothing lingers; else where the least is missing; else the oldest node.

A task with no limit lingers once it is older than half the wait. So a reservation leaves a node that one endless task
blocks, for a node whose tasks come and go.
"""


class Reservation:
    def __init__(self, ask: Ask) -> None:
        self.ask = ask
        self.containers_on: dict[Node, int] = {}
        self.nodes = 0
        self.awaited: set[Job] = set()
        """Jobs whose master is in the way. It ends only after their tasks, so to keep those out would deadlock."""
        self.start = -math.inf
        """By the time limits of what is in the way; infinite if any of that has none."""
        self.rank: Rank = (-math.inf, False, 0.0, 0)
        """That of its worst node."""
        self.lingers_from = math.inf
        """When a task in its way begins to linger, and so another node may be better."""

    def room_on(self, node: Node) -> Resources:
        return self.ask.shape.size_on(node).times(self.containers_on[node])

    def kept_from(self, node: Node, shape: Shape) -> Resources:
        """Its room, and what its tasks must leave for free GPUs where a task of that shape need not."""
        room = self.room_on(node)
        if node.keep_per_gpu is not None and shape.needs_gpus and not self.ask.shape.needs_gpus:
            room.add(node.keep_per_gpu.times(max(0, node.machine.gpus.free - shape.size.get(GPUS)) / MILLI))
        return room

    def has_room_beside(self, node: Node, shape: Shape, gives_way: bool) -> bool:
        """What reclaimable tasks use counts as free, since they would give way; but not for one more of them."""
        own = self.ask.shape
        if own.exclusive or shape.exclusive:
            return False
        if node.keep_per_gpu is None and not shape.size.named:
            free, lent, count = node.free, NOTHING if gives_way else node.lent, self.containers_on[node]
            memory, millicores = shape.size.memory, shape.size.millicores
            if memory and memory > free.memory + lent.memory - own.size.memory * count:
                return False
            return not millicores or millicores <= free.millicores + lent.millicores - own.size.millicores * count
        room = node.free.plus(own.size, -self.containers_on[node])
        if not gives_way:
            room.add(node.lent)
        if node.keep_per_gpu is not None and not own.needs_gpus:
            # The reserved tasks must leave what is kept for free GPUs, so that is only for the tasks that take those.
            spare = room.plus(node.keep_per_gpu.times(node.machine.gpus.free / MILLI), -1).amounts()
            room = Resources.of({name: max(0, amount) for name, amount in spare.items()})
            room.add(node.keep_per_gpu.times(shape.size.get(GPUS) / MILLI))
        machine, compete = node.machine, shape.needs_gpus and own.needs_gpus
        if compete and len(node.gpu_models()) > 1 and machine.has_devices(shape.size, shape.wants):
            suitable = machine.cards_for(own.size, own.wants)
            if suitable.isdisjoint(machine.cards_in(machine.choose(shape.size, replace(shape.wants, numa=None)))):
                room.named[GPUS] = shape.size.get(GPUS)
            else:
                unsuitable = [
                    free for model, free in machine.gpus.free_by_model().items() if (GPUS, model) not in suitable
                ]
                room.named[GPUS] -= sum(unsuitable)
        return shape.size.fits_in(room)


class Reserved(NodeFilter):
    """The reservations that bind one ask."""

    def __init__(self, by_node: dict[Node, Reservation], now: float, short_task_s: float) -> None:
        self.by_node = by_node
        self.now = now
        self.short_task_s = short_task_s
        self.gives_way_after_s = math.inf
        """For a task of a reclaimable queue: how long it is protected."""

    def concerns(self, node: Node) -> bool:
        return node in self.by_node

    def admits(self, node: Node, shape: Shape, time_limit_s: float) -> bool:
        """Whether a later task may start: beside the reserved room, or in it if it is sure to be gone in time."""
        reservation = self.by_node.get(node)
        if reservation is None:
            return True
        # While the start is unknown, short tasks are let in, and make it late by one of them at most.
        if (
            time_limit_s <= self.short_task_s
            if reservation.start == math.inf
            else self.now + time_limit_s <= reservation.start
        ):
            return True
        if self.now + self.gives_way_after_s < reservation.start and not reservation.ask.job.leaf.is_reclaimable:
            return True
        return reservation.has_room_beside(node, shape, self.gives_way_after_s < math.inf)
