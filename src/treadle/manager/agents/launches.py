"""What an agent is told about a task: its command, and the environment that says who it is."""

from collections.abc import Sequence
from functools import partial

from treadle.cluster.job_view import JobView
from treadle.cluster.views.cluster import ClusterView
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.gang_ranks import Rank
from treadle.manager.agents.task_options import task_options
from treadle.model.jobs import Attempt, Turn
from treadle.model.resources import MEMORY, VCORES, Size
from treadle.model.sweeps import command_for, filled, values_at, variable_for
from treadle.model.task_variables import inherited, size_variables
from treadle.protocol.agent import Launch, LiveApplications


def launches(
    run: JobView, attempts: list[Attempt], settings: ManagerSettings, ranks: Sequence[Rank] = (Rank(),)
) -> list[Launch]:
    """For one attempt, or a gang by rank."""
    submission, spec = run.submission, run.submission.spec
    common = inherited(spec)
    if submission.follows:
        common |= {"TREADLE_ENDED_JOB": spec.after[0], "TREADLE_ENDED_STATE": str(run.progress.followed)}
    return [
        Launch(
            container=attempt.container,
            job=run.id,
            task=attempt.turn.task,
            attempt=attempt.turn.number,
            user=submission.user,
            command=command_for(spec.command, values_at(spec.grid, attempt.turn.task)) if spec.grid else spec.command,
            cwd=spec.cwd,
            env={
                **common,
                # A master says how many threads its containers have.
                **({} if submission.application else size_variables(run.size_of(attempt)[VCORES], common)),
                "TREADLE_JOB_ID": run.id,
                "TREADLE_TASK_INDEX": str(attempt.turn.task),
                "TREADLE_TASK_COUNT": str(spec.whole_count or submission.tasks),
                "TREADLE_ATTEMPT": str(attempt.turn.number),
                "TREADLE_NODE": attempt.node,
                **{variable_for(name): value for name, value in values_at(spec.grid, attempt.turn.task).items()},
                **rank.env,
            },
            explicit_env=spec.explicit_env,
            binary_env=spec.binary_env,
            shell=spec.shell,
            input=spec.input,
            attach=spec.attach,
            reader=spec.reader,
            size=_size(run, attempt),
            memory_is_limit=spec.memory_mib is not None,
            assignment=attempt.assignment,
            gpu_numbers=spec.gpu_numbers,
            gang_gpus=rank.gang_gpus,
            lists_gang_gpus=rank.lists_gang_gpus,
            bitstream=spec.bitstream,
            time_limit_s=run.progress.time_limit_s,
            # A job of "root" was allowed when it was submitted; another name for the uid 0 was not.
            may_be_root=settings.allow_root or submission.user == "root",
            **task_options(run, settings.cancel_grace_s, partial(_path, run, attempt.turn)),
        )
        for attempt, rank in zip(attempts, ranks, strict=True)
    ]


def _size(run: JobView, attempt: Attempt) -> Size:
    """Memory that the job names is its limit, on a whole node too."""
    size, memory_mib = run.size_of(attempt), run.submission.spec.memory_mib
    return {**size, MEMORY: memory_mib} if attempt.whole_node and memory_mib else size


def _path(run: JobView, turn: Turn, pattern: str) -> str:
    spec = run.submission.spec
    own = {"job": run.id, "task": str(turn.task), "attempt": str(turn.number)}
    return filled(pattern, own | values_at(spec.grid, turn.task))


def live_applications(cluster: ClusterView) -> LiveApplications:
    """One whose end is not on disk yet may come back after a crash, so it counts until it has left memory."""
    return LiveApplications([run.id for run in cluster.jobs.values() if run.submission.application])
