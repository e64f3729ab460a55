"""Nodes and tags, in the form that users and scripts read."""

from collections import Counter

from treadle.cluster.nodes import KnownNode
from treadle.cluster.state import State
from treadle.cluster.views.windows import node_windows
from treadle.model.constraints import Namespace
from treadle.model.reports import (
    NodeReport,
    TagReport,
)
from treadle.model.resources import MILLI, Resources
from treadle.scheduling.nodes.node import Node

LIMITS = ("memory", "cpu", "cpuset", "pids", "devices")


def node_report(state: State, known: KnownNode) -> NodeReport:
    spec = known.spec
    node = state.scheduler.index.by_name.get(spec.name) or Node(spec)
    containers = state.scheduler.ledger.containers_on.get(node, {})
    idle_s = idle_cards(state, known)
    return NodeReport(
        state=known.state,
        out_of_service=known.out_of_service,
        address=spec.address,
        rack=spec.rack,
        labels=spec.labels,
        capacity=node.capacity.to_size(),
        allocated=Resources.total(container.allocated() for container in containers.values()).to_size(),
        containers=len(containers),
        tags=state.scheduler.ledger.tags.counts(Namespace("all"), "", "node", spec.name),
        enforced=list(spec.enforced),
        counted=[limit for limit in LIMITS if limit not in spec.enforced],
        hardware=spec.hardware,
        numa_allocated={
            numa_id: Resources(account.used_memory, account.used_millicores).to_size()
            for numa_id, account in node.machine.numa.accounts.items()
        },
        card_holders={
            card: [containers[holder].ask.job.id for holder in holders]
            for card, holders in node.machine.holders().items()
        },
        idle_gpus=sorted(idle_s),
        gpu_idle_s=idle_s,
        gpus_allocated=_gpus_allocated(state, spec.name) if spec.hardware.gpus else {},
        dedicated=list(spec.dedicated),
        windows=node_windows(state, spec.name),
    )


def idle_cards(state: State, known: KnownNode) -> dict[str, float]:
    """Without those whose holders have ended since the node's last scan."""
    idle, attempts = known.idle_gpus, state.jobs.attempts
    if not idle.cards:
        return {}
    hosts = {(each.job, each.turn.task) for name in idle.holders if (each := attempts.get(name))}
    here = (each for each in state.jobs.attempts_on(known.record.spec.name) if (each.job, each.turn.task) in hosts)
    return {uuid: round(idle.cards[uuid], 1) for each in here for uuid in each.assignment.gpus if uuid in idle.cards}


def _gpus_allocated(state: State, name: str) -> dict[str, float]:
    held: Counter[str] = Counter()
    for attempt in state.jobs.attempts_on(name):
        held.update(attempt.assignment.gpus)
    return {uuid: thousandths / MILLI for uuid, thousandths in held.items()}


def tag_report(state: State, namespace: Namespace, job_id: str) -> TagReport:
    index, tags = state.scheduler.index, state.scheduler.ledger.tags
    return TagReport(
        nodes={
            name: found for name in sorted(index.by_name) if (found := tags.counts(namespace, job_id, "node", name))
        },
        racks={
            name: found for name in sorted(index.by_rack) if (found := tags.counts(namespace, job_id, "rack", name))
        },
    )
