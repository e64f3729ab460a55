"""Where the ranks of an `srun` go in its allocation, and what each takes."""

import os
from typing import Any, NamedTuple

from treadle.client.api import Api
from treadle.client.step import own_attempt
from treadle.model.errors import InputError, Refused
from treadle.model.job_spec import Step
from treadle.model.jobs import JobState
from treadle.model.resources import GPUS, VCORES, Size
from treadle.protocol.api import SomeTasks, TasksQuery
from treadle.slurm.ids import parse_id
from treadle.slurm.submit import features
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.shapes import named_nodes, node_cards


class Room(NamedTuple):
    """An allocation that runs."""

    job: str
    task: int | None
    """Set in an array."""
    id: str
    name: str
    user: str
    nodes: dict[str, Size]


def find_room(api: Api, text: str) -> Room:
    named = parse_id(text)
    for job in api.tasks(TasksQuery(jobs=(SomeTasks(named.job, named.tasks),), states=(JobState.RUNNING,))).jobs:
        if len(job.tasks) > 1:
            raise Refused(f"job {named} runs several tasks; name one, as in --jobid={job.id}_{job.tasks[0].tasks}")
        for task in job.tasks:
            return Room(job.id, int(task.tasks) if job.is_array else None, task.id, job.name, job.user, task.nodes)
    raise Refused(f"job {named} does not run; check --jobid and SLURM_JOB_ID, which name the allocation")


def whole_room(request: Request, room: Room, ranks: int | None) -> dict[str, Any]:
    """For the `srun` whose own options shaped the allocation."""
    gpus = _gpus_per_rank(request, room)
    step = Step(room.job, shares_vcores=True, cyclic=_is_cyclic(request), kill_on_failure=_kills(request))
    return {"step": step, "count": ranks or len(room.nodes), "gpus": gpus}


def part_of_room(api: Api, request: Request, room: Room) -> dict[str, Any]:
    """The allocation's variables are only defaults, and yield to the options that are typed."""
    typed = request.typed()
    names = _allowed_nodes(api, request, room)
    nodes, ranks = _nodes_and_ranks(request, room, names)
    gpus = _gpus_per_rank(request, room)
    vcores = request.cpus_per_task or gpus * (request.cpus_per_gpu or 0)
    if request.exact or request.exclusive:
        vcores = vcores or _job_cpus_per_task()
    step = Step(
        room.job,
        room.task,
        nodes,
        on_nodes=tuple(names) if len(names) < len(room.nodes) else (),
        max_per_node=typed.ntasks_per_node,
        cyclic=_is_cyclic(request),
        node_gpus=None if gpus else _gpus_per_node(request, nodes or len(names)),
        shares_vcores=not vcores or bool(request.overcommit),
        overlap=bool(request.overlap),
        kill_on_failure=_kills(request),
        attempt=own_attempt(room.job, room.task),
    )
    # What several ranks are to share on a node cannot be a limit for each.
    memory_mib = (typed.mem if ranks == nodes else 0) or (vcores or 1) * (typed.mem_per_cpu or 0)
    size = {"vcores": vcores or 1, "gpus": gpus, "memory_mib": memory_mib or gpus * (typed.mem_per_gpu or 0) or None}
    return {"step": step, "count": ranks, "time_limit_s": request.time or None, **size}


def _allowed_nodes(api: Api, request: Request, room: Room) -> list[str]:
    names = named_nodes(request) or list(room.nodes)[request.relative or 0 :]
    if foreign := [name for name in names if name not in room.nodes]:
        raise Refused(f"--nodelist: {foreign[0]} is not among the nodes of job {room.id}")
    names = [name for name in names if name not in (request.exclude or ())]
    if names and request.constraint:
        labels = {name: node.labels for name, node in api.nodes().nodes.items() if name in names}
        names = features.wanted(request.constraint, labels).nodes
    if not names:
        raise Refused(f"--exclude or --relative leaves the step none of the nodes of job {room.id}")
    return names


def _nodes_and_ranks(request: Request, room: Room, names: list[str]) -> tuple[int, int]:
    typed = request.typed()
    nodes = min(len(names), request.nodes[-1] if request.nodes and not named_nodes(typed) else len(names))
    if typed.nodes:
        nodes = max(typed.nodes[0], min(typed.nodes[-1], len(names)))
    if nodes > len(names):
        raise Refused(f"the step asks for {nodes} nodes, and job {room.id} has {len(names)} for it")
    ranks = request.ntasks
    if typed.ntasks_per_node and not typed.ntasks:
        ranks = min(nodes * typed.ntasks_per_node, ranks or nodes * typed.ntasks_per_node)
    elif ranks is None and request.ntasks_per_node:
        ranks = nodes * request.ntasks_per_node
    elif ranks is None and request.cpus_per_task:
        ranks = sum(max(1, int(room.nodes[name][VCORES]) // request.cpus_per_task) for name in names[:nodes])
    return min(nodes, ranks or nodes), ranks or nodes


def _gpus_per_rank(request: Request, room: Room) -> int:
    """0 where the ranks on a node all see the same cards."""
    typed = request.typed()
    if request.gpu_bind is not None:
        return request.gpu_bind
    if (typed.gpus or typed.gres is not None or typed.gpus_per_node) and not (
        typed.gpus_per_task or typed.ntasks_per_gpu
    ):
        return 0
    if request.gpus_per_task:
        return request.gpus_per_task.number
    if (request.ntasks_per_gpu or 1) > 1 and any(size.get(GPUS, 0) > 1 for size in room.nodes.values()):
        raise InputError(
            "--ntasks-per-gpu: Treadle cannot bind several ranks to one card of many; give --gpu-bind=none"
        )
    return int(request.ntasks_per_gpu == 1)


def _gpus_per_node(request: Request, nodes: int) -> int | None:
    typed = request.typed()
    if typed.gpus and typed.gpus.number % nodes:
        raise InputError(f"--gpus={typed.gpus} cannot be spread evenly over the step's {nodes} nodes")
    if typed.gpus:
        return typed.gpus.number // nodes
    if cards := node_cards(typed):
        return cards.number
    return 0 if typed.gres == {} else None


def _job_cpus_per_task() -> int:
    text = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(text) if text.isascii() and text.isdigit() and int(text) else 1


def _is_cyclic(request: Request) -> bool:
    return request.distribution == "cyclic"


def _kills(request: Request) -> bool:
    return bool(request.kill_on_bad_exit)
