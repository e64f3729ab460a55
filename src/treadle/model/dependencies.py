"""What a job may wait for in other jobs, as it is asked for and as it is stored."""

import re
from collections.abc import Iterable
from typing import Annotated, Final, Literal, cast, get_args

from msgspec import Meta, Struct, field

from treadle.model.errors import InputError, suggestion
from treadle.model.task_sets import TaskSet
from treadle.model.units import MAX_DURATION_S, format_duration, parse_duration_s

MAX_DEPENDENCIES: Final = 10_000
MAX_EACH_TASK: Final = 16

On = Literal["success", "failure", "end", "start", "each_task"]
_VERBS: Final[dict[On, str]] = {"success": "succeeds", "failure": "fails", "end": "ends", "start": "starts"}


class Dependency(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    job: Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]
    on: On = "success"
    """`failure` is any end but success. `start` is that of all its tasks, or its end if that comes first.

    With `each_task`, each task waits for the one of the same index to succeed, or for the whole job if it has none.
    """
    task: Annotated[int, Meta(ge=0, lt=1 << 62)] | None = None
    """The index of the one task that counts. A gang's tasks, and an application's, count only as the whole job."""
    delay_s: Annotated[float, Meta(ge=0, le=MAX_DURATION_S)] = 0

    @property
    def is_about_tasks(self) -> bool:
        return self.task is not None or self.on == "each_task"

    @property
    def subject(self) -> str:
        return f"job {self.job}" if self.task is None else f"task {self.task} of job {self.job}"

    def __str__(self) -> str:
        if self.on == "each_task":
            return f"each task's counterpart in job {self.job} succeeds"
        return f"{format_duration(self.delay_s)} after " * bool(self.delay_s) + f"{self.subject} {_VERBS[self.on]}"


Alternatives = Annotated[tuple[Dependency, ...], Meta(min_length=1, max_length=MAX_DEPENDENCIES)]
Depends = Annotated[tuple[Alternatives, ...], Meta(max_length=MAX_DEPENDENCIES)]


class Condition(Struct, array_like=True):
    dependency: Dependency
    holds_at: float | None = None
    """Known once the event has happened."""


class Awaits(Struct, omit_defaults=True):
    """What a job still waits for, before it asks for room."""

    groups: list[list[Condition]] = []
    """One of each must hold. A group that has none left never will."""
    begin_s: float | None = None
    singleton: bool = False
    counterparts: dict[str, TaskSet] = {}
    """By an earlier job: the tasks of this one whose counterparts there have not ended."""
    blocked: TaskSet = field(default_factory=TaskSet)
    """The tasks that wait for a counterpart."""
    stranded: TaskSet = field(default_factory=TaskSet)
    """The tasks whose counterparts did not succeed, in a job that keeps them."""
    problem: str = ""
    """Why the job, or some of its tasks, can never start."""

    @property
    def keeps_job_back(self) -> bool:
        return bool(self.groups) or self.begin_s is not None or self.singleton


def parse_dependencies(text: str) -> list[list[Dependency]]:
    """`failure:7`, `end:7,8` (both), `success:7/3` (one task), `start:7+10m`, `success:7 or end:8`."""
    alternatives = [_all_of(part.strip()) for part in text.split(" or ")]
    if len(alternatives) == 1:
        return [[dependency] for dependency in alternatives[0]]
    if any(len(each) > 1 for each in alternatives):
        raise InputError(f"in {text[:80]!r}, each alternative must name one job")
    return [[each[0] for each in alternatives]]


def describe(groups: Iterable[Iterable[Dependency]]) -> str:
    return ", and ".join(" or ".join(map(str, group)) for group in groups)


def _all_of(text: str) -> list[Dependency]:
    word, _, jobs = text.partition(":")
    found = [re.fullmatch(r"([\w.-]+)(?:/([0-9]{1,15}))?(?:\+(.*[a-z]))?", job.strip()) for job in jobs.split(",")]
    if not all(found):
        raise InputError(f"{text[:80]!r} is not a dependency; write it like end:7, success:7/3 or start:7+10m")
    if (on := word.replace("-", "_")) not in (known := get_args(On)):
        raise InputError(f"a dependency is on {', '.join(known)}, and not on {word[:80]!r}{suggestion(on, known)}")
    return [
        Dependency(match[1], cast(On, on), int(match[2]) if match[2] else None, parse_duration_s(match[3] or "0"))
        for match in filter(None, found)
    ]
