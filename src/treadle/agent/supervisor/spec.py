"""What the agent tells a supervisor about a container, beside its record."""

from msgspec import Struct

from treadle.agent.images.task import Image
from treadle.agent.isolation.cgroups import Limits


class Credentials(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]


class Account(Struct, frozen=True):
    name: str
    home: str
    credentials: Credentials | None = None
    """`None` for the agent's owner."""
    gid: int | None = None
    """The owner's own primary group, which need not be the agent's."""


class Program(Struct, frozen=True):
    """How a runtime wants the task run. The defaults run the launch as it stands."""

    command: list[str] | None = None
    cwd: str | None = None
    """These two replace the launch's own."""
    image: Image | None = None
    """The command runs in it, and so does that of each session."""
    folders: list[str] = []
    """Those beside its directory that it needs, and so must see in an image."""
    env: dict[str, str] = {}
    """The launch's own variables override these."""
    adapts_env: bool = False
    """Whether to correct variables that describe the submitter's machine, such as HOSTNAME and TMPDIR."""
    log_files: str | None = None
    """A folder in which the program writes logs of its own."""
    polls_memory: bool = False
    """Whether to enforce the memory limit by measuring, on a node where no cgroup enforces it."""


class ContainerSpec(Struct, frozen=True):
    account: Account
    program: Program
    device_env: dict[str, str]
    limits: Limits
    log_directory: str
    log_limit_bytes: int
