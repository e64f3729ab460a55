"""From Slurm's counts of nodes, ranks, cores, cards and memory to the shape of an allocation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from treadle.model.errors import InputError
from treadle.model.job_spec import MAX_GANG
from treadle.slurm.submit.options import Request
from treadle.slurm.values import Cards


class Shape(NamedTuple):
    """Sizes are for each node, or with no `nodes` for each rank."""

    nodes: int | None
    ranks: int | None
    """`None` if nothing says how many, and there is then one on each node."""
    vcores: int
    gpus: int
    memory_mib: int | None


def shapes(request: Request) -> list[Shape]:
    """Those that would do, the one with the fewest nodes first."""
    if (request.ntasks or 1) > 1 and not _is_by_node(request):
        return [_sized(request, None, request.ntasks, 1, _count(request.gpus_per_task))]
    found: dict[tuple[int, int], Shape] = {}
    for shape in _by_node(request):
        found.setdefault((shape.vcores, shape.gpus), shape)  # More nodes help only if each then needs less.
    if not found:
        named = ("nodes", "nodelist", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "gpus", "gpus-per-node", "gres")
        given = ", ".join(f"--{name}" for name in (*named, "gpus-per-task") if name in request.values)
        raise InputError(f"no number of nodes suits {given}; note that each node gets the same number of GPUs")
    return list(found.values())


def node_cards(request: Request) -> Cards | None:
    by_gres = (request.gres or {}).get("gpu")
    if by_gres and request.gpus_per_node and by_gres.number != request.gpus_per_node.number:
        raise InputError("--gres and --gpus-per-node give different numbers of GPUs")
    return request.gpus_per_node or by_gres


def gpu_model(request: Request) -> str | None:
    asked = (request.gpus, request.gpus_per_node, request.gpus_per_task, (request.gres or {}).get("gpu"))
    if len(models := {cards.model for cards in asked if cards and cards.number and cards.model}) > 1:
        raise InputError(f"the options name several models of GPU: {', '.join(sorted(models))}")
    return min(models, default=None)


def named_nodes(request: Request) -> list[str]:
    return request.nodelist or request.nodefile or []


def _is_by_node(request: Request) -> bool:
    for_each_node = (request.gres, request.gpus_per_node, request.mincpus, request.ntasks_per_node, request.overcommit)
    spread = (request.nodes, named_nodes(request), request.gpus, request.ntasks_per_gpu, request.exclusive)
    return any(for_each_node) or any(spread) or request.mem is not None


def _by_node(request: Request) -> Iterator[Shape]:
    total, on_each = _count(request.gpus), _count(node_cards(request))
    per_rank, per_gpu = _count(request.gpus_per_task), request.ntasks_per_gpu
    if per_gpu and not (total or on_each or request.ntasks):
        raise InputError("--ntasks-per-gpu needs a number of GPUs or of tasks")
    if per_gpu and not (total or on_each):
        total = math.ceil((request.ntasks or 1) / per_gpu)
    for nodes in _node_counts(request, total):
        gpus = on_each or total // nodes
        if total and gpus * nodes != total:
            continue
        ranks = request.ntasks or _implied_ranks(request, nodes, gpus)
        most = math.ceil((ranks or nodes) / nodes)
        gpus = gpus or most * per_rank
        has_room = most <= (request.ntasks_per_node or most) and most * per_rank <= gpus
        if has_room and nodes <= (ranks or nodes) <= MAX_GANG:
            yield _sized(request, nodes, ranks, most, gpus)


def _node_counts(request: Request, gpus: int) -> range:
    listed, ranks = len(named_nodes(request)), request.ntasks
    if (asked := request.nodes) is None:
        asked = range(listed, listed + 1) if listed else range(1, (ranks or min(gpus, MAX_GANG) or 1) + 1)
    elif listed and asked[0] > listed:
        raise InputError(f"--nodes={asked[0]} is more than --nodelist names; a job runs only on the nodes named")
    # Slurm too gives up the nodes that no rank would use.
    return range(min(asked[0], ranks or MAX_GANG), min(asked[-1], ranks or MAX_GANG, listed or MAX_GANG) + 1)


def _implied_ranks(request: Request, nodes: int, gpus: int) -> int | None:
    if request.ntasks_per_node:
        return nodes * request.ntasks_per_node
    if request.ntasks_per_gpu:
        return nodes * gpus * request.ntasks_per_gpu
    per_rank = _count(request.gpus_per_task)
    return nodes * (gpus // per_rank or 1) if per_rank else None


def _sized(request: Request, nodes: int | None, ranks: int | None, ranks_in_each: int, gpus: int) -> Shape:
    if (request.cpus_per_gpu or request.mem_per_gpu) and not gpus:
        raise InputError(f"--{'cpus' if request.cpus_per_gpu else 'mem'}-per-gpu needs a number of GPUs")
    for_ranks = (1 if request.overcommit else ranks_in_each) * (request.cpus_per_task or 1)
    vcores = max(for_ranks, gpus * (request.cpus_per_gpu or 0), request.mincpus or 0)
    memory_mib = request.mem or vcores * (request.mem_per_cpu or 0) or gpus * (request.mem_per_gpu or 0)
    return Shape(nodes, ranks, vcores, gpus, memory_mib or None)


def _count(cards: Cards | None) -> int:
    return cards.number if cards else 0
