"""The bodies and queries of the HTTP API. The same definitions validate requests and make the OpenAPI page."""

from datetime import date
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from treadle.model.containers import Stream
from treadle.model.credentials import AuditEntry
from treadle.model.errors import Forbidden, InputError, NotFound, Refused, TreadleError, Unreachable
from treadle.model.job_spec import Gpus, Memory, Moment, Name, Names, Priority, QueueName, Seconds, Vcores
from treadle.model.jobs import Attempt, JobState
from treadle.model.queues import QueueSpec
from treadle.model.reports import (
    JobReport,
    LeafReport,
    NodeReport,
    Overstay,
    QueueReport,
    ShareChange,
    StepReport,
    UserReport,
    Why,
    WindowReport,
)
from treadle.model.resources import Size
from treadle.model.signals import SignalName, SignalTarget
from treadle.model.task_reports import JobTasks
from treadle.model.windows import MAX_WINDOW_USERS

PREFIX: Final = "/api/v1"
IDEMPOTENCY_HEADER: Final = "Idempotency-Key"
TASK_HEADER: Final = "Treadle-Task"
"""`JOB/INDEX`, from a caller inside a task. If the caller waits for a job, `why` knows that the task does."""
MAX_BODY_BYTES: Final = 64 << 20

STATUS_OF_ERROR: Final[dict[type[TreadleError], int]] = {
    NotFound: 404,
    Refused: 422,
    InputError: 400,
    Forbidden: 403,
    Unreachable: 503,
}
"""Subclasses come first, since the first match is used."""


def status_of(error: TreadleError) -> int:
    return next((status for kind, status in STATUS_OF_ERROR.items() if isinstance(error, kind)), 503)


Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Reason = Annotated[str, Meta(max_length=1000)]
Patience = Annotated[float, Meta(ge=0, le=60, description="How long the answer may be held back, in seconds")]


class Request(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Problem(Struct):
    error: str


class Health(Struct):
    status: str
    version: str


class Submitted(Struct, omit_defaults=True):
    id: str
    notice: str | None = None


class DryRun(Struct):
    queue: str
    size: Size
    tasks: int
    time_limit_s: float | None
    why: Why | None
    """`None` if it would start at once."""
    notice: str | None = None


class JobQuery(Request, frozen=True):
    wait_s: Patience = 0
    check_output: bool = False
    """Also ask the nodes whether they can still give its output, for `missing_output`."""


class JobsQuery(Request, frozen=True):
    all: bool = False
    """Ended jobs too."""
    user: Name | None = None
    queue: Annotated[str, Meta(max_length=4096)] | None = None
    """This queue and all below it."""
    after: Count = 0
    limit: Annotated[int, Meta(ge=1, le=5000)] = 1000
    since_s: Moment = 0.0
    """With `all`: leave out the jobs that ended before this time."""
    node: Name | None = None
    """Those that run on this node; with `all`, those that ever did."""


class JobList(Struct):
    jobs: dict[str, JobReport]
    next: int | None = None
    """Pass it as `after` for the next page."""


class Cancel(Request, frozen=True):
    unless_started: bool = False
    """Leave it alone if any task has begun."""
    tasks: str | None = None
    """Only these, written as an array is: `3,7-9`. The rest go on."""


class Selection(Request, frozen=True):
    """Of the jobs that wait or run, those that match all that is given. Something must be."""

    user: Name | None = None
    """`*` is everyone. Without it, a name selects only the caller's own jobs."""
    name: Annotated[str, Meta(max_length=1024)] | None = None
    """`*`, `?` and `[...]` match as in a shell."""
    states: Annotated[tuple[JobState, ...], Meta(max_length=16)] = ()
    queue: Annotated[str, Meta(max_length=4096)] | None = None
    """This queue and all below it."""


class Cancelled(Struct):
    count: int
    stopping: list[str]
    """Those of them whose processes are not gone yet."""
    left_alone: int
    """Other users' jobs that match, and were not meant or may not be changed."""


class Requeue(Request, frozen=True):
    tasks: str | None = None
    """Only these, written as an array is."""
    hold: bool = False
    """Hold the job too, so that nothing more of it starts until it is released."""


class Signal(Request, frozen=True):
    name: SignalName
    to: SignalTarget = "all"
    task: Count | None = None
    """Else every task that runs."""


class Signalled(Struct):
    sent: int
    """To how many tasks."""
    missed: list[str] = []
    """A sentence for each node with tasks that may not have got it. It is not sent again."""


class Move(Request, frozen=True):
    queue: Annotated[str, Meta(min_length=1, max_length=4096)]


class NewSize(Request, frozen=True, kw_only=True):
    """Of each task, as in a submission. What is left out stays as it is."""

    memory_mib: Memory | None = None
    vcores: Vcores | None = None
    gpus: Gpus | None = None


class JobChange(NewSize, frozen=True):
    """What is left out stays as it is. A size is for the tasks that start from now on."""

    held: bool | None = None
    time_limit_s: Seconds | None = None
    priority: Priority | None = None
    throttle: Count | None = None
    """0 lifts it."""


class QueueChange(Request, frozen=True):
    held: bool


class Rerun(NewSize, frozen=True):
    failed: bool = False
    """Only the tasks that did not succeed."""
    time_limit_s: Seconds | None = None


class Watch(Request, frozen=True):
    jobs: Names
    wait_s: Patience = 0


class EndedJobs(Struct):
    ended: list[str]
    long_outputs: list[str] = []
    """Running jobs that will block unless their reader begins to read."""


class SessionQuery(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    task: int | None = None


class AttemptsQuery(Request, frozen=True):
    first: Count = 0
    limit: Annotated[int, Meta(ge=1, le=5000)] = 1000


class AttemptList(Struct):
    attempts: list[Attempt]


class SomeTasks(Request, frozen=True):
    job: Name
    """A job's id, or a task's own."""
    tasks: Annotated[str, Meta(max_length=1 << 20)] | None = None
    """As `--array` takes them. Else all."""


Few = Annotated[tuple[Name, ...], Meta(max_length=500)]


class TasksQuery(Request, frozen=True):
    """Each list that is not empty narrows the answer."""

    jobs: Annotated[tuple[SomeTasks, ...], Meta(max_length=100_000)] = ()
    names: Few = ()
    users: Few = ()
    queues: Annotated[tuple[QueueName, ...], Meta(max_length=100)] = ()
    """These queues and all below them."""
    states: Annotated[tuple[JobState, ...], Meta(max_length=10)] = ()
    """Of tasks, and not of their jobs."""
    since_s: Moment = 0.0
    """Leave out the tasks that ended before this time."""
    until_s: Moment | None = None
    """Leave out the jobs that were submitted after this time."""
    estimates: bool = False
    """Add holders and an estimate of the start to each `why`, which takes longer."""
    start: tuple[Count, Count] = (0, 0)


class TaskList(Struct):
    jobs: list[JobTasks]
    """Oldest first. A large array goes on in the next page."""
    unknown: list[str] = []
    """Ids that were asked for, and that no kept job has."""
    next: tuple[int, int] | None = None
    """Pass it as `start` for the next page. A page may be empty and still have one."""


class StepsQuery(Request, frozen=True):
    jobs: Annotated[tuple[Name, ...], Meta(max_length=500)]
    after: Count = 0
    limit: Annotated[int, Meta(ge=1, le=5000)] = 1000


class StepList(Struct):
    steps: list[StepReport]


class Bookmark(Request, frozen=True):
    """How much of one attempt's output has been read."""

    serial: Count
    stdout: Count = 0
    stderr: Count = 0


class Cursor(Request, frozen=True):
    """How much of a job's output has been read. The client keeps it, so reading goes on across a restart."""

    next_serial: Count = 0
    open: Annotated[list[Bookmark], Meta(max_length=100_000)] = []


class OutputRequest(Request, frozen=True):
    cursor: Cursor = Cursor()
    task: Count | None = None
    follow: bool = False
    wait_s: Patience = 0
    reader: Name | None = None
    """If it is the job's `reader`, all before the cursor may now be dropped."""
    tail_bytes: Annotated[int, Meta(ge=1, le=1 << 20)] | None = None
    """Where much more than this of a stream is unread, only about so much of its end is given, after a notice."""


class Piece(Struct, omit_defaults=True):
    serial: int
    task: int
    stream: Stream
    data: bytes = b""
    notice: str | None = None
    """Says why output is missing at this point."""


class Output(Struct):
    pieces: list[Piece]
    cursor: Cursor
    done: bool


class QueueList(Struct):
    queues: dict[str, QueueReport]
    reload_error: str | None = None
    """Why the queue file, as it is now, was refused."""
    warnings: list[str] = []
    users: dict[str, UserReport] = {}
    """Those with both a job and a limit. Only an administrator gets others."""


class QueueDetail(Struct):
    queues: dict[str, QueueReport]
    """The queue, then those below it."""
    settings: QueueSpec
    jobs: dict[str, JobReport]
    administered: bool = False
    """Whether the caller may cancel and change the jobs in it."""


class LeavesQuery(Request, frozen=True):
    queue: Name | None = None
    """The queue that a job would name."""


class LeafList(Struct):
    leaves: dict[str, LeafReport]
    """With `chosen`, even if it is yet to be made."""
    chosen: str | None
    """Where the placement rules would put the caller's job, if anywhere."""


class Reloaded(Struct):
    file: str
    warnings: list[str]


class SentFile(Request, frozen=True):
    name: Name
    content: Annotated[bytes, Meta(max_length=8 << 20)]


class DryReloadRequest(Request, frozen=True):
    file: SentFile | None = None
    """In place of the cluster's own queue file."""


class DryReload(Struct):
    file: str
    warnings: list[str]
    queues: dict[str, ShareChange]


class NodeList(Struct):
    nodes: dict[str, NodeReport]


class LabelChange(Request, frozen=True):
    labels: Annotated[dict[Name, Annotated[str, Meta(max_length=255)] | None], Meta(max_length=256)]
    """`null` takes a label away."""


class TagsQuery(Request, frozen=True):
    namespace: Name = "all"
    job: Name | None = None
    """The job that `self` and `not-self` are about."""


class UsageQuery(Request, frozen=True):
    since: date | None = None
    until: date | None = None
    """Days are UTC, and both ends count."""
    by: Literal["user", "queue", "both"] = "both"
    period: Literal["day", "week", "month", "all"] = "all"


class UsageRow(Struct):
    period: str | None
    user: str | None
    queue: str | None
    core_hours: float = 0.0
    memory_gib_hours: float = 0.0
    gpu_hours: float = 0.0
    fpga_hours: float = 0.0
    gpu_hours_by_model: dict[str, float] = {}
    """They add up to `gpu_hours`."""
    used_core_hours: float = 0.0
    used_memory_gib_hours: float = 0.0
    """As if each task had been at its peak throughout."""
    used_gpu_hours: float = 0.0
    unmeasured_core_hours: float = 0.0
    unmeasured_memory_gib_hours: float = 0.0
    unmeasured_gpu_hours: float = 0.0
    """Of the allocated hours, those whose use is not known. The rest were either used or idle."""


class UsageList(Struct):
    usage: list[UsageRow]


class Shutdown(Request, frozen=True):
    kill: bool = False
    """First cancel the jobs that are running."""
    unless_in_use: bool = False
    """Refuse while a terminal, an input or a forwarded connection is open, since that would break."""


class Done(Struct):
    pass


class Drain(Request, frozen=True):
    reason: Reason = ""


class SomeNodes(Request, frozen=True):
    nodes: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=10_000)]


class DrainNodes(SomeNodes, frozen=True):
    reason: Reason = ""


class NewWindow(SomeNodes, frozen=True):
    """It has either `end_s` or `duration_s`. Times are seconds since 1970."""

    start_s: Moment | None = None
    """If not given, now."""
    end_s: Moment | None = None
    duration_s: Seconds | None = None
    users: Annotated[tuple[Name, ...], Meta(max_length=MAX_WINDOW_USERS)] = ()
    """Those whose tasks may run in it. With none, it is for maintenance."""
    reason: Reason = ""


class AddedWindow(Struct):
    window: WindowReport
    still_running: list[Overstay]
    """A window kills nothing, so these may be there at its start."""
    overlaps: list[str]
    """Other windows. Where they meet, a task must be allowed by each."""
    warnings: list[str] = []


class WindowsQuery(Request, frozen=True):
    all: bool = False
    """Those that have ended or were removed too."""


class WindowList(Struct):
    windows: dict[str, WindowReport]


class AuthorityState(Struct):
    sha256: str
    """Of the certificate of the cluster's authority."""
    successor_sha256: str | None
    """While it is being replaced."""
    waiting_for: list[str]
    """The nodes that have no certificate from the successor yet."""


class AuthorityFinish(Struct, forbid_unknown_fields=True):
    force: bool = False
    """Even if some nodes are shut out by it."""


class TokenRequest(Request, frozen=True):
    user: Annotated[str, Meta(pattern=r"^[\w.@$][\w.@$\\-]{0,63}$(?!\n)")] | None = None
    groups: Annotated[tuple[Name, ...], Meta(max_length=1024)] | None = None
    """The primary one first. If not given: the caller's own, or the user's on the manager's machine."""
    admin: bool = False
    expires_s: Seconds = 30 * 86400


class TokenInfo(Struct):
    id: str
    user: str
    groups: tuple[str, ...]
    admin: bool
    expires_at_s: float
    issued_by: str


class NewToken(Struct):
    info: TokenInfo
    token: str
    login: str
    """For `treadle login`: the token, the managers' addresses and the cluster's authority, on one line."""


class PageLink(Struct):
    url: str
    expires_s: float


class TokenList(Struct):
    tokens: list[TokenInfo]


class AuditQuery(Request, frozen=True):
    user: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 100


class AuditLog(Struct):
    entries: list[AuditEntry]
