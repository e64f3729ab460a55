"""Why a job waits: the reasons that lie outside the scheduler, then the scheduler's own."""

import math
from functools import cached_property
from typing import Final

from msgspec.structs import replace

from treadle.cluster.jobs.batch import BatchRun
from treadle.cluster.jobs.lifecycle import Stage
from treadle.cluster.jobs.node_backoff import BACKOFF_S
from treadle.cluster.jobs.run import JobRun
from treadle.cluster.nodes import KnownNode
from treadle.cluster.state import State
from treadle.cluster.views.hindrances import awaited, hindrance
from treadle.model.dependencies import Dependency
from treadle.model.jobs import JobState
from treadle.model.nodes import NodeState
from treadle.model.reports import Why
from treadle.model.units import format_duration
from treadle.scheduling.explain.explainer import Explainer
from treadle.scheduling.explain.wording import some_of
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import Rejection, likeness, rejection
from treadle.scheduling.work import Ask

LACKS_A_NODE: Final = {"no_nodes", "owner", "label", "no_room", "devices", "numa", "constraint", "gang", "window"}


class Reasons:
    """For one moment. `detailed` adds holders and an estimate."""

    def __init__(self, state: State, now: float, detailed: bool) -> None:
        self._scheduler, self._runs, self._nodes, self._now = state.scheduler, state.jobs.by_id, state.nodes, now
        self._preempts, self._dependencies = state.rules.preemption, state.jobs.dependencies
        self._detailed, self._circumstances = detailed, state.jobs.circumstances
        self._explainer = Explainer(state.scheduler, self._circumstances, now, detailed)
        self._stuck_behind: dict[str, str | None] = {}
        """For a job, the one that waits in vain: itself, or one that it runs after."""
        self._absentees: dict[object, str] = {}

    def why(self, run: JobRun) -> Why | None:
        why = self._own_reason(run, self._explainer)
        if why is None:
            return None
        if why.reason == "dependency" and (stuck := self._stuck_before(run)):
            message = f"{why.message}; waiting does not help job {stuck}, which comes first: see `treadle why {stuck}`"
            return Why("dependency", message, False)
        if why.reason not in LACKS_A_NODE or (ask := next((ask for ask in run.job.asks if ask.count), None)) is None:
            return why
        if not self._preempts and why.waiting_helps and why.short_of and (idle := self._idle_preemption(ask, why)):
            why = replace(why, message=f"{why.message}; preemption is off, so {idle}")
        if (self._detailed or not why.waiting_helps) and (names := self._absent_but_fitting(ask)):
            is_about_nodes = why.reason == "no_nodes" or why.nodes_failed
            if not is_about_nodes or self._explainer.has_a_node_for(ask):
                return replace(why, message=f"{why.message}; large enough, but out of service: {names}")
            message = f"the nodes that could hold it are out of service: {names}{self._explainer.other_way(ask)}"
            return replace(why, message=message)
        return why

    def _idle_preemption(self, ask: Ask, why: Why) -> str | None:
        """What its user may be counting on to make room."""
        leaf, jobs, config = ask.job.leaf, self._scheduler.jobs, self._scheduler.tree.config
        borrowers = some_of(holder.job for holder in why.holders if jobs[holder.job].leaf.is_reclaimable)
        if borrowers and not leaf.is_reclaimable:
            return f"the reclaimable job {borrowers} does not give way"
        keys = " or ".join(map(config.spelled, config.ways_to_preempt(leaf.settings)))
        return f"{leaf.path} takes no room by {keys}" if keys else None

    def _own_reason(self, run: JobRun, explainer: Explainer) -> Why | None:
        if run.progress.ending:
            return None
        return _standstill(run) or hindrance(run, self._dependencies, self._now) or _lack_of_room(run, explainer)

    def _stuck_before(self, last: JobRun) -> str | None:
        """Chains can be long, hence no recursion."""
        known, pending = self._stuck_behind, self._unjudged_before(last)
        while pending:
            run = self._runs[pending[-1]]
            if run.id not in known:
                why = self._own_reason(run, self._brief_explainer)
                if why is None or why.reason != "dependency":
                    known[run.id] = run.id if why and not why.waiting_helps else None
                elif unknown := self._unjudged_before(run):
                    pending += unknown
                    continue
                else:
                    known[run.id] = self._first_stuck(run)
            pending.pop()
        return self._first_stuck(last)

    def _unjudged_before(self, run: JobRun) -> list[str]:
        groups = awaited(run, self._dependencies)
        return [each.job for group in groups for each in group if each.job not in self._stuck_behind]

    def _first_stuck(self, run: JobRun) -> str | None:
        groups = (list(map(self._stuck_for, group)) for group in awaited(run, self._dependencies))
        return next((stuck[0] for stuck in groups if stuck and all(stuck)), None)

    def _stuck_for(self, dependency: Dependency) -> str | None:
        before = self._runs[dependency.job]
        will_fail = before.submission.spec.start_within_s is not None and before.progress.started_at is None
        # A deadline's failure is an end, and the task that is waited for may be one that runs.
        if (will_fail and dependency.on not in ("success", "each_task")) or (
            dependency.is_about_tasks and before.running
        ):
            return None
        return self._stuck_behind[before.id]

    @cached_property
    def _brief_explainer(self) -> Explainer:
        return Explainer(self._scheduler, self._circumstances, self._now, detailed=False)

    def _absent_but_fitting(self, ask: Ask) -> str:
        ledger = self._scheduler.ledger
        if (kind := likeness(ask, ledger)) not in self._absentees:
            with ledger.calendar.at(math.inf):
                fitting = [node for node in self._absent if rejection(node, ask, ledger) in (None, Rejection.LOCALITY)]
            known = (self._nodes.by_name[node.name] for node in fitting)
            self._absentees[kind] = some_of(f"{each.record.spec.name} ({_absence(each)})" for each in known)
        return self._absentees[kind]

    @cached_property
    def _absent(self) -> list[Node]:
        """As if empty. They come from the registry, since the scheduler forgets a node that is lost."""
        kept = self._scheduler.index.keep_per_gpu
        return [Node(known.spec, keep_per_gpu=kept) for known in self._nodes.by_name.values() if not known.in_service]


def _absence(node: KnownNode) -> str:
    """As `treadle nodes` tells everyone."""
    return "; ".join(filter(None, [None if node.state is NodeState.UP else node.state.value, node.out_of_service]))


def _standstill(run: JobRun) -> Why | None:
    progress = run.progress
    if run.ended_neighbours and (job_id := run.missed_neighbour):
        message = f"it must run beside job {job_id}, which has ended; it fails once its running tasks have ended"
        return Why("constraint", message, False)
    if run.is_held and (run.unstarted or progress.state is JobState.WAITING):
        if imposed := progress.imposed.get("held"):
            return Why("held", f"{imposed.by} holds the job, and only an administrator can release it", False)
        what = "the job" if progress.held else f"the queue {run.held_queue}"
        command = f"release {run.id}" if progress.held else f"queue release {run.held_queue}"
        return Why("held", f"{what} is held, until it is released with `treadle {command}`", False)
    return None


def _lack_of_room(run: JobRun, explainer: Explainer) -> Why | None:
    progress = run.progress
    if run.stage is Stage.RESTARTING:
        return Why("gang", "its tasks are being stopped, to start again together", True)
    for ask in run.job.asks:
        if ask.count:
            why = explainer.why(ask)
            is_backing_off = run.backoffs and why.reason != "starting" and not explainer.has_room_set_aside(ask)
            return _during_backoff(run, explainer) if is_backing_off and isinstance(run, BatchRun) else why
    if run.unstarted:
        return Why("throttle", f"it runs at most {progress.throttle} tasks at once", True, "throttle")
    return explainer.limits.not_admitted(run.job) if progress.state is JobState.WAITING else None


def _during_backoff(run: BatchRun, explainer: Explainer) -> Why:
    """A backoff ends by itself. So it is the reason only if nothing else would keep the job back."""
    ask, direct = run.ask, run.ask_as_submitted()
    direct.count, direct.tags, direct.confined = ask.count, ask.tags, ask.confined
    if (why := explainer.why(direct)).reason != "starting":
        return why
    message = f"a task could not start on {some_of(run.backoffs)}, so it keeps away for {format_duration(BACKOFF_S)}"
    return Why("backoff", message, True, estimated_start_s=max(run.backoffs.values()))
