"""One epoch in charge: a manager, and all that works for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Final

from treadle.cluster.cluster import Rules
from treadle.config.settings import ManagerSettings
from treadle.manager.agents import Agents
from treadle.manager.housekeeping import keep_house
from treadle.manager.manager import Manager
from treadle.manager.queue_file import QueueFileWatch
from treadle.manager.recovery import record_histories, recover
from treadle.protocol.tasks import first_to_end
from treadle.store.database import Database
from treadle.store.store import open_store

PREEMPTION_INTERVAL_S: Final = 0.5


class Term:
    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.agents = Agents(manager)
        self.queue_file = QueueFileWatch(manager)

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set, or the store fails."""
        await first_to_end(self.manager.run(), self.queue_file.run(), keep_house(self.manager), self._finish(stop))

    async def _finish(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self.manager.paused = True
        record_histories(self.manager.cluster, time.time(), self.manager.batch)
        await self.manager.committed()


@asynccontextmanager
async def begin_term(connect: Callable[[], Database], settings: ManagerSettings) -> AsyncIterator[Term]:
    rules = Rules(
        preemption=settings.preemption,
        preemption_grace_s=settings.preemption_grace_s,
        preemption_interval_s=PREEMPTION_INTERVAL_S,
        locality_wait_s=settings.locality_wait_s,
        node_timeout_s=settings.node_timeout_s,
    )
    async with open_store(connect) as store:
        term = Term(Manager(store, await store.call(recover, rules), settings))
        await term.queue_file.start()
        try:
            yield term
        finally:
            term.agents.close()
