"""Asking agents for pieces of their logs."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Final

from treadle.model.errors import Unreachable
from treadle.model.jobs import Attempt
from treadle.protocol.agent import LogChunk, ReadLog, Stream, ToManager
from treadle.protocol.framing import Channel

ANSWER_TIMEOUT_S: Final = 10.0


class LogRelay:
    def __init__(self) -> None:
        self.channels: dict[str, Channel[ToManager]] = {}
        self._requests: dict[tuple[Channel[ToManager], int], asyncio.Future[LogChunk | None]] = {}
        self._numbers = count()

    async def read(self, attempt: Attempt, stream: Stream, offset: int) -> LogChunk:
        chunk = None
        if channel := self.channels.get(attempt.node):
            key = channel, next(self._numbers)
            answer = self._requests[key] = asyncio.Future[LogChunk | None]()
            channel.send(ReadLog(key[1], attempt.job, attempt.turn.task, attempt.turn.number, stream, offset))
            try:
                with suppress(TimeoutError):
                    chunk = await asyncio.wait_for(answer, ANSWER_TIMEOUT_S)
            finally:
                del self._requests[key]
        if chunk is None:
            raise Unreachable(f"its output is on {attempt.node}, which is out of touch")
        return chunk

    def deliver(self, channel: Channel[ToManager], chunk: LogChunk) -> None:
        answer = self._requests.get((channel, chunk.request))
        if answer is not None and not answer.done():
            answer.set_result(chunk)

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
