"""Emptying the outbox, one notice at a time on each channel. A notice may arrive twice, if a manager dies between."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

from treadle.manager.loop import Manager
from treadle.manager.notices.errors import TryLater, Undeliverable
from treadle.model.notices import Channel, Notice
from treadle.protocol.tasks import first_to_end

INTERVAL_S: Final = 1.0
"""Slack takes one message a second, and short bursts."""
BURST: Final = 10
LONGEST_BACKOFF_S: Final = 60.0
LONGEST_ASKED_DELAY_S: Final = 600.0
KEEP_S: Final = 86400.0
Send = Callable[[Notice], Awaitable[None]]

log = logging.getLogger(__name__)


async def deliver_notices(manager: Manager) -> None:
    """What waits for a channel that this manager lacks is left to one that has it."""
    settings, channels = manager.settings, []
    if settings.webhook:
        from treadle.manager.notices.webhook import post

        channels.append(_deliver(manager, "webhook", partial(post, settings.webhook)))
    if settings.mail:
        from treadle.manager.notices.mail import send

        channels.append(_deliver(manager, "mail", partial(send, settings.mail)))
    await first_to_end(asyncio.Event().wait(), *channels)


async def _deliver(manager: Manager, channel: Channel, send: Send) -> None:
    outbox, backoff_s, paced_until, expired = manager.notifier.outbox, 0.0, 0.0, 0
    while True:
        while (notice := outbox.next(channel)) and time.time() - notice.at_s > KEEP_S:
            outbox.remove(notice)
            expired += 1
        if expired:
            log.warning("dropped %d notices by %s that could not be delivered in a day", expired, channel)
            expired = 0
            manager.wake()
        if notice is None:
            outbox.has_news[channel].clear()
            await outbox.has_news[channel].wait()
            continue
        await manager.committed()  # Nobody is told of what a crash could still undo.
        try:
            await _try(send, notice)
        except TryLater as failure:
            if not backoff_s:
                log.warning("cannot deliver notices by %s, and will keep trying: %s", channel, failure)
            backoff_s = min(max(INTERVAL_S, 2 * backoff_s), LONGEST_BACKOFF_S)
            outbox.put_off(notice)
            await asyncio.sleep(max(backoff_s, min(failure.after_s, LONGEST_ASKED_DELAY_S)))
            continue
        if backoff_s:
            log.warning("notices are delivered by %s again", channel)
        outbox.remove(notice)
        manager.wake()
        backoff_s, paced_until = 0.0, max(paced_until, time.monotonic()) + INTERVAL_S
        await asyncio.sleep(max(0.0, paced_until - time.monotonic() - BURST * INTERVAL_S))


async def _try(send: Send, notice: Notice) -> None:
    try:
        await send(notice)
    except Undeliverable as refusal:
        log.warning("dropped a notice of %s by %s: %s", notice.event, notice.lane.channel, refusal)
    except TryLater:
        raise
    except Exception as error:
        # The notice is on disk, so a fault that ended this manager would go on to end each of its successors.
        raise TryLater(type(error).__name__) from None
