"""Passing a signal to the nodes, and finding out which tasks got it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import Final

from treadle.model.jobs import Attempt
from treadle.model.signals import SignalName, SignalTarget
from treadle.protocol.agent import SendSignal, SignalSent, ToManager
from treadle.protocol.api import Signalled
from treadle.protocol.framing import Channel
from treadle.protocol.tasks import within

ANSWER_TIMEOUT_S: Final = 10.0


class SignalRelay:
    def __init__(self, channels: Mapping[str, Channel[ToManager]]) -> None:
        self._channels = channels
        self._awaited: dict[tuple[str, int], asyncio.Future[SignalSent]] = {}
        self._numbers = count()

    async def send(self, attempts: Iterable[Attempt], signal: SignalName, to: SignalTarget) -> Signalled:
        by_node = defaultdict[str, list[Attempt]](list)
        for attempt in attempts:
            by_node[attempt.node].append(attempt)
        results = await asyncio.gather(*(self._send_to(node, by_node[node], signal, to) for node in sorted(by_node)))
        return Signalled(sum(each.sent for each in results), [why for each in results for why in each.missed])

    def deliver(self, node: str, answer: SignalSent) -> None:
        if (awaited := self._awaited.get((node, answer.request))) and not awaited.done():
            awaited.set_result(answer)

    async def _send_to(self, node: str, attempts: list[Attempt], signal: SignalName, to: SignalTarget) -> Signalled:
        if (channel := self._channels.get(node)) is None:
            return Signalled(0, [f"{_tasks(attempts)} did not get it, as {node} is out of touch"])
        request, answer = next(self._numbers), None
        awaited = self._awaited[node, request] = asyncio.Future[SignalSent]()
        channel.send(SendSignal(request, [attempt.container for attempt in attempts], signal, to))
        try:
            with suppress(TimeoutError):
                answer = await within(awaited, ANSWER_TIMEOUT_S)
        finally:
            del self._awaited[node, request]
        if answer is None:
            return Signalled(0, [f"{_tasks(attempts)} may not have got it, as {node} did not answer"])
        # A node reports an end before it answers for that container.
        if missed := [each for each in attempts if each.container in answer.missed and each.outcome is None]:
            why = answer.missed[missed[0].container]
            return Signalled(answer.sent, [f"{_tasks(missed)} on {node} did not get it: {why}"])
        return Signalled(answer.sent)


def _tasks(attempts: list[Attempt]) -> str:
    return f"task {attempts[0].turn.task}" + f" and {len(attempts) - 1:,} more" * (len(attempts) > 1)
