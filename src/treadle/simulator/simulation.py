"""Drives the same `Cluster` as the manager does, with a list of things to come in place of clocks and agents."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from sys import intern
from typing import cast

from msgspec import Struct, msgpack, structs

from treadle.cluster.cluster import Cluster
from treadle.cluster.effects import Effects, StopOrder
from treadle.cluster.job_view import JobView
from treadle.cluster.jobs.lifecycle import Verdict, verdict_on
from treadle.cluster.views.job_reports import job_report
from treadle.config.queues.file import read_queue_file
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec, array_of, dependencies_of
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.model.nodes import NodeSpec
from treadle.model.principal import Principal
from treadle.model.queues import ROOT, QueueConfig
from treadle.model.reports import JobReport, QueueReport
from treadle.model.resources import Size, in_user_units
from treadle.model.rules import Rules, scheduling_rules
from treadle.model.standing import Standing
from treadle.model.units import MAX_DURATION_S
from treadle.model.windows import Window
from treadle.simulator.agenda import Agenda, Phase
from treadle.simulator.fates import Fate, JobKind, TaskRun, Work, work_of_tasks
from treadle.simulator.nodes import Joining, joinings
from treadle.simulator.scenario import Scenario, ScenarioEvent, ScenarioJob
from treadle.simulator.stand_in_master import OVERRAN, StandInMaster, end_of_task, submit_with_master, tell_masters
from treadle.simulator.summary import TRACKED, Course, Stretch, Use


class Totals(Struct):
    preempted: int
    reprogrammed: int
    refused_reloads: int


class Result(Struct):
    queues: dict[str, QueueReport]
    jobs: dict[str, JobReport]
    totals: Totals
    warnings: list[str]


class Simulation:
    checks_acls = True

    def __init__(
        self, scenario: Scenario, config: QueueConfig, folder: Path = Path(), nodes: Sequence[Joining] | None = None
    ) -> None:
        """`folder` is where the files that events name are found. `nodes` take the place of the scenario's."""
        rules = Rules(**scheduling_rules(scenario.settings), refuse_oversized=False, watch_masters=False)
        self.cluster = Cluster(config, rules)
        self.config = config
        self.first_reload_s: float | None = None
        self.agenda = Agenda()
        self.warnings: list[str] = []
        self._folder = folder
        self._scenario_jobs = scenario.jobs
        self._lengths_s: dict[str, float] = {}
        """Of the tasks of those that have arrived."""
        self._places: dict[str, int] = {}
        """The order in which jobs are reported."""
        self.keeps_ended = True
        """If not, a job that ends leaves only its fate, and is not in the result. Then no other may refer to it."""
        self._fates: list[bytes | Fate | None] = [None] * len(scenario.jobs)
        """Packed, in a quarter of the memory, until the backlog has gone."""
        self._preempted = 0
        self._kinds: set[JobKind] = set()
        self._used = Use()
        """These four are of the jobs that have left."""
        self._rejected: dict[str, JobReport] = {}
        self._refused_reloads = 0
        self._masters: dict[str, StandInMaster] = {}
        self._masters_awaited: set[str] = set()
        """The scenario's jobs whose masters have yet to start."""
        self._ended: dict[str, list[Attempt]] = defaultdict(list)
        self._capacities = [(0.0, [0] * len(TRACKED))]
        """From each time on, what the cluster has of each tracked resource."""
        for at_s, spec in joinings(scenario.nodes) if nodes is None else nodes:
            self.agenda.add(at_s, Phase.NODE_JOINS, partial(self._join, spec))
        times_s = array("d", (job.submit_s for job in scenario.jobs))
        self._arrivals = iter(array("q", sorted(range(len(times_s)), key=times_s.__getitem__)))
        self._plan_arrival()
        for event in scenario.events:
            self.agenda.add(event.at_s, Phase.EVENT, partial(self._happen, event))
        windows = (
            Window(str(number), each.nodes, each.start_s, each.end_s, each.users, each.description)
            for number, each in enumerate(scenario.windows, 1)
        )
        self.cluster.windows.put(windows, self.now)

    @property
    def now(self) -> float:
        return self.agenda.now

    def run_until(self, until_s: float | None, after_step: Callable[[Effects], None] = lambda effects: None) -> None:
        """`None` is until nothing more can happen."""
        last_s = MAX_DURATION_S if until_s is None else until_s
        while (next_s := min(self.agenda.next_s(), self.cluster.next_step())) <= last_s:
            self.agenda.advance_to(next_s)
            # A scenario's master asks the moment that it starts, so it must be heard before anything else is decided.
            effects = self.cluster.step(self.now, budget=1 if self._masters_awaited else math.inf)
            self._carry_out(effects)
            self._record(effects)
            after_step(effects)
            if until_s is None and self._only_windows_are_left():
                break
        self.agenda.now = self.now if until_s is None else until_s

    def result(self) -> Result:
        view = self.cluster.view
        live = view.job_reports(self.now, detailed=sum(not job.progress.ending for job in view.jobs.values()) <= 100)
        reports = {job.id: live.of(job.submission, job.progress) for job in view.jobs.values()} | self._rejected
        for job_id in self._masters.keys() & self._lengths_s.keys():
            scripted = self._scenario_jobs[self._places[job_id]]
            _show_as_tasks(reports[job_id], scripted.count, view.size_of(scripted.spec()))
        preempted = self._preempted + sum(job.preempted for job in reports.values())
        return Result(
            queues=view.queue_reports(self.now),
            jobs={job_id: reports[job_id] for job_id in sorted(reports, key=self._places.__getitem__)},
            totals=Totals(preempted, view.cards_programmed(), self._refused_reloads),
            warnings=self.warnings,
        )

    def course(self, result: Result) -> Course:
        view, used = self.cluster.view, self._used.copy()
        attempts = defaultdict(list, {job_id: list(ended) for job_id, ended in self._ended.items()})
        for attempt in view.attempts.values():
            attempts[attempt.job].append(attempt)
        for job_id, own in attempts.items():
            self._enter_use(used, view.jobs[job_id], own)
        fates = self._unpacked_fates() + [None] * (len(self._places) - len(self._fates))
        for job in result.jobs.values():
            fates[self._places[job.id]] = self._fate(job, attempts[job.id])
        changes = list(pairwise([*self._capacities, (self.now, [])]))
        capacity = {
            name: [Stretch(start_s, end_s, in_user_units(name, has[index])) for (start_s, has), (end_s, _) in changes]
            for index, name in enumerate(TRACKED)
        }
        return Course(self.now, capacity, used, list(filter(None, fates)))

    def kinds_of_jobs(self) -> set[JobKind]:
        return self._kinds | set(map(_kind_of, self.cluster.view.jobs.values()))

    def end_after(self, lasts_s: float, attempt: Attempt, outcome: Outcome) -> None:
        self.agenda.add(
            self.now + lasts_s, Phase.TASK_ENDS, partial(self._end, attempt.node, attempt.container, outcome)
        )

    def cancel(self, job_id: str) -> None:
        self.cluster.jobs.cancel(job_id, "cancelled", self.now)
        self._cut_short(job_id)
        self._stop_at_once()

    def _only_windows_are_left(self) -> bool:
        """One that is planned for next month must not lengthen the run, over which utilisation is taken."""
        view = self.cluster.view
        if not view.windows or view.attempts or not self.agenda.has_only(Phase.WINDOW_CHANGES):
            return False
        return all(job.progress.state.is_final for job in view.jobs.values())

    def _record(self, effects: Effects) -> None:
        for attempt in effects.ended:
            self._ended[attempt.job].append(attempt)
        for run in () if self.keeps_ended else effects.changed.values():
            if run.progress.state.is_final:
                self._let_go(run)
        capacity = self.cluster.view.total_capacity()
        if (amounts := [capacity.get(name) for name in TRACKED]) != self._capacities[-1][1]:
            self._capacities.append((self.now, amounts))

    def _let_go(self, run: JobView) -> None:
        attempts = self._ended.pop(run.id, [])
        self._enter_use(self._used, run, attempts)
        self._kinds.add(_kind_of(run))
        fate = self._fate(job_report(run.submission, run.progress), attempts)
        self._fates[self._places.pop(run.id)] = msgpack.encode(fate)
        self._preempted += fate.preempted
        del self._lengths_s[run.id]
        self.cluster.jobs.forget(run.id)

    def _unpacked_fates(self) -> list[Fate | None]:
        """One by one and in place, so that both forms are never held whole."""
        for place, packed in enumerate(self._fates):
            if isinstance(packed, bytes):
                fate = msgpack.decode(packed, type=Fate)
                self._fates[place] = structs.replace(fate, queue=intern(fate.queue))
        return cast(list[Fate | None], self._fates)

    def _enter_use(self, used: Use, run: JobView, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            used.enter(run.progress.queue, attempt.started_at, self._end_of(attempt), run.size_of(attempt))

    def _fate(self, job: JobReport, attempts: list[Attempt]) -> Fate:
        is_rejected = job.state is JobState.REJECTED
        attempts = [attempt for attempt in attempts if attempt.head is None]
        tasks = [attempt for attempt in attempts if not attempt.is_master]
        kept = (task for task in tasks if not (task.outcome and task.outcome.cause in (Cause.PREEMPTED, Cause.LOST)))
        return Fate(
            job.id,
            self._meant_for(job) if is_rejected else job.queue,
            job.state,
            job.submitted_s,
            job.started_s,
            job.finished_s,
            job.preempted,
            Work((), None) if is_rejected else self._work(job, attempts),
            any(attempt.outcome and attempt.outcome.cause is Cause.TIME_LIMIT for attempt in attempts),
            job.why.message if job.why else job.message,
            math.fsum(self._end_of(task) - task.started_at for task in kept),
            sum(task.outcome is None for task in tasks),
        )

    def _meant_for(self, job: JobReport) -> str:
        try:
            return self.cluster.view.queue_path(job.queue)
        except InputError:
            return ROOT

    def _work(self, job: JobReport, attempts: list[Attempt]) -> Work:
        runs = (
            TaskRun(each.turn.task, each.started_at, self._end_of(each), _was_interrupted(each))
            for each in attempts
            if not each.is_master
        )
        return work_of_tasks(job.tasks.total, job.submitted_s, job.finished_s, runs)

    def _end_of(self, attempt: Attempt) -> float:
        return self.now if attempt.outcome is None else attempt.outcome.ended_at or 0.0

    def _carry_out(self, effects: Effects) -> None:
        for attempts in effects.launches:
            for attempt in attempts:
                if not (attempt.is_master or attempt.head):
                    self._plan_end(attempt)
        self._plan_stops(effects.stops)
        if self._masters:
            tell_masters(self._masters, effects)
            self._stop_at_once()
            for job_id in filter(self._lengths_s.__contains__, effects.changed):
                job = self.cluster.view.applications.get(job_id)
                (self._masters_awaited.add if job and not job.master else self._masters_awaited.discard)(job_id)

    def _plan_stops(self, stops: list[StopOrder]) -> None:
        for stop in stops:
            grace_s = self._grace_used_s(stop) if stop.cause is Cause.PREEMPTED else 0.0
            end = partial(self._end, stop.node, stop.container, Outcome(stop.cause, message=stop.message))
            self.agenda.add(self.now + grace_s, Phase.VICTIM_STOPS, end)

    def _grace_used_s(self, stop: StopOrder) -> float:
        return self.cluster.view.grace_s(stop.container, self.cluster.rules.preemption_grace_s, is_preempted=True)

    def _plan_end(self, attempt: Attempt) -> None:
        limit_s = self.cluster.view.jobs[attempt.job].progress.time_limit_s
        lasts_s, outcome = end_of_task(self._lengths_s[attempt.job], limit_s)
        self.end_after(lasts_s, attempt, outcome)

    def _end(self, node: str, container: str, outcome: Outcome) -> None:
        attempt = self.cluster.view.attempts.get(container)
        self.cluster.nodes.container_ended(node, container, outcome, self.now)
        if attempt is not None and outcome is OVERRAN and self.cluster.view.jobs[attempt.job].progress.ending:
            self._cut_short(attempt.job)
        if attempt is not None and attempt.terms:
            self._masters[attempt.job].ended(attempt)
        self._stop_at_once()

    def _cut_short(self, job_id: str) -> None:
        """A job that is cancelled or has failed ends now, even if a task of it is in its grace period."""
        for attempt in self.cluster.view.jobs[job_id].attempts():
            self.cluster.nodes.container_ended(attempt.node, attempt.container, Outcome(Cause.CANCELLED), self.now)

    def _stop_at_once(self) -> None:
        """What is stopped with its job or its gang is gone before the scheduler runs."""
        self._plan_stops(self.cluster.take_stops())

    def _join(self, spec: NodeSpec) -> None:
        self.cluster.nodes.connected(spec, self.now)

    def _plan_arrival(self) -> None:
        """One at a time, since a log may have a million."""
        if (place := next(self._arrivals, None)) is not None:
            job = self._scenario_jobs[place]
            self.agenda.add(job.submit_s, Phase.JOB_ARRIVES, partial(self._submit, job, place))

    def _submit(self, job: ScenarioJob, place: int) -> None:
        self._plan_arrival()
        self._lengths_s[job.id], self._places[job.id] = _length_s(job), place
        spec, who = job.spec(), Principal(job.user, job.groups, is_admin=True)
        stored = self._rejected_before(spec)
        try:
            if job.master is None:
                self.cluster.jobs.submit(job.id, spec, who, self.now, stored)
            else:
                self._masters[job.id] = submit_with_master(
                    self.cluster, self.agenda, job.id, spec, job.master.size, _length_s(job), who, stored
                )
                self._masters_awaited.add(job.id)
        except InputError as error:
            self._reject(job.id, spec, job.user, error)

    def _rejected_before(self, spec: JobSpec) -> dict[str, Standing]:
        named = (each.job for group in dependencies_of(spec) for each in group)
        return {job_id: Standing(JobState.REJECTED) for job_id in named if job_id in self._rejected}

    def _reject(self, job_id: str, spec: JobSpec, user: str, error: InputError) -> None:
        state, size = JobState.REJECTED, self.cluster.view.size_of(spec)
        progress = Progress(spec.queue or "", state=state, ending=state, finished_at=self.now, message=str(error))
        submission = Submission(job_id, user, self.now, spec, size, array_of(spec).count)
        self._rejected[job_id] = job_report(submission, progress)

    def _happen(self, event: ScenarioEvent) -> None:
        cluster = self.cluster
        if event.reload is not None:
            try:
                cluster.reload(read_queue_file(self._folder / event.reload).config, self.now)
                self.first_reload_s = self.now if self.first_reload_s is None else self.first_reload_s
            except InputError as error:
                self._refused_reloads += 1
                self.warnings.append(f"the reload at {self.now:g} s was refused: {error}")
        elif event.lose_node in cluster.view.nodes:
            cluster.nodes.lose(event.lose_node or "", self.now)
        elif event.cancel in cluster.view.jobs:
            self.cancel(event.cancel or "")
        else:
            self.warnings.append(f"at {self.now:g} s, {event.lose_node or event.cancel} was not there")
        self._stop_at_once()


def _kind_of(run: JobView) -> JobKind:
    job, spec = run.submission, run.submission.spec
    has_master = job.application is not None and not job.application.unmanaged
    return JobKind(run.progress.queue, job.user, job.groups, spec.priority, has_master, bool(spec.time_limit_s))


def _length_s(job: ScenarioJob) -> float:
    return math.inf if job.duration_s is None else job.duration_s


def _show_as_tasks(report: JobReport, count: int, size: Size) -> None:
    """An application's report has its master's size, and counts only the containers that were asked for so far."""
    tasks = report.tasks
    tasks.waiting = 0 if report.state.is_final else count - tasks.ended - tasks.running
    tasks.total, report.size = count, size


def _was_interrupted(attempt: Attempt) -> bool:
    return attempt.outcome is not None and verdict_on(attempt.outcome) is Verdict.INTERRUPTED


def set_up(
    scenario: Scenario, folder: Path, queues: Path | None = None, nodes: Sequence[Joining] | None = None
) -> Simulation:
    """`queues` and `nodes` take the place of the scenario's."""
    if queues is None and scenario.queues is not None:
        queues = folder / scenario.queues
    config, warnings = read_queue_file(queues) if queues else (QueueConfig.per_user(), [])
    simulation = Simulation(scenario, config, folder, nodes)
    simulation.warnings += warnings
    return simulation
