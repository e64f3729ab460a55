"""`Client` and `Job`: what the command line does, as methods."""

import math
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Unpack

from treadle.client.api import LONG_POLL_S, Api
from treadle.client.describing import JobOptions, describe_job
from treadle.library.connecting import ClusterName, api_of
from treadle.model.containers import Stream
from treadle.model.reports import JobReport, NodeReport, QueueReport
from treadle.model.units import parse_duration_s
from treadle.protocol.api import Cursor, DryRun, JobChange, JobsQuery, OutputRequest, Piece, UsageQuery, UsageRow

Command = Sequence[str | os.PathLike[str]]


class Client:
    """It may be shared between threads.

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
            self._of_thread.api = api_of(self._cluster, create=True)
            self._of_thread.api.connection.patience_s = self._patience_s
        api: Api = self._of_thread.api
        return api

    def submit(self, command: Command, **options: Unpack[JobOptions]) -> "Job":
        """Returns once the job is on disk. Its tasks get this process's directory and environment."""
        return Job(self, self._api.submit(describe_job(command, options)))

    def dry_run(self, command: Command, **options: Unpack[JobOptions]) -> DryRun:
        return self._api.dry_run(describe_job(command, options))

    def job(self, job_id: str | int) -> "Job":
        return Job(self, self._api.job(str(job_id)).id)

    def jobs(self, *, all: bool = False, user: str | None = None, queue: str | None = None) -> list[JobReport]:
        return list(self._api.jobs(JobsQuery(all, user, queue)))

    def queues(self) -> dict[str, QueueReport]:
        return self._api.queues().queues

    def nodes(self) -> dict[str, NodeReport]:
        return self._api.nodes().nodes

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

    def wait(self, timeout: float | None = None) -> JobReport:
        """The job as it ended, whether or not it succeeded. Raises `TimeoutError`, and the job goes on."""
        report = self._client._api.wait(self.id, math.inf if timeout is None else timeout)
        if not report.state.is_final:
            raise TimeoutError(f"job {self.id} is still {report.state}")
        return report

    def logs(self, *, task: int | None = None, only: Stream | None = None) -> str:
        """Its output so far. Where a part of that is missing, a warning says so."""
        pieces = [piece for piece in self._pieces(task) if only in (None, piece.stream)]
        for piece in pieces:
            if piece.notice:
                warnings.warn(piece.notice, stacklevel=2)
        return b"".join(piece.data for piece in pieces).decode(errors="replace")

    def cancel(self) -> None:
        """Returns at once; `wait` returns when its processes are gone."""
        self._client._api.cancel(self.id)

    def hold(self) -> None:
        self._client._api.change(self.id, JobChange(held=True))

    def release(self) -> None:
        self._client._api.change(self.id, JobChange(held=False))

    def update(
        self, *, time: float | str | None = None, priority: int | None = None, throttle: int | None = None
    ) -> None:
        time_limit_s = parse_duration_s(time) if isinstance(time, str) else time
        self._client._api.change(self.id, JobChange(time_limit_s=time_limit_s, priority=priority, throttle=throttle))

    def move(self, queue: str) -> None:
        self._client._api.move(self.id, queue)

    def rerun(self, *, failed: bool = False) -> "Job":
        return Job(self._client, self._client._api.rerun(self.id, failed))

    def _pieces(self, task: int | None = None) -> Iterator[Piece]:
        cursor, done = Cursor(), False
        while not done:
            output = self._client._api.output(self.id, OutputRequest(cursor, task, wait_s=LONG_POLL_S))
            cursor, done = output.cursor, output.done
            yield from output.pieces
