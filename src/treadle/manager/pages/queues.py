"""`/queues`: the tree with its shares and their history, and usage by user."""

import datetime
from collections import defaultdict
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct

from treadle.manager.manager import Manager
from treadle.manager.pages.charts import Chart, chart_of
from treadle.manager.pages.history import Span
from treadle.manager.pages.overview import resources_in
from treadle.manager.pages.visit import PageNumber, Text, Visit, sheet_of
from treadle.manager.slices import in_slices
from treadle.manager.usage import COLUMNS, usage_rows
from treadle.model.queues import ROOT, full_path
from treadle.model.resources import Resources
from treadle.protocol.api import UsageQuery
from treadle.scheduling.queues import Queue

USAGE_DAYS: Final = 7


class Query(Struct):
    resource: Literal["vcores", "memory_mib", "gpus", "fpgas"] = "vcores"
    span: Span = "5m"
    queue: Text = ROOT
    page: PageNumber = 1
    user_page: PageNumber = 1


class QueueRow(NamedTuple):
    path: str
    depth: int
    weight: float
    policy: str
    marks: list[str]
    running: int
    waiting: int
    used: int
    fair: int
    minimum: int
    maximum: int | None
    chart: Chart


class UserRow(NamedTuple):
    name: str
    used: Resources
    hours: dict[str, float]


async def view(visit: Visit, query: Query) -> dict[str, Any]:
    users = await visit.surveys.get(survey_users, visit.manager)
    tree, resource = visit.cluster.scheduler.tree, query.resource
    sheet = sheet_of(sorted(tree.by_path.values(), key=lambda queue: queue.path.split(".")), query.page)
    rows = [_row(visit, queue, query) async for (queue,) in in_slices(sheet.items, 1) if queue.path in tree.by_path]
    chosen = full_path(query.queue)
    users = sorted(users, key=lambda user: (-user.hours.get(resource, 0), user.name))
    return {
        "sheet": sheet,
        "rows": rows,
        "capacity": tree.cluster.get(resource),
        "resources": resources_in(tree.cluster),
        "chosen": chosen,
        "chart": chart_of(visit.history.points(chosen, resource, query.span)),
        "users": sheet_of(users, query.user_page),
        "most_hours": users[0].hours.get(resource, 0) if users else 0,
        "usage_days": USAGE_DAYS,
        "reload_error": visit.term.queue_file.error,
    }


def _row(visit: Visit, queue: Queue, query: Query) -> QueueRow:
    """From the scheduler's running totals: a whole `QueueReport` takes a walk over every job."""
    running, jobs = _count_jobs(queue)
    marks = {"held": queue.path in visit.cluster.jobs.held_queues, "draining": queue.draining}
    return QueueRow(
        path=queue.path,
        depth=len(queue.lineage) - 1,
        weight=queue.weight,
        policy=queue.policy,
        marks=[mark for mark, applies in marks.items() if applies],
        running=running,
        waiting=jobs - running,
        used=queue.used.get(query.resource),
        fair=visit.cluster.scheduler.shares.instantaneous(queue).get(query.resource),
        minimum=queue.minimum.get(query.resource),
        maximum=queue.maximum.get(query.resource),
        chart=chart_of(visit.history.points(queue.path, query.resource, query.span)),
    )


def _count_jobs(queue: Queue) -> tuple[int, int]:
    """Those below it that run something, and all."""
    counts = [(len(queue.running), len(queue.jobs)), *map(_count_jobs, queue.children.values())]
    return sum(running for running, _ in counts), sum(jobs for _, jobs in counts)


async def survey_users(manager: Manager) -> list[UserRow]:
    since = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(USAGE_DAYS - 1)
    hours: dict[str, dict[str, float]] = defaultdict(dict)
    for row in await usage_rows(manager, UsageQuery(since, by="user")):
        hours[row.user or ""] = {resource: getattr(row, column) for resource, (column, _) in COLUMNS.items()}
    running = [job for queue in manager.cluster.scheduler.tree.by_path.values() for job in queue.running]
    used = {user.name: user.used.copy() for user in {job.user for job in running}}
    return [UserRow(name, used.get(name, Resources()), hours[name]) for name in {*hours, *used}]
