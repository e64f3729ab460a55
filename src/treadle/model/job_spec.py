"""A job as it is asked for. The fields of `JobSpec` are the one table of job options.

Each field declares its `Visibility`, and the options that set it, if any. From those follow the command line's flags,
job files' keys, Python's keywords, scenarios' keys and what a history keeps.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Final, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.model.arrays import MAX_TASKS, TaskArray
from treadle.model.constraints import NAME_PATTERN
from treadle.model.dependencies import Dependency, Depends, On
from treadle.model.hardware import NumaMode
from treadle.model.options import Option, Visibility
from treadle.model.signals import Sigterm, WarningSignal
from treadle.model.sweeps import combinations
from treadle.model.units import MAX_DURATION_S, MAX_MEMORY_MIB

MAX_GANG: Final = 10_000
MAX_INPUT_BYTES: Final = 8 << 20
MAX_SCRIPT_BYTES: Final = 2 << 20
_PLAIN_PATH: Final = re.compile(r"[\w./+~][\w./+~-]*")

Name = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]
Names = Annotated[tuple[Name, ...], Meta(max_length=10_000)]
Argument = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
Tags = Annotated[tuple[Annotated[str, Meta(pattern=rf"^{NAME_PATTERN}$(?!\n)")], ...], Meta(max_length=64)]
Seconds = Annotated[float, Meta(gt=0, le=MAX_DURATION_S)]
Grace = Annotated[float, Meta(ge=0, le=MAX_DURATION_S)]
Moment = Annotated[float, Meta(ge=0, le=MAX_DURATION_S)]
Comment = Annotated[Argument, Meta(max_length=4096)]
Amount = Annotated[int, Meta(ge=0, le=1 << 40)]
Attachment = Literal["input", "terminal"]
Occasion = Literal["start", "end", "failure"]
Priority = Annotated[int, Meta(ge=-(1 << 31), lt=1 << 31)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
TaskCount = Annotated[int, Meta(ge=1, le=MAX_TASKS)]
Parts = Annotated[int, Meta(ge=1, le=MAX_GANG)]
QueueName = Annotated[str, Meta(min_length=1, max_length=4096)]
Memory = Annotated[int, Meta(ge=1, le=MAX_MEMORY_MIB)]
GpuMemory = Annotated[int, Meta(ge=0, le=MAX_MEMORY_MIB)]
Vcores = Annotated[float, Meta(ge=0.001, le=1_000_000)]
Gpus = Annotated[float, Meta(ge=0, le=1_000_000)]
Amounts = Annotated[dict[Name, Amount], Meta(max_length=64)]
Labels = Annotated[dict[Name, str], Meta(max_length=64)]
Script = Annotated[Argument, Meta(min_length=1)]
OutputPattern = Annotated[Argument, Meta(min_length=1, max_length=4096)]
Location = Annotated[Argument, Meta(min_length=1, max_length=4096)]

PRIVATE, HISTORY, SCENARIOS = Visibility.PRIVATE, Visibility.HISTORY, Visibility.SCENARIOS


class Bitstream(Struct, frozen=True, forbid_unknown_fields=True):
    path: Argument
    sha256: Name


Limit = Literal["as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack"]
VariableName = Annotated[str, Meta(pattern=r"^[^=\x00]+$")]


class Shell(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a command inherits from the shell that starts it, beside its directory and environment."""

    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    group: Name | None = None
    """The primary group, where it is not the account's own, as after `newgrp`."""
    limits: dict[Limit, Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]] = {}
    """Soft limits, as `setrlimit` takes them. Each is held to the node's hard limit, which -1 asks for."""


class Step(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where in an allocation a step runs. Its spec's `count` is its ranks, and its sizes are for each rank."""

    job: Name
    task: Amount | None = None
    """Needed only while several of the job's tasks run."""
    nodes: Parts | None = None
    """Exactly so many. Else its ranks spread over all that have room."""
    on_nodes: Names = ()
    max_per_node: Parts | None = None
    cyclic: bool = False
    """Ranks are dealt to the nodes in turn, where else each node's follow one another."""
    node_gpus: Count | None = None
    """Cards on each node that all its ranks there see, unless each has its own. Else all of the allocation's."""
    shares_vcores: bool = False
    """In place of `vcores`, each rank takes its share of what the allocation has."""
    overlap: bool = False
    """It starts whatever other steps run, and keeps none of them waiting."""
    kill_on_failure: bool = False
    input_rank: Amount | None = None
    """The only one that gets standard input."""
    attempt: Amount | None = None
    """It is refused in any other. A script on a node that was given up may still run, beside its successor."""
    mpi_guard: bool = True
    """With several ranks `MPI_Init` fails, where each would be a world of its own and seem to succeed."""


class JobSpec(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What to run. Sizes, time limits and retries are for each task."""

    # The help lists the options in this order.
    command: Annotated[list[Argument], Meta(min_length=1), PRIVATE]
    name: Annotated[Name | None, HISTORY, Option("--name", "text", "Shown in listings.")] = None
    queue: Annotated[QueueName | None, SCENARIOS, Option("--queue -q", "text", "Else the placement rules choose.")] = (
        None
    )
    comment: Annotated[Comment | None, PRIVATE, Option("--comment", "text", "A note that every user can read.")] = None

    memory_mib: Annotated[
        Memory | None, SCENARIOS, Option("--memory", "memory", "For each task, and enforced. Else its cores' share.")
    ] = None
    vcores: Annotated[Vcores, SCENARIOS, Option("--vcores", "number", "For each task; 1 if not given.")] = 1
    resources: Annotated[Amounts, SCENARIOS, Option("--resource", "amounts", "A named resource, for each task.")] = {}
    exclusive: Annotated[
        bool, SCENARIOS, Option("--exclusive", "flag", "Give each task a whole node, of at least its size.")
    ] = False

    count: Annotated[TaskCount | None, SCENARIOS, Option("--count -n", "int", "Run so many tasks.")] = None
    array: Annotated[
        str | None,
        PRIVATE,
        Option("--array", "text", "A task for each index; after % how many may run at once.", "1-100%4", once=True),
    ] = None
    whole_count: Annotated[TaskCount | None, PRIVATE] = None
    """In a rerun of some tasks: how many the first job had, so that they divide their work as before."""
    grid: Annotated[
        dict[str, list[str]],
        Meta(max_length=64),
        PRIVATE,
        Option(
            "--each", "values", "A task for each line, which {} stands for; - is standard input.", "FILE", once=True
        ),
        Option("--grid", "grid", "A task for each combination, as {lr}.", "lr=0.1,0.01"),
    ] = {}
    """`{NAME}` in the command stands for a value. An array picks some of the combinations."""
    throttle: Annotated[
        TaskCount | None, HISTORY, Option("--throttle", "int", "How many tasks may run at once.", "N")
    ] = None

    output: Annotated[
        OutputPattern | None,
        PRIVATE,
        Option(
            "--output", "argument", "Append output to this file, such as logs/{job}-{task}.txt", "PATTERN", once=True
        ),
    ] = None
    """In place of the log. `{job}`, `{task}` and the grid's names are filled in."""
    error: Annotated[
        OutputPattern | None,
        PRIVATE,
        Option("--error", "argument", "Standard error's own file; else it goes with the output.", "PATTERN", once=True),
    ] = None
    truncate_output: Annotated[
        bool, PRIVATE, Option("--truncate-output", "flag", "Empty the output and error files first.")
    ] = False
    """At each attempt. A file that several tasks share is emptied once."""
    notes_stop: Annotated[bool, PRIVATE] = False
    """Why a task was stopped, or could not start, is also written to the file for its standard error."""
    input_file: Annotated[
        OutputPattern | None,
        PRIVATE,
        Option("--input-file", "argument", "Each task reads this file, on its node.", "PATTERN", once=True),
    ] = None
    script: Annotated[bytes, Meta(max_length=MAX_SCRIPT_BYTES), PRIVATE] = b""
    """It is run by its #! line. The command's first word is then only its name, and the rest are its arguments."""
    script_word: Annotated[
        Count | None, PRIVATE, Option("--no-copy", "flag", "Run the script as it is when each task starts.")
    ] = None
    """If set, `script` is instead a copy of the file that this word of the command names, and stands in for it."""
    on_end: Annotated[
        Script | None,
        PRIVATE,
        Option("--on-end", "argument", "A shell command to run once the job has ended, in any way.", "CMD", once=True),
    ] = None
    """It runs as a job of its own."""
    notify: Annotated[
        tuple[Occasion, ...],
        Meta(max_length=16),
        PRIVATE,
        Option("--notify", "words", "Mail you at its start, its end, or only its failure.", "start,end,failure"),
    ] = ()
    """`start` is the job's first; `end` is any end, a cancel too; `failure` is an end in that state.

    An array gets one mail for all its tasks. The operator's settings give the address.
    """
    hold: Annotated[bool, HISTORY, Option("--hold", "flag", "Start nothing until `treadle release`.")] = False
    cwd: Annotated[Argument | None, PRIVATE, Option("--cwd", "directory", "Where tasks start; else here.", "DIR")] = (
        None
    )
    image: Annotated[
        Location | None,
        PRIVATE,
        Option(
            "--image", "image", "Run in it: a name in a registry, an archive, a .sif or a folder.", "REF", once=True
        ),
    ] = None
    mounts: Annotated[
        tuple[Location, ...],
        Meta(max_length=64),
        PRIVATE,
        Option("--mount", "mounts", "Show a folder or file in the image.", "SRC[:DST][:ro]"),
    ] = ()
    """`model/images.py` parses these two."""
    gang: Annotated[bool, SCENARIOS, Option("--gang", "flag", "Start all tasks together, or none.")] = False
    nodes: Annotated[
        Parts | None,
        SCENARIOS,
        Option("--nodes -N", "int", "Hold so many nodes for steps, and run once. Sizes are for each node.", "N"),
    ] = None
    ranks: Annotated[
        Parts | None,
        SCENARIOS,
        Option("--ranks", "int", "Hold room for so many ranks. Without --nodes, sizes are for each rank.", "N"),
    ] = None
    """Either of these two makes each task an allocation."""
    step: Annotated[Step | None, PRIVATE] = None
    same: Annotated[
        Name | None, SCENARIOS, Option("--same", "text", "A gang's nodes share this label's value, or `rack`.", "KEY")
    ] = None
    after: Annotated[Names, SCENARIOS, Option("--after", "job_ids", "Start once this job has succeeded.", "ID")] = ()
    depends: Annotated[
        Depends,
        SCENARIOS,
        Option("--depends", "names", "On success, failure, end, start or each_task, as in end:7.", "ON:ID"),
    ] = ()
    """One of each group must hold."""
    keep_if_unsatisfiable: Annotated[
        bool, SCENARIOS, Option("--keep-if-unsatisfiable", "flag", "Wait on, though a dependency can never hold.")
    ] = False
    singleton: Annotated[
        bool, HISTORY, Option("--singleton", "flag", "Start once your earlier jobs of this name have ended.")
    ] = False
    begin_s: Annotated[
        Moment | None, SCENARIOS, Option("--begin", "moment", "Start no sooner than 2026-03-01T09:00, or 2h.", "WHEN")
    ] = None
    time_limit_s: Annotated[
        Seconds | None, SCENARIOS, Option("--time", "time_limit", "Each task's time limit: 90s, 15m, 1:30:00.")
    ] = None
    warning: Annotated[
        WarningSignal | None,
        PRIVATE,
        Option("--signal", "signal", "Signal each task so long before its time limit.", "USR1@60s", once=True),
    ] = None
    grace_s: Annotated[
        Grace | None, HISTORY, Option("--grace", "duration", "Time to save in, from SIGTERM to SIGKILL.")
    ] = None
    sigterm: Annotated[
        Sigterm | None,
        PRIVATE,
        Option("--sigterm", get_args(Sigterm), "With parents, as under --grace, workers live while a trainer saves."),
    ] = None
    start_within_s: Annotated[
        Seconds | None, SCENARIOS, Option("--start-within", "duration", "Fail if it has not started by then.")
    ] = None
    retries: Annotated[Count, HISTORY, Option("--retries", "int", "Run a failed task again so many times.")] = 0
    retry_delay_s: Annotated[
        Moment | None, HISTORY, Option("--retry-delay", "duration", "Before the first retry; it then doubles.")
    ] = None
    no_requeue: Annotated[
        bool, HISTORY, Option("--no-requeue", "flag", "A task that is preempted, or lost with its node, fails.")
    ] = False
    max_failures: Annotated[
        TaskCount | None, HISTORY, Option("--max-failures", "int", "Stop the job once so many tasks have failed.")
    ] = None
    """A task counts once it has no retry left."""
    priority: Annotated[Priority, SCENARIOS, Option("--priority", "int", "Within its queue, higher starts first.")] = 0

    env: Annotated[
        Mapping[VariableName, Argument],
        PRIVATE,
        Option("--env", "variables", "Beside your own environment, which tasks get.", "NAME=VALUE"),
    ] = {}
    explicit_env: Annotated[tuple[VariableName, ...], PRIVATE] = ()
    """The variables that were given on purpose. The rest were only inherited, and yield to the task's own."""
    env_templates: Annotated[dict[VariableName, OutputPattern], Meta(max_length=256), PRIVATE] = {}
    """Variables whose placeholders are filled in at launch. They replace those in `env`."""
    binary_env: Annotated[list[bytes], PRIVATE] = []
    """`NAME=VALUE` for inherited variables that are not UTF-8."""
    shell: Annotated[Shell | None, PRIVATE] = None
    input: Annotated[bytes, Meta(max_length=MAX_INPUT_BYTES), PRIVATE, Option("input", "bytes")] = b""
    """Each task's standard input."""
    attach: Annotated[Attachment | None, PRIVATE] = None
    """What its one task gets from its submitter, through a session."""
    reader: Annotated[Name | None, PRIVATE] = None
    """A random name for the client that reads all its output. While it is connected, tasks wait and drop none."""
    ends_with_reader: Annotated[bool, PRIVATE] = False
    """The job is cancelled once its reader has gone."""

    wait_for_nodes: Annotated[
        bool, PRIVATE, Option("--wait-for-nodes", "flag", "Accept the job though no known node could hold it.")
    ] = False
    tags: Annotated[Tags, SCENARIOS, Option("--tag", "names", "Tag its containers.", "TAG")] = ()
    job_tags: Annotated[Tags, SCENARIOS, Option("--job-tag", "names", "Tag the job, for app-tag/TAG.", "TAG")] = ()
    constraint: Annotated[
        str | None,
        SCENARIOS,
        Option("--constraint", "names", "As in YARN: NOTIN,NODE,all/db", "EXPR"),
        Option("--one-per-node", "flag", "No two of its tasks share a node."),
        Option("--max-per-node", "positive", "Of its own tasks.", "N"),
        Option("--max-per-rack", "positive", "Of its own tasks.", "N"),
        Option("--near", "job_ids", "Only on nodes where this job runs.", "ID"),
    ] = None
    labels: Annotated[Labels, SCENARIOS, Option("--label", "labels", "Only on nodes with this label.")] = {}
    prefer_nodes: Annotated[Names, SCENARIOS, Option("--prefer-node", "names", "Wait a moment for it.", "NODE")] = ()
    prefer_racks: Annotated[Names, SCENARIOS, Option("--prefer-rack", "names", "Wait a moment for it.", "RACK")] = ()
    on_nodes: Annotated[Names, SCENARIOS, Option("--on-node", "names", "Only on these nodes.", "NODE")] = ()
    avoid_nodes: Annotated[Names, SCENARIOS, Option("--avoid-node", "names", "Never run there.", "NODE")] = ()

    numa: Annotated[
        NumaMode | None, SCENARIOS, Option("--numa", get_args(NumaMode), "Bind to one NUMA node, or to the fewest.")
    ] = None
    gpus: Annotated[Gpus, SCENARIOS, Option("--gpus", "number", "Whole cards, or a part of one.")] = 0
    gpu_model: Annotated[
        Name | None, SCENARIOS, Option("--gpu-model", "names", "Such as a100; repeat it for any of several.", "MODEL")
    ] = None
    """Commas separate alternatives."""
    gpu_memory_mib: Annotated[
        GpuMemory, HISTORY, Option("--gpu-memory", "memory", "The least that each card, or its part of one, must have.")
    ] = 0
    gpu_numbers: Annotated[
        bool, PRIVATE, Option("--gpu-numbers", "flag", "Integers in CUDA_VISIBLE_DEVICES, as vLLM and DeepSpeed need.")
    ] = False
    fpgas: Annotated[Count, SCENARIOS, Option("--fpgas", "int", "Cards for each task.")] = 0
    fpga_type: Annotated[
        Name | None, HISTORY, Option("--fpga-type", "text", "As `treadle hardware` names it.", "TYPE", once=True)
    ] = None
    bitstream: Annotated[
        Bitstream | None,
        SCENARIOS,
        Option("--bitstream", "file", "Loaded on the cards, unless they hold it.", once=True),
    ] = None

    @property
    def is_allocation(self) -> bool:
        return self.nodes is not None or self.ranks is not None

    @property
    def parts(self) -> int:
        """How many containers of its size each task holds."""
        return self.nodes or self.ranks or 1

    def for_history(self) -> "JobSpec":
        """Without its private fields. Its name stands in for its command."""
        name = job_name(self.name, self.command).replace("\0", "")
        kept = JobSpec([name], **{field: getattr(self, field) for field in HISTORY_FIELDS})
        return replace(kept, name=name or None, bitstream=self.bitstream and replace(self.bitstream, path=""))

    def explicit_values(self) -> list[str]:
        """Of the variables that were given on purpose. A sweep's values are filled in there too."""
        return [self.env[name] for name in self.explicit_env if name in self.env]

    def files(self) -> list[str]:
        """The patterns that name its tasks' standard streams."""
        return [pattern for pattern in (self.output, self.error, self.input_file) if pattern is not None]


DECLARATIONS: Final = {field: get_args(hint)[1:] for field, hint in JobSpec.__annotations__.items()}
SCENARIO_FIELDS: Final = [field for field, declared in DECLARATIONS.items() if SCENARIOS in declared]
HISTORY_FIELDS: Final = [field for field, declared in DECLARATIONS.items() if HISTORY in declared] + SCENARIO_FIELDS
OPTIONS: Final = {
    option.keyword(field): (field, option)
    for field, declared in DECLARATIONS.items()
    for option in declared
    if isinstance(option, Option)
}
"""By keyword: the field that an option sets, and the option."""
STEP_OPTIONS: Final = (
    *(
        "name",
        "vcores",
        "memory",
        "gpus",
        "gpu_numbers",
        "time",
        "cwd",
        "env",
        "output",
        "error",
        "truncate_output",
        "input_file",
        "image",
        "mounts",
    ),
)
STEP_FIELDS: Final = frozenset(
    {OPTIONS[keyword][0] for keyword in STEP_OPTIONS}
    | {"step", "command", "count", "gang", "explicit_env", "env_templates", "binary_env", "shell"}
    | {"input", "attach", "reader", "ends_with_reader"}
)
"""What a step may set. The rest is its allocation's."""


def job_name(given: str | None, command: list[str]) -> str:
    """Every user sees it. A first word that is no plain path, such as `PASSWORD=x`, may hold a secret."""
    return given or (command[0].rpartition("/")[2][:255] if _PLAIN_PATH.fullmatch(command[0]) else "") or "command"


def dependencies_of(spec: JobSpec, follows: bool = False) -> Depends:
    """`after` among them. An `on_end` command, which `follows`, runs after any end."""
    on: On = "end" if follows else "success"
    return (*((Dependency(job_id, on),) for job_id in dict.fromkeys(spec.after)), *spec.depends)


def array_of(spec: JobSpec) -> TaskArray:
    if spec.array is not None:
        return TaskArray.parse(spec.array)
    return TaskArray.counting(combinations(spec.grid) if spec.count is None else spec.count)


def own_ids(spec: JobSpec) -> int:
    """How many ids after the job's own are its tasks'. Programs tell allocations apart by a number."""
    return array_of(spec).count if spec.is_allocation and (spec.array or spec.grid or spec.count) else 0


def own_id(job_id: str, spec: JobSpec, task: int) -> str:
    return str(int(job_id) + 1 + array_of(spec).position(task)) if own_ids(spec) else job_id
