"""Small machines, and placing tasks on them as the scheduler does."""

from treadle.model.hardware import Fpga, Gpu, Hardware, NumaNode, Wants
from treadle.model.resources import Resources
from treadle.topology.machine import Machine


def numa(*sizes, distance=None):
    """Nodes 0, 1, ... from (cpus, memory_mib) pairs."""
    nodes, first = [], 0
    for node, (cpus, memory_mib) in enumerate(sizes):
        distances = {other: distance(node, other) for other in range(len(sizes)) if distance and other != node}
        nodes.append(NumaNode(node, tuple(range(first, first + cpus)), memory_mib, distances))
        first += cpus
    return tuple(nodes)


def gpus(count, model="Tesla T4", nodes=None):
    return tuple(Gpu(f"g{i}", model, nodes[i] if nodes else None) for i in range(count))


def fpgas(*hashes, type="intel"):
    return tuple(Fpga(type, f"acl{i}", sha256=sha256) for i, sha256 in enumerate(hashes))


def machine(numa=(), gpus=(), fpgas=(), size=None):
    whole = Resources(sum(node.memory_mib for node in numa), 1000 * sum(len(node.cpus) for node in numa))
    return Machine(Hardware(numa, gpus, fpgas), size or whole)


def size(vcores=0, memory_mib=0, gpus=0, fpgas=0):
    return Resources.from_size({"vcores": vcores, "memory_mib": memory_mib, "gpus": gpus, "fpgas": fpgas})


def place(machine, holder, size, **wanted):
    """The task's assignment, or `None` if it must wait."""
    wants = Wants(**wanted)
    if not (machine.has_devices(size, wants) and machine.has_numa(size, wants)):
        return None
    assignment = machine.choose(size, wants)
    assert machine.take(holder, assignment) == []
    machine.load(assignment, wants)
    return assignment


def shares(assignment):
    return {share.id: (share.millicores / 1000, share.memory_mib) for share in assignment.numa}
