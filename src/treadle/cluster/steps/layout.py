"""Where in an allocation's room the ranks of a step go."""

import math
from dataclasses import dataclass
from itertools import chain, zip_longest

from treadle.model.errors import Refused
from treadle.model.hostlists import fold
from treadle.model.job_spec import JobSpec, Step
from treadle.model.jobs import Part, Place
from treadle.model.resources import GPUS, MEMORY, MILLI, VCORES, Resources, Size, describe_amount


@dataclass
class Free:
    """What other steps leave of one part."""

    part: Part
    millicores: int
    memory_mib: int
    gpus: list[str]

    @staticmethod
    def all_of(part: Part) -> "Free":
        size = Resources.from_size(part.size)
        return Free(part, size.millicores, size.memory, list(part.assignment.gpus))

    def count(self, size: Resources, gpus: tuple[str, ...], taken: bool) -> None:
        """One rank, as it takes its place or gives it back."""
        sign = -1 if taken else 1
        self.millicores += sign * size.millicores
        self.memory_mib += sign * size.memory
        left = set(self.gpus).difference(gpus) if taken else {*self.gpus, *gpus}
        self.gpus = [uuid for uuid in self.part.assignment.gpus if uuid in left]

    def ranks_that_fit(self, step: Step, size: Resources) -> int:
        limits = [self.millicores // size.millicores, step.max_per_node or math.inf]
        if size.memory:
            limits.append(self.memory_mib // size.memory)
        if own_gpus := size.get(GPUS) // MILLI:
            limits.append(len(self.gpus) // own_gpus)
        elif len(self.gpus) < self._shared_gpus(step):
            return 0
        return int(min(limits))

    def gpus_of_rank(self, local_rank: int, step: Step, size: Resources) -> tuple[str, ...]:
        if own := size.get(GPUS) // MILLI:
            return tuple(self.gpus[local_rank * own :][:own])
        return tuple(self.gpus[: self._shared_gpus(step)])

    def _shared_gpus(self, step: Step) -> int:
        return len(self.part.assignment.gpus) if step.node_gpus is None else step.node_gpus


def free_in(room: list[Part]) -> list[Free]:
    return list(map(Free.all_of, room))


def ranks_and_size(spec: JobSpec, step: Step, room: list[Part]) -> tuple[int, Size]:
    """With the allocation's defaults. Memory is counted only if the step names some: ranks share their node's."""
    if unknown := set(step.on_nodes).difference(part.node for part in room):
        raise Refused(f"{min(unknown)} is not among the nodes of job {step.job}, {fold(part.node for part in room)}")
    parts = [part for part in room if not step.on_nodes or part.node in step.on_nodes]
    if step.nodes and step.nodes > len(parts):
        raise Refused(f"the step asks for {step.nodes} nodes, and has only {fold(part.node for part in parts)}")
    parts = parts[: step.nodes]
    ranks = spec.count or sum(step.max_per_node or part.ranks for part in parts)
    if step.nodes and step.nodes > ranks:
        raise Refused(f"the step asks for {step.nodes} nodes, and has only {ranks} ranks")
    vcores = spec.vcores
    if step.shares_vcores:
        crowding = max(1.0, ranks / sum(part.ranks for part in parts))
        shares = (part.size[VCORES] * MILLI // math.ceil(part.ranks * crowding) for part in parts)
        vcores = max(1, min(shares)) / MILLI
    size = Resources.from_size({VCORES: vcores, MEMORY: spec.memory_mib or 0, GPUS: spec.gpus})
    if lay_out(step, ranks, size.to_size(), free_in(room)) is None:
        wanted = ", ".join(describe_amount(name, amount) for name, amount in size.amounts().items() if amount)
        wanted += f", and {step.node_gpus} GPUs on each node" * bool(step.node_gpus)
        wanted += f", at most {step.max_per_node} to a node" * bool(step.max_per_node)
        held = "; ".join(f"{Resources.from_size(part.size)} on {part.node}" for part in parts[:8])
        raise Refused(f"the step asks for {ranks} ranks of {wanted}, and job {step.job} holds {held}")
    return ranks, size.to_size()


def lay_out(step: Step, ranks: int, size: Size, free: list[Free]) -> list[Place] | None:
    """By rank, or `None` if they do not all fit."""
    each = Resources.from_size(size)
    named = (at for at, left in enumerate(free) if not step.on_nodes or left.part.node in step.on_nodes)
    fits = {at: most for at in named if (most := free[at].ranks_that_fit(step, each))}
    if nodes := step.nodes or min(ranks, len(set(step.on_nodes))):
        chosen = list(fits)[:nodes]
        if sum(fits[at] for at in chosen) < ranks:
            chosen = sorted(sorted(fits, key=lambda at: -fits[at])[:nodes])
        fits = {at: fits[at] for at in chosen}
    if len(fits) < nodes or sum(fits.values()) < ranks:
        return None
    counts = dict.fromkeys(fits, 0)
    _deal(counts, {at: min(most, free[at].part.ranks) for at, most in fits.items()}, ranks)
    _deal(counts, fits, ranks)
    by_node = [[Place(at, free[at].gpus_of_rank(n, step, each)) for n in range(count)] for at, count in counts.items()]
    return [place for place in chain(*(zip_longest(*by_node) if step.cyclic else by_node)) if place is not None]


def _deal(counts: dict[int, int], most: dict[int, int], total: int) -> None:
    """One to each node in turn, until they have `total` or each has its most."""
    left, takers = total - sum(counts.values()), list(counts)
    while left and (takers := [at for at in takers if counts[at] < most[at]][:left]):
        for at in takers:
            counts[at] += 1
        left -= len(takers)
