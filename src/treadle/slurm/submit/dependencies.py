"""`--dependency`, as in `afterok:7:8,afterany:9_3` or `afterok:7?after:8+10`."""

import re
from collections.abc import Iterator
from typing import Final

from treadle.client.api import Api
from treadle.model.dependencies import Dependency, Depends
from treadle.model.errors import InputError, Refused, suggestion
from treadle.protocol.api import SomeTasks, TasksQuery
from treadle.slurm.states import DEPENDENCY_TYPES

_ON: Final = {name: on for on, name in DEPENDENCY_TYPES.items()}
_PARENT: Final = re.compile(r"0*([1-9][0-9]{0,14})(?:_([0-9]{1,15})|_\*)?(?:\+([0-9]{1,7}))?")


def dependencies(api: Api, text: str) -> tuple[Depends, bool]:
    """The groups, and whether it is a singleton."""
    terms = [term.strip() for term in re.split("[,?]", text.lower()) if term.strip() not in ("", "0")]
    if "?" in text and ("," in text or "singleton" in terms):
        raise InputError(f"--dependency={text[:80]}: with ? it takes neither a comma nor singleton")
    parents = tuple(each for term in terms if term != "singleton" for each in _parents(api, term))
    return (parents,) if "?" in text and parents else tuple((each,) for each in parents), "singleton" in terms


def _parents(api: Api, term: str) -> Iterator[Dependency]:
    kind, *ids = ("afterany", term) if term[0].isdigit() else term.split(":")
    if kind not in _ON:
        raise InputError(f"--dependency: Treadle has no {kind[:80]!r}{suggestion(kind[:80], [*_ON, 'singleton'])}")
    for text in ids or [""]:
        if not (found := _PARENT.fullmatch(text)) or (found[3] and kind != "after"):
            raise InputError(f"--dependency: in {term[:80]!r}, {text[:80]!r} is not the id of a job")
        job, task = (found[1], int(found[2])) if found[2] else _job_and_task(api, found[1])
        yield Dependency(job, _ON[kind], task, 60 * int(found[3] or 0))


def _job_and_task(api: Api, number: str) -> tuple[str, int | None]:
    """The number may be the SLURM_JOB_ID of one task of an array."""
    for job in api.tasks(TasksQuery(jobs=(SomeTasks(number),))).jobs:
        return job.id, None if job.id == number else int(job.tasks[0].tasks)
    raise Refused(f"Job dependency problem: there is no job {number}")
