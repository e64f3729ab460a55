"""The one place that says who may do what to a job or to the cluster. Who may submit where is the queue file's word."""

from enum import Enum
from typing import NamedTuple

from treadle.model.errors import Forbidden
from treadle.model.principal import Principal
from treadle.model.queues import QueueConfig


class Action(Enum):
    LOOK = "look at jobs, queues and nodes"
    SUBMIT = "submit jobs"
    READ_JOB = "read the command and output of job"
    CHANGE_JOB = "cancel or move job"
    OPERATE = "change the cluster"


class JobTarget(NamedTuple):
    id: str
    user: str
    queue: str


def authorize(who: Principal, action: Action, config: QueueConfig, job: JobTarget | None = None) -> None:
    if who.is_admin or action in (Action.LOOK, Action.SUBMIT):
        return
    if job is None:
        raise Forbidden(f"{who.user} may not {action.value}: that takes an administrator")
    if who.user != job.user and not (action is Action.CHANGE_JOB and config.may_administer(who, job.queue)):
        raise Forbidden(f"{who.user} may not {action.value} {job.id}, which is {job.user}'s")
