"""Which resource an ask is short of, and which jobs hold most of it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from treadle.model.reports import Holder
from treadle.model.resources import FPGAS, GPUS, MEMORY, VCORES, Resources
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.work import Container, Job, Shape

HOLDERS_SHOWN: Final = 5

Shortfall = dict[str, float]
"""For each resource that is short, the part of the wanted amount that is missing."""


def shortfall(wanted: Resources, room: Resources) -> Shortfall:
    return {name: 1 - max(0, room.get(name)) / wanted.get(name) for name in wanted.short_in(room)}


def shortfalls_on(nodes: list[Node], shape: Shape) -> list[Shortfall]:
    """Where only cores and memory are wanted, nodes with the same amounts free share an answer."""
    size = shape.size
    if size.named or shape.wants.numa or shape.exclusive or any(node.keep_per_gpu for node in nodes):
        return [_shortfall_on(node, shape) for node in nodes]
    rooms = [(min(node.free.memory, size.memory), min(node.free.millicores, size.millicores)) for node in nodes]
    answers = {room: shortfall(size, Resources(room[0], room[1])) for room in set(rooms)}
    return [answers[room] for room in rooms]


def _shortfall_on(node: Node, shape: Shape) -> Shortfall:
    """Free cards of the wrong kind are of no use, and nor is room that lies on several NUMA nodes."""
    size, machine = shape.size, node.machine
    missing = shortfall(shape.size_on(node), node.free if shape.needs_gpus else node.room_without_gpus())
    for cards in (GPUS, FPGAS):
        wanted = 0 if cards in missing else size.get(cards)
        if wanted and not machine.has_devices(Resources(0, 0, {cards: wanted}), shape.wants):
            missing[cards] = 1.0
    if not missing and not machine.has_numa(size, shape.wants):
        missing[MEMORY if machine.has_numa(Resources(0, size.millicores), shape.wants) else VCORES] = 1.0
    return missing


def gang_shortfall(shape: Shape, tasks: int, nodes: list[Node]) -> Shortfall:
    """By the whole tasks that each resource alone has room for."""
    amounts = {name: amount for name, amount in shape.size.amounts().items() if amount}
    places = {name: sum(max(0, node.free.get(name)) // amount for node in nodes) for name, amount in amounts.items()}
    return {name: 1 - count / tasks for name, count in places.items() if count < tasks}


def scarcest(shortfalls: Iterable[Shortfall]) -> str | None:
    """The resource that is short in most places, then the one of which most is missing.

    A tie goes to a device or a named resource, and last to memory, which by default only follows a job's cores.
    """
    parts: dict[str, list[float]] = defaultdict(list)
    for missing in shortfalls:
        for name, part in missing.items():
            parts[name].append(part)
    mean = {name: round(sum(some) / len(some), 2) for name, some in parts.items()}
    return max(sorted(parts), key=lambda n: (len(parts[n]), mean[n], n != MEMORY, n != VCORES), default=None)


def largest_holders(containers: Iterable[Container], resource: str) -> list[Holder]:
    held: dict[Job, Resources] = defaultdict(Resources)
    for container in containers:
        held[container.ask.job].add(container.size)
    holding = (job for job, size in held.items() if size.get(resource))
    largest = sorted(holding, key=lambda job: (-held[job].get(resource), job.sequence))[:HOLDERS_SHOWN]
    return [Holder(job.id, job.user.name, job.leaf.path, held[job].to_size()) for job in largest]
