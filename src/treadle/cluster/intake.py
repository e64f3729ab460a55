"""From a job's spec to the records that it would start with. Real submissions and dry runs both come through here."""

from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from treadle.cluster import validation
from treadle.cluster.jobs.asks import shape_of
from treadle.cluster.jobs.payloads import Payloads
from treadle.cluster.model_limits import check_models
from treadle.cluster.queue_terms import allowed_priority, check_labels, check_takes_another
from treadle.cluster.state import State
from treadle.model.errors import Refused
from treadle.model.job_spec import JobSpec, array_of
from treadle.model.jobs import Progress, Submission
from treadle.model.principal import Principal
from treadle.model.queues import NO_PARTITION, PARTITION_LABEL, QueueSpec
from treadle.model.requirements import Requirements, requirements_of
from treadle.model.resources import MEMORY, Resources, Size
from treadle.model.task_variables import check_variables
from treadle.scheduling.queues.routing import route
from treadle.scheduling.work import Shape, counted_size

MAX_CARRIED_BYTES: Final = 1 << 30


def records_for(state: State, job_id: str, spec: JobSpec, who: Principal, now: float) -> tuple[Submission, Progress]:
    """Nothing changes. A job that could never run is refused."""
    validation.check_spec(spec)
    check_variables(spec)
    if (count := state.scheduler.jobs_of(who.user)) >= state.rules.max_jobs_per_user:
        raise Refused(f"{who.user} has {count:,} jobs, which is max_jobs_per_user; an array or a sweep counts as one")
    payloads = state.jobs.payloads.get(who.user) or Payloads()
    check_can_carry(payloads, spec := payloads.shared(spec), who.user)
    tree = state.scheduler.tree
    path = route(tree, who, spec.queue)
    size = _size_in(state, path, spec, who)
    array = array_of(spec)
    submission = Submission(job_id, who.user, now, spec, size, array.count, groups=who.groups)
    check_fits(state, submission, path)
    settings = _settings_of(state, path)
    check_takes_another(tree, path, settings, who.user, None)
    time_limit_s = validation.time_limit_in(path, settings, spec.time_limit_s)
    priority = allowed_priority(tree.config, path, settings, who.user, who, spec.priority)
    return submission, Progress(path, priority, time_limit_s, spec.throttle or array.throttle, spec.hold)


def check_can_carry(payloads: Payloads, spec: JobSpec, user: str) -> None:
    if payloads.bytes_with(spec) > MAX_CARRIED_BYTES:
        raise Refused(
            f"{user}'s jobs would hold over {MAX_CARRIED_BYTES >> 20} MiB of input, lists and environments; "
            "pass the names of files, or let some jobs end first"
        )


def resized(state: State, submission: Submission, path: str, sizes: Mapping[str, float]) -> Submission:
    """With other values for some fields of its size, which are checked as a new job's are. Nothing changes."""
    spec = replace(submission.spec, **sizes)
    validation.check_spec(spec)
    check_variables(spec)
    size = _size_in(state, path, spec, Principal(submission.user, submission.groups))
    check_fits(state, submission := replace(submission, spec=spec, size=size), path)
    return submission


def _size_in(state: State, path: str, spec: JobSpec, who: Principal) -> Size:
    size = validation.size_of(spec, state.nodes)
    if spec.memory_mib is None:
        size[MEMORY] = max(1, _memory_that_fits(state, path, spec, who, size))
    return size


def _settings_of(state: State, path: str) -> QueueSpec:
    """A queue that exists has them at hand, which saves working them out."""
    queue = state.scheduler.tree.by_path.get(path)
    return state.scheduler.tree.config.settings(path) if queue is None or queue.draining else queue.settings


def _cluster_for(state: State, spec: JobSpec, size: Size) -> Resources:
    """What percentages are taken of when a job is checked."""
    nodes, cluster = state.nodes.at_best()
    return cluster if nodes and not spec.wait_for_nodes else validation.boundless(Resources.from_size(size))


def _room_for(state: State, path: str, spec: JobSpec, size: Size) -> tuple[str, Resources]:
    """The job's partition, and what the queues' percentages are taken of there."""
    if not state.scheduler.tree.config.options.by_partition:
        return NO_PARTITION, _cluster_for(state, spec, size)
    settings = _settings_of(state, path)
    partition = (spec.labels | settings.labels).get(PARTITION_LABEL, settings.default_partition or NO_PARTITION)
    whole = None if spec.wait_for_nodes else state.nodes.partition_at_best(partition)
    return partition, whole or validation.boundless(Resources.from_size(size))


def _memory_that_fits(state: State, path: str, spec: JobSpec, who: Principal, size: Size) -> int | float:
    """That of `size`, or the most that the limits leave one task."""
    config, cluster = state.scheduler.tree.config, _cluster_for(state, spec, size)
    partition, whole = _room_for(state, path, spec, size)
    limits = [maximum for _, maximum in validation.maximums(config, path, who, partition, whole, cluster, False)]
    if bound := _settings_of(state, path).max_container:
        limits.append(bound.resolve(cluster))
    return min([size[MEMORY], *(limit[MEMORY] for limit in limits if MEMORY in limit)])


def check_request(state: State, path: str, needs: Requirements) -> None:
    """The labels of a job's tasks, or of the containers that a master asks for."""
    if needs.labels or needs.constraint:
        check_labels(state.scheduler.tree.config, path, _settings_of(state, path), needs.labels, needs.constraint)


def check_fits(state: State, submission: Submission, path: str) -> None:
    spec, config = submission.spec, state.scheduler.tree.config
    needs = requirements_of(spec, submission.size)
    check_request(state, path, needs)
    if not state.rules.refuse_oversized:
        if _settings_of(state, path).max_container:
            size = Resources.from_size(submission.size)
            validation.check_container(config, path, size, validation.boundless(size))
        return
    asked, batch = shape_of(needs), submission.tasks if spec.gang else spec.parts
    shape = Shape(counted_size(asked, config.options.memory_only), asked.labels, asked.wants, asked.exclusive)
    owner = Principal(submission.user, submission.groups)
    knows_nodes = state.nodes.by_name and not spec.wait_for_nodes
    if knows_nodes:
        validation.check_nodes_are_known(spec.on_nodes, state.nodes)
        validation.check_nodes_could_hold(shape, batch, owner.user, state.nodes, spec.on_nodes, apart=bool(spec.nodes))
        validation.check_engine(spec.image, owner.user, state.nodes)
        validation.check_same(spec.same, state.nodes)
    cluster = _cluster_for(state, spec, submission.size)
    partition, whole = _room_for(state, path, spec, submission.size)
    kinds = state.nodes.kinds_among(owner.user, spec.on_nodes) if knows_nodes and shape.exclusive else {}
    for setting, maximum in validation.maximums(config, path, owner, partition, whole, cluster, batch > 1):
        validation.check_within(shape.size, batch, maximum, setting)
        if kinds:
            least = validation.least_of_whole_nodes(shape, batch, kinds)
            validation.check_within(least, 1, maximum, setting, "with whole nodes it")
    one = validation.least_of_whole_nodes(shape, 1, kinds) if kinds else asked.size
    validation.check_container(config, path, one, cluster)
    if spec.gpus:
        check_models(config, path, owner, shape, batch, state.nodes.at_best(owner.user)[0] if knows_nodes else [])
