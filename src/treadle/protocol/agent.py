"""The messages between a manager and an agent.

The agent's first connection opens with `Hello` and carries launches and outcomes. Its second, dialled when it is first
needed, opens with `LogsHello` and carries logs and users' tokens, so that they never delay a heartbeat. Each is
answered by `Welcome` or `Rejected`. Any message may come twice, or late, after a reconnect.

A new field with a default needs no new version, since a reader passes over fields that it does not know, unless
passing over it would give a wrong result. Anything else raises `PROTOCOL_VERSION`, and both sides must speak the same.
A message's tag is its class's name unless it states one, so a renamed class must state its old name.
"""

from typing import Final

from msgspec import Struct, field

from treadle.model.containers import Cause, Outcome, Stream, Usage
from treadle.model.hardware import Assignment, Hardware, IdleGpus
from treadle.model.images import Mount
from treadle.model.job_spec import Attachment, Bitstream, Shell
from treadle.model.nodes import NodeSpec, YarnPorts
from treadle.model.resources import Size
from treadle.model.signals import SignalName, SignalTarget, Sigterm, WarningSignal
from treadle.protocol.files import Access, Address
from treadle.protocol.session import SessionAction
from treadle.protocol.yarn import LogFile, YarnContext, YarnService

PROTOCOL_VERSION: Final = 3
SILENT_HEARTBEATS: Final = 5
"""After so many, each side gives the connection up."""
MAX_LOG_CHUNK_BYTES: Final = 1 << 20


class Message(Struct, tag=True, frozen=True):
    pass


class Enrol(Message, frozen=True):
    """On a connection of its own, from an agent that has no certificate yet."""

    token: str
    node: str
    public_key: str


class Enrolled(Message, frozen=True):
    certificate: str


class Hello(Message, frozen=True):
    version: int
    node: NodeSpec
    agent_id: str
    """Made once per state directory. It tells a returning agent from another that took the same name."""
    boot_id: str
    cluster_id: str | None
    """The cluster that this agent's containers belong to, if it has joined one."""
    containers: list[str]
    """All that it has a record of, running or ended. Outcomes follow as `Ended`, after the welcome."""
    problem: str | None = None
    sent_at: float = 0.0
    """By the machine's monotonic clock. A network may deliver a greeting after a later one, on another connection."""


class LogsHello(Message, frozen=True):
    node: str


class LogPlace(Struct, frozen=True):
    url: str
    owner: int
    """The manager's uid. In a mounted file system, all that is uploaded belongs to it."""


class Welcome(Message, frozen=True):
    cluster_id: str
    epoch: int
    log_place: LogPlace | None = None
    yarn: YarnService | None = None
    keep_logs_s: float | None = None
    """An agent that was away has missed the `DropLogs` of jobs that are older."""


class Pace(Message, frozen=True):
    """How often an agent may call. The intervals grow with the cluster."""

    heartbeat_s: float = 2.0
    redial_s: float = 0.75
    """The time over which agents that have lost their manager spread their calls."""


class OpenLogs(Message, frozen=True):
    """Asks for the second connection."""


class Rejected(Message, frozen=True):
    reason: str


class LaunchImage(Struct, frozen=True):
    name: str
    """A path, or a reference in full."""
    mounts: list[Mount] = []
    inherited: list[str] = []
    """The launch's variables that nobody gave on purpose, and that yield to the image's."""


class Launch(Message, frozen=True):
    container: str
    job: str
    task: int
    attempt: int
    user: str
    command: list[str]
    cwd: str | None
    """`None` is the user's home."""
    env: dict[str, str]
    """Complete but for the variables that name devices, and defaults for PATH, HOME, USER and LOGNAME."""
    size: Size
    memory_is_limit: bool
    """False where the job named no memory: it is counted, but not killed for passing the amount."""
    assignment: Assignment = Assignment()
    bitstream: Bitstream | None = None
    time_limit_s: float | None = None
    grace_s: float = 10.0
    """From SIGTERM to SIGKILL, at the time limit and for what the first process leaves idle."""
    may_be_root: bool = False
    """Whether `user` may turn out to have the uid 0."""
    input: bytes = b""
    output: str | None = None
    """A file to append both streams to, in place of the log."""
    attach: Attachment | None = None
    yarn: YarnContext | None = None
    """For a YARN container, in place of `command` and `cwd`."""
    reader: str | None = None
    """Who is waiting for its output, none of which may be dropped unread."""
    explicit_env: tuple[str, ...] = ()
    binary_env: list[bytes] = []
    shell: Shell | None = None
    gpu_numbers: bool = False
    """This field and the three above are as in `JobSpec`."""
    gang_gpus: list[str] = []
    """All that its gang has on this node, by rank. NCCL must be able to open them, to use NVLink."""
    lists_gang_gpus: bool = False
    """Whether they are all in `CUDA_VISIBLE_DEVICES`, or only its own."""
    error: str | None = None
    """A file for standard error alone."""
    truncate: dict[str, str] = {}
    """The files to empty first. For one that tasks share, a name that they share too: only the first empties it."""
    notes_stop: bool = False
    input_file: str | None = None
    script: bytes = b""
    script_word: int | None = None
    warning: WarningSignal | None = None
    sigterm: Sigterm = "all"
    """This field and the five above are as in `JobSpec`."""
    is_room: bool = False
    """Steps may run within it, under its limits. With no `command` it runs nothing itself, and lasts until a stop."""
    within: str | None = None
    """For a step's rank: the container in whose room it runs."""
    image: LaunchImage | None = None


class TagResolved(Message, frozen=True):
    """What the registry has told this node. The container waits for `TagPinned`."""

    container: str
    reference: str
    digest: str


class TagPinned(Message, frozen=True):
    """The first digest that any node found for the job. It is in the manager's store."""

    container: str
    digest: str


class FetchingImages(Message, frozen=True):
    containers: list[str]
    """All that wait for theirs now."""


class FindPort(Message, frozen=True):
    """For a gang whose first task is to be this container. Its launches wait for the answer."""

    container: str


class FreePort(Message, frozen=True):
    container: str
    port: int


class Stop(Message, frozen=True):
    """SIGTERM to the whole tree, then SIGKILL. The outcome has this cause unless the task had already exited."""

    container: str
    cause: Cause
    message: str
    """Written into the task's standard error."""
    grace_s: float


class SetTimeLimit(Message, frozen=True, tag="Retime"):
    """A new time limit, counted from the task's start as the old one was."""

    container: str
    time_limit_s: float


class SendSignal(Message, frozen=True):
    """It is sent once, and answered with `SignalSent`."""

    request: int
    containers: list[str]
    signal: SignalName
    to: SignalTarget


class SignalSent(Message, frozen=True):
    request: int
    sent: int
    missed: dict[str, str] = {}
    """Why, by container."""


class OpenSession(Message, frozen=True, tag="Knock"):
    """A task's owner asks for a session. The agent dials a connection for it, and opens it with `SessionHello`."""

    session: str
    container: str
    action: SessionAction = field(name="wish")


class SessionHello(Message, frozen=True):
    node: str
    session: str


class Ended(Message, frozen=True):
    """Sent once the whole process tree is gone, and again after each welcome until acknowledged."""

    container: str
    outcome: Outcome
    hook_failure: str | None = None
    """Its prolog or epilog failed, and the node is to be drained for this reason."""


class Acknowledged(Message, frozen=True):
    """These outcomes are in the manager's store."""

    containers: list[str]


class Heartbeat(Message, frozen=True):
    usage: dict[str, Usage] = {}
    idle_gpus: IdleGpus = IdleGpus()
    problem: str | None = None
    """Why the machine should be given nothing new."""
    readers: list[str] = []
    """The readers whose unread output it keeps."""
    long_outputs: list[str] = []
    """Running jobs that will be held up unless their readers begin to read."""


class ReadersGone(Message, frozen=True):
    """Their tasks need wait no longer."""

    readers: list[str]


class HardwareChanged(Message, frozen=True):
    hardware: Hardware


class DropLogs(Message, frozen=True):
    jobs: list[str]


class ReadLog(Message, frozen=True):
    request: int
    job: str
    task: int
    attempt: int
    stream: Stream
    offset: int
    file: str | None = None
    """One of a YARN container's own log files, in place of `stream`."""
    taken: int | None = None
    """On behalf of the launch's `reader`: how much of the stream it has safely received."""


class LogChunk(Message, frozen=True):
    request: int
    offset: int
    """Of the first byte. It lies past the one asked for where the bytes between were dropped."""
    data: bytes
    """Empty at the end of what has been written so far."""
    is_gone: bool = False
    """The node has dropped the attempt's logs, or knows of none."""


class Managers(Message, frozen=True):
    """The managers to dial if this one is lost."""

    addresses: list[Address]


class Trust(Message, frozen=True):
    """The authorities to trust from now on, once the cluster's has changed."""

    authority: str
    generation: int
    certificate: str | None = None
    """A new one for the agent's key, to be answered with `Certified` once it is saved."""


class Certified(Message, frozen=True):
    generation: int


class IssueUserToken(Message, frozen=True, tag="Vouch"):
    request: int
    user: str
    groups: tuple[str, ...]


class UserTokenIssued(Message, frozen=True, tag="Vouched"):
    request: int
    access: Access


class ServingYarn(Message, frozen=True):
    """The answer to a welcome that offers YARN."""

    ports: YarnPorts


class LiveApplications(Message, frozen=True):
    """After each welcome, and when one ends. What other applications left on the node, but for logs, can go."""

    jobs: list[str]


class ListLogs(Message, frozen=True):
    request: int
    job: str
    task: int
    attempt: int


class LogListing(Message, frozen=True):
    request: int
    files: list[LogFile]


ToManager = (
    ServingYarn
    | LogListing
    | Enrol
    | Hello
    | LogsHello
    | SessionHello
    | FreePort
    | TagResolved
    | FetchingImages
    | Ended
    | SignalSent
    | Heartbeat
    | HardwareChanged
    | LogChunk
    | IssueUserToken
    | Certified
)
ToAgent = (
    LiveApplications
    | ListLogs
    | Enrolled
    | Welcome
    | Pace
    | OpenLogs
    | Rejected
    | FindPort
    | TagPinned
    | Launch
    | Stop
    | SetTimeLimit
    | SendSignal
    | OpenSession
    | Acknowledged
    | DropLogs
    | ReadLog
    | ReadersGone
    | Managers
    | Trust
    | UserTokenIssued
)
