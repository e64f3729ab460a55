"""Keeping a job off a node where its task could not start, as where a user or a mount is missing.

Such a node is always free, so it would be given task after task, and every retry.
"""

import math
from collections import deque
from typing import Final

from treadle.cluster.jobs.run import JobRun
from treadle.scheduling.scheduler import Scheduler

BACKOFF_S: Final = 60.0


class NodeBackoff:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._ends: deque[tuple[float, JobRun, str]] = deque()

    def begin(self, run: JobRun, node: str, now: float) -> None:
        """The last node is left open, so a job that can start nowhere fails at once."""
        scheduler, ask = self._scheduler, run.ask
        open_nodes = scheduler.placer.allowed(ask)
        if node not in ask.avoid_nodes and open_nodes & ~scheduler.index.nodes_in("node", node):
            scheduler.set_avoided(ask, ask.avoid_nodes | {node}, now)
            self._ends.append((now + BACKOFF_S, run, node))
            run.backoffs = {**run.backoffs, node: now + BACKOFF_S}

    def next_end(self) -> float:
        return self._ends[0][0] if self._ends else math.inf

    def end_due(self, now: float) -> None:
        while self.next_end() <= now:
            _, run, node = self._ends.popleft()
            run.backoffs = {name: until for name, until in run.backoffs.items() if name != node}
            if not run.progress.state.is_final:
                self._scheduler.set_avoided(run.ask, run.ask.avoid_nodes - {node}, now)
