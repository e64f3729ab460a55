"""`Executor`: functions as jobs. Only the caller and the task ever unpickle; to the manager it is input and output."""

import concurrent.futures
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import islice
from typing import Any, Final, NamedTuple, ParamSpec, TypeVar, Unpack

import cloudpickle

from treadle.client.job_options import JobOptions
from treadle.client.reader import Reader
from treadle.client.spec_builder import build_spec
from treadle.library.call_result import CallResult
from treadle.library.client import Client, log
from treadle.library.discovery import ClusterName
from treadle.model.errors import InputError, TreadleError
from treadle.model.job_spec import MAX_INPUT_BYTES
from treadle.model.jobs import JobState

P = ParamSpec("P")
T = TypeVar("T")

WATCH_S: Final = 0.2
WATCHED_AT_ONCE: Final = 10_000


class _CallFuture(Future[T]):
    """It counts as pending until its job ends, so it can be cancelled while it runs, which stops the job."""

    def __init__(self, client: Client, job_id: str) -> None:
        super().__init__()
        self.deciding = threading.RLock()
        """Locked between cancelling the job and cancelling the future, when the job would seem to have failed."""
        self._client = client
        self._job_id = job_id
        self.add_done_callback(lambda _: self._pass_on_cancel())

    def cancel_unless_started(self) -> bool:
        """Cancels only a call that has not begun, as the standard executors do."""
        if not self.done():
            with self.deciding:
                job = self._client._api.cancel(self._job_id, unless_started=True)
                if job.state is JobState.CANCELLED and job.started_s is None:
                    super().cancel()
        return self.cancelled()

    def _pass_on_cancel(self) -> None:
        if self.cancelled():
            self.set_running_or_notify_cancel()
            self._client._api.cancel(self._job_id)


class _MapFuture(_CallFuture[T]):
    """`map` cancels what is left after an exception or a timeout, and expects calls that have begun to finish."""

    def cancel(self) -> bool:
        return self.cancel_unless_started()


class _Call(NamedTuple):
    future: _CallFuture[Any]
    result: CallResult


class Executor(concurrent.futures.Executor):
    """Each call is a job with these options. The nodes need this Python, at this path, and the modules that it imports.

    A future's `cancel` also stops a call that runs. `shutdown` and `map` cancel only those that have not begun.
    """

    def __init__(self, cluster: ClusterName = None, **options: Unpack[JobOptions]) -> None:
        for name in options.keys() & {"count", "array", "each", "grid", "gang", "nodes", "ranks", "input", "output"}:
            raise InputError(f"an executor runs one task for each call, so it takes no {name!r}")
        if isinstance(cluster, int) or "max_workers" in options:
            raise InputError("an executor has no max_workers: as many calls run at once as their queue has room for")
        build_spec([sys.executable], options)  # So that a bad option is met here, and not at the first call.
        self._client = Client(cluster)
        self._options = options
        self._is_shut_down = False
        self._has_noticed = False
        self._pid = 0
        self._reset_after_fork()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._submit(_CallFuture, fn, args, kwargs)

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        submit = self._submit

        class ForMap(concurrent.futures.Executor):
            def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
                return submit(_MapFuture, fn, args, kwargs)

        return ForMap().map(fn, *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._reset_after_fork()
        with self._lock:
            self._is_shut_down, calls, watcher = True, list(self._pending.values()), self._watcher
        for call in reversed(calls) if cancel_futures else ():
            call.future.cancel_unless_started()
        if wait and watcher is not None:
            watcher.join()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Ctrl-C stops the calls, as it does a process pool's workers."""
        try:
            self.shutdown(wait=kind is not KeyboardInterrupt)
        except KeyboardInterrupt:
            kind = KeyboardInterrupt
            raise
        finally:
            if kind is KeyboardInterrupt:
                self._cancel_all()

    def _cancel_all(self) -> None:
        with self._lock:
            calls = list(self._pending.values())
        for call in reversed(calls):
            Future.cancel(call.future)

    def _reset_after_fork(self) -> None:
        """A forked child has none of its parent's threads, and leaves the parent's calls to it."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._pending: dict[str, _Call] = {}
            self._lock = threading.Lock()
            self._watcher: threading.Thread | None = None
            self._reader: Reader | None = None

    def _submit(
        self, kind: type[_CallFuture[Any]], fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[T]:
        call = pickle.dumps(sys.path) + cloudpickle.dumps((fn, args, kwargs))
        if len(call) > MAX_INPUT_BYTES:
            raise InputError(f"the call pickles to {len(call):,} bytes, over {MAX_INPUT_BYTES:,}; pass a file's name")
        options: JobOptions = {"name": getattr(fn, "__name__", "call"), **self._options, "input": call}
        command = [sys.executable, "-P", "-m", "treadle.library.call"]
        self._reset_after_fork()
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            reader = self._reader = self._reader or Reader(self._client._api)
            try:
                job_id = self._client._api.submit(build_spec(command, options, reader=reader.name), self._notice)
                future: _CallFuture[T] = kind(self._client, job_id)
                self._pending[job_id] = _Call(future, CallResult(job_id, reader.name))
            finally:
                if self._watcher is None:  # It closes the reader once no call is left.
                    self._watcher = threading.Thread(target=self._watch, name="treadle-executor", daemon=True)
                    self._watcher.start()
        return future

    def _notice(self, notice: str) -> None:
        """Once, since every call has the same options."""
        if not self._has_noticed:
            log.warning("%s", notice)
        self._has_noticed = True

    def _watch(self) -> None:
        while watched := self._still_pending():
            try:
                news = self._client._api.watch(watched, WATCH_S)
                for job_id in news.long_outputs:
                    self._pending[job_id].result.fetch_some(self._client._api)
                for job_id in news.ended:
                    self._settle(job_id)
            except TreadleError as error:
                for job_id in watched:
                    self._settle(job_id, error)

    def _settle(self, job_id: str, outage: TreadleError | None = None) -> None:
        future, result = self._pending[job_id]
        with future.deciding:
            is_cancelled = future.cancelled()
        with suppress(InvalidStateError):
            try:
                if outage:
                    raise outage
                future.set_result(None if is_cancelled else result.value(self._client._api))
            except BaseException as error:
                future.set_exception(error)
        with self._lock:
            del self._pending[job_id]

    def _still_pending(self) -> list[str]:
        with self._lock:
            if not self._pending and self._reader:
                self._reader.close()
                self._watcher = self._reader = None
            return list(islice(self._pending, WATCHED_AT_ONCE))
