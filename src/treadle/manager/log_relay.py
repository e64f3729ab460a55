"""Asking agents for pieces of their logs."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Final, TypeVar

from treadle.model.errors import Unreachable
from treadle.model.jobs import Attempt
from treadle.protocol.agent import ListLogs, LogChunk, LogListing, ReadLog, Stream, ToManager
from treadle.protocol.framing import Channel
from treadle.protocol.yarn import LogFile

Answer = TypeVar("Answer", LogChunk, LogListing)
ANSWER_TIMEOUT_S: Final = 10.0


class LogRelay:
    def __init__(self) -> None:
        self.channels: dict[str, Channel[ToManager]] = {}
        self._requests: dict[tuple[Channel[ToManager], int], asyncio.Future[LogChunk | LogListing | None]] = {}
        self._numbers = count()

    async def read(self, attempt: Attempt, stream: Stream, offset: int, file: str | None = None) -> LogChunk:
        request = ReadLog(
            next(self._numbers), attempt.job, attempt.turn.task, attempt.turn.number, stream, offset, file
        )
        return await self._ask(attempt.node, request, LogChunk)

    async def files(self, attempt: Attempt) -> list[LogFile]:
        """Those that a YARN container has written."""
        request = ListLogs(next(self._numbers), attempt.job, attempt.turn.task, attempt.turn.number)
        return (await self._ask(attempt.node, request, LogListing)).files

    async def _ask(self, node: str, request: ReadLog | ListLogs, kind: type[Answer]) -> Answer:
        found = None
        if channel := self.channels.get(node):
            key = channel, request.request
            answer = self._requests[key] = asyncio.Future[LogChunk | LogListing | None]()
            channel.send(request)
            try:
                with suppress(TimeoutError):
                    found = await asyncio.wait_for(answer, ANSWER_TIMEOUT_S)
            finally:
                del self._requests[key]
        if not isinstance(found, kind):
            raise Unreachable(f"its output is on {node}, which is out of touch")
        return found

    def deliver(self, channel: Channel[ToManager], found: LogChunk | LogListing) -> None:
        answer = self._requests.get((channel, found.request))
        if answer is not None and not answer.done():
            answer.set_result(found)

    @contextmanager
    def connected(self, node: str, channel: Channel[ToManager]) -> Iterator[None]:
        self.disconnect(node)
        self.channels[node] = channel
        try:
            yield
        finally:
            if self.channels.get(node) is channel:
                del self.channels[node]
            for (asked, _), answer in self._requests.items():
                if asked is channel and not answer.done():
                    answer.set_result(None)

    def disconnect(self, node: str) -> None:
        if channel := self.channels.pop(node, None):
            channel.abort()
