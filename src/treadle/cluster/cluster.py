"""The whole state of a cluster. Commands and the time go in; effects and read-only views come out.

The manager and the simulator both drive this class, so a simulation is the real thing on another clock.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from treadle.cluster.commands.idle_gpus import IdleGpuCommands
from treadle.cluster.commands.images import ImageCommands
from treadle.cluster.commands.jobs import JobCommands
from treadle.cluster.commands.masters import MasterCommands
from treadle.cluster.commands.nodes import NodeCommands
from treadle.cluster.commands.steps import StepCommands
from treadle.cluster.commands.windows import WindowCommands
from treadle.cluster.effects import Effects, StopOrder, UsageRecord
from treadle.cluster.jobs.registry import Jobs
from treadle.cluster.nodes import NodeRegistry
from treadle.cluster.state import State
from treadle.cluster.steps.registry import Steps
from treadle.cluster.views.cluster import ClusterView
from treadle.cluster.views.reasons import Reasons
from treadle.cluster.windows import WindowRegistry
from treadle.model.containers import Cause
from treadle.model.jobs import Attempt, JobState, Progress, Stopping, Submission
from treadle.model.nodes import NodeRecord
from treadle.model.queues import QueueConfig, QueueSpec, lineage
from treadle.model.rules import Rules
from treadle.model.units import format_duration
from treadle.model.windows import WindowRecord
from treadle.scheduling.queues.decayed_usage import DecayedUsage
from treadle.scheduling.scheduler import Scheduler

NOMINATIONS_IN_A_ROUND: Final = 128
"""In a step that has a budget. To find victims takes milliseconds, and thousands of tasks may be owed room at once."""


class Snapshot(NamedTuple):
    """What a cluster is rebuilt from."""

    nodes: Iterable[NodeRecord]
    jobs: Iterable[tuple[Submission, Progress, list[Attempt]]]
    """Those that have not ended, oldest first."""
    ended_counts: Iterable[tuple[str, JobState, int]] = ()
    held_queues: frozenset[str] = frozenset()
    draining: dict[str, QueueSpec] = {}
    decayed_usage: Mapping[str, UsageRecord] = {}
    windows: Iterable[WindowRecord] = ()
    last_window: int = 0
    steps: Iterable[tuple[Submission, Progress, list[Attempt]]] = ()


class Cluster:
    def __init__(self, config: QueueConfig, rules: Rules, epoch: int = 0) -> None:
        self.rules = rules
        self._scheduler = Scheduler(
            config,
            epoch=epoch,
            locality_wait_s=rules.locality_wait_s,
            preemption=rules.preemption,
            keep_per_gpu=rules.keep_per_gpu,
            max_reservations=rules.max_reservations,
            short_task_s=rules.short_task_s,
        )
        self._jobs = Jobs(self._scheduler)
        nodes = NodeRegistry()
        self._steps = Steps(self._jobs, nodes)
        self._state = State(rules, self._scheduler, nodes, self._jobs, self._steps, WindowRegistry(self._scheduler))
        self._is_behind = False
        """The last step used up its budget, or left a new ask untried."""
        self._last_preemption = -math.inf
        self._next_preemption = math.inf
        self.jobs = JobCommands(self._state)
        self.steps = StepCommands(self._state)
        self.images = ImageCommands(self._state)
        self.masters = MasterCommands(self._state)
        self.windows = WindowCommands(self._state)
        self.nodes = NodeCommands(self._state, self.windows)
        self.idle_gpus = IdleGpuCommands(self._state)
        self.view = ClusterView(self._state)

    def restore(self, stored: Snapshot, now: float) -> None:
        for name, saved in stored.decayed_usage.items():
            usage = self._scheduler.ledger.decayed.by_path[name] = DecayedUsage(saved.half_life_s, saved.as_of)
            usage.average = saved.average
        for node in stored.nodes:
            self.nodes.restore(node, now)
        self.windows.restore(stored.windows, stored.last_window, now)
        for queue, state, count in stored.ended_counts:
            self._jobs.ended_in[queue][state] = count
        self._jobs.held_queues = stored.held_queues
        self._jobs.restore(stored.jobs, now)
        for step in stored.steps:
            self._steps.add(*step)
        self._scheduler.resume_draining(stored.draining, now)
        self._scheduler.settle()

    def step(self, now: float, budget: float = math.inf) -> Effects:
        """Call it after any command, and again at `next_step`. Shares and limits follow changes to nodes only then."""
        while self._state.nodes.next_loss() <= now:
            self.nodes.lose(next(iter(self._state.nodes.lost_at)), now)
        if self.rules.watch_masters:
            self.masters.check(now)
        if self._state.windows.next_change <= now:
            self._state.windows.refresh(now)
        self._jobs.backoff.end_due(now)
        self._jobs.wake_due(now)
        self._schedule(now, budget)
        if not self._is_behind and self._jobs.next_deadline() <= now:
            self._fail_overdue(now)
            self._schedule(now, budget)
        if self.rules.preemption and not self._is_behind:
            self._preempt(now, budget)
        self._steps.advance(now)
        effects, self._jobs.effects = self._jobs.effects, Effects()
        return effects

    def next_step(self) -> float:
        if self._is_behind:
            return -math.inf
        return min(
            self._state.nodes.next_loss(),
            self._state.windows.next_change,
            self._jobs.next_deadline(),
            self._jobs.backoff.next_end(),
            self._jobs.alarms.next(),
            self._scheduler.next_timer(),
            self._next_preemption,
            self.masters.next_check() if self.rules.watch_masters else math.inf,
        )

    def take_stops(self) -> list[StopOrder]:
        """Ahead of the next step, for a simulation in which stopping takes no time."""
        stops, self._jobs.effects.stops = self._jobs.effects.stops, []
        return stops

    def reload(self, config: QueueConfig, now: float) -> None:
        self._scheduler.reload(config, now)
        self._scheduler.settle()

    def hold_queue(self, path: str, held: bool, now: float) -> None:
        """A held queue still takes jobs, and what runs in it goes on."""
        jobs = self._jobs
        if path not in jobs.held_queues:
            self._scheduler.tree.get(path)
        jobs.held_queues = jobs.effects.held_queues = jobs.held_queues | {path} if held else jobs.held_queues - {path}
        for run in list(jobs.by_id.values()):
            if path in lineage(run.progress.queue):
                jobs.advance(run, now)

    def save_decayed_usage(self, now: float) -> None:
        """It changes all the time, so it is among the effects only when asked for."""
        for name, usage in self._scheduler.ledger.decayed.by_path.items():
            self._jobs.effects.decayed_usage[name] = UsageRecord(
                usage.half_life_s, max(now, usage.as_of), usage.average_at(now)
            )

    def set_store_full(self, is_full: bool) -> None:
        """For `why` to say. The caller gives steps no budget meanwhile."""
        self._jobs.circumstances.store_is_full = is_full

    def _schedule(self, now: float, budget: float) -> None:
        self._jobs.end_unused_grants(now)
        started = self._scheduler.schedule(now, budget)
        asks_anew = self._jobs.begin(started, now)
        self._is_behind = asks_anew or self._scheduler.passes.unfinished or 0 < budget <= len(started)

    def _fail_overdue(self, now: float) -> None:
        reasons = Reasons(self._state, now, detailed=False)
        # Reasons hold for one moment, so each is found before any job ends.
        for run, why in [(run, reasons.why(run)) for run in self._jobs.overdue(now)]:
            within = format_duration(run.submission.spec.start_within_s or 0)
            run.decide(JobState.FAILED, f"it did not start within {within}" + (f": {why.message}" if why else ""))
            self._jobs.advance(run, now)

    def _preempt(self, now: float, budget: float) -> None:
        if self._last_preemption <= now < self._last_preemption + self.rules.preemption_interval_s:
            self._next_preemption = self._last_preemption + self.rules.preemption_interval_s
            return
        runs, usual_s = self._jobs.by_id, self.rules.preemption_grace_s
        most = math.inf if budget == math.inf else NOMINATIONS_IN_A_ROUND
        preemption = self._scheduler.preempt(now, lambda job: runs[job.id].grace_s(usual_s, is_preempted=True), most)
        self._last_preemption, self._next_preemption = now, preemption.clock.next_deadline
        for victim, winner in preemption.evicted_for.items():
            message = f"preempted for job {winner.id} of {winner.leaf.path}, {preemption.reasons[victim]}"
            self._jobs.stop(self._jobs.attempts[victim.id], Stopping(Cause.PREEMPTED, message, chosen_at=now))
        if preemption.nominated:
            self._schedule(now, budget)
            self._next_preemption = now
