"""`Executor`: functions as jobs. Only the caller and the task ever unpickle; to the manager it is input and output."""

import concurrent.futures
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import islice
from typing import Any, Final, ParamSpec, TypeVar, Unpack

import cloudpickle

from treadle.client.describing import JobOptions, describe_job
from treadle.library.client import Client, Job
from treadle.library.connecting import ClusterName
from treadle.model.errors import InputError, TreadleError
from treadle.model.jobs import MAX_INPUT_BYTES, JobState

P = ParamSpec("P")
T = TypeVar("T")
WATCH_S: Final = 0.2
WATCHED_AT_ONCE: Final = 10_000


class JobFailed(TreadleError):
    """The job of a call ended with no result: it was cancelled, ran out of time or memory, or its process died."""


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a task. Its text is the traceback there."""


class Executor(concurrent.futures.Executor):
    """Each call is a job with these options. The nodes need this Python, at this path, and the modules that it imports.

    A future counts as pending until its job ends, so it can be cancelled while it runs, which stops the job.
    """

    def __init__(self, cluster: ClusterName = None, **options: Unpack[JobOptions]) -> None:
        for name in options.keys() & {"count", "array", "each", "grid", "gang", "input", "output"}:
            raise InputError(f"an executor runs one task for each call, so it takes no {name!r}")
        if isinstance(cluster, int) or "max_workers" in options:
            raise InputError("an executor has no max_workers: as many calls run at once as their queue has room for")
        describe_job([sys.executable], options)  # So that a bad option is met here, and not at the first call.
        self._client = Client(cluster)
        self._options = options
        self._pending: dict[str, Future[Any]] = {}
        self._lock = threading.Lock()
        self._watcher: threading.Thread | None = None
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = pickle.dumps(sys.path) + cloudpickle.dumps((fn, args, kwargs))
        if len(call) > MAX_INPUT_BYTES:
            raise InputError(f"the call pickles to {len(call):,} bytes, over {MAX_INPUT_BYTES:,}; pass a file's name")
        options: JobOptions = {"name": getattr(fn, "__name__", "call"), **self._options, "input": call}
        future: Future[T] = Future()
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            job = self._client.submit([sys.executable, "-P", "-m", "treadle.library.call"], **options)
            self._pending[job.id] = future
            if self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="treadle-executor", daemon=True)
                self._watcher.start()
        future.add_done_callback(lambda _: _pass_on_cancel(future, job))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down, futures, watcher = True, list(self._pending.values()), self._watcher
        for future in reversed(futures) if cancel_futures else ():
            future.cancel()
        if wait and watcher is not None:
            watcher.join()

    def _watch(self) -> None:
        while watched := self._still_pending():
            try:
                for job_id in self._client._api.first_ended(watched, WATCH_S):
                    self._settle(job_id)
            except TreadleError as error:
                for job_id in watched:
                    self._settle(job_id, error)

    def _settle(self, job_id: str, outage: TreadleError | None = None) -> None:
        future = self._pending[job_id]
        with suppress(InvalidStateError):
            try:
                if outage:
                    raise outage
                future.set_result(None if future.cancelled() else _result_of(Job(self._client, job_id)))
            except BaseException as error:
                future.set_exception(error)
        with self._lock:
            del self._pending[job_id]

    def _still_pending(self) -> list[str]:
        with self._lock:
            if not self._pending:
                self._watcher = None
            return list(islice(self._pending, WATCHED_AT_ONCE))


def _pass_on_cancel(future: Future[Any], job: Job) -> None:
    if future.cancelled():
        future.set_running_or_notify_cancel()
        job.cancel()


def _result_of(job: Job) -> object:
    report, pieces = job.wait(), list(job._pieces())
    if report.state is not JobState.SUCCEEDED:
        said = b"".join(piece.data for piece in pieces if piece.stream == "stderr")[-2000:].decode(errors="replace")
        raise JobFailed(f"job {job.id} {report.state}: {report.message}\n{said}".strip())
    # An earlier attempt may have been stopped halfway through its own result.
    newest = max((piece.serial for piece in pieces), default=None)
    last = [piece for piece in pieces if piece.serial == newest]
    if missing := next(
        (piece.notice for piece in last if piece.notice and (piece.stream == "stdout" or piece is last[-1])), None
    ):
        raise JobFailed(f"the result of job {job.id} is not whole ({missing}); write a large result to a file")
    if not (result := b"".join(piece.data for piece in last if piece.stream == "stdout")):
        raise JobFailed(f"the process of job {job.id} exited before its call returned")
    told, value = pickle.loads(result)
    if told is not None:
        raise value from RemoteTraceback(f"in job {job.id}:\n{told}")
    return value
