"""What each task of a gang is told of the others, in the terms of `torch.distributed`."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Final, NamedTuple

from treadle.model.job_spec import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.task_variables import RENDEZVOUS

_LAUNCHER: Final = re.compile(r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate\s+launch)\b")


class Rank(NamedTuple):
    env: dict[str, str] = {}
    gang_gpus: list[str] = []
    lists_gang_gpus: bool = False


class Seat(NamedTuple):
    """Where one task runs."""

    node: str
    gpus: Collection[str]


def ranks(spec: JobSpec, seats: list[Seat], node_of: Callable[[str], NodeSpec], port: int) -> list[Rank]:
    """The tasks on one machine are one group, in which the device `LOCAL_RANK` is each one's own.

    That cannot hold for a task that numbers its own cards from 0, as one with several does, or a launcher for its
    workers. Each such task is a group by itself.
    """
    on_node: dict[str, list[int]] = defaultdict(list)
    for rank, seat in enumerate(seats):
        on_node[seat.node].append(rank)
    cards = {name: [uuid for rank in tasks for uuid in seats[rank].gpus] for name, tasks in on_node.items()}
    is_by_machine = not spec.gpus or (
        spec.gpus == 1
        and not _LAUNCHER.search(" ".join(spec.command))
        and all(_can_be_listed_together(uuids, node_of(name)) for name, uuids in cards.items())
    )
    groups = list(on_node.values()) if is_by_machine else [[rank] for rank in range(len(seats))]
    places = {
        rank: {"LOCAL_RANK": local, "LOCAL_WORLD_SIZE": len(group), "NODE_RANK": at, "GROUP_RANK": at}
        for at, group in enumerate(groups)
        for local, rank in enumerate(group)
    }
    meeting = _meeting_place(spec, node_of(seats[0].node).address, port)
    found = []
    for rank, seat in enumerate(seats):
        # torchrun reads the PET_ names, and there is one of it in each task.
        whole = {"RANK": rank, "WORLD_SIZE": len(seats), "PET_NODE_RANK": rank, "PET_NNODES": len(seats)}
        env = {name: str(value) for name, value in (whole | places[rank]).items()}
        found.append(Rank(env | meeting, cards[seat.node], is_by_machine))
    return found


def _can_be_listed_together(uuids: list[str], node: NodeSpec) -> bool:
    """A process can use only one vendor's cards, or one MIG slice alone."""
    gpus = [gpu for gpu in node.hardware.gpus if gpu.uuid in uuids]
    return len(uuids) == 1 or (len({gpu.vendor for gpu in gpus}) == 1 and not any(gpu.is_slice for gpu in gpus))


def _meeting_place(spec: JobSpec, address: str, port: int) -> dict[str, str]:
    given = {name: spec.env[name] for name in RENDEZVOUS.intersection(spec.explicit_env, spec.env)}
    plain = {"MASTER_ADDR": address, "MASTER_PORT": str(port)} | given
    return {f"PET_{name}": plain[name] for name in ("MASTER_ADDR", "MASTER_PORT")} | plain
