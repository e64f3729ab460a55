"""Submitting jobs, and changing them."""

import math
from collections.abc import Mapping
from itertools import islice
from textwrap import shorten
from typing import Final

from msgspec.structs import replace

from treadle.cluster import validation
from treadle.cluster.intake import check_fits, check_request, records_for, resized
from treadle.cluster.job_view import JobView
from treadle.cluster.jobs.application import ApplicationRun
from treadle.cluster.jobs.batch import BatchRun
from treadle.cluster.jobs.restrictions import imposed_after
from treadle.cluster.jobs.run import JobRun
from treadle.cluster.model_limits import check_models_after_move
from treadle.cluster.queue_terms import allowed_priority, check_takes_another
from treadle.cluster.state import State
from treadle.model.applications import Application, ApplicationProgress, Master
from treadle.model.arrays import array_text
from treadle.model.containers import Cause
from treadle.model.errors import NotFound, Refused
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Control, Progress, Stopping, Submission
from treadle.model.principal import Principal
from treadle.model.queue_wording import priority_notice
from treadle.model.resources import MEMORY, VCORES
from treadle.model.standing import Standing
from treadle.model.task_sets import TaskSet
from treadle.model.units import format_duration
from treadle.scheduling.queues.routing import check_open, route

FOLLOWER_MIB: Final = 512


class JobCommands:
    """`stored` is what the store knows of the jobs that a new one depends on or runs near, and memory does not."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._jobs = state.jobs
        self._scheduler = state.scheduler

    def submit(
        self, job_id: str, spec: JobSpec, who: Principal, now: float, stored: Mapping[str, Standing] | None = None
    ) -> JobView:
        return self._jobs.add(*records_for(self._state, job_id, spec, who, now), stored or {}, now)

    def submit_application(
        self,
        job_id: str,
        spec: JobSpec,
        application: Application,
        who: Principal,
        now: float,
        stored: Mapping[str, Standing] | None = None,
        *,
        ends_at: float | None = None,
        ip_id: str | None = None,
        token_id: str | None = None,
    ) -> JobView:
        """`spec` describes its master. The keywords are fields of `ApplicationProgress`."""
        if any(group[0].on == "each_task" for group in spec.depends):
            raise Refused("an application has no tasks that could each wait for another job's")
        submission, progress = records_for(self._state, job_id, spec, who, now)
        if ends_at is not None and spec.time_limit_s is None:  # A lifetime of its own takes the default's place.
            progress.time_limit_s = self._scheduler.tree.config.settings(progress.queue).max_run_time_s
        masters = [Master(1, now)]
        progress.application = ApplicationProgress(masters, ends_at=ends_at, ip_id=ip_id, submitted_with=token_id)
        return self._jobs.add(replace(submission, application=application), progress, stored or {}, now)

    def submit_follower(self, job_id: str, leader_id: str, now: float) -> JobView:
        """The job that runs another's `on_end`. It takes no more than that one's task does, so it needs no checks."""
        leader = self._jobs.by_id[leader_id]
        its, size = leader.submission.spec, leader.submission.size
        spec = JobSpec(
            ["sh", "-c", its.on_end or ""],
            f"on end of {leader_id}",
            cwd=its.cwd,
            env=its.env,
            explicit_env=its.explicit_env,
            binary_env=its.binary_env,
            shell=its.shell,
            after=(leader_id,),
            labels=its.labels,
            on_nodes=its.on_nodes,
            avoid_nodes=its.avoid_nodes,
        )
        own_size = {MEMORY: min(FOLLOWER_MIB, size[MEMORY]), VCORES: min(1, size[VCORES])}
        path, settings = leader.progress.queue, self._scheduler.tree.config.settings(leader.progress.queue)
        owner = Principal(leader.submission.user, leader.submission.groups)
        progress = Progress(path, self._allowed(leader, owner, 0), validation.time_limit_in(path, settings, None))
        submission = Submission(job_id, owner.user, now, spec, own_size, 1, follows=True, groups=owner.groups)
        return self._jobs.add(submission, progress, {}, now)

    def cancel(self, job_id: str, message: str, now: float, by: str | None = None) -> bool:
        """Returns False for a job whose result is settled already, which stays as it is."""
        if step := self._state.steps.by_id.get(job_id):
            return self._state.steps.stop(step, Stopping(Cause.CANCELLED, message))
        run = self._jobs.by_id.get(job_id)
        if run is None or not run.cancel(message, by):
            return False
        self._jobs.advance(run, now)
        return True

    def cancel_tasks(self, job_id: str, tasks: str, by: str, now: float) -> bool:
        """Returns False if they have all ended. The rest go on, but the job can no longer succeed."""
        found = self._jobs.by_id.get(job_id) or self._state.steps.by_id.get(job_id)
        if found is None or found.progress.ending:
            return False
        run, chosen = _chosen(self._live(job_id), tasks)
        if len(chosen) == run.array.count:
            return self.cancel(job_id, f"cancelled by {by}", now, by)
        if not (cancelled := run.cancel_tasks(chosen, by, now)):
            return False
        for attempt in run.running_among(chosen):
            self._jobs.overrule(attempt, Stopping(Cause.CANCELLED, f"cancelled by {by}"))
        named = shorten(array_text(islice(run.array.indexes_of(cancelled), 20)).replace(",", ", "), 60)
        run.note(now, "changed", f"{by} cancelled {'task' if len(cancelled) == 1 else 'tasks'} {named}")
        self._jobs.advance(run, now)
        return True

    def requeue(self, job_id: str, who: Principal, now: float, tasks: str | None = None, hold: bool = False) -> None:
        """Those of the tasks that run are stopped, and run again with no retry used."""
        run, chosen = _chosen(self._live(job_id, f"; `treadle rerun {job_id}` submits it again, under a new id"), tasks)
        if run.submission.spec.no_requeue:
            raise Refused(f"job {job_id} was submitted with --no-requeue")
        if not (attempts := run.running_among(chosen)):
            raise Refused(f"no {'such ' * bool(tasks)}task of job {job_id} runs, so there is nothing to requeue")
        if hold:
            self.change(job_id, who, now, held=True)
        for attempt in attempts:
            self._jobs.overrule(attempt, Stopping(Cause.REQUEUED, f"requeued by {who.user}"))
        self._jobs.advance(run, now)

    def move(self, job_id: str, queue: str, who: Principal, now: float) -> None:
        run, tree = self._live(job_id), self._scheduler.tree
        path = tree.path_of(queue)
        if path == run.progress.queue:
            return
        imposed = imposed_after(run, who, tree.config, {"queue": path})
        if not (who.is_admin or tree.config.may_administer(who, path)) and route(tree, who, path) != path:
            raise Refused(f"the placement rules do not let {who.user}'s jobs into {path}")
        if not tree.config.own_queues_only:
            tree.get(path)  # As in YARN, a move makes no queue: a slip would take the job out of its limits.
        check_open(tree, who, path)
        check_takes_another(tree, path, tree.config.settings(path), run.submission.user, run.job.leaf)
        self._scheduler.settle()
        check_fits(self._state, run.submission, path)
        if isinstance(run, ApplicationRun):
            for key in filter(run.requested, run.requests):
                check_request(self._state, path, run.requests[key][0])
        validation.check_can_move(run.job, tree, path)
        check_models_after_move(run.job, tree, path)
        # A job that named no limit trades the old queue's default for the new one's, unless it runs already.
        by_default = run.progress.time_limit_s == validation.time_limit_in(path, run.job.leaf.settings, None)
        by_default &= "time_limit_s" not in imposed
        asked_s = (
            None if by_default and not (run.running or run.submission.spec.time_limit_s) else run.progress.time_limit_s
        )
        time_limit_s = validation.time_limit_in(path, tree.config.settings(path), asked_s)
        if time_limit_s != run.progress.time_limit_s and run.running:
            raise Refused(f"job {run.id} runs with no time limit, and {path} sets one")
        self._scheduler.move_job(run.job, path, now)
        self._set_time_limit(run, time_limit_s, now)
        run.note(now, "moved", f"moved from {run.progress.queue} to {path}")
        run.progress.queue, run.progress.imposed = path, imposed
        self._state.steps.follow_move(run)
        if (allowed := self._allowed(run, who, run.progress.priority)) != run.progress.priority:
            self._set_priority(run, run.progress.priority, allowed, now)
        self._jobs.advance(run, now)

    def change(
        self,
        job_id: str,
        who: Principal,
        now: float,
        *,
        held: bool | None = None,
        time_limit_s: float | None = None,
        priority: int | None = None,
        throttle: int | None = None,
        ends_at: float | None = None,
        **sizes: float,
    ) -> None:
        """All of it or none. A `throttle` of 0 is no throttle, and `ends_at` ends an application's lifetime.

        `sizes` are fields of the job's spec, such as `memory_mib`, for the tasks that start from now on.
        """
        run = self._live(job_id)
        with_new_size = self._resized(run, sizes) if sizes else run.submission
        progress, asked_priority = run.progress, priority
        if priority is not None and priority > progress.priority:  # What an administrator gave it, it may keep.
            priority = max(progress.priority, self._allowed(run, who, priority))
        changes: dict[Control, float | None] = {"held": held, "time_limit_s": time_limit_s, "priority": priority}
        changes |= {"throttle": throttle, "ends_at": ends_at}
        imposed = imposed_after(run, who, self._scheduler.tree.config, changes)
        if throttle is not None and (run.submission.spec.gang or run.submission.application):
            raise Refused(f"job {run.id} cannot have a throttle: its tasks start together, or as its master asks")
        if not who.is_admin and (time_limit_s, ends_at) != (None, None):
            self._check_enters_no_window(run, time_limit_s, ends_at, now)
        if time_limit_s is not None:
            if not who.is_admin:
                self._check_delays_nobody(run, time_limit_s, now)
            validation.time_limit_in(progress.queue, run.job.leaf.settings, time_limit_s)
            self._set_time_limit(run, time_limit_s, now)
            if isinstance(run, BatchRun):
                self._jobs.effects.retimed += run.running.values()
            run.note(now, "changed", f"its time limit became {format_duration(time_limit_s)}")
        if isinstance(run, BatchRun) and with_new_size != run.submission:
            self._jobs.resize(run, with_new_size, now)
        if priority is not None:
            self._set_priority(run, asked_priority, priority, now)
        if throttle is not None:
            progress.throttle = throttle or None
            run.note(now, "changed", f"its throttle became {throttle}" if throttle else "its throttle was lifted")
        if held is not None and held != progress.held:
            progress.held = held
            run.note(now, "held" if held else "released", "held" if held else "released")
        if ends_at is not None and progress.application:
            progress.application.ends_at = ends_at
        progress.imposed = imposed
        self._jobs.advance(run, now)

    def note_nested_wait(self, job_id: str, task: int, awaited: tuple[str, ...], now: float, until: float) -> None:
        """That task waits for other jobs, and holds its room meanwhile."""
        if container := self._jobs.container_of(self._jobs.by_id[job_id], task):
            self._jobs.circumstances.renew_wait(container, awaited, now, until)

    def forget(self, job_id: str) -> None:
        """An ended job or step, once its end is stored."""
        self._state.steps.forget(job_id)
        self._jobs.forget(job_id)

    def _live(self, job_id: str, advice: str = "") -> JobRun:
        run = self._jobs.by_id.get(job_id)
        if step := self._state.steps.by_id.get(job_id):
            raise Refused(f"{job_id} is a step of job {step.origin.job}, and can only be signalled or cancelled")
        if run is None or run.progress.ending:
            raise Refused(f"job {job_id} has ended{advice}")
        return run

    def _resized(self, run: JobRun, sizes: Mapping[str, float]) -> Submission:
        spec = run.submission.spec
        if not isinstance(run, BatchRun):
            raise Refused(f"job {run.id} is a YARN application, whose master says how large its containers are")
        if (spec.gang or spec.is_allocation) and run.job.containers:
            raise Refused(f"job {run.id} is a gang or an allocation; to resize it, `requeue --hold` it first")
        self._scheduler.settle()
        return resized(self._state, run.submission, run.progress.queue, sizes)

    def _allowed(self, run: JobRun, who: Principal, priority: int) -> int:
        config, leaf = self._scheduler.tree.config, run.job.leaf
        return allowed_priority(config, leaf.path, leaf.settings, run.submission.user, who, priority)

    def _set_priority(self, run: JobRun, asked: int | None, priority: int, now: float) -> None:
        run.progress.priority = priority
        self._scheduler.set_priority(run.job, priority, now)
        run.note(
            now, "changed", priority_notice(asked, priority, run.progress.queue) or f"its priority became {priority}"
        )

    def _set_time_limit(self, run: JobRun, time_limit_s: float | None, now: float) -> None:
        """An application's limit is for the whole of it, and not for each container."""
        run.progress.time_limit_s = time_limit_s
        for ask in run.task_asks() if isinstance(run, BatchRun) else ():
            self._scheduler.set_time_limit(ask, math.inf if time_limit_s is None else time_limit_s, now)

    def _check_enters_no_window(
        self, run: JobRun, time_limit_s: float | None, ends_at: float | None, now: float
    ) -> None:
        """Otherwise a task could start before a window with a short limit, and then stay."""
        for attempt in (*run.attempts(), *run.progress.out_of_touch):
            before, after = run.ends_by(attempt), run.ends_by(attempt, time_limit_s, ends_at)
            for window in self._state.windows.on_node.get(attempt.node, ()):
                takes_more = max(before, window.start_s) < min(after, window.end_s)
                if takes_more and run.submission.user not in window.users:
                    when = f"starts in {format_duration(window.start_s - now)}" if window.start_s > now else "has begun"
                    raise Refused(
                        f"job {run.id} would run on into window {window.id} on {attempt.node}, which {when}; "
                        "only an administrator can allow that"
                    )

    def _check_delays_nobody(self, run: JobRun, time_limit_s: float, now: float) -> None:
        """Otherwise a job could enter reserved room with a short limit, and then keep it."""
        self._scheduler.settle()
        others = (each for each in self._scheduler.reserver.current(now) if each.ask.job.user is not run.job.user)
        reserved = {node: reservation for reservation in others for node in reservation.containers_on}
        for container in run.job.containers.values():
            if (reservation := reserved.get(container.node)) is None:
                continue
            # While the reserved start is unknown, a task is let in for being short.
            short_s = self._state.rules.short_task_s
            was_short = reservation.start == math.inf and container.ask.time_limit_s <= short_s < time_limit_s
            if was_short or container.started_at + time_limit_s > reservation.start >= container.ends_by:
                raise Refused(
                    f"job {reservation.ask.job.id} has reserved the room on {container.node.name} for when "
                    f"job {run.id} reaches its time limit; only an administrator can delay it"
                )


def _chosen(run: JobRun, tasks: str | None) -> tuple[BatchRun, TaskSet]:
    """`None` is all of them."""
    if not isinstance(run, BatchRun):
        raise Refused(f"job {run.id} is a YARN application, whose master decides about its containers")
    chosen = run.array.everything() if tasks is None else run.array.chosen_by(tasks)
    if not chosen:
        raise NotFound(f"job {run.id} has no task {(tasks or '')[:80]}")
    if run.submission.spec.gang and len(chosen) < run.array.count:
        raise Refused(f"job {run.id} is a gang, whose tasks run together or not at all")
    return run, chosen
