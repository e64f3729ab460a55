"""The node's RPC port. Masters dial it to start and stop containers, and the leading manager answers them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from treadle.protocol.files import Address
from treadle.protocol.tasks import first_to_end

MAX_CONNECTIONS: Final = 1024
MAX_FROM_ONE_ADDRESS: Final = 256
IDLE_S: Final = 120.0
"""A client pings once a minute while it waits for an answer."""


class Relay:
    def __init__(self, target: Callable[[], Address]) -> None:
        self._target = target
        self._callers: list[str] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = (writer.get_extra_info("peername") or ("",))[0]
        if len(self._callers) >= MAX_CONNECTIONS or self._callers.count(caller) >= MAX_FROM_ONE_ADDRESS:
            writer.transport.abort()
            return
        self._callers.append(caller)
        try:
            with suppress(OSError):
                await self._join(reader, writer)
        finally:
            self._callers.remove(caller)
            writer.transport.abort()

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            sink.transport.set_write_buffer_limits(0)  # So that nothing is left unsent when the source ends.
            while data := await source.read(1 << 16):
                idle.reschedule(asyncio.get_running_loop().time() + IDLE_S)
                sink.write(data)
                await sink.drain()

        async with asyncio.timeout(IDLE_S) as idle:
            manager = self._target()
            answers, calls = await asyncio.open_connection(manager.host, manager.port)
            try:
                await first_to_end(pass_on(reader, calls), pass_on(answers, writer))
            finally:
                calls.transport.abort()
