"""An ask that prefers some nodes or racks at first takes no other place."""

import math
from heapq import heappop, heappush

from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.work import Ask


class LocalityWaits:
    def __init__(self, backlog: Backlog, placer: Placer, wait_s: float) -> None:
        self._backlog = backlog
        self._placer = placer
        self._wait_s = wait_s
        self._ends: list[tuple[float, int, Ask]] = []
        self._serial = 0

    def applies_to(self, ask: Ask) -> bool:
        return bool(self._wait_s and (ask.prefer_nodes or ask.prefer_racks)) and any(self._placer.preferred(ask))

    def begin(self, ask: Ask, now: float) -> None:
        """For an ask that has begun to wait."""
        if not ask.confined and self.applies_to(ask):
            ask.confined = True
            self._serial += 1
            heappush(self._ends, (now + self._wait_s, self._serial, ask))

    def next_end(self) -> float:
        return self._ends[0][0] if self._ends else math.inf

    def end_due(self, now: float) -> None:
        while self.next_end() <= now:
            ask = heappop(self._ends)[2]
            ask.confined = False
            self._backlog.wake_ask(ask)
