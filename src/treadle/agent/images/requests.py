"""What the agent asks of a process that runs as a job's user, and the answers."""

from msgspec import Struct

from treadle.agent.images.apptainer import Apptainer
from treadle.agent.images.podman import Podman
from treadle.agent.supervisor.spec import Credentials


class Identify(Struct, frozen=True, tag=True):
    """Answered by a `Version`, or by the `Folder` that needs no unpacking."""

    image: str


class Unpack(Struct, frozen=True, tag=True):
    """Into `root` in the `folder`. Answered by `Unpacked`."""

    image: str
    engine: Apptainer | Podman
    folder: str


class Try(Struct, frozen=True, tag=True):
    """Whether the engine can make a container here. Answered by nothing."""

    engine: Apptainer | Podman
    folder: str
    empty: str


class Request(Struct, frozen=True):
    work: Identify | Unpack | Try
    user: Credentials | None
    env: dict[str, str]
    insecure_registries: tuple[str, ...]


class Version(Struct, frozen=True, tag=True):
    text: str
    """A digest, or what changes when a file does."""


class Unpacked(Struct, frozen=True, tag=True):
    env: dict[str, str]
    size_kib: int


class Failed(Struct, frozen=True, tag=True):
    problem: str
    is_final: bool = False
    """No other node and no later try would do better."""
