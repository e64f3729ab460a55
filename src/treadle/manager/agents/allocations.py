"""The launches of an allocation and of its steps, and what each is told of the others."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from treadle.cluster.job_view import JobView
from treadle.cluster.views.cluster import ClusterView
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.gang_ranks import Rank, Seat, ranks
from treadle.manager.agents.launches import Identity, identity_of, in_image, launch, limited
from treadle.manager.agents.task_options import sigterm_of
from treadle.model.hostlists import fold, fold_counts
from treadle.model.images import HOSTS_PATH
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, Part
from treadle.model.nodes import NodeSpec
from treadle.model.placeholders import without_long_lists
from treadle.model.resources import MEMORY, VCORES
from treadle.model.task_variables import NO_PMI, inherited
from treadle.protocol.agent import Launch


def allocation_launches(
    run: JobView, attempts: list[Attempt], cluster: ClusterView, settings: ManagerSettings
) -> list[Launch]:
    """One for each node. Only the first has a command: the others keep their room for steps."""
    head, first = attempts[0], attempts[0].room[0]
    env, values = _of_allocation(run, head, cluster)
    values |= _of_part(run, first, 0, first.assignment.gpus, cluster.node(head.node).spec)
    whole = launch(run, head, first.size, inherited(run.submission.spec), Identity(env, values), settings, Rank())
    found = [replace(whole, assignment=first.assignment, is_room=True)]
    for attempt, part in zip(attempts[1:], head.room[1:], strict=True):
        found.append(
            Launch(
                container=attempt.container,
                job=run.id,
                task=whole.task,
                attempt=0,  # Logs are kept by attempt, and it must share none with its head.
                user=whole.user,
                command=[],
                cwd=whole.cwd,
                env=env | {"TREADLE_NODE": attempt.node},
                size=limited(run, part.size),
                memory_is_limit=whole.memory_is_limit,
                assignment=part.assignment,
                bitstream=whole.bitstream,
                grace_s=whole.grace_s,
                may_be_root=whole.may_be_root,
                is_room=True,
            )
        )
    return found


def step_launches(
    step: JobView,
    attempts: list[Attempt],
    head: Attempt,
    cluster: ClusterView,
    settings: ManagerSettings,
) -> list[Launch]:
    """For all its ranks, or those whose launch was lost."""
    run, spec, places = cluster.jobs[head.job], step.submission.spec, step.progress.places
    assert step.submission.origin and spec.step
    common, (env, values) = inherited(spec), _of_allocation(run, head, cluster)
    ranks_in, local_ranks = Counter[int](), []
    for place in places:
        local_ranks.append(ranks_in[place.part])
        ranks_in[place.part] += 1
    gpus_in = Counter(part for part, _ in {(place.part, uuid) for place in places for uuid in place.gpus})
    node_ranks = {part: at for at, part in enumerate(sorted(ranks_in))}
    values |= without_long_lists(
        {
            "step": str(step.submission.origin.number),
            "step_nodes": str(len(node_ranks)),
            "step_hostlist": fold(head.room[part].node for part in node_ranks),
            "step_ranks": str(len(places)),
            "step_ranks_per_node": fold_counts(ranks_in[part] for part in node_ranks),
        }
    )
    inherits = _inherited_by_step(step, run.submission.spec)
    env |= {"TREADLE_STEP": values["step"], "TREADLE_RANKS": values["step_ranks"]}
    env |= NO_PMI if spec.step.mpi_guard and len(places) > 1 else {}
    gang, found = _gang_of(step, head, cluster), []
    for attempt in attempts:
        rank = attempt.turn.task
        part, node_rank = head.room[places[rank].part], node_ranks[places[rank].part]
        own = {"rank": str(rank), "local_rank": str(local_ranks[rank]), "node_rank": str(node_rank)}
        of_part = _of_part(run, part, node_rank, attempt.assignment.gpus, cluster.node(attempt.node).spec)
        if node_gpus := gpus_in[places[rank].part]:  # Those of all its ranks there, where each has its own.
            of_part["node_gpus"] = str(node_gpus)
        identity = Identity(
            env | {f"TREADLE_{name.upper()}": value for name, value in own.items()} | {"TREADLE_NODE": attempt.node},
            values | of_part | own,
        )
        # NCCL must be able to open the cards of a node's other ranks, to use NVLink.
        cards = Rank(gang[rank].env if gang else {}, list(part.assignment.gpus))
        peers = gang[rank] if gang and spec.gpus else cards
        made = launch(step, attempt, step.submission.size, common, identity, settings, peers)
        # Ranks share their node's room: one may be a launcher's daemon, which starts all of the work.
        room = limited(run, part.size)
        made = replace(
            made,
            within=attempt.within,
            size={**room, MEMORY: spec.memory_mib or room[MEMORY]},
            **inherits,
        )
        made = _in_its_image(made, spec, run)
        found.append(made if spec.step.input_rank in (None, rank) else replace(made, input=b"", attach=None))
    return found


def _gang_of(step: JobView, head: Attempt, cluster: ClusterView) -> list[Rank] | None:
    if step.progress.port is None:
        return None
    nodes = [cluster.attempts[part.container].node for part in head.room]
    seats = [Seat(nodes[place.part], place.gpus) for place in step.progress.places]
    return ranks(step.submission.spec, seats, lambda name: cluster.node(name).spec, step.progress.port)


def _in_its_image(made: Launch, spec: JobSpec, allocation: JobView) -> Launch:
    """The step's own, or else its allocation's."""
    if (named := spec if spec.image else allocation.submission.spec).image is None:
        return made
    if named is not spec and HOSTS_PATH in spec.env:  # It was started in that image, so its variables are right there.
        spec = replace(spec, env={})
    return in_image(made, spec, allocation.progress.digests, named.image, named.mounts)


def _inherited_by_step(step: JobView, its: JobSpec) -> dict[str, Any]:
    """The fields of a rank's launch that follow from its allocation's spec."""
    own, warning = step.submission.spec, its.warning
    ends_with_allocation = own.time_limit_s is None or step.progress.time_limit_s != own.time_limit_s
    is_warned = warning and warning.to != "first" and ends_with_allocation
    return {
        "memory_is_limit": bool(own.memory_mib or its.memory_mib),
        "gpu_numbers": own.gpu_numbers or its.gpu_numbers,
        "sigterm": sigterm_of(its),
        "warning": replace(warning, to="all" if warning.to == "all" else "first") if warning and is_warned else None,
    }


def _of_allocation(run: JobView, head: Attempt, cluster: ClusterView) -> Identity:
    env, values = identity_of(run, head)
    names = [part.node for part in head.room]
    values |= without_long_lists(
        {
            "nodes": str(len(names)),
            "hostlist": fold(names),
            "ranks": str(sum(part.ranks for part in head.room)),
            "ranks_per_node": fold_counts(part.ranks for part in head.room),
            "vcores_per_node": fold_counts(part.size[VCORES] for part in head.room),
        }
    )
    addresses = (cluster.node(cluster.attempts[part.container].node).spec.address for part in head.room)
    hosts = ",".join(f"{address}:{part.ranks}" for address, part in zip(addresses, head.room, strict=True))
    env |= without_long_lists(
        {"TREADLE_NODES": ",".join(names), "TREADLE_HOSTS": hosts, "TREADLE_RANKS": values["ranks"]}
    )
    return Identity(env, values)


def _of_part(run: JobView, part: Part, node_rank: int, gpus: Collection[str], node: NodeSpec) -> dict[str, str]:
    size = limited(run, part.size)
    values = {
        "node": part.node,
        "node_rank": str(node_rank),
        "node_vcores": f"{size[VCORES]:.12g}",
        "node_memory_mib": str(size[MEMORY]),
    }
    if gpus:
        numbers = (str(number) for number, gpu in enumerate(node.hardware.gpus) if gpu.uuid in gpus)
        values |= {"node_gpus": str(len(gpus)), "gpu_numbers": ",".join(numbers)}
    return values
