"""Letting agents in a few at a time.

After a restart they all dial at once, and a handshake costs a millisecond or two. Taken together, the handshakes would
keep the loop from its lease and its heartbeats for so long that those who had got in would give up and dial again. So
callers wait in the kernel's queue, and each turn of the loop takes only a few.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

PER_TURN: Final = 4
PAUSE_WHEN_FULL_S: Final = 1.0
_TCP_ESTABLISHED: Final = 1

log = logging.getLogger(__name__)


class Turnstile:
    def __init__(
        self,
        listener: socket.socket,
        context: ssl.SSLContext,
        handshake_timeout_s: float,
        serve: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
    ) -> None:
        self._listener = listener
        self._context = context
        self._handshake_timeout_s = handshake_timeout_s
        self._serve = serve
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        self._opening = self._loop.call_soon(self._loop.add_reader, listener.fileno(), self._turn)

    def close(self) -> None:
        self._opening.cancel()
        self._loop.remove_reader(self._listener.fileno())

    def _turn(self) -> None:
        for _ in range(PER_TURN):
            try:
                caller, _address = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                log.error("cannot take another agent: %s", error.strerror)
                self.close()
                fd = self._listener.fileno()
                self._opening = self._loop.call_later(PAUSE_WHEN_FULL_S, self._loop.add_reader, fd, self._turn)
                return
            if caller.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_ESTABLISHED:
                caller.close()  # It tired of waiting, and is further back in the queue by now.
                continue
            handshake = self._loop.create_task(self._shake_hands(caller))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

    async def _shake_hands(self, caller: socket.socket) -> None:
        with suppress(OSError):
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve),
                caller,
                ssl=self._context,
                ssl_handshake_timeout=self._handshake_timeout_s,
            )
