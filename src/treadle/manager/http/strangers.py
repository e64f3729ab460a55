"""Connections that have shown no token yet get little time and few places, so they cannot crowd out those that have."""

import asyncio
from typing import Final

from aiohttp.web import RequestHandler

PATIENCE_S: Final = 10.0
MAX_STRANGERS: Final = 256


class Strangers:
    def __init__(self) -> None:
        self._deadlines: dict[RequestHandler, asyncio.TimerHandle] = {}

    def arrived(self, connection: RequestHandler) -> None:
        if len(self._deadlines) >= MAX_STRANGERS:
            self._turn_away(next(iter(self._deadlines)))
        self._deadlines[connection] = asyncio.get_running_loop().call_later(PATIENCE_S, self._turn_away, connection)

    def recognise(self, connection: RequestHandler) -> None:
        if deadline := self._deadlines.pop(connection, None):
            deadline.cancel()

    def _turn_away(self, connection: RequestHandler) -> None:
        self._deadlines.pop(connection).cancel()
        if connection.transport is not None:
            connection.transport.abort()
