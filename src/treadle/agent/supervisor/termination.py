"""Ending a task: why, SIGTERM and then SIGKILL, and what to do about the processes that its command leaves."""

import math
import os
import signal
import time
from typing import Final

from treadle.agent.isolation.cgroups import AnyCgroup
from treadle.agent.isolation.processes import signal_all
from treadle.agent.logs.capture import Capture
from treadle.agent.supervisor.leftovers import Leftovers
from treadle.agent.supervisor.process_tree import ProcessTree
from treadle.agent.supervisor.workers import workers_in
from treadle.model.containers import Cause
from treadle.protocol.agent import Launch

_KILL_EVERY_S: Final = 0.05
_WORKERS_LOOK_S: Final = 0.5


class Termination:
    def __init__(self, launch: Launch, tree: ProcessTree, cgroup: AnyCgroup | None, capture: Capture) -> None:
        self.stop_reason: tuple[Cause, str] | None = None
        """Why Treadle ended the task. The first reason stands."""
        self.exit_code: int | None = None
        """Of the first process."""
        self.given_pipes: set[str] = set()
        """Those that Treadle feeds. A process that reads one is not finishing the task's work."""
        self._grace_s = launch.grace_s
        self._tree = tree
        self._cgroup = cgroup
        self._capture = capture
        self._leftovers: Leftovers | None = None
        self._kill_at = math.inf
        self._spares_workers = launch.sigterm == "parents"
        self._workers: set[int] = set()
        """They get their SIGTERM once the process that they work for has gone."""
        self._look_at = math.inf

    @property
    def has_begun(self) -> bool:
        return self._kill_at < math.inf

    @property
    def due_at(self) -> float:
        """When `proceed` next has something to do."""
        if self._leftovers and not self.has_begun:
            return self._leftovers.next_look
        return min(self._kill_at, self._look_at)

    def decide(self, cause: Cause, message: str) -> None:
        """Record why the task is stopped, unless that is known or it has finished by itself."""
        is_unfinished = self.exit_code is None or (self._leftovers and self._leftovers.are_awaited)
        if self.stop_reason is None and is_unfinished:
            self.stop_reason = cause, message
            if message and cause is not Cause.NEVER_STARTED:  # Or it would show in the log of the next try.
                self._capture.note(message)

    def stop(self, cause: Cause, message: str, grace_s: float | None = None) -> None:
        """SIGTERM goes out once. A later call can only bring SIGKILL forward."""
        self.decide(cause, message)
        if self.stop_reason:  # A full pipe must not keep it from saving its work within the grace period.
            self._capture.stop_waiting_for_reader()
        if not self.has_begun:
            self._spare(self._tree.terminate(workers_in if self._spares_workers else lambda tree: set()))
        self._kill_at = min(self._kill_at, time.monotonic() + (self._grace_s if grace_s is None else grace_s))

    def kill(self) -> None:
        if self._cgroup:
            self._cgroup.kill()
        self._tree.kill()
        self._kill_at = time.monotonic() + _KILL_EVERY_S

    def proceed(self) -> None:
        """At `due_at`, and when a process has exited."""
        if self.exit_code is not None and not self.has_begun:
            self._end_leftovers()
        if self._workers:
            self._end_idle_workers()
        if time.monotonic() >= self._kill_at:
            self.kill()

    def _spare(self, workers: set[int]) -> None:
        self._workers = workers
        self._look_at = time.monotonic() + _WORKERS_LOOK_S if workers else math.inf

    def _end_idle_workers(self) -> None:
        """A handler often sets the default action again before it saves, so only its exit counts."""
        workers = [process for process in self._tree.processes() if process.pid in self._workers]
        orphans, above = [], {os.getpid(), self._tree.shim}
        for process in workers:  # Parents come first.
            if process.parent in above:
                orphans.append(process)
                above.add(process.pid)
        idle = {process.pid for process in orphans} - workers_in(orphans)
        signal_all(idle, signal.SIGTERM)
        self._spare({process.pid for process in workers} - idle)

    def _end_leftovers(self) -> None:
        if self.stop_reason:
            self.stop(*self.stop_reason)
            return
        self._leftovers = self._leftovers or Leftovers(self.given_pipes, self._grace_s, self._capture.note)
        self._leftovers.look(self._tree.processes())
        if not (self._leftovers.are_awaited or self._leftovers.are_settling):
            self._kill_at = max(self._leftovers.last_kill_at, time.monotonic() + _KILL_EVERY_S)
