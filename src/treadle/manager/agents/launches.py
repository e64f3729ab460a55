"""What an agent is told about a task: its command, and the environment that says who it is."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle.cluster.job_view import JobView
from treadle.cluster.views.cluster import ClusterView
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.gang_ranks import Rank
from treadle.manager.agents.task_options import task_options
from treadle.model.images import parse_mount, pinned
from treadle.model.job_spec import JobSpec, job_name, own_id
from treadle.model.jobs import Attempt
from treadle.model.placeholders import fill, fill_variables
from treadle.model.resources import MEMORY, VCORES, Size
from treadle.model.sweeps import command_for, filled, values_at, variable_for
from treadle.model.task_variables import inherited, size_variables, sized_pools, with_their_list
from treadle.protocol.agent import Launch, LaunchImage, LiveApplications


class Identity(NamedTuple):
    """Who a container is told that it is."""

    env: dict[str, str]
    values: dict[str, str]
    """For its placeholders."""


def launches(
    run: JobView, attempts: list[Attempt], settings: ManagerSettings, ranks: Sequence[Rank] = (Rank(),)
) -> list[Launch]:
    """For one attempt, or a gang by rank."""
    common = inherited(run.submission.spec)
    return [
        launch(run, attempt, run.size_of(attempt), common, identity_of(run, attempt), settings, rank)
        for attempt, rank in zip(attempts, ranks, strict=True)
    ]


def identity_of(run: JobView, attempt: Attempt) -> Identity:
    submission, spec, turn = run.submission, run.submission.spec, attempt.turn
    swept = values_at(spec.grid, turn.task)
    values = {"job": run.id, "task": str(turn.task), "attempt": str(turn.number), "node": attempt.node}
    env = {
        "TREADLE_JOB_ID": run.id,
        "TREADLE_TASK_INDEX": values["task"],
        "TREADLE_TASK_COUNT": str(spec.whole_count or submission.tasks),
        "TREADLE_ATTEMPT": values["attempt"],
        "TREADLE_NODE": attempt.node,
        **{variable_for(name): value for name, value in swept.items()},
    }
    if submission.follows:
        env |= {"TREADLE_ENDED_JOB": spec.after[0], "TREADLE_ENDED_STATE": str(run.progress.followed)}
    values |= {"id": own_id(run.id, spec, turn.task), "queue": run.progress.queue, "user": submission.user}
    values["name"] = job_name(spec.name, spec.command)
    if turn.number > 1:
        values["restarts"] = str(turn.number - 1)
    return Identity(env, values | swept)


def launch(
    run: JobView,
    attempt: Attempt,
    size: Size,
    common: Mapping[str, str],
    identity: Identity,
    settings: ManagerSettings,
    rank: Rank,
) -> Launch:
    """`common` is what the job's tasks inherit."""
    submission, spec, turn = run.submission, run.submission.spec, attempt.turn
    # A master says how many threads its containers have.
    pools = {} if submission.application else size_variables(size[VCORES], common)
    templates = spec.env_templates
    filled_in = with_their_list(fill_variables(templates, identity.values), common) if templates else {}
    swept = values_at(spec.grid, turn.task)
    given = {name: filled(common[name], swept) for name in spec.explicit_env if name in common} if swept else {}
    made = Launch(
        container=attempt.container,
        job=run.id,
        task=turn.task,
        attempt=turn.number,
        user=submission.user,
        command=command_for(spec.command, swept) if swept else spec.command,
        cwd=spec.cwd,
        env={**common, **given, **pools, **filled_in, **identity.env, **rank.env},
        explicit_env=(*spec.explicit_env, *filled_in),
        binary_env=spec.binary_env,
        shell=spec.shell,
        input=spec.input,
        attach=spec.attach,
        reader=spec.reader,
        size=limited(run, size),
        memory_is_limit=spec.memory_mib is not None,
        assignment=attempt.assignment,
        gpu_numbers=spec.gpu_numbers,
        gang_gpus=rank.gang_gpus,
        lists_gang_gpus=rank.lists_gang_gpus,
        bitstream=spec.bitstream,
        time_limit_s=run.progress.time_limit_s,
        # A job of "root" was allowed when it was submitted; another name for the uid 0 was not.
        may_be_root=settings.allow_root or submission.user == "root",
        **task_options(run, settings.cancel_grace_s, lambda pattern: fill(pattern, identity.values)),
    )
    return made if spec.image is None else in_image(made, spec, run.progress.digests, spec.image, spec.mounts)


def in_image(launch: Launch, spec: JobSpec, digests: Mapping[str, str], image: str, mounts: Sequence[str]) -> Launch:
    env = launch.env
    brought = {name for name, value in inherited(spec).items() if env.get(name) == value} - {*launch.explicit_env}
    yielding = sorted(brought.union(sized_pools(env)))
    return replace(launch, image=LaunchImage(pinned(image, digests), [*map(parse_mount, mounts)], yielding))


def limited(run: JobView, size: Size) -> Size:
    """Memory that the job names is its limit, on a whole node too."""
    spec = run.submission.spec
    return {**size, MEMORY: spec.memory_mib} if spec.exclusive and spec.memory_mib else size


def live_applications(cluster: ClusterView) -> LiveApplications:
    """One whose end is not on disk yet may come back after a crash, so it counts until it has left memory."""
    return LiveApplications([run.id for run in cluster.jobs.values() if run.submission.application])
