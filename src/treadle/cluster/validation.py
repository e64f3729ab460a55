"""What is checked before a job is taken or moved. A refusal gives both numbers: what was asked, and what there is."""

import math
from collections import defaultdict
from typing import Final

from treadle.cluster.nodes import NodeRegistry
from treadle.model.constraints import parse_constraint
from treadle.model.dependencies import MAX_DEPENDENCIES, MAX_EACH_TASK
from treadle.model.errors import InputError, Refused, suggestion
from treadle.model.images import APPTAINER, labels_needed, parse_image, parse_mount
from treadle.model.job_spec import MAX_GANG, JobSpec, array_of
from treadle.model.nodes import RACK_LABEL
from treadle.model.placeholders import MOST_BYTES, names_in
from treadle.model.principal import Principal
from treadle.model.queues import QueueConfig, QueueSpec, lineage
from treadle.model.resources import FPGAS, GPUS, MEMORY, MILLI, VCORES, Resources, Size, describe_amount
from treadle.model.scripts import check_script
from treadle.model.sweeps import check_grid, check_scripts, combinations, placeholders
from treadle.model.units import format_duration, format_memory
from treadle.scheduling.backlog.limits import exceeds
from treadle.scheduling.explain.demands import cards_wanted, no_such_label, withheld_cards
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import Rejection, shortage
from treadle.scheduling.queues.tree import QueueTree
from treadle.scheduling.work import Job, Shape
from treadle.topology.gpus import alternatives

MEMORY_PER_VCORE_UNKNOWN_MIB: Final = 1024
"""For a job that names no memory, while no node is known."""
MAX_COMMAND_BYTES: Final = 4 << 20
LEAST_GPU_MEMORY_MIB: Final = 512
"""Any less is a number of GiB without its unit, which would let the task onto every card."""
_BOUNDLESS: Final = 1 << 50


def check_spec(spec: JobSpec) -> None:
    """What the types of its fields cannot say."""
    if spec.count is not None and spec.array is not None:
        raise InputError("give a count or an array, not both")
    check_grid(spec.grid)
    check_scripts(spec.command, spec.grid)
    array = array_of(spec)
    if spec.grid and (spec.count is not None or array.highest() >= combinations(spec.grid)):
        raise InputError(f"a sweep takes no count, and an array may pick its tasks 0 to {combinations(spec.grid) - 1}")
    check_command(spec)
    _check_allocation(spec)
    _check_dependencies(spec)
    if spec.gang and (array.throttle or spec.throttle):
        raise InputError("a gang's tasks run together, so it cannot have a throttle")
    if spec.same is not None and not (spec.gang or spec.is_allocation):
        raise InputError("--same is for what is placed together, so it needs --gang, --nodes or --ranks")
    if spec.same is not None and "=" in spec.same:
        raise InputError(f"--same takes a label's key, or rack; for the one value in {spec.same} use --label")
    if both := set(spec.on_nodes).intersection(spec.avoid_nodes):
        raise InputError(f"it cannot both run on {min(both)} and avoid it")
    if spec.attach and (array.count > 1 or spec.input):
        raise InputError("only a job of one task, with no other input, can have a terminal or piped input")
    if spec.input_file is not None and (spec.attach or spec.input):
        raise InputError("a job that reads an input file can have no terminal, and no other input")
    if spec.truncate_output and spec.output is None and spec.error is None:
        raise InputError("--truncate-output needs a file to empty: give --output or --error")
    if spec.attach == "terminal" and (spec.retries or spec.files()):
        raise InputError("a job with a terminal takes no retries, and no file for its output")
    if spec.gang and array.count > MAX_GANG:
        raise InputError(f"a gang may have at most {MAX_GANG:,} tasks")
    if spec.gpus > 1 and spec.gpus % 1:
        raise InputError(f"{spec.gpus:g} GPUs: ask for whole cards, or for a part of one")
    if own_field := spec.resources.keys() & {MEMORY, VCORES, GPUS, FPGAS}:
        raise InputError(f"{min(own_field)} has an option of its own; it is not a named resource")
    if 0 < (mib := spec.gpu_memory_mib) < LEAST_GPU_MEMORY_MIB:
        raise InputError(f"every GPU has {mib} MiB of memory; if you mean {mib} GiB, write {mib}G")
    if (spec.gpu_model or spec.gpu_memory_mib) and not spec.gpus:
        raise InputError("a GPU model, or an amount of GPU memory, needs a number of GPUs")
    if spec.gpu_model and not alternatives(spec.gpu_model):
        raise InputError(f"{spec.gpu_model!r} names no GPU model; write a100, or a100,h100 for either")
    if (spec.fpga_type or spec.bitstream) and not spec.fpgas:
        raise InputError("an FPGA type or a bitstream needs a number of FPGAs")
    if spec.constraint is not None:
        parse_constraint(spec.constraint)


def check_command(spec: JobSpec) -> None:
    """What holds for a step as for a job."""
    _check_length(spec)
    check_script(spec)
    _check_image(spec)
    if any(not math.isclose(amount, round(amount, 3)) for amount in (spec.vcores, spec.gpus)):
        raise InputError("vcores and GPUs are counted in thousandths, and no finer")
    if spec.cwd is not None and not spec.cwd.startswith("/"):
        raise InputError(f"the working directory {spec.cwd!r} must be an absolute path")


def _check_allocation(spec: JobSpec) -> None:
    if spec.step is not None:
        raise InputError("a step is only started, and has no dry run")
    if spec.is_allocation and spec.gang:
        raise InputError("--gang runs the command once for each task, and --nodes or --ranks once in all; choose one")
    if spec.nodes and spec.ranks and spec.ranks < spec.nodes:
        raise InputError(f"{spec.ranks} ranks cannot use {spec.nodes} nodes")
    if spec.exclusive and (spec.ranks or 1) > 1 and not spec.nodes:
        raise InputError("with --exclusive, say how many nodes the ranks are to have: add --nodes")


def _check_image(spec: JobSpec) -> None:
    if spec.image is not None:
        parse_image(spec.image)
    elif spec.mounts:
        raise InputError("a mount needs an image: without one a task sees all of its node's files")
    targets = [parse_mount(mount).target for mount in spec.mounts]
    if twice := next((target for target in targets if targets.count(target) > 1), None):
        raise InputError(f"two mounts have the target {twice}")


def _check_dependencies(spec: JobSpec) -> None:
    if sum(map(len, spec.depends)) > MAX_DEPENDENCIES:
        raise InputError(f"a job may have at most {MAX_DEPENDENCIES:,} dependencies")
    paired = [group for group in spec.depends if any(each.on == "each_task" for each in group)]
    if any(len(group) > 1 or group[0].task is not None or group[0].delay_s for group in paired):
        raise InputError("a dependency on each task takes no alternative, no task and no delay")
    if len(paired) > MAX_EACH_TASK:
        raise InputError(f"a job may depend on each task of at most {MAX_EACH_TASK} others")
    if paired and spec.gang:
        raise InputError("a gang's tasks start together, so they cannot each wait for another job's")


def _check_length(spec: JobSpec) -> None:
    """A launch must fit in one message to an agent, whichever of a sweep's values it has."""
    texts = [
        *spec.command,
        *spec.env,
        *spec.env.values(),
        *spec.explicit_env,
        *spec.env_templates,
        *spec.env_templates.values(),
        spec.cwd or "",
        spec.on_end or "",
        *spec.files(),
    ]
    # A character takes up to four bytes, and each text costs a little more than its own.
    swept = {name: 4 * max(map(len, values)) for name, values in spec.grid.items()}
    named = placeholders([*spec.command, *spec.explicit_values()]) if swept else []
    filled_in = sum(swept.get(name, 0) for name in [*named, *swept, *swept])
    for name in names_in([*spec.files(), *spec.env_templates.values()]):
        filled_in += swept.get(name, MOST_BYTES.get(name, 0))
    length = len("".join(texts).encode(errors="replace")) + sum(map(len, spec.binary_env)) + filled_in
    length += 8 * (len(texts) + len(spec.binary_env))
    if length > MAX_COMMAND_BYTES:
        raise InputError(
            f"a task's command and environment may take {length:,} bytes; the limit is {MAX_COMMAND_BYTES:,}"
        )


def size_of(spec: JobSpec, known: NodeRegistry) -> Size:
    """A job that names no memory counts as its cores' share of the leanest node, so memory never stops it first."""
    memory_mib = spec.memory_mib
    if memory_mib is None:
        capacities = [node.capacity for node in known.at_best()[0] if node.capacity.millicores]
        millicores = round(spec.vcores * 1000)
        shares = (capacity.memory * millicores // capacity.millicores for capacity in capacities)
        memory_mib = max(1, min(shares, default=math.ceil(MEMORY_PER_VCORE_UNKNOWN_MIB * spec.vcores)))
    size = {MEMORY: memory_mib, VCORES: spec.vcores, GPUS: spec.gpus, FPGAS: spec.fpgas, **spec.resources}
    return Resources.from_size(size).to_size()


def time_limit_in(path: str, settings: QueueSpec, asked_s: float | None) -> float | None:
    longest_s = settings.max_run_time_s
    if asked_s is None:
        return min((limit for limit in (settings.default_run_time_s, longest_s) if limit is not None), default=None)
    if longest_s is not None and asked_s > longest_s:
        raise Refused(f"the time limit is {format_duration(asked_s)}; {path} allows {format_duration(longest_s)}")
    return asked_s


def check_container(config: QueueConfig, path: str, size: Resources, cluster: Resources) -> None:
    if bound := config.settings(path).max_container:
        check_within(size, 1, bound.resolve(cluster), f"{config.spelled('max_container')} of {path}")


def boundless(size: Resources) -> Resources:
    """A cluster in which no percentage binds: for a job that waits for nodes that are not known yet."""
    return Resources.of(dict.fromkeys(size.amounts(), _BOUNDLESS))


def check_nodes_are_known(names: tuple[str, ...], known: NodeRegistry) -> None:
    for name in names:
        if name not in known.by_name:
            hint = "; give one name to each --on-node" if "," in name else suggestion(name, known.by_name)
            raise Refused(f"there is no node {name}{hint} (use --wait-for-nodes if it will join)")


def least_of_whole_nodes(shape: Shape, batch: int, kinds: dict[Node, int]) -> Resources:
    """What so many exclusive tasks take at least, of each resource."""
    sizes = [
        empty.capacity for empty in kinds if shortage(empty, shape) is None for _ in range(min(batch, kinds[empty]))
    ]
    return Resources.of({name: sum(sorted(size.get(name) for size in sizes)[:batch]) for name in sizes[0].amounts()})


def check_nodes_could_hold(
    shape: Shape, batch: int, user: str, known: NodeRegistry, names: tuple[str, ...] = (), apart: bool = False
) -> None:
    """With `apart`, each of the batch needs a node of its own."""
    kinds = known.kinds_among(user, names)
    nodes, cluster = list(kinds), Resources.total(empty.capacity.times(count) for empty, count in kinds.items())
    failures = [shortage(node, shape) for node in nodes]
    short = shape.size.times(batch).short_in(cluster)
    if not nodes:
        problem = f"no node runs the jobs of {user}: an agent without root runs only its owner's"
    elif None not in failures:
        furthest = max(failure for failure in failures if failure)
        problem = _too_large(shape, nodes, furthest)
    elif apart and batch > (fit := sum(kinds[n] for n in nodes if shortage(n, shape) is None)):
        problem = f"the job asks for {batch} nodes of {shape.size} each, and the cluster has {fit} such"
    elif short:
        wanted, there = (describe_amount(short[-1], r.get(short[-1])) for r in (shape.size.times(batch), cluster))
        problem = f"the gang needs {wanted} at once, and the whole cluster has {there}"
    elif shape.exclusive and batch > (fit := sum(kinds[n] for n in nodes if shortage(n, shape) is None)):
        problem = f"the gang needs {batch} whole nodes at once, and only {fit} of them could hold a task"
    else:
        return
    lacks_cards = GPUS in short or FPGAS in short or (None not in failures and Rejection.DEVICES in failures)
    specs = (node.record.spec for node in known.by_name.values() if node.record.spec.only_user in (None, user))
    if lacks_cards and (excluded := next(withheld_cards(specs, shape, excluded=True), None)):
        problem += f"; among the cards that are not offered is {excluded}"
    if names:
        problem += " (counting only the nodes that it names)"
    elif 0 < len(nodes) < len(known.at_best()[0]):
        problem += f" (counting only nodes that run the jobs of {user})"
    raise Refused(f"{problem}; use --wait-for-nodes if another node will join")


def check_engine(image: str | None, user: str, known: NodeRegistry) -> None:
    needed = labels_needed(image)
    specs = (node.spec for node in known.by_name.values() if node.record.spec.only_user in (None, user))
    if needed and not any(needed.items() <= spec.labels.items() for spec in specs):
        engine = "a .sif file needs Apptainer" if APPTAINER in needed else "an image needs Apptainer or Podman"
        raise Refused(
            f"{engine}, and no node has one that works: an agent looks on its PATH when it starts, and logs what "
            "fails (use --wait-for-nodes if a node will get it)"
        )


def check_same(same: str | None, known: NodeRegistry) -> None:
    if same is not None and same != RACK_LABEL and not any(same in n.spec.labels for n in known.by_name.values()):
        keys = (key for node in known.by_name.values() for key in node.spec.labels)
        raise Refused(f"{no_such_label(same, keys)} (use --wait-for-nodes if a node will get it)")


def check_can_move(job: Job, tree: QueueTree, path: str) -> None:
    """A move passes no maximum and no `max_running_jobs`. Queues that already count the job are not affected."""
    spelled, held = tree.config.spelled, defaultdict[str, Resources](Resources)
    for container in job.containers.values():
        if container.ask.partition in tree.partitions:
            held[container.ask.partition].add(container.size)
    for partition, size in held.items():
        bound = tree.config.settings(path).within(partition).max_per_user
        caps = tree.by_path[path].user_caps.get(job.user.name, {}).get(partition) if path in tree.by_path else None
        if bound and exceeds(caps[0].used if caps else Resources(), size, 1, bound.resolve(tree.partitions[partition])):
            setting = spelled("max_per_user")
            raise Refused(f"job {job.id} holds {size}, which would take {job.user.name} over {setting} of {path}")
    for step in lineage(path):
        queue, settings = tree.by_path.get(step), tree.config.settings(step)
        if queue in job.leaf.lineage or not job.containers:
            continue
        for partition, size in held.items():
            used = queue.used_in(partition) if queue else Resources()
            if exceeds(used, size, 1, settings.within(partition).limits(tree.partitions[partition])[1]):
                raise Refused(f"job {job.id} holds {size}, which would take {step} over its {spelled('max')}")
        admitted = queue.admitted_jobs if queue else 0
        if settings.max_running_jobs is not None and admitted >= settings.max_running_jobs:
            most = settings.max_running_jobs
            raise Refused(f"{step} already runs the {most} jobs that its {spelled('max_running_jobs')} allows")


def maximums(
    config: QueueConfig, path: str, owner: Principal, partition: str, whole: Resources, cluster: Resources, gang: bool
) -> list[tuple[str, dict[str, int]]]:
    """Each setting that binds all that a job starts at once, and its amounts. `whole` is the size of its partition."""
    setting, there = config.spelled("max"), f" in the partition {partition}" * bool(partition)
    queues = {step: config.settings(step).within(partition) for step in lineage(path)}
    found = [(f"{setting} of {step}{there}", settings.limits(whole)[1]) for step, settings in queues.items()]
    if bound := config.user(owner.user, owner.groups).maximum:
        found.append((f"{setting} of user {owner.user}", bound.resolve(cluster)))
    if gang and (bound := queues[path].max_per_user):
        found.append((f"{config.spelled('max_per_user')} of {path}{there}", bound.resolve(whole)))
    return found


def check_within(size: Resources, batch: int, maximum: dict[str, int], setting: str, who: str | None = None) -> None:
    for name, limit in _memory_last(maximum):
        if size.get(name) * batch > limit:
            wanted, allowed = describe_amount(name, size.get(name) * batch), describe_amount(name, limit)
            if name == MEMORY:
                wanted, allowed = _in_mib(size.memory * batch), _in_mib(limit)
            raise Refused(
                f"{who or ('the gang' if batch > 1 else 'a task')} asks for {wanted}, and {setting} allows {allowed}"
            )


def _too_large(shape: Shape, nodes: list[Node], furthest: Rejection) -> str:
    size, wants = shape.size, shape.wants
    for name, amount in _memory_last(size.amounts()):
        most = max(node.capacity.get(name) for node in nodes)
        if amount > most and name == MEMORY:
            return f"a task asks for {_in_mib(amount)}, and the largest node has {_in_mib(most)}"
        if amount > most:
            hint = "" if most else suggestion(name, {each for node in nodes for each in node.capacity.named})
            wanted, there = describe_amount(name, amount), describe_amount(name, most)
            return f"a task asks for {wanted}, and the largest node has {there}{hint}"
    if furthest is Rejection.NUMA:
        accounts = (account for node in nodes for account in node.machine.numa.accounts.values())
        largest = max((Resources(a.memory, a.millicores) for a in accounts), key=lambda r: (r.millicores, r.memory))
        return f"a task asks for {size} on one NUMA node, and the largest has {largest}"
    if furthest is Rejection.DEVICES and not any(node.machine.has_devices(size, wants) for node in nodes):
        return _no_such_cards(shape, nodes)
    largest = max((node.capacity for node in nodes), key=lambda capacity: capacity.memory)
    kind = f", of which {cards_wanted(shape)}" if wants.gpu_model or wants.gpu_memory_mib or wants.fpga_type else ""
    return f"a task asks for {size}{kind}, and no one node has all of that; the one with most memory has {largest}"


def _no_such_cards(shape: Shape, nodes: list[Node]) -> str:
    gpus = [gpu for node in nodes for gpu in node.spec.hardware.gpus if shape.size.get(GPUS) and not gpu.excluded]
    fpgas = [fpga for node in nodes for fpga in node.spec.hardware.fpgas if shape.size.get(FPGAS) and not fpga.excluded]
    kinds = {f"{gpu.model} ({format_memory(gpu.memory_mib)})" if gpu.memory_mib else gpu.model for gpu in gpus}
    kinds |= {fpga.type for fpga in fpgas}
    problem = f"no node has {cards_wanted(shape)} for one task; the kinds here are {', '.join(sorted(kinds))}"
    if shape.size.get(GPUS) > MILLI:
        if any(gpu.is_slice for gpu in gpus):
            problem += "; a task can use only one MIG slice, and no card beside it"
        if len({gpu.vendor for gpu in gpus}) > 1 or len(alternatives(shape.wants.gpu_model or "")) > 1:
            problem += "; a task's GPUs are all of one vendor, and of one of the models that it names"
    return problem


def _memory_last(amounts: dict[str, int]) -> list[tuple[str, int]]:
    """A job that names no memory has it in proportion to its cores, and then the cores are the cause."""
    return sorted(amounts.items(), key=lambda item: item[0] == MEMORY)


def _in_mib(mib: int) -> str:
    shown = describe_amount(MEMORY, mib)
    return f"{shown} of memory" if shown.endswith("MiB") else f"{shown} ({mib} MiB) of memory"
