"""The tables of jobs and queues, for a live cluster and a simulated one alike."""

import time
from collections.abc import Callable, Iterable, Mapping

import click

from treadle.cli.output.printing import print_table
from treadle.model.queue_wording import model_use_texts, term_texts, terms_of
from treadle.model.queues import parent_path
from treadle.model.reports import JobReport, QueueReport, UserReport, Why
from treadle.model.resources import GPUS, MEMORY, Resources, describe_amount, scale_of
from treadle.model.units import format_duration


def size_text(size: Mapping[str, float | None] | None) -> str | None:
    amounts = {name: round(amount * scale_of(name)) for name, amount in (size or {}).items() if amount is not None}
    return ", ".join(describe_amount(name, amount) for name, amount in amounts.items()) or None


def used_text(size: Mapping[str, float]) -> str | None:
    return size_text(size) if Resources.from_size(size) else None


def _held_text(size: Mapping[str, float]) -> str | None:
    """Where vcores limit nothing they are not counted, and 0 would be untrue."""
    return size_text({name: amount for name, amount in size.items() if amount})


def percent(part: float | None) -> str | None:
    return None if part is None else f"{part:.0%}"


def share_used_text(queue: QueueReport) -> str | None:
    if queue.borrowing:
        return "borrowing"
    if queue.share_used_in is None:
        return percent(queue.share_used)
    resource = "memory" if queue.share_used_in == MEMORY else queue.share_used_in
    return f"no share of {resource}" if queue.share_used is None else f"{percent(queue.share_used)} ({resource})"


def print_jobs(jobs: Iterable[JobReport], moment: Callable[[float], str], now: float | None = None) -> None:
    """Without `now`, only an ended job has an elapsed time."""
    print_table(
        ["ID", "NAME", "USER", "QUEUE", "STATE", "RUNNING", "DONE", "GPUS", "SUBMITTED", "ELAPSED", "WHY"],
        (
            [
                job.id,
                job.name[:40],
                job.user,
                job.queue,
                job.state,
                job.running,
                f"{job.tasks.ended}/{job.tasks.total}",
                _gpus_text(job),
                moment(job.submitted_s),
                _elapsed_text(job, now),
                f"{job.why.reason}: {job.why.message}" if job.why else job.message,
            ]
            for job in jobs
        ),
    )


def _gpus_text(job: JobReport) -> str | None:
    """The GPUs allocated to the job, or if there are none, those that one task asks for."""
    if held := job.allocated.get(GPUS):
        return f"{held:g}"
    return f"{job.size[GPUS]:g}" + " each" * (job.tasks.total > 1) if GPUS in job.size else None


def _elapsed_text(job: JobReport, now: float | None) -> str | None:
    end_s = now if job.finished_s is None else job.finished_s
    return None if job.started_s is None or end_s is None else format_duration(max(0, round(end_s - job.started_s)))


def print_queues(queues: Mapping[str, QueueReport]) -> None:
    print_table(
        ["QUEUE", "WEIGHT", "POLICY", "SHARE", "OF IT USED", "ALLOCATED", "PENDING", "MAX", "RUNNING", "WAITING"],
        (
            [
                "  " * path.count(".") + path + " (draining)" * (queue.state == "draining") + " (held)" * queue.held,
                f"{queue.weight:g}",
                queue.policy,
                percent(queue.cluster_share),
                share_used_text(queue),
                used_text(queue.allocated),
                used_text(queue.pending),
                ", ".join(filter(None, [size_text(queue.max), *_model_maximums(queue)])) or None,
                queue.jobs.running,
                queue.jobs.pending,
            ]
            for path, queue in queues.items()
        ),
    )
    if notes := [(path, "; ".join(texts)) for path in queues if (texts := _queue_notes(path, queues))]:
        click.echo()
        print_table(["QUEUE", "ALSO"], notes)
    by_user = ((path, *used) for path, queue in queues.items() for used in queue.allocated_by_user.items())
    if rows := [[path, user, used_text(size)] for path, user, size in by_user]:
        click.echo()
        print_table(["QUEUE", "USER", "ALLOCATED"], rows)


def _model_maximums(queue: QueueReport) -> list[str]:
    return [f"{limit.max} {GPUS}:{model}" for model, limit in queue.gpu_models.items()]


def _queue_notes(path: str, queues: Mapping[str, QueueReport]) -> list[str]:
    """What a queue inherits is shown once, for the queue that it comes from."""
    queue, above = queues[path], queues.get(parent_path(path))
    return [*model_use_texts(queue.gpu_models), *term_texts(terms_of(queue.terms, above.terms if above else None))]


def print_users(users: Mapping[str, UserReport]) -> None:
    print_table(
        ["USER", "JOBS", "MAX JOBS", "ALLOCATED", "MAX", "GPU MODELS"],
        (
            [
                name,
                user.running_jobs,
                user.max_running_jobs,
                used_text(user.allocated),
                size_text(user.max),
                ", ".join(model_use_texts(user.gpu_models)) or None,
            ]
            for name, user in users.items()
        ),
    )


def local_time(at_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at_s))


def why_fields(why: Why) -> list[tuple[str, object]]:
    start_s, no = why.estimated_start_s, "no: the job, the queues or the nodes must change"
    basis = "" if why.reason in ("backoff", "begin", "retry") else ", going by time limits"
    return [
        ("waits", f"{why.reason}: {why.message}"),
        *(("held by", f"job {h.job} of {h.user} in {h.queue}: {_held_text(h.size)}") for h in why.holders),
        ("nodes ruled out", ", ".join(f"{count} by {test}" for test, count in why.nodes_failed.items())),
        ("waiting helps", "yes" if why.waiting_helps else "no" if why.reason == "store_full" else no),
        ("starts by", start_s and f"{local_time(start_s)}{basis}, unless an earlier job takes the room"),
    ]
