"""The manager's loop: step the cluster, commit what changed, and only then tell agents and callers.

Events that arrive during a commit gather for the next, so the slower the disk, the larger the groups.
"""

import asyncio
import logging
import math
import time
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from treadle.cluster.job_view import JobView
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.dispatch import Dispatcher, Outbox
from treadle.manager.job_log import log_jobs
from treadle.manager.notices.notifier import Notifier
from treadle.manager.state.recording import record
from treadle.manager.state.recovery import Recovered
from treadle.model.containers import Usage
from treadle.model.credentials import AuditEntry
from treadle.model.errors import NotFound, Unreachable
from treadle.model.jobs import Progress, Submission
from treadle.protocol.tasks import within
from treadle.store.batch import Batch
from treadle.store.records import Records
from treadle.store.store import Store

MAX_AUDIT_LENGTH: Final = 1000
GATHERING_S: Final = 0.1
LOOK_FOR_ROOM_S: Final = 1.0
TRIES_PER_PASS: Final = 1000
"""At most some tens of milliseconds of scheduling, after which requests and heartbeats get a turn."""

log = logging.getLogger(__name__)


class Manager:
    """It lasts one epoch. If the store fails it is dropped whole, and the next is rebuilt from the records."""

    def __init__(self, store: Store, recovered: Recovered, settings: ManagerSettings) -> None:
        self.store = store
        self.settings = settings
        self.cluster, self.identity, self.queues, self.job_ids, self.request_keys, notices, troubles = recovered
        self.view = self.cluster.view
        self._live_ids = sorted(map(int, self.view.jobs))
        self.agents = Dispatcher(self.cluster, settings, self.wake)
        self.usage: dict[str, Usage] = {}
        """Of running containers, as last measured."""
        self.notifier = Notifier(self.view, settings, self.usage, notices, troubles)
        self.paused = False
        """Nothing new starts."""
        self.batch = Batch()
        """Goes into the next commit, beside the cluster's own records."""
        self._queues_stored = self.queues
        self._ends: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._work = asyncio.Event()
        self._gathering: asyncio.TimerHandle | None = None
        self._next_commit = asyncio.Event()
        self._lacks_room = False
        """No task starts, so that the store's reserve lasts."""
        self._commits = 0
        self._steps = 0
        self.retired = False

    async def run(self) -> None:
        committing = self._next_commit
        try:
            while True:
                self._work.clear()
                committing, self._next_commit = self._next_commit, asyncio.Event()
                await self._step()
                committing.set()
                await self._rest()
        finally:
            self.retired = True
            for event in (committing, self._next_commit, *(end for ends in self._ends.values() for end in ends)):
                event.set()
            for channel in self.agents.channels.values():
                channel.abort()

    def wake(self) -> None:
        """After any change to the cluster."""
        self._work.set()

    def wake_soon(self) -> None:
        """For nodes that come and go. Thousands do so together, and a step after any of them looks at every job."""
        if self._gathering is None:
            self._gathering = asyncio.get_running_loop().call_later(GATHERING_S, self._end_gathering)

    def _end_gathering(self) -> None:
        self._gathering = None
        self.wake()

    async def committed(self) -> None:
        """Returns once all that has happened so far is on disk, and the scheduler has seen it."""
        step = self._steps + 1
        self.wake()
        if not self.retired:
            await self._next_commit.wait()
        if self._commits < step:
            raise Unreachable("the manager lost its store before this was confirmed; try again")

    def audit(self, user: str, action: str) -> None:
        """It is committed with the change that it tells of."""
        self.batch.add_audit(AuditEntry(time.time(), user, action[:MAX_AUDIT_LENGTH]))
        self.wake()

    def acknowledge(self, node: str, container: str) -> None:
        """Once the outcome is on disk."""
        self.agents.outbox.acknowledged[node].append(container)
        self.wake()

    async def job(self, job_id: str) -> tuple[Submission, Progress]:
        if run := self.view.jobs_and_steps.get(job_id):
            return run.submission, run.progress
        if found := await self.store.call(Records.job, job_id):
            return found
        raise NotFound(f"there is no job {job_id[:40]}; `treadle jobs --all` lists those that are kept")

    def jobs_after(self, last_id: int) -> Iterator[JobView]:
        """Those in memory and on disk, by rising id. Reaching the first costs nothing, however many come before it."""
        ids = self._live_ids
        return (self.view.jobs[str(ids[at])] for at in range(bisect_right(ids, last_id), len(ids)))

    async def ended(self, job_id: str, timeout_s: float) -> None:
        """Returns when the job's end is on disk, or the time is up."""
        await self.any_ended([job_id], timeout_s)

    async def any_ended(self, job_ids: Sequence[str], timeout_s: float) -> None:
        if all(job_id in self.view.jobs_and_steps for job_id in job_ids) and not self.retired:
            event = asyncio.Event()
            for job_id in job_ids:
                self._ends[job_id].add(event)
            try:
                with suppress(TimeoutError):
                    await within(event.wait(), timeout_s)
            finally:
                for job_id in job_ids:
                    self._ends[job_id].discard(event)
                    if not self._ends[job_id]:
                        del self._ends[job_id]

    async def _step(self) -> None:
        if self._lacks_room != (lacks_room := self.store.is_full()):
            log.warning("the store's disk %s", "is full, so no task starts" if lacks_room else "has room again")
        self._lacks_room = lacks_room
        self.cluster.set_store_full(lacks_room)
        now = time.time()
        self._steps += 1
        effects = self.cluster.step(now, 0 if self.paused or self._lacks_room else TRIES_PER_PASS)
        finished = [run for run in effects.changed.values() if run.progress.state.is_final]
        outbox, self.agents.outbox = self.agents.outbox, Outbox()
        batch, self.batch = self.batch, Batch()
        record(effects, self.request_keys.of_job, now, batch)
        self.notifier.record(effects, finished, now, batch)
        self.job_ids.record(batch)
        self._record_queues(batch)
        if batch or self._lacks_room:  # Even an empty commit looks for room again.
            await self.store.call(Records.commit, batch)
        self._commits += 1
        self.agents.carry_out(effects, outbox)
        log_jobs(effects, finished)
        for attempt in (*effects.ended, *effects.step_attempts):
            self.usage.pop(attempt.container, None)
        for run in (*effects.submitted, *effects.new_steps):
            self.request_keys.note_stored(run.submission.user, run.id)
        for run in effects.submitted:
            insort(self._live_ids, int(run.id))  # YARN's clients may submit out of turn.
        for run in finished:
            del self._live_ids[bisect_left(self._live_ids, int(run.id)) : bisect_right(self._live_ids, int(run.id))]
        for run in (*finished, *(step for step in effects.steps.values() if step.progress.state.is_final)):
            self.cluster.jobs.forget(run.id)
            for ended in self._ends.pop(run.id, ()):
                ended.set()

    def _record_queues(self, batch: Batch) -> None:
        if self.queues.draining:
            self.queues = replace(self.queues, draining=self.view.draining_queues())
        if self.queues != self._queues_stored:
            batch.put_fact("queues", self.queues)
        self._queues_stored = self.queues

    async def _rest(self) -> None:
        delay_s = math.inf if self.paused else self.cluster.next_step() - time.time()
        delay_s = LOOK_FOR_ROOM_S if self._lacks_room else delay_s
        await asyncio.sleep(0)
        if delay_s > 0:
            timer = asyncio.get_running_loop().call_later(min(delay_s, 3600), self.wake)
            await self._work.wait()
            timer.cancel()
