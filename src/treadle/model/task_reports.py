"""Jobs, task by task. Like those of `reports`, these are JSON fields that scripts rely on."""

from typing import Literal

from msgspec import Struct

from treadle.model.containers import Cause, Usage
from treadle.model.dependencies import Dependency
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import JobState
from treadle.model.reports import Why
from treadle.model.resources import Size


class TaskReport(Struct, omit_defaults=True):
    """One task, by its last attempt; or several that are alike, such as all that wait."""

    tasks: str
    """Their indexes, as `--array` takes them."""
    count: int
    state: JobState
    id: str
    """The task's own, if it is one task and has one. Else the job's."""
    restarts: int = 0
    stopping: bool = False
    nodes: dict[str, Size] = {}
    """What it holds or held on each, its first node first."""
    started_s: float | None = None
    finished_s: float | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    usage: Usage = Usage()
    why: Why | None = None
    cancelled_by: str | None = None


class JobTasks(Struct, omit_defaults=True):
    id: str
    name: str
    user: str
    queue: str
    priority: int
    size: Size
    time_limit_s: float | None
    submitted_s: float
    is_array: bool
    """False for a lone task, and for a gang or an application, which is listed as a whole."""
    spec: JobSpec
    """What it asks of nodes and of other jobs. With `in_full`, its command, directory and files too."""
    in_full: bool
    tasks: list[TaskReport]
    throttle: int | None = None
    group: str | None = None
    """Its user's primary one."""
    held_by: Literal["user", "administrator"] | None = None
    unmet: list[Dependency] = []
    """The dependencies that it still waits for."""
