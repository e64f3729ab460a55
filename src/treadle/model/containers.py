"""How a container ends."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

Stream = Literal["stdout", "stderr"]


class Cause(StrEnum):
    EXITED = "exited"
    LAUNCH_FAILED = "launch_failed"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    LOST = "lost"
    """Its node or supervisor went away, or the machine shut down."""
    NEVER_STARTED = "never_started"
    """It is certain that no process ran, and that the job is not to blame."""


class Usage(Struct, frozen=True, omit_defaults=True):
    cpu_s: float = 0.0
    memory_mib: int = 0
    peak_memory_mib: int = 0


class Outcome(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    exit_code: int | None = None
    """As a shell gives it: 128 plus the number of a signal, 127 for a missing program, 126 for one that cannot run."""
    message: str = ""
    """Its first line is for everyone. The rest may quote the task's output, and is for those who may read that."""
    ended_at: float | None = None
    """By the agent's clock; an outcome may reach the manager much later."""
    usage: Usage = Usage()
    node_lived: bool = False
    """It was lost although its machine ran on, so the task itself may have done it."""
    output_bytes: tuple[int, int] | None = None
    """Where its standard output and error end, if that is known. It spares a reader from asking the node for more."""

    @property
    def is_success(self) -> bool:
        return self.cause is Cause.EXITED and self.exit_code == 0
