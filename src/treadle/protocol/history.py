"""What a cluster has run, as the API gives it and as `treadle simulate --save` keeps it. It holds no command."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from treadle.model.applications import Terms
from treadle.model.job_spec import JobSpec, Moment, Name, Names, Seconds
from treadle.model.jobs import JobState
from treadle.model.nodes import NodeSpec
from treadle.model.queues import QueueConfig
from treadle.model.resources import Size
from treadle.model.rules import DEFAULT_RULES
from treadle.model.units import MAX_DURATION_S
from treadle.protocol.api import Count, Request

HISTORY_VERSION: Final = 2

Ending = Literal["succeeded", "failed", "preempted", "requeued", "lost", "cancelled"]


class Entry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class PastAttempt(Entry, frozen=True):
    task: int
    started_s: Moment
    ended_s: Moment | None = None
    ending: Ending | None = None
    failures: Count = 0
    """The retries that the task had used before."""
    is_master: bool = False
    terms: Terms | None = None
    """Of an application's container."""
    grace_used_s: Moment | None = None
    """From being chosen as a victim to its end."""
    size: Size | None = None
    """If its job's was changed after it began."""
    whole_node: Size | None = None
    """What an exclusive task got."""


class PastCancel(Entry, frozen=True):
    at_s: Moment
    tasks: str
    """Written as an array is."""


class PastJob(Entry, frozen=True):
    id: Name
    user: Name
    queue: str
    """Where it ended up. `spec.queue` is what it asked for."""
    state: JobState
    spec: JobSpec
    """What the scheduler reads of it, as last changed. Its command is its name, and a sweep is a count."""
    submitted_s: Moment
    started_s: Moment | None = None
    finished_s: Moment | None = None
    released_s: Moment | None = None
    """From a hold before its start."""
    time_limit_s: Seconds | None = None
    """Its own, or its queue's."""
    kind: Literal["tasks", "on_end", "application", "unmanaged_application"] = "tasks"
    attempts: tuple[PastAttempt, ...] = ()
    groups: tuple[str, ...] = ()
    """Its user's, when it was submitted."""
    indexes: str | None = None
    """Of its tasks, written as an array is, unless they count from 0."""
    cancels: tuple[PastCancel, ...] = ()
    """Where tasks were cancelled apart from the rest. A cancel of the whole job is then the last of these."""


class PastWindow(Entry, frozen=True):
    """It kept tasks out from when it was added, until its end or its removal."""

    id: Name
    nodes: Names
    start_s: Moment
    end_s: Moment
    users: Names = ()
    added_s: Moment = 0
    removed_s: Moment | None = None

    @property
    def over_s(self) -> float:
        return self.end_s if self.removed_s is None else min(self.end_s, self.removed_s)


class PastCluster(Entry, frozen=True):
    """As it was at `taken_s`. Earlier nodes and queue files are not kept."""

    taken_s: Moment
    nodes: tuple[NodeSpec, ...]
    out_of_service: tuple[str, ...]
    queues: QueueConfig
    preemption: bool
    preemption_grace_s: Moment
    locality_wait_s: Moment
    user_as_default_queue: bool
    allow_undeclared_queues: bool | None
    keep_per_gpu: Size = {}
    max_reservations: Annotated[int, Meta(ge=0, le=10_000)] = DEFAULT_RULES.max_reservations
    short_task_s: Moment = DEFAULT_RULES.short_task_s
    windows: tuple[PastWindow, ...] = ()
    """Those that are over too, for as long as jobs are kept."""


class PastJobsQuery(Request, frozen=True):
    since_s: Moment = 0
    """Jobs that ended earlier are left out, and so are those submitted after `until_s`."""
    until_s: Moment = MAX_DURATION_S
    first_job: Count = 0
    first_attempt: Count = 0


class PastJobs(Struct):
    jobs: list[PastJob]
    hidden: int
    """How many more there are, which the caller may not read."""
    next: PastJobsQuery | None
    """A job with many attempts goes on in the next page."""


class History(Entry, frozen=True):
    history_version: int
    since_s: Moment
    cluster: PastCluster
    hidden_jobs: Count
    jobs: tuple[PastJob, ...]
