"""The tables of jobs and queues, for a live cluster and a simulated one alike."""

import time
from collections.abc import Callable, Iterable, Mapping

from treadle.cli.output import print_table
from treadle.model.reports import JobReport, QueueReport, Why
from treadle.model.resources import Resources, describe_amount, scale_of


def size_text(size: Mapping[str, float | None] | None) -> str | None:
    amounts = {name: round(amount * scale_of(name)) for name, amount in (size or {}).items() if amount is not None}
    return ", ".join(describe_amount(name, amount) for name, amount in amounts.items()) or None


def used_text(size: Mapping[str, float]) -> str | None:
    return size_text(size) if Resources.from_size(size) else None


def percent(part: float | None) -> str | None:
    return None if part is None else f"{part:.0%}"


def print_jobs(jobs: Iterable[JobReport], moment: Callable[[float], str]) -> None:
    print_table(
        ["ID", "NAME", "USER", "QUEUE", "STATE", "RUNNING", "DONE", "SUBMITTED", "WHY"],
        (
            [
                job.id,
                job.name[:40],
                job.user,
                job.queue,
                job.state,
                job.running,
                f"{job.tasks.succeeded + job.tasks.failed}/{job.tasks.total}",
                moment(job.submitted_s),
                f"{job.why.reason}: {job.why.message}" if job.why else job.message,
            ]
            for job in jobs
        ),
    )


def print_queues(queues: Mapping[str, QueueReport]) -> None:
    print_table(
        ["QUEUE", "WEIGHT", "POLICY", "SHARE", "OF IT USED", "ALLOCATED", "PENDING", "MAX", "RUNNING", "WAITING"],
        (
            [
                "  " * path.count(".") + path + " (draining)" * (queue.state == "draining") + " (held)" * queue.held,
                f"{queue.weight:g}",
                queue.policy,
                percent(queue.cluster_share),
                percent(queue.share_used),
                used_text(queue.allocated),
                used_text(queue.pending),
                size_text(queue.max),
                queue.jobs.running,
                queue.jobs.pending,
            ]
            for path, queue in queues.items()
        ),
    )


def local_time(at_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at_s))


def why_fields(why: Why) -> list[tuple[str, object]]:
    start_s = why.estimated_start_s
    return [
        ("waits", f"{why.reason}: {why.message}"),
        *(("held by", f"job {h.job} of {h.user} in {h.queue}: {size_text(h.size)}") for h in why.holders),
        ("nodes ruled out", ", ".join(f"{count} by {test}" for test, count in why.nodes_failed.items())),
        ("waiting helps", "yes" if why.waiting_helps else "no: the job, the queues or the nodes must change"),
        ("starts by", start_s and f"{local_time(start_s)}, going by time limits, unless an earlier job takes the room"),
    ]
