"""One container as its agent sees it: started here and now, or taken back from a record."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from treadle.agent.containers.launch_errors import cause_of
from treadle.agent.containers.record import RECORD_CHANGED, Accepted, Record, Started
from treadle.agent.isolation.processes import ProcessTable, signal_all
from treadle.agent.logs import segments
from treadle.agent.logs.unread import ReaderIsBehind
from treadle.agent.supervisor.container_run import SUPERVISOR_KILLED
from treadle.agent.supervisor.pool import SupervisorPool
from treadle.agent.supervisor.spec import ContainerSpec
from treadle.model.containers import Cause, Outcome, Usage
from treadle.model.errors import TreadleError
from treadle.protocol.agent import SetTimeLimit, Stop

_POLL_S: Final = 0.1
_RETRY_DELAY_S: Final = 1.0


class Container:
    def __init__(self, path: Path, accepted: Accepted, log_directory: Path) -> None:
        self.path = path
        self.accepted = accepted
        self.launch = accepted.launch
        self.log_directory = log_directory
        self.is_over_its_memory = False
        self.is_closing = False
        """Its own processes have ended, and its room takes no more steps."""
        self.used_by_guests = Usage()
        """By the steps that have ended in its room."""
        self.has_ended = False
        """Its supervisor may be running another by now."""
        self._stop: Stop | None = None
        self._preparing: asyncio.Task[object] | None = None
        self._started: Started | None = None

    async def run(
        self, record: Record, prepare: Callable[[], Coroutine[Any, Any, ContainerSpec]], pool: SupervisorPool
    ) -> Outcome:
        """`record` is new, and locked."""
        with record:
            try:
                if self._stop:
                    return self._conclude(self._stop.cause, self._stop.message)
                self._preparing = preparing = asyncio.create_task(prepare())
                try:
                    spec = await preparing
                except asyncio.CancelledError:
                    if self._stop is None or _is_being_cancelled():
                        raise
                    return self._conclude(self._stop.cause, self._stop.message)
                if outcome := await pool.run(record, spec):
                    return outcome
            except ReaderIsBehind:
                return self._conclude(Cause.NEVER_STARTED, "")
            except (TreadleError, OSError, ValueError) as error:
                return self._conclude(cause_of(error), str(error))
        outcome = await self.take_back(self.accepted.boot_id)
        if outcome.cause is Cause.NEVER_STARTED:
            await asyncio.sleep(_RETRY_DELAY_S)  # The manager will try again at once, and the machine may have no room.
        return outcome

    async def take_back(self, boot_id: str) -> Outcome:
        """Wait for whoever holds the record, and then read from it what became of the task."""
        while self._is_held():
            await asyncio.sleep(_POLL_S)
        with Record.open(self.path) as record:
            started, stop, outcome = record.get(Started), record.get(Stop), record.get(Outcome)
        if outcome:
            return outcome
        if boot_id != self.accepted.boot_id:  # Records are not synced, so even `Started` may have been lost.
            return self._conclude(Cause.LOST, "the task was interrupted: its node restarted")
        if started:
            await self._kill_leftovers(started)
        if stop:
            return self._conclude(stop.cause, stop.message)
        if started:
            return self._conclude(Cause.LOST, SUPERVISOR_KILLED)
        return self._conclude(Cause.NEVER_STARTED, "")

    def order(self, order: Stop | SetTimeLimit) -> None:
        """Write it in the record, and tell the supervisor. One that has not started yet will read it when it does."""
        with Record.open(self.path) as record:
            if isinstance(order, Stop):  # The first cause stands, and the shortest grace.
                first = record.get(Stop) or order
                self._stop = order = replace(first, grace_s=min(first.grace_s, order.grace_s))
            record.put(order)
        if self._stop and self._preparing:
            self._preparing.cancel()
        if started := self.started():
            signal_all([started.supervisor], RECORD_CHANGED)

    def started(self) -> Started | None:
        if self._started is None:
            with suppress(OSError), Record.open(self.path) as record:
                self._started = record.get(Started)
        return self._started

    def grace_s(self) -> float:
        """That of its order to stop, if it has had one."""
        with suppress(OSError), Record.open(self.path) as record:
            return (record.get(Stop) or self.launch).grace_s
        return self.launch.grace_s

    def parent_pid(self) -> int | None:
        """Of the task's processes, once it has any."""
        return started.parent if not self.has_ended and (started := self.started()) else None

    def _is_held(self) -> bool:
        with Record.open(self.path) as record:
            return record.is_held()

    async def _kill_leftovers(self, started: Started) -> None:
        cgroup = self.accepted.cgroup
        while cgroup and not cgroup.remove():
            cgroup.kill()
            await asyncio.sleep(_POLL_S)
        while pids := await asyncio.to_thread(lambda: ProcessTable().marked(self.accepted.marker, started.spawned)):
            signal_all(pids, signal.SIGKILL)
            await asyncio.sleep(_POLL_S)

    def _conclude(self, cause: Cause, message: str) -> Outcome:
        """Record an outcome for a container that got none from a supervisor."""
        outcome = Outcome(cause, message=message)
        with suppress(OSError), Record.open(self.path) as record:
            record.put(outcome)
        if message and cause is not Cause.NEVER_STARTED:
            segments.append_note(self.log_directory, message)
        return outcome


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
