"""The notices that have yet to be delivered. All are in memory and in the store, so there is a limit to their number.

A lane that is full counts what it cannot take, and says how many in one notice. So a flood costs little, and neither
one user's jobs nor one node can crowd out the rest.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Final, get_args

from treadle.model.notices import Channel, Lane, Notice, Topic
from treadle.store.batch import Batch

MOST_IN_A_LANE: Final[dict[tuple[Channel, Topic], int]] = {
    ("webhook", "nodes"): 20,
    ("webhook", "gpus"): 100,
    ("webhook", "jobs"): 1000,
    ("mail", "gpus"): 100,
    ("mail", "jobs"): 100,
}
MOST_OF_A_TOPIC: Final = 10_000


class Outbox:
    def __init__(self, stored: Iterable[Notice]) -> None:
        self.has_news = {channel: asyncio.Event() for channel in get_args(Channel)}
        self._lanes: dict[tuple[Channel, Topic], dict[Lane, deque[Notice]]] = {kind: {} for kind in MOST_IN_A_LANE}
        """The lane whose turn it is comes first."""
        self._topics: dict[Channel, list[Topic]] = {channel: list(get_args(Topic)) for channel in get_args(Channel)}
        """The most urgent first, but for those that have failed since the last delivery."""
        self._counts: Counter[tuple[Channel, Topic]] = Counter()
        self._unsaved: dict[int, Notice] = {}
        self._removed: list[Notice] = []
        self._last_id = 0
        for notice in stored:
            self._append(notice)

    def add(self, lane: Lane, event: str, now: float, content: Callable[[], tuple[str, bytes]]) -> None:
        """`content` gives its text and its job, and is called only if there is room."""
        kind = lane.channel, lane.topic
        waiting, most = self._lanes[kind].get(lane, deque()), MOST_IN_A_LANE[kind]
        # The first may be on its way, so it is never changed.
        count = waiting[-1] if len(waiting) > 1 and waiting[-1].skipped else None
        is_full = len(waiting) >= (most // 2 if count else most) or self._counts[kind] >= MOST_OF_A_TOPIC
        if waiting and is_full:
            notice = count or self._append(Notice(self._last_id + 1, lane, now, "skipped", ""))
            notice.skipped += 1
        else:
            notice = self._append(Notice(self._last_id + 1, lane, now, event, *content()))
        self._unsaved[notice.id] = notice

    def next(self, channel: Channel) -> Notice | None:
        for topic in self._topics[channel]:
            for waiting in self._lanes.get((channel, topic), {}).values():
                return waiting[0]
        return None

    def put_off(self, notice: Notice) -> None:
        """All others go first, so that one full mailbox holds nobody up."""
        self._end_turn(notice)
        self._topics[notice.lane.channel].sort(key=lambda topic: topic == notice.lane.topic)

    def remove(self, notice: Notice) -> None:
        """One that `next` gave."""
        kind = notice.lane.channel, notice.lane.topic
        self._lanes[kind][notice.lane].popleft()
        self._counts[kind] -= 1
        self._end_turn(notice)
        self._topics[notice.lane.channel] = list(get_args(Topic))
        self._unsaved.pop(notice.id, None)
        self._removed.append(notice)

    def record(self, batch: Batch) -> None:
        for notice in self._unsaved.values():
            batch.put_notice(notice)
        for notice in self._removed:
            batch.remove_notice(notice)
        self._unsaved, self._removed = {}, []

    def _end_turn(self, notice: Notice) -> None:
        lanes = self._lanes[notice.lane.channel, notice.lane.topic]
        if waiting := lanes.pop(notice.lane):
            lanes[notice.lane] = waiting

    def _append(self, notice: Notice) -> Notice:
        kind = notice.lane.channel, notice.lane.topic
        self._lanes[kind].setdefault(notice.lane, deque()).append(notice)
        self._counts[kind] += 1
        self._last_id = notice.id
        self.has_news[notice.lane.channel].set()
        return notice
