"""`Client` and `Job`: what the command line does, as methods."""

import logging
import math
import os
import threading
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from treadle.client.api import Api
from treadle.client.job_options import JobOptions
from treadle.client.output import OutputCopy, Write
from treadle.client.slips import likely_slips
from treadle.client.spec_builder import build_change, build_spec
from treadle.client.step import as_step
from treadle.library.discovery import ClusterName, open_api
from treadle.model.arrays import array_text
from treadle.model.containers import STREAMS, Stream
from treadle.model.errors import OutputMissing
from treadle.model.queue_wording import priority_notice
from treadle.model.reports import JobReport, NodeReport, QueueReport, StepReport, WindowReport
from treadle.model.signals import signal_name
from treadle.protocol.api import DryRun, JobChange, JobsQuery, Rerun, Signal, UsageQuery, UsageRow, WindowsQuery

Command = Sequence[str | os.PathLike[str]]
Tasks = int | str | Iterable[int]
"""Indexes, or text like `3,7-9`."""

log = logging.getLogger("treadle")


class Client:
    """It may be shared between threads, and used after a fork.

    `cluster` is a state directory, a URL or a `LocalCluster`; with none it is found as the commands find it.
    A call waits `patience_s` for a manager that is restarting or failing over, and then raises `Unreachable`.
    """

    def __init__(self, cluster: ClusterName = None, *, patience_s: float = 60.0) -> None:
        self._cluster = cluster
        self._patience_s = patience_s
        self._of_thread = threading.local()

    @property
    def _api(self) -> Api:
        if not hasattr(self._of_thread, "api"):
            self._of_thread.api = open_api(self._cluster, create=True)
            self._of_thread.api.connection.patience_s = self._patience_s
        api: Api = self._of_thread.api
        return api

    def submit(self, command: Command, **options: Unpack[JobOptions]) -> "Job":
        """Returns once the job is on disk. Its tasks get this process's directory and environment."""
        spec = build_spec(command, options)
        for slip in likely_slips(spec):
            log.warning(slip)
        return Job(self, self._api.submit(spec, log.warning))

    def step(
        self,
        command: Command,
        *,
        job: "Job | str | None" = None,
        task: int | None = None,
        ranks: int | None = None,
        nodes: int | None = None,
        on_nodes: Sequence[str] = (),
        max_per_node: int | None = None,
        overlap: bool = False,
        keep_going: bool = False,
        mpi_guard: bool = True,
        **options: Any,
    ) -> "Job":
        """Start ranks in an allocation: `job`, or the one that this process runs in. `options` are as in `submit`."""
        spec = as_step(
            build_spec(command, {**options, "count": ranks}),
            job=None if job is None else str(job),
            task=task,
            nodes=nodes,
            on_nodes=[on_nodes] if isinstance(on_nodes, str) else on_nodes,
            max_per_node=max_per_node,
            overlap=overlap,
            keep_going=keep_going,
            mpi_guard=mpi_guard,
            shares_vcores=options.get("vcores") is None,
        )
        return Job(self, self._api.submit(spec, log.warning))

    def dry_run(self, command: Command, **options: Unpack[JobOptions]) -> DryRun:
        return self._api.dry_run(build_spec(command, options))

    def job(self, job_id: str | int) -> "Job":
        return Job(self, self._api.job(str(job_id)).id)

    def jobs(self, *, all: bool = False, user: str | None = None, queue: str | None = None) -> list[JobReport]:
        return list(self._api.jobs(JobsQuery(all, user, queue)))

    def queues(self) -> dict[str, QueueReport]:
        return self._api.queues().queues

    def nodes(self) -> dict[str, NodeReport]:
        return self._api.nodes().nodes

    def windows(self, *, all: bool = False) -> dict[str, WindowReport]:
        return self._api.windows(WindowsQuery(all)).windows

    def usage(self) -> list[UsageRow]:
        return self._api.usage(UsageQuery()).usage

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._api.connection.close()


class Job:
    def __init__(self, client: Client, job_id: str) -> None:
        self.id = job_id
        self._client = client

    def __repr__(self) -> str:
        return f"<treadle.Job {self.id}>"

    def __str__(self) -> str:
        """Its id, so that a job can be given wherever an id can."""
        return self.id

    def status(self) -> JobReport:
        return self._client._api.job(self.id)

    def steps(self) -> list[StepReport]:
        return self._client._api.steps([self.id])

    def wait(self, timeout: float | None = None) -> JobReport:
        """The job as it ended, whether or not it succeeded. Raises `TimeoutError`, and the job goes on."""
        report = self._client._api.wait(self.id, math.inf if timeout is None else timeout)
        if not report.state.is_final:
            raise TimeoutError(f"job {self.id} is still {report.state}")
        return report

    def logs(self, *, task: int | None = None, only: Stream | None = None) -> str:
        """Its output so far. Where a part of that is missing it raises `OutputMissing`, which has the rest."""
        kept, gaps = bytearray(), list[str]()
        sinks: dict[Stream, Write] = {stream: kept.extend for stream in STREAMS if only in (None, stream)}
        OutputCopy(sinks, gaps.append).run(self._client._api, self.status(), follow=False, task=task)
        if gaps:
            raise OutputMissing(f"the output of job {self.id} is not whole: {gaps[0]}", kept.decode(errors="replace"))
        return kept.decode(errors="replace")

    def cancel(self, *, tasks: Tasks | None = None) -> None:
        """Returns at once; `wait` returns when its processes are gone. With `tasks`, the others go on."""
        self._client._api.cancel(self.id, tasks=_as_array(tasks))

    def requeue(self, *, tasks: Tasks | None = None, hold: bool = False) -> None:
        """Stops the tasks that run, and has them run again with no retry used."""
        self._client._api.requeue(self.id, _as_array(tasks), hold)

    def signal(self, signal: str | int, *, first: bool = False, task: int | None = None) -> None:
        """To every process of its running tasks, or each one's `first`. Raises `TreadleError` if a task is missed."""
        self._client._api.signal(self.id, Signal(signal_name(str(signal)), "first" if first else "all", task))

    def hold(self) -> None:
        self._client._api.change(self.id, JobChange(held=True))

    def release(self) -> None:
        self._client._api.change(self.id, JobChange(held=False))

    def update(
        self,
        *,
        time: float | str | None = None,
        priority: int | None = None,
        throttle: int | None = None,
        memory: int | str | None = None,
        vcores: float | None = None,
        gpus: float | None = None,
    ) -> None:
        """A size is for the tasks that start from now on."""
        fields = {"time_limit_s": time, "priority": priority, "throttle": throttle}
        change = build_change(JobChange, fields | {"memory_mib": memory, "vcores": vcores, "gpus": gpus})
        _warn_if_cut(priority, self._client._api.change(self.id, change))

    def move(self, queue: str) -> None:
        api = self._client._api
        _warn_if_cut(api.job(self.id).priority, api.move(self.id, queue))

    def rerun(
        self,
        *,
        failed: bool = False,
        time: float | str | None = None,
        memory: int | str | None = None,
        vcores: float | None = None,
        gpus: float | None = None,
    ) -> "Job":
        fields = {"failed": failed, "time_limit_s": time, "memory_mib": memory, "vcores": vcores, "gpus": gpus}
        return Job(self._client, self._client._api.rerun(self.id, build_change(Rerun, fields), log.warning))


def _as_array(tasks: Tasks | None) -> str | None:
    if isinstance(tasks, range) and tasks.step > 0 and tasks:
        return array_text([tasks])
    if isinstance(tasks, Iterable) and not isinstance(tasks, str):
        return ",".join(map(str, dict.fromkeys(tasks)))
    return None if tasks is None else str(tasks)


def _warn_if_cut(asked: int | None, job: JobReport) -> None:
    if notice := priority_notice(asked, job.priority, job.queue):
        log.warning("job %s: %s", job.id, notice)
