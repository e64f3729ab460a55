"""Jobs that wait for other jobs, or for a time: `after`, `on_end`, `depends`, `singleton` and `begin_s`.

What a job still waits for is in its own record, since the earlier jobs leave memory. A new job is told where each of
them stands, and from then on hears the news that concerns it. Both come as a `Standing`.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from treadle.cluster.jobs.batch import BatchRun
from treadle.cluster.jobs.lifecycle import Trigger
from treadle.cluster.jobs.run import JobRun
from treadle.model.arrays import singly
from treadle.model.dependencies import Awaits, Condition, Dependency
from treadle.model.errors import NotFound
from treadle.model.job_spec import dependencies_of, job_name
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.model.standing import NO_TASKS, Standing, standing_of
from treadle.model.task_sets import TaskSet


class Dependencies:
    def __init__(self, runs: Mapping[str, JobRun]) -> None:
        self._runs = runs
        self._waiting_on: dict[str, dict[int | str, list[JobRun]]] = {}
        """By the earlier job, and then by one task's index or else the kind of dependency."""
        self._named: dict[str, dict[str, OrderedDict[str, None]]] = {}
        """The ids of the jobs that have not ended, oldest first, by user and name. Only for users of `singleton`."""

    def standings(self, submission: Submission, stored: Mapping[str, Standing], now: float) -> dict[str, Standing]:
        """Of the jobs that a new one depends on. `stored` has those that have left memory, and earlier terms' tasks."""
        named = list(chain.from_iterable(dependencies_of(submission.spec)))
        by_task, found = {each.job for each in named if each.is_about_tasks}, {}
        for job_id in dict.fromkeys(each.job for each in named):
            if run := self._runs.get(job_id):
                found[job_id] = _standing_in_memory(run, stored.get(job_id), job_id in by_task, now)
            elif job_id in stored:
                found[job_id] = stored[job_id]
            else:
                raise NotFound(f"there is no job {job_id} to run after")
        for each in named:
            if each.task is not None and (array := found[each.job].array) and array.find(each.task) is None:
                raise NotFound(f"job {each.job} has no task {each.task} to run after")
        return found

    def add(self, run: JobRun) -> None:
        if (named := self._named.get(run.submission.user)) is not None:
            named[_name_of(run)][run.id] = None
        for each in still_awaited(run):
            topic = each.on if each.task is None else each.task
            self._waiting_on.setdefault(each.job, {}).setdefault(topic, []).append(run)

    def namesake_before(self, run: JobRun) -> str | None:
        if (named := self._named.get(user := run.submission.user)) is None:
            named = self._named[user] = defaultdict(OrderedDict)
            for other in self._runs.values():
                if other.submission.user == user and not other.progress.state.is_final:
                    named[_name_of(other)][other.id] = None
        first = next(iter(named.get(_name_of(run), ())), None)
        return None if first == run.id else first

    def review(self, run: JobRun, now: float) -> float | None:
        """Lets a job go on if it need wait no longer. Returns when time alone may next change that."""
        if (awaits := run.progress.awaits) is None or run.progress.ending:
            return None
        if awaits.begin_s is not None and awaits.begin_s <= now:
            awaits.begin_s = None
        awaits.singleton = awaits.singleton and self.namesake_before(run) is not None
        times = [each.holds_at for group in awaits.groups for each in group if each.holds_at is not None]
        if times:
            awaits.groups = [group for group in awaits.groups if not any(_holds(each, now) for each in group)]
        if not awaits.keeps_job_back:
            run.fire(Trigger.DEPENDENCIES_MET)
            if not (awaits.blocked or awaits.stranded):
                run.progress.awaits = None
        return min((at for at in (*times, awaits.begin_s) if at is not None and at > now), default=None)

    # Each of these returns the jobs that it has changed.

    def note_start(self, run: JobRun, attempt: Attempt, now: float) -> list[JobRun]:
        if (topics := self._waiting_on.get(run.id)) is None:
            return []
        news = _standing_in_memory(run, None, False, now)
        concerned = topics.pop("start", []) if news.started_at is not None else []
        if news.array is not None:
            news = news._replace(begun=news.array.tasks_with(singly([attempt.turn.task])))
        return _tell([*concerned, *topics.get(attempt.turn.task, ())], run.id, news, now)

    def note_ended_tasks(self, run: BatchRun, now: float) -> list[JobRun]:
        ended, run.just_ended, changed = run.just_ended, (), []
        for tasks, succeeded in ended if (topics := self._waiting_on.get(run.id, {})) else ():
            sets = (tasks, NO_TASKS) if succeeded else (NO_TASKS, tasks)
            news = Standing(JobState.RUNNING, now if run.waiting.have_all_begun else None, None, run.array, *sets)
            indexes = chain.from_iterable(run.array.indexes_of(tasks)) if len(tasks) < len(topics) else list(topics)
            concerned = [
                *topics.get("each_task", ()),
                *(topics.pop("start", ()) if news.started_at is not None else ()),
            ]
            for index in indexes:
                if isinstance(index, int) and run.array.find(index) in tasks:
                    concerned += topics.pop(index, ())
            changed += _tell(concerned, run.id, news, now)
        return changed

    def note_end(self, run: JobRun, now: float) -> list[JobRun]:
        progress = run.progress
        if progress.awaits and isinstance(run, BatchRun) and progress.fresh is not None:
            progress.fresh = run.waiting.unbegun()
        progress.awaits = None
        concerned = chain.from_iterable(self._waiting_on.pop(run.id, {}).values())
        return _tell(concerned, run.id, Standing(progress.state, ended_at=now), now) + self._next_namesake(run)

    def _next_namesake(self, ended: JobRun) -> list[JobRun]:
        """If it is a singleton, which may now go on."""
        if (named := self._named.get(ended.submission.user)) is None:
            return []
        del (namesakes := named[name := _name_of(ended)])[ended.id]
        if namesakes:
            first = self._runs[next(iter(namesakes))]
            return [first] if first.progress.awaits and first.progress.awaits.singleton else []
        del named[name]
        if not named:
            del self._named[ended.submission.user]
        return []


def record_awaits(submission: Submission, progress: Progress) -> None:
    """All that a new job waits for, before it has heard of any other."""
    spec = submission.spec
    if not (spec.after or spec.depends or spec.singleton or spec.begin_s is not None):
        return
    progress.awaits = awaits = Awaits(begin_s=spec.begin_s, singleton=spec.singleton)
    for group in dependencies_of(spec, submission.follows):
        if group[0].on == "each_task":
            awaits.counterparts[group[0].job] = TaskSet.between(0, submission.tasks)
            awaits.blocked, progress.fresh = TaskSet.between(0, submission.tasks), TaskSet()
        else:
            awaits.groups.append(list(map(Condition, group)))


def still_awaited(run: JobRun) -> list[Dependency]:
    """Those whose events have yet to happen."""
    if (awaits := run.progress.awaits) is None:
        return []
    whole = [each.dependency for group in awaits.groups for each in group if each.holds_at is None]
    return whole + [Dependency(job_id, "each_task") for job_id in awaits.counterparts]


def hear(run: JobRun, news: Mapping[str, Standing], now: float) -> None:
    """Call `Dependencies.review` afterwards."""
    if (awaits := run.progress.awaits) is None:
        return
    unmet = []
    for group in awaits.groups:
        concerned = [each for each in group if each.dependency.job in news and each.holds_at is None]
        for condition in concerned:
            _judge(run, group, condition, news[condition.dependency.job], now)
        if not (concerned and any(_holds(each, now) for each in group)):
            unmet.append(group)
    awaits.groups = unmet
    for job_id in [job_id for job_id in awaits.counterparts if job_id in news]:
        assert isinstance(run, BatchRun)
        _pair_tasks(run, awaits, job_id, news[job_id], now)


def _tell(runs: Iterable[JobRun], job_id: str, news: Standing, now: float) -> list[JobRun]:
    listening = [run for run in dict.fromkeys(runs) if run.progress.awaits and not run.progress.ending]
    for run in listening:
        hear(run, {job_id: news}, now)
    return listening


def _holds(condition: Condition, now: float) -> bool:
    return condition.holds_at is not None and condition.holds_at <= now


def _judge(run: JobRun, group: list[Condition], condition: Condition, its: Standing, now: float) -> None:
    dependency = condition.dependency
    position = None if dependency.task is None or its.array is None else its.array.find(dependency.task)
    succeeded = position in its.succeeded or its.state is JobState.SUCCEEDED
    has_ended = succeeded or position in its.unsuccessful or its.state.is_final
    at = now if its.ended_at is None else its.ended_at
    if dependency.on == "start" and (its.started_at is not None or position in its.begun):
        at = at if its.started_at is None else its.started_at
    elif not has_ended:
        return
    elif dependency.on == ("failure" if succeeded else "success"):
        group.remove(condition)
        if not group:
            _give_up(run, dependency, its.state)
        return
    # A clock that has gone back since then must not hold up a job that asked for no delay.
    condition.holds_at = at + dependency.delay_s if dependency.delay_s else now
    if run.submission.follows:
        run.progress.followed = its.state


def _give_up(run: JobRun, last: Dependency, state: JobState) -> None:
    if last.on == "failure":  # Nothing has gone wrong: the job is not needed.
        result, problem = JobState.CANCELLED, f"it was to run if {last.subject} failed, which succeeded"
    else:
        how = "did not succeed" if last.task is not None else "was cancelled" if state == "cancelled" else "failed"
        result, problem = JobState.FAILED, f"its dependency, {last.subject}, {how}"
    if run.submission.spec.keep_if_unsatisfiable and run.progress.awaits:
        run.progress.awaits.problem = problem
    else:
        run.decide(result, problem)


def _pair_tasks(run: BatchRun, awaits: Awaits, job_id: str, its: Standing, now: float) -> None:
    def counterparts_of(tasks: TaskSet) -> TaskSet:
        return run.array.tasks_with(its.array.indexes_of(tasks)) if its.array else TaskSet()

    undecided, freed, lost = awaits.counterparts[job_id], *map(counterparts_of, (its.succeeded, its.unsuccessful))
    if its.state is JobState.SUCCEEDED:
        freed = TaskSet.of(undecided.runs())
    elif its.state.is_final:
        lost = undecided - freed
    undecided.discard(freed | lost)
    if not undecided:
        del awaits.counterparts[job_id]
    freed, lost = freed & awaits.blocked, lost & awaits.blocked
    for others in awaits.counterparts.values():
        freed -= others
    awaits.blocked.discard(freed)
    run.waiting.add_fresh(freed)
    if lost and run.submission.spec.keep_if_unsatisfiable:
        awaits.blocked.discard(lost)
        awaits.stranded.add(lost)
        awaits.problem = (
            awaits.problem or f"the tasks that it has left depend on tasks of job {job_id} that did not succeed"
        )
    elif lost:
        run.cancel_tasks(lost, None, now)


def _standing_in_memory(run: JobRun, stored: Standing | None, by_task: bool, now: float) -> Standing:
    progress = run.progress
    if not isinstance(run, BatchRun) or run.submission.spec.gang:
        return standing_of(run.submission, progress)
    started_at = progress.started_at if run.array.count == 1 else now if run.waiting.have_all_begun else None
    standing = Standing(progress.state, started_at, progress.finished_at, run.array)
    if not by_task or run.array.count == 1:
        return standing
    running = run.array.tasks_with(singly(attempt.turn.task for attempt in run.running.values()))
    over = run.array.everything() - run.waiting.everything() - running
    succeeded = run.succeeded_tasks | (stored.succeeded if stored else NO_TASKS)
    begun = run.array.everything() - run.waiting.unbegun()
    return standing._replace(succeeded=succeeded, unsuccessful=over - succeeded, begun=begun)


def _name_of(run: JobRun) -> str:
    return job_name(run.submission.spec.name, run.submission.spec.command)
