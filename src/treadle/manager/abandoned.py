"""Cancelling the jobs and steps whose client was killed, and so could not cancel them itself."""

import asyncio
import time
from typing import Final

from treadle.manager.logs.readers import AFTER_RESTART_S, Readers
from treadle.manager.loop import Manager

INTERVAL_S: Final = 2.0


async def cancel_abandoned(manager: Manager, readers: Readers) -> None:
    live = manager.view.jobs_and_steps
    for run in live.values():
        if (spec := run.submission.spec).reader and spec.ends_with_reader:
            readers.expect(run.id, spec.reader, AFTER_RESTART_S)
    while True:
        await asyncio.sleep(INTERVAL_S)
        readers.needed_by = {job_id: reader for job_id, reader in readers.needed_by.items() if job_id in live}
        for job_id in readers.abandoned():
            if manager.cluster.jobs.cancel(job_id, "cancelled, since the command that ran it has gone", time.time()):
                manager.wake()
