"""How a container ends."""

from enum import StrEnum
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

Stream = Literal["stdout", "stderr"]
STREAMS: Final[tuple[Stream, ...]] = ("stdout", "stderr")


class Cause(StrEnum):
    EXITED = "exited"
    LAUNCH_FAILED = "launch_failed"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"
    """Only the manager gives this one: an agent is told to cancel."""
    IDLE_GPUS = "idle_gpus"
    """Its cards were idle for its queue's `max_gpu_idle`. Only the manager gives this one, too."""
    LOST = "lost"
    """Its node or supervisor went away, the machine shut down, or others took its memory."""
    NEVER_STARTED = "never_started"
    """It is certain that no process ran, and that the job is not to blame."""


class Usage(Struct, frozen=True, omit_defaults=True):
    cpu_s: float = 0.0
    memory_mib: int = 0
    peak_memory_mib: int = 0
    gpu_measured_s: float = 0.0
    """Card-seconds that were held while it could be told how busy the cards were."""
    gpu_busy_s: float = 0.0
    """The part of those in which they worked."""
    peak_gpu_memory_mib: int = 0
    """On one card."""


class Outcome(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    exit_code: int | None = None
    """As a shell gives it: 128 plus the number of a signal, 127 for a missing program, 126 for one that cannot run."""
    message: str = ""
    """Its first line is for everyone. The rest may quote the task's output, and is for those who may read that."""
    ended_at: float | None = None
    """The manager sets it from `took_s`: an outcome may arrive late, and from a node whose clock is off."""
    took_s: float | None = None
    """From the launch's arrival on the node."""
    usage: Usage = Usage()
    node_lived: bool = False
    """It was lost although its machine ran on, so the task itself may have done it."""
    output_bytes: tuple[int, int] | None = None
    """Where its standard output and error end, if that is known. It spares a reader from asking the node for more."""
    unkept_bytes: int = 0
    """Output that its log lacks: the middle of a long one, or what a full disk refused."""
    no_such_image: bool = False
    """A registry said so, or refused the user."""
    is_peak_exact: bool = False
    """The kernel counted its peak memory. Any other figure is from samples, and may be too low."""

    def timed(self, started_at: float, now: float) -> "Outcome":
        """With its end by the manager's clock."""
        ended_at = (self.ended_at or now) if self.took_s is None else started_at + self.took_s
        return replace(self, ended_at=min(now, max(started_at, ended_at)))

    @property
    def is_measured(self) -> bool:
        """Only a supervisor times a task, and it then knows its usage too. A lost task's is unknown, and not zero."""
        return self.took_s is not None

    @property
    def is_success(self) -> bool:
        return self.cause is Cause.EXITED and self.exit_code == 0
