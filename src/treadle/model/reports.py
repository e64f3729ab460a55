"""What the cluster says about itself. These are the JSON fields that scripts rely on."""

from msgspec import Struct, field

from treadle.model.containers import Cause, Usage
from treadle.model.hardware import Hardware
from treadle.model.jobs import Event, JobState
from treadle.model.nodes import NodeState
from treadle.model.queues import Bound, QueueSpec, ShareAmong
from treadle.model.resources import Size


class Holder(Struct):
    job: str
    user: str
    queue: str
    size: Size


class Why(Struct, omit_defaults=True):
    reason: str
    message: str
    waiting_helps: bool
    """False if nothing will start it but a change to the job, the queues or the nodes."""
    setting: str | None = None
    """By its name in `fair-scheduler.xml`, whichever form the queue file has."""
    limit: Size | None = None
    used: Size | None = None
    requested: Size | None = None
    holders: list[Holder] = []
    """The jobs that hold most of what it waits for, with what they hold where it could run."""
    nodes_failed: dict[str, int] = {}
    """By the first test that each node failed."""
    estimated_start_s: float | None = None
    """By time limits, if no job that comes before it takes the room first."""
    short_of: str | None = None
    """The resource that binds, named as in a size."""


class JobCounts(Struct):
    submitted: int = 0
    pending: int = 0
    running: int = 0
    completed: int = 0
    killed: int = 0
    failed: int = 0


class ContainerCounts(Struct):
    allocated: int = 0
    pending: int = 0
    reserved: int = 0


class QueueTerms(Struct, omit_defaults=True):
    """Settings that most queues do not have. They are fields of `QueueSpec`."""

    share_among: ShareAmong | None = None
    max_priority: int | None = None
    preempt_by_priority: bool | None = None
    reclaimable: bool = False
    protected_for_s: float | None = None
    max_grace_s: float | None = None
    max_gpu_idle_s: float | None = None
    labels: dict[str, str] = {}
    allowed_labels: tuple[str, ...] | None = None
    max_per_user: Bound | None = None
    max_jobs: int | None = None
    max_jobs_per_user: int | None = None
    stopped: bool = False
    default_partition: str | None = None
    allowed_partitions: tuple[str, ...] | None = None
    in_partition: dict[str, QueueSpec] = {}


class ModelLimit(Struct):
    """In cards."""

    max: int | float
    allocated: int | float


class UserReport(Struct):
    """One user's limits, and what counts against them, over all queues."""

    max_running_jobs: int | None
    running_jobs: int
    max: Size
    allocated: Size
    gpu_models: dict[str, ModelLimit]


class QueueReport(Struct):
    """Every figure of a parent covers all below it."""

    leaf: bool
    state: str
    """`declared`, `on_demand` or `draining`."""
    held: bool
    weight: float
    policy: str
    min: Size
    max: dict[str, int | float | None] | None
    max_running_jobs: int | None
    fair_share: Size
    steady_fair_share: Size
    cluster_share: float
    """Its instantaneous share, as a part of the cluster."""
    share_used: float | None
    """Its usage over its instantaneous share, as its parent's policy measures that. `None` while it has no share."""
    allocated: Size
    pending: Size
    reserved: Size
    available: Size
    """What it could still be given: the cluster's free room, as far as its own and its ancestors' maximums allow."""
    containers: ContainerCounts
    running_jobs: int
    """Those that `max_running_jobs` has admitted."""
    jobs: JobCounts
    active_users: list[str]
    share_used_in: str | None = None
    """The resource that `share_used` is taken in, while it holds any."""
    terms: QueueTerms = field(default_factory=QueueTerms)
    """With what it inherits."""
    gpu_models: dict[str, ModelLimit] = {}
    """Its own limits on GPU models."""
    allocated_by_user: dict[str, Size] = {}
    """In a leaf that is shared among its users, or that has a maximum for each."""
    borrowing: bool = False
    """It has no share, and all that it runs is reclaimable."""


class LeafReport(Struct):
    """A queue that takes jobs. Unlike a `QueueReport`, it takes no walk over them."""

    configured: bool
    """Whether the queue file says anything of it."""
    closed: bool
    """It is stopped or draining, and takes no new job."""
    held: bool
    jobs: int
    """Those that wait or run."""
    default_run_time_s: float | None
    max_run_time_s: float | None
    labels: dict[str, str]
    """Added to its jobs."""


class QueueShare(Struct):
    """The fields of a `QueueReport` that a reload changes at once."""

    state: str
    weight: float
    min: Size
    max: dict[str, int | float | None] | None
    fair_share: Size
    steady_fair_share: Size
    cluster_share: float


class ShareChange(Struct):
    """`None` where there is no such queue."""

    before: QueueShare | None
    after: QueueShare | None


class TaskCounts(Struct):
    total: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int = 0

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.cancelled


class Efficiency(Struct, omit_defaults=True):
    """The parts of what a job held that it used. Each is left out where it is not known."""

    cpu: float | None = None
    memory: float | None = None
    """At a task's peak."""
    gpu: float | None = None
    idle_gpu_s: float | None = None
    """The longest that a card which it holds now has been idle."""
    suggested: Size = {}
    """For each task of its next run: the amounts to change."""


class JobReport(Struct):
    """Times are seconds since 1970, or since the start of a simulation."""

    id: str
    name: str
    user: str
    queue: str
    state: JobState
    priority: int
    size: Size
    time_limit_s: float | None
    submitted_s: float
    started_s: float | None
    finished_s: float | None
    tasks: TaskCounts
    running: int
    preempted: int
    nodes: dict[str, int]
    why: Why | None
    exit_code: int | None
    message: str
    usage: Usage
    timeline: list[Event]
    missing_output: str | None = None
    """Why its logs are not whole."""
    allocated: Size = {}
    """What its containers hold now."""
    output_file: str | None = None
    """Where its output goes in place of its logs, for those who may read it. Placeholders that vary stay."""
    comment: str | None = None
    fetching_image: int = 0
    """How many of its running tasks still wait for their image."""
    efficiency: Efficiency = field(default_factory=Efficiency)


class StepReport(Struct):
    id: str
    """It is taken wherever a job's id is, to read, wait for, signal or cancel the step."""
    job: str
    task: int
    number: int
    name: str
    state: JobState
    cause: Cause | None
    """Of the end that decided its result."""
    exit_code: int | None
    nodes: dict[str, int]
    """Its ranks on each, in the order of the allocation."""
    ranks: int
    size: Size
    """Of each rank."""
    submitted_s: float
    started_s: float | None
    finished_s: float | None
    usage: Usage
    """CPU time is that of all its ranks, and the peak that of the largest."""


class WindowReport(Struct):
    id: str
    state: str
    """`planned`, `active`, `ended` or `removed`."""
    nodes: tuple[str, ...]
    start_s: float
    end_s: float
    users: tuple[str, ...]
    """With none, it is for maintenance."""
    reason: str
    added_s: float
    added_by: str
    removed_s: float | None


class NodeWindow(Struct):
    """A window of one node."""

    id: str
    active: bool
    start_s: float
    end_s: float
    users: tuple[str, ...]
    reason: str


class Overstay(Struct):
    """A job whose tasks may still run when a window that is not for its user starts."""

    job: str
    user: str
    nodes: dict[str, int]
    """How many such tasks each has."""
    ends_by_s: float | None
    """By its time limit, if it has one."""


class NodeReport(Struct):
    state: NodeState
    out_of_service: str | None
    """Why a node takes no new task, where its state does not say."""
    address: str
    rack: str
    labels: dict[str, str]
    capacity: Size
    allocated: Size
    containers: int
    tags: dict[str, int]
    enforced: list[str]
    counted: list[str]
    """Limits that the node cannot enforce."""
    hardware: Hardware
    numa_allocated: dict[int, Size]
    card_holders: dict[str, list[str]]
    """Job ids, by GPU UUID or FPGA key."""
    idle_gpus: list[str]
    """Held, with nothing computing on them."""
    gpus_allocated: dict[str, float] = {}
    """How much of each held card, by UUID."""
    dedicated: list[str] = []
    """Keys of its labels that a task must ask for to run here."""
    windows: list[NodeWindow] = []
    """Those that have not ended, soonest first."""
    gpu_idle_s: dict[str, float] = {}
    """For how long each of `idle_gpus` has been so."""


class TagReport(Struct):
    nodes: dict[str, dict[str, int]]
    racks: dict[str, dict[str, int]]
