"""Keeping a connection to the manager: when it ends or cannot be made, dial again."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from typing import Final

from treadle.protocol.agent import ToAgent
from treadle.protocol.framing import Channel

Dial = Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]

_FIRST_BACKOFF_S: Final = 0.05
_LONGEST_BACKOFF_S: Final = 0.75

log = logging.getLogger(__name__)


async def keep_dialling(dial: Dial, serve: Callable[[Channel[ToAgent]], Awaitable[None]], timeout_s: float) -> None:
    clock, backoff_s = asyncio.get_running_loop().time, _FIRST_BACKOFF_S
    while True:
        try:
            async with asyncio.timeout(timeout_s):
                reader, writer = await dial()
            connected_at = clock()
            try:
                await serve(Channel(reader, writer, ToAgent))
            finally:
                writer.transport.abort()  # Closing would wait on a peer that may never read again.
                if clock() - connected_at > _LONGEST_BACKOFF_S:
                    backoff_s = _FIRST_BACKOFF_S
        except OSError as error:
            level = logging.INFO if backoff_s == _FIRST_BACKOFF_S else logging.DEBUG
            log.log(level, "no connection to the manager: %s", str(error) or "it does not answer")
        # Agents lose their manager at one instant, and should not come back in step.
        await asyncio.sleep(backoff_s * random.uniform(0.7, 1.3))
        backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S)
