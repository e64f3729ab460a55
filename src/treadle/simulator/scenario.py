"""A scenario file: nodes, jobs, windows and events on a timeline."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Final

from msgspec import Meta, Struct, defstruct, field
from msgspec.structs import fields

from treadle.cluster.validation import check_spec
from treadle.config.settings.schema import check_dedicated, check_kept_per_gpu
from treadle.model.arrays import MAX_TASKS
from treadle.model.errors import InputError, errors_in, suggestion
from treadle.model.hardware import Fpga, Gpu, Hardware, NumaNode
from treadle.model.job_spec import SCENARIO_FIELDS, Amount, Bitstream, JobSpec, Name, Names, dependencies_of
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.resources import MEMORY, VCORES, Size
from treadle.model.rules import SchedulingRules
from treadle.model.units import MAX_DURATION_S
from treadle.model.windows import MAX_WINDOW_USERS, MAX_WINDOWS, check_window_users

MAX_NODES: Final = 200_000
Instant = Annotated[float, Meta(ge=0, le=MAX_DURATION_S)]
Cores = Annotated[float, Meta(ge=0, le=1_000_000)]


class Part(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    description: str = ""


class Sized(Part, frozen=True, kw_only=True):
    memory_mib: Amount
    vcores: Cores
    resources: dict[Name, Amount] = {}

    @property
    def size(self) -> Size:
        return {MEMORY: self.memory_mib, VCORES: self.vcores, **self.resources}


class NodeGroup(Sized, frozen=True, kw_only=True):
    name: Name
    count: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 1
    rack: Name = DEFAULT_RACK
    labels: dict[Name, str] = {}
    dedicated: Names = ()
    join_s: Instant = 0
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    gpu_model: Name = "gpu"
    numa: tuple[Sized, ...] = ()
    fpgas: tuple[Name | None, ...] = ()

    def __post_init__(self) -> None:
        try:
            check_dedicated(self.dedicated, self.labels)
        except InputError as error:
            raise ValueError(str(error)) from None

    def specs(self) -> list[NodeSpec]:
        numa, first_cpu = [], 0
        for number, part in enumerate(self.numa):
            numa.append(NumaNode(number, tuple(range(first_cpu, first_cpu + int(part.vcores))), part.memory_mib))
            first_cpu += int(part.vcores)
        gpus = tuple(Gpu(f"gpu-{number}", self.gpu_model) for number in range(self.gpus))
        fpgas = tuple(
            Fpga("fpga", f"acl{number}", ip_id=name, sha256=name and _digest(name))
            for number, name in enumerate(self.fpgas)
        )
        hardware = Hardware(tuple(numa), gpus, fpgas)
        names = (f"{self.name}-{number}" for number in range(self.count))
        return [NodeSpec(name, self.size, self.rack, self.labels, hardware, dedicated=self.dedicated) for name in names]


_WithJobOptions: Any = defstruct(
    "WithJobOptions",
    [
        (each.name, each.type, field(default=each.default, default_factory=each.default_factory))  # type: ignore[call-overload]
        for each in fields(JobSpec)
        if each.name in SCENARIO_FIELDS and each.name not in Sized.__struct_fields__
    ],
    bases=(Sized,),
    kw_only=True,
)


class ScenarioJob(_WithJobOptions, kw_only=True):  # type: ignore[misc, call-arg]
    """The job options that scenarios take, and what a simulation needs beside them."""

    id: Name
    user: Name = "user"
    groups: Names = ()
    submit_s: Instant = 0
    duration_s: Instant | None = None
    master: Sized | None = None
    count: Annotated[int, Meta(ge=0, le=MAX_TASKS)] = 1
    """Unlike a real job, it may have none."""
    bitstream: Name | None = None
    """A name in place of a file."""

    def spec(self) -> JobSpec:
        options = {name: getattr(self, name) for name in SCENARIO_FIELDS}
        options["bitstream"] = self.bitstream and Bitstream(self.bitstream, _digest(self.bitstream))
        return JobSpec([self.id], max_failures=1, **options)


class ScenarioEvent(Part, frozen=True, kw_only=True):
    at_s: Instant
    reload: str | None = None
    lose_node: str | None = None
    cancel: str | None = None

    def __post_init__(self) -> None:
        if [self.reload, self.lose_node, self.cancel].count(None) != 2:
            raise ValueError("an event has exactly one of reload, lose_node and cancel")


class ScenarioWindow(Part, frozen=True, kw_only=True):
    nodes: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=MAX_NODES)]
    start_s: Instant
    end_s: Instant
    users: Annotated[tuple[Name, ...], Meta(max_length=MAX_WINDOW_USERS)] = ()

    def __post_init__(self) -> None:
        if self.end_s <= self.start_s:
            raise ValueError("a window must end after it starts")


class ScenarioSettings(SchedulingRules, frozen=True, forbid_unknown_fields=True):
    description: str = ""


class Scenario(Part, frozen=True, kw_only=True):
    until_s: Instant | None
    """`None` is until nothing more can happen."""
    nodes: tuple[NodeGroup, ...] = ()
    jobs: Sequence[ScenarioJob] = ()
    events: tuple[ScenarioEvent, ...] = ()
    windows: Annotated[tuple[ScenarioWindow, ...], Meta(max_length=MAX_WINDOWS)] = ()
    queues: str | None = None
    settings: ScenarioSettings = ScenarioSettings()


def _digest(bitstream: str) -> str:
    """A scenario's bitstreams are names, in which case matters; a hash's does not."""
    return bitstream.encode().hex()


def checked(path: Path, scenario: Scenario) -> Scenario:
    with errors_in(path):
        _check_names(scenario)
        for index, window in enumerate(scenario.windows):
            with errors_in(f"windows[{index}]"):
                check_window_users(window.users)
        with errors_in("keep_per_gpu"):
            check_kept_per_gpu(scenario.settings.keep_per_gpu)
        for job in scenario.jobs:
            with errors_in(f"job {job.id}"):
                check_spec(job.spec())
    return scenario


def _check_names(scenario: Scenario) -> None:
    if sum(group.count for group in scenario.nodes) > MAX_NODES:
        raise InputError(f"a scenario may have at most {MAX_NODES:,} nodes")
    nodes = Counter(f"{group.name}-{number}" for group in scenario.nodes for number in range(group.count))
    jobs = Counter(job.id for job in scenario.jobs)
    in_windows = (name for window in scenario.windows for name in window.nodes)
    depended_on = (each for job in scenario.jobs for group in dependencies_of(job.spec()) for each in group)
    named = {
        "node": (nodes, [*(event.lose_node for event in scenario.events), *in_windows]),
        "job": (jobs, [*(event.cancel for event in scenario.events), *(each.job for each in depended_on)]),
    }
    for kind, (known, mentioned) in named.items():
        if twice := [name for name, count in known.items() if count > 1]:
            raise InputError(f"there are two {kind}s named {twice[0]}")
        if unknown := [name for name in mentioned if name is not None and name not in known]:
            raise InputError(f"there is no {kind} {unknown[0]}{suggestion(unknown[0], known)}")
