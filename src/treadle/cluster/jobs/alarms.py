"""When jobs are next to be looked at, though nothing else happens to them."""

import math
from heapq import heappop, heappush


class Alarms:
    """A job has at most one."""

    def __init__(self) -> None:
        self._of_job: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []
        """With those that were since changed, which are dropped as they come to the top."""

    def set(self, job_id: str, at: float | None) -> None:
        if at is None:
            self._of_job.pop(job_id, None)
        elif at != self._of_job.get(job_id):
            self._of_job[job_id] = at
            heappush(self._heap, (at, job_id))

    def next(self) -> float:
        while self._heap and self._of_job.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def due(self, now: float) -> list[str]:
        """They are no longer set."""
        found = []
        while self.next() <= now:
            found.append(job_id := heappop(self._heap)[1])
            del self._of_job[job_id]
        return found
