"""What the cluster wants done. Its caller stores the records first, and only then launches, stops and answers."""

from dataclasses import dataclass, field

from msgspec import Struct

from treadle.cluster.job_view import JobView
from treadle.model.containers import Cause
from treadle.model.jobs import Attempt, Stopping
from treadle.model.nodes import NodeRecord
from treadle.model.windows import WindowRecord


class UsageRecord(Struct, frozen=True):
    """One account of decayed usage, as it is stored."""

    half_life_s: float
    as_of: float
    average: dict[str, float]


@dataclass(frozen=True, slots=True)
class StopOrder:
    container: str
    node: str
    cause: Cause
    message: str

    @staticmethod
    def of(attempt: Attempt, stopping: Stopping) -> "StopOrder":
        return StopOrder(attempt.container, attempt.node, stopping.cause, stopping.message)


@dataclass(frozen=True, slots=True)
class IdleNotice:
    job: str
    node: str
    idle_s: float
    stop_in_s: float | None = None
    """Set where this is the warning before a stop."""


@dataclass(slots=True)
class Effects:
    submitted: list[JobView] = field(default_factory=list)
    resized: list[JobView] = field(default_factory=list)
    changed: dict[str, JobView] = field(default_factory=dict)
    nodes: dict[str, NodeRecord | None] = field(default_factory=dict)
    """`None` for one that is forgotten."""
    node_states: set[str] = field(default_factory=set)
    """The nodes whose state or health may have changed. Neither is stored."""
    idle_notices: list[IdleNotice] = field(default_factory=list)
    launches: list[list[Attempt]] = field(default_factory=list)
    """Each is one attempt, a whole gang by rank, or an allocation with its head first."""
    updated: list[Attempt] = field(default_factory=list)
    ended: list[Attempt] = field(default_factory=list)
    retimed: list[Attempt] = field(default_factory=list)
    """Their agents may know an older time limit."""
    stops: list[StopOrder] = field(default_factory=list)
    new_steps: list[JobView] = field(default_factory=list)
    steps: dict[str, JobView] = field(default_factory=dict)
    """Those that are new or have changed."""
    step_launches: list[list[Attempt]] = field(default_factory=list)
    step_attempts: list[Attempt] = field(default_factory=list)
    """Ranks that were told to stop, or have ended."""
    held_queues: frozenset[str] | None = None
    """All of them, if they have changed."""
    decayed_usage: dict[str, UsageRecord] = field(default_factory=dict)
    windows: dict[str, WindowRecord | None] = field(default_factory=dict)
    """`None` for one that is forgotten."""
    last_window: int | None = None
    """The latest id, if it has changed."""
