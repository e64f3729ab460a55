"""The timeouts after which the starved may preempt."""

import math
from dataclasses import dataclass

from treadle.scheduling.queues.schedulable import Schedulable


@dataclass
class Clock:
    """The time of a round, and when the next of the timeouts that it has met runs out."""

    now: float
    next_deadline: float = math.inf

    def has_passed(self, deadline: float) -> bool:
        """If not, a round is due then."""
        if self.now < deadline < self.next_deadline:
            self.next_deadline = deadline
        return deadline <= self.now


class Starvation(dict[Schedulable, float]):
    """Since when each leaf, user or job has been starved, without a break."""

    def is_due(self, who: Schedulable, is_starved: bool, timeout_s: float | None, clock: Clock) -> bool:
        """Start or stop its timeout, and return whether that has run out."""
        if not is_starved:
            self.pop(who, None)
            return False
        since = self.setdefault(who, clock.now)
        return timeout_s is not None and clock.has_passed(since + timeout_s)

    def runs_out_from(self, who: Schedulable, timeout_s: float | None, at_s: float) -> bool:
        """Whether it is starved, and its timeout runs out then or later."""
        return who in self and timeout_s is not None and at_s <= self[who] + timeout_s
