"""Starting steps. Once there, one is signalled and cancelled as a job is."""

from typing import Final

from msgspec.structs import asdict

from treadle.cluster import validation
from treadle.cluster.intake import check_can_carry
from treadle.cluster.job_view import JobView
from treadle.cluster.state import State
from treadle.cluster.steps.layout import ranks_and_size
from treadle.model.errors import Forbidden, InputError, Refused
from treadle.model.job_spec import MAX_GANG, OPTIONS, STEP_FIELDS, JobSpec, Step
from treadle.model.jobs import Attempt, Progress, StepOrigin, Submission
from treadle.model.principal import Principal
from treadle.model.task_variables import check_variables

MAX_LIVE_STEPS: Final = 5000
"""Of one allocation."""
_DEFAULTS: Final = asdict(JobSpec([]))


class StepCommands:
    def __init__(self, state: State) -> None:
        self._jobs = state.jobs
        self._steps = state.steps

    def submit(self, step_id: str, spec: JobSpec, who: Principal, now: float) -> JobView:
        assert spec.step
        _check(spec)
        head = self._head(spec.step, who)
        if len(self._steps.of_head.get(head.container, ())) >= MAX_LIVE_STEPS:
            raise Refused(f"job {head.job} has {MAX_LIVE_STEPS:,} steps that run or wait; let some end first")
        check_can_carry(self._jobs.payloads_of(who.user), spec, who.user)
        ranks, size = ranks_and_size(spec, spec.step, head.room)
        if spec.attach == "terminal" and ranks > 1:
            raise Refused("only a step of one rank can have a terminal")
        if (spec.step.input_rank or 0) >= ranks:
            raise Refused(f"the step has no rank {spec.step.input_rank} to give its input to")
        origin = StepOrigin(
            head.job, head.turn.task, head.container, head.steps, tuple(part.node for part in head.room)
        )
        head.steps += 1
        self._jobs.effects.updated.append(head)
        submission = Submission(step_id, who.user, now, spec, size, ranks, groups=who.groups, origin=origin)
        run = self._steps.add(submission, Progress(self._jobs.by_id[head.job].progress.queue))
        self._jobs.effects.new_steps.append(run)
        return run

    def set_port(self, step_id: str, port: int) -> None:
        """One that the node of its first rank has found free."""
        run = self._jobs.effects.steps[step_id] = self._steps.by_id[step_id]
        run.progress.port = port

    def _head(self, step: Step, who: Principal) -> Attempt:
        if (run := self._jobs.by_id.get(step.job)) is None:
            raise Refused(f"job {step.job} does not run, so no step can start in it")
        if run.submission.user != who.user:
            raise Forbidden(f"job {run.id} is {run.submission.user}'s, and only they can start a step in it")
        if not run.submission.spec.is_allocation:
            raise Refused(f"job {run.id} is no allocation; to start steps in a job, submit it with --nodes or --ranks")
        heads = [head for head in run.running.values() if step.task in (None, head.turn.task)]
        if len(heads) > 1:
            raise Refused(f"job {run.id} runs {len(heads)} tasks; say which of them the step is for")
        if not heads or heads[0].stopping:
            what = (
                f"job {run.id}"
                if step.task is None or run.submission.tasks == 1
                else f"task {step.task} of job {run.id}"
            )
            raise Refused(f"{what} {'is being stopped' if heads else 'does not run'}, so no step can start in it")
        if step.attempt not in (None, heads[0].turn.number):
            raise Refused(f"attempt {step.attempt} of job {run.id} has ended, so no step can start in it")
        return heads[0]


def _check(spec: JobSpec) -> None:
    for field, value in asdict(spec).items():
        if field not in STEP_FIELDS and value != _DEFAULTS[field]:
            name = next((option.flags.split()[0] for its, option in OPTIONS.values() if its == field), field)
            raise InputError(f"a step takes no {name}: that is for its allocation")
    if spec.gpus % 1:
        raise InputError("a step's ranks take whole cards; without a number, they share all of their node's")
    if (spec.count or 1) > MAX_GANG:
        raise InputError(f"a step may have at most {MAX_GANG:,} ranks")
    validation.check_command(spec)
    check_variables(spec)
