"""What is done now and then: forgetting old jobs, and saving decayed usage."""

import asyncio
import time
from typing import Final

from treadle.manager.manager import Manager
from treadle.manager.recovery import record_histories
from treadle.protocol.agent import DropLogs
from treadle.store.records import Records

INTERVAL_S: Final = 60.0


async def keep_house(manager: Manager) -> None:
    settings = manager.settings
    while True:
        await asyncio.sleep(min(INTERVAL_S, max(1.0, settings.keep_jobs_s / 2)))
        record_histories(manager.cluster, time.time(), manager.batch)
        manager.wake()
        while pruned := await manager.store.call(
            Records.prune, time.time() - settings.keep_jobs_s, settings.keep_job_count
        ):
            for node in manager.agents:
                manager.send(node, DropLogs(pruned))
