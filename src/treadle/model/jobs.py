"""The records of a job's life."""

from collections.abc import Mapping
from enum import StrEnum
from sys import intern
from typing import Any, Final, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from treadle.model.applications import Application, ApplicationProgress, Terms
from treadle.model.containers import Cause, Outcome, Usage
from treadle.model.dependencies import Awaits, Condition, Dependency, On
from treadle.model.hardware import Assignment
from treadle.model.job_spec import JobSpec
from treadle.model.resources import Size
from treadle.model.task_sets import TaskSet


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    """Only in a simulation. A live cluster keeps no record of a job that it refused."""

    @property
    def is_final(self) -> bool:
        return self not in (JobState.WAITING, JobState.RUNNING)


class StepOrigin(Struct, frozen=True):
    """The allocation that a step runs in."""

    job: str
    task: int
    head: str
    number: int
    """Among that attempt's steps, from 0."""
    nodes: tuple[str, ...]
    """Of each part of its room."""


class Submission(Struct, frozen=True, omit_defaults=True):
    """What never changes about a job, but that it is replaced whole when its size is."""

    id: str
    user: str
    submitted_at: float
    spec: JobSpec
    size: Size
    tasks: int
    follows: bool = False
    """It runs however the job before it ends, and is told how."""
    application: Application | None = None
    """Set where the master, and not the manager, asks for containers. `size` is then the master's."""
    groups: tuple[str, ...] = ()
    """Its user's, when it was submitted."""
    origin: StepOrigin | None = None
    """Set for a step, which has a job's records but takes its room from an allocation."""


EventKind = Literal[
    "submitted",
    "started",
    "held",
    "released",
    "changed",
    "moved",
    "setback",
    "taken_back",
    "registered",
    "ended",
    "image",
    "idle",
]


class Event(Struct, frozen=True, omit_defaults=True, gc=False):
    """One line of a job's timeline. `text` is for people; code reads `kind`."""

    at_s: float
    text: str
    kind: EventKind | None = None

    def __post_init__(self) -> None:
        if self.kind is None and self.text == "released":  # Store format 1 has no kinds, and replays need this one.
            force_setattr(self, "kind", "released")
        if self.kind == "submitted":  # The one event of most waiting jobs.
            force_setattr(self, "text", intern(self.text))


class Turn(Struct, frozen=True, array_like=True):
    """Which task an attempt runs, and what its earlier attempts have used up."""

    task: int
    number: int = 1
    failures: int = 0
    """Earlier attempts that used up a retry. One that was preempted or lost did not."""
    supervisors_lost: int = 0


Control = Literal["held", "queue", "time_limit_s", "priority", "throttle", "ends_at"]


class Imposed(Struct, frozen=True):
    """A restriction that an administrator put on another's job."""

    by: str
    in_queue: str | None
    """Whose administrators may lift it, wherever the job is by then. `None` if one of the cluster's imposed it."""
    most: float | None = None
    """The highest value that its owner may set."""


class Place(Struct, frozen=True, array_like=True):
    """Where one rank of a step runs."""

    part: int
    """Of its allocation's room."""
    gpus: tuple[str, ...] = ()


_EMPTY: Final[Mapping[Any, Any]] = {}
"""One for all jobs, since 100,000 may wait."""


class Cancellation(Struct):
    """Tasks that were cancelled while their job went on, whether they had begun or not."""

    by: str | None
    """`None` where their dependency could never hold."""
    at_s: float
    """The latest time that they cancelled any."""
    tasks: TaskSet


class Tally(Struct, omit_defaults=True):
    """What a job's ended attempts used, of those that were measured. Store format 1 has none."""

    cpu_s: float = 0.0
    held_core_s: float = 0.0
    gpu_measured_s: float = 0.0
    gpu_busy_s: float = 0.0
    peak_gpu_memory_mib: int = 0
    most_vcores: float = 0.0
    """The highest of the attempts' averages."""
    most_cpu_s: float = 0.0
    longest_s: float = 0.0
    successes: int = 0
    has_inexact_peak: bool = False
    """Among those successes."""
    ran_steps: bool = False


class Progress(Struct, omit_defaults=True):
    """What changes about a job. It grows with the tasks that are to run again, not with all that there are."""

    queue: str
    priority: int = 0
    time_limit_s: float | None = None
    throttle: int | None = None
    held: bool = False
    state: JobState = JobState.WAITING
    ending: JobState | None = None
    """The state that it takes once its containers, which have been told to stop, are gone."""
    awaits: Awaits | None = None
    waiting_for: tuple[str, ...] = ()
    """Only in store format 1. It is read into `awaits`."""
    followed: JobState | None = None
    started_at: float | None = None
    finished_at: float | None = None
    begun: int = 0
    """How many of its tasks have had a first turn."""
    fresh: TaskSet | None = None
    """Those that may have theirs. `None` while tasks simply go in the array's order, so that it is all from `begun`."""
    again: list[Turn] = []
    delayed: tuple[tuple[float, Turn], ...] = ()
    """Retries that are not due yet, soonest first."""
    restarting: Turn | None = None
    """The next turn of a gang whose tasks are being stopped."""
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    """The tasks in `cancellations` that no longer run."""
    cancellations: tuple[Cancellation, ...] = ()
    cancelled_by: str | None = None
    """Who cancelled the whole job, or else the last to cancel some of it."""
    preempted: int = 0
    attempts: int = 0
    exit_code: int | None = None
    message: str = ""
    peak_memory_mib: int = 0
    cpu_s: float = 0.0
    timeline: list[Event] = []
    application: ApplicationProgress | None = None
    first_failed_task: int | None = None
    unkept_bytes: int = 0
    launch_failed: bool = False
    """Its message and timeline may then quote its command, which is not for other users."""
    out_of_touch: "tuple[Attempt, ...]" = ()
    """Attempts that were given up with their node. They count again if it returns before their tasks begin anew."""
    imposed: Mapping[Control, Imposed] = {}
    rerun_as: str | None = None
    former_sizes: tuple[tuple[int, Size], ...] = ()
    """Oldest first: how many attempts had begun when its size was changed, and the size until then."""
    digests: Mapping[str, str] = {}
    """What the tag of an image stood for when a node first looked, by the image's full name."""
    tally: Tally | None = None
    idle_reported_at: float | None = None
    idle_warned_at: float | None = None
    """These two keep one spell of idle GPUs from being told of twice."""
    members: int = 0
    """Attempts that held room beside an allocation's head. They are not among `attempts`."""
    unjudged: Mapping[str, Outcome] = {}
    """By a head's container: how its command failed, until its other nodes have answered."""
    places: tuple[Place, ...] = ()
    """A step's, by rank, from its start."""
    port: int | None = None
    """Where a step's ranks meet. It is stored before any is launched, so one whose launch is lost can go alone."""
    cause: Cause | None = None
    """Of the end that decided a step's result."""

    def __post_init__(self) -> None:
        self.imposed = self.imposed or _EMPTY
        self.digests = self.digests or _EMPTY
        self.unjudged = self.unjudged or _EMPTY
        if self.waiting_for:
            on: On = "end" if self.followed else "success"
            groups = [[Condition(Dependency(job_id, on))] for job_id in self.waiting_for]
            self.awaits, self.waiting_for = Awaits(groups), ()

    @property
    def ended_at(self) -> float | None:
        """For reports. `finished_at` is when the manager learnt of it, which after an outage is much later."""
        return next((event.at_s for event in reversed(self.timeline) if event.kind == "ended"), self.finished_at)

    def former_size_of(self, attempt: "Attempt") -> tuple[int, Size] | None:
        """Its entry in `former_sizes`, if it began before the job got its present size."""
        return next((former for former in self.former_sizes if 0 <= attempt.serial < former[0]), None)


MasterStop = Literal["released", "stopped"]


class Stopping(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    message: str
    by_master: MasterStop | None = None
    """YARN gives each of these an exit status of its own."""
    chosen_at: float | None = None
    """When it was chosen as a victim. A replay goes by how long it then took to end."""

    def __post_init__(self) -> None:
        if self.by_master is None and self.message in ("released by its master", "stopped by its master"):
            force_setattr(self, "by_master", self.message.split()[0])  # Store format 1 has only the message.


class Part(Struct, omit_defaults=True):
    """What an allocation holds on one node."""

    node: str
    container: str
    """The one that the node's agent knows of. Steps run within it."""
    ranks: int
    size: Size
    assignment: Assignment = Assignment()


class Attempt(Struct, omit_defaults=True):
    """One run of one task, in one container. It is on disk before the agent hears of it."""

    container: str
    job: str
    serial: int
    """Its place among the job's attempts, from 0. Those with a `head` count down from -1, and so are in no listing."""
    turn: Turn
    node: str
    started_at: float
    is_master: bool = False
    assignment: Assignment = Assignment()
    stopping: Stopping | None = None
    outcome: Outcome | None = None
    terms: Terms | None = None
    launched: bool = True
    """False if no agent knows of it: a grant that its master has not used yet, or room that joins another's."""
    charged_until: float | None = None
    """Set if its node was lost and came back: its usage up to that time has been recorded already."""
    ends_as: Stopping | None = None
    """Its task was cancelled, requeued or found idle. That stands however it ends, as it may well exit with 0."""
    gpu_models: dict[str, int] = {}
    """Thousandths of a card, by model. Its node may be gone, or have other cards, by the time that it is charged."""
    room: list[Part] = []
    """For an allocation's head, which runs its command on the first of these."""
    steps: int = 0
    """How many steps a head has been given."""
    head: str | None = None
    """For the rest of an allocation's room: the container of its head."""
    within: str | None = None
    """For a step's rank: the container whose room it uses."""
    whole_node: Size | None = None
    """For an exclusive task: its node's size when it started."""


def size_of_attempt(submission: Submission, progress: Progress, attempt: Attempt) -> Size:
    if attempt.terms:
        return attempt.terms.size
    former = progress.former_size_of(attempt) if progress.former_sizes else None
    return attempt.whole_node or (former[1] if former else submission.size)


def running_usage(attempt: Attempt, latest: Mapping[str, Usage]) -> Usage | None:
    """`None` until it is measured. Room that joins another container's uses nothing: that one counts it all."""
    return Usage() if attempt.head and not attempt.launched else latest.get(attempt.container)
