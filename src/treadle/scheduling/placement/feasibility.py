"""The one test of whether an ask can run on a node: placement, gangs, preemption and `why` all call it."""

from enum import IntEnum
from functools import reduce
from operator import and_, or_

from treadle.model.constraints import AllOf, Cardinality, Constraint, LabelTest, cardinalities
from treadle.model.resources import FPGAS, GPUS, MILLI, Resources
from treadle.scheduling.nodes.index import ALL_NODES, NodeIndex
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.maximums import passed_maximum
from treadle.scheduling.placement.quotas import barred_models, quota_owners
from treadle.scheduling.tags import TagCounts
from treadle.scheduling.work import Ask, Shape


class Rejection(IntEnum):
    """In the order of the tests: a higher one got further."""

    OWNER = 1
    AVOIDED = 2
    LABEL = 3
    DEDICATED = 4
    WINDOW = 5
    NO_ROOM = 6
    KEPT_FOR_GPUS = 7
    DEVICES = 8
    NUMA = 9
    QUOTA = 10
    MAXIMUM = 11
    CONSTRAINT = 12
    LOCALITY = 13
    FENCED = 14


def rejection(node: Node, ask: Ask, ledger: Ledger) -> Rejection | None:
    if node.only_user is not None and node.only_user != ask.job.user.name:
        return Rejection.OWNER
    if (ask.avoid_nodes or ask.on_nodes) and ask.excludes(node):
        return Rejection.AVOIDED
    if ask.shape.labels and not ask.shape.matches_labels_of(node):
        return Rejection.LABEL
    if node.dedicated and node.is_dedicated_against(ask.shape.labels):
        return Rejection.DEDICATED
    if ledger.calendar.windows and ledger.calendar.closing(node, ask) is not None:
        return Rejection.WINDOW
    if (short := lack(node, ask)) is not None:
        return short
    if ask.shape.exclusive and passed_maximum(node, ask) is not None:
        return Rejection.MAXIMUM
    if ask.constraint is not None and not satisfies(node, ask.constraint, ask.job.id, ledger.tags):
        return Rejection.CONSTRAINT
    if ask.confined and node.name not in ask.prefer_nodes and node.rack not in ask.prefer_racks:
        return Rejection.LOCALITY
    if ledger.fences and any(spoils(ask, placeholder.ask, node) for placeholder in ledger.fences.get(node, ())):
        return Rejection.FENCED
    return None


def likeness(ask: Ask, ledger: Ledger) -> object:
    """Equal for asks that every node takes or refuses alike. A job that runs nothing has no own tags to count."""
    job = ask.job
    if ask.confined or ask in ledger.nominated or (ask.constraint and (job.containers or ask.gang)):
        return ask
    if ask.shape.exclusive and job.containers and job.leaf.max_per_job:
        return ask
    owner = job.user if job.user.owns_nodes else None
    kind = ask.shape.key, ask.batch, ask.same, ask.tags, ask.constraint, ask.node_names(), owner
    if ledger.calendar.windows or quota_owners(ask) or ask.shape.exclusive:
        return kind, job.user, job.leaf, ask.time_limit_s
    return kind


def capable_of(shape: Shape, index: NodeIndex) -> int:
    """The usable nodes that would take the shape if they were empty."""
    return suited_to(shape, index) & index.usable


def suited_to(shape: Shape, index: NodeIndex) -> int:
    """The same, with the nodes that are out of service."""
    bits = sum(alike for empty, alike in index.kinds.values() if shortage(empty, shape) is None)
    for label in shape.labels.items():
        bits &= index.by_label.get(label, 0)
    for key, dedicated in index.by_dedication.items():
        if key not in shape.labels:
            bits &= ~dedicated
    return bits


def names_allow(ask: Ask, index: NodeIndex) -> int:
    bits = sum([index.nodes_in("node", name) for name in ask.on_nodes]) if ask.on_nodes else ALL_NODES
    for name in ask.avoid_nodes:
        bits &= ~index.nodes_in("node", name)
    return bits


def least_size(ask: Ask, index: NodeIndex) -> Resources:
    """What one of its containers takes at least, of each resource, whichever node it gets."""
    if not ask.shape.exclusive:
        return ask.shape.size
    nodes = suited_to(ask.shape, index) & index.open_to(ask.job.user.name) & labels_allow(ask.constraint, index)
    if ask.on_nodes:
        nodes &= sum([index.nodes_in("node", name) for name in ask.on_nodes])
    sizes = [empty.capacity for empty, alike in index.kinds.values() if alike & nodes] or [ask.shape.size]
    return Resources.of({name: min([size.get(name) for size in sizes]) for name in sizes[0].amounts()})


def labels_allow(constraint: Constraint | None, index: NodeIndex) -> int:
    """The nodes that could satisfy the constraint, whatever tags they have."""
    if constraint is None or isinstance(constraint, Cardinality):
        return ALL_NODES
    if isinstance(constraint, LabelTest):
        bits = index.by_label.get((constraint.key, constraint.value), 0)
        return bits if constraint.equal else ~bits
    return reduce(and_ if isinstance(constraint, AllOf) else or_, [labels_allow(p, index) for p in constraint.parts])


def spoils(ask: Ask, preemptor: Ask, node: Node) -> bool:
    """Whether `ask` could bring a tag that the preemptor shuns, or take a NUMA node or card that it needs."""
    if ask.job is preemptor.job:
        return False
    wants = preemptor.shape.wants
    needs_like_gpus = preemptor.shape.size.get(GPUS) > MILLI and node.machine.gpus.is_mixed()
    return bool(
        (wants.numa and (ask.shape.wants.numa or node.spec.numa_aware))  # There YARN's containers are bound unasked.
        or ((wants.gpu_model or wants.gpu_memory_mib or needs_like_gpus or wants.fpga_type) and ask.shape.needs_devices)
        or any(test.tag in ask.tags for test in shunned(preemptor))
    )


def shunned(ask: Ask) -> list[Cardinality]:
    """The parts of its constraint that other jobs' containers can break."""
    return [t for t in cardinalities(ask.constraint) if t.at_most is not None and t.namespace.kind != "self"]


def lack(node: Node, ask: Ask) -> Rejection | None:
    """As `shortage`, of the cards that the ask may get."""
    shape = ask.shape
    short = shortage(node, shape)
    if short is None and shape.needs_gpus and (barred := barred_models(node, ask)):
        return None if node.machine.has_devices(shape.size, shape.wants, barred) else Rejection.QUOTA
    return short


def shortage(node: Node, shape: Shape) -> Rejection | None:
    """The part of the test that freed room can change, and that is the same for every job."""
    size, free = shape.size, node.free
    if size.memory > free.memory or size.millicores > free.millicores:
        return Rejection.NO_ROOM
    if shape.exclusive and not node.capacity.fits_in(free):
        return Rejection.NO_ROOM
    if node.keep_per_gpu is not None and not shape.needs_gpus and _takes_what_is_kept(shape.size_on(node), node):
        return Rejection.KEPT_FOR_GPUS
    if size.named:
        lacks_devices = False
        for name, amount in size.named.items():
            if amount and amount > free.named.get(name, 0):
                if name not in (GPUS, FPGAS):
                    return Rejection.NO_ROOM
                lacks_devices = True
        if lacks_devices or (shape.needs_devices and not node.machine.has_devices(size, shape.wants)):
            return Rejection.DEVICES
    if shape.wants.numa is not None and not node.machine.has_numa(size, shape.wants):
        return Rejection.NUMA
    return None


def _takes_what_is_kept(size: Resources, node: Node) -> bool:
    has_gpus = node.machine.gpus.free > 0 or node.lent.get(GPUS) > 0
    return has_gpus and not size.fits_in(node.room_without_gpus()) and size.fits_in(node.free)


def satisfies(node: Node, constraint: Constraint, job_id: str, tags: TagCounts) -> bool:
    if isinstance(constraint, Cardinality):
        place = node.name if constraint.scope == "node" else node.rack
        count = tags.count(constraint.namespace, job_id, constraint.scope, place, constraint.tag)
        return constraint.at_least <= count and (constraint.at_most is None or count <= constraint.at_most)
    if isinstance(constraint, LabelTest):
        return (node.labels.get(constraint.key) == constraint.value) == constraint.equal
    if isinstance(constraint, AllOf):
        return all(satisfies(node, part, job_id, tags) for part in constraint.parts)
    return any(satisfies(node, part, job_id, tags) for part in constraint.parts)
