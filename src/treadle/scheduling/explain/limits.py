"""Why a limit on a queue, a user or a job keeps an ask back, and who holds what it allows."""

from collections.abc import Callable, Iterator
from functools import partial

from treadle.model.queues import XML_NAMES
from treadle.model.reports import Why
from treadle.model.resources import GPUS, MEMORY, Resources, describe_amount, in_user_units
from treadle.scheduling.backlog.admission import at_job_limit
from treadle.scheduling.backlog.limits import Limit, cap_reached, counts_in, queue_at_maximum
from treadle.scheduling.explain.outlook import Outlook, models_for
from treadle.scheduling.explain.shortfall import largest_holders, scarcest, shortfall
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.maximums import passed_maximum
from treadle.scheduling.placement.quotas import passed_quota
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job, User


class LimitReasons:
    def __init__(self, outlook: Outlook, detailed: bool) -> None:
        self._scheduler = outlook.scheduler
        self._outlook = outlook
        self._detailed = detailed

    def not_admitted(self, job: Job) -> Why | None:
        full = None if job.admitted else at_job_limit(job)
        if full is None:
            return None
        owner, limit = full.path if isinstance(full, Queue) else f"user {full.name}", full.max_running_jobs
        setting = self._scheduler.tree.config.spelled("max_running_jobs")
        message = f"{owner} runs {full.admitted_jobs} of the {limit} jobs that {setting} allows"
        counted = self._running(lambda other: other.job.user is full or full in other.job.leaf.lineage)
        holders = largest_holders(counted, MEMORY)
        return Why("max_running_jobs", message, bool(limit), XML_NAMES["max_running_jobs"], holders=holders)

    def reached(self, ask: Ask, limit: Limit) -> Why:
        job, leaf = ask.job, ask.job.leaf
        wanted = ask.size_as_asked() if limit is Limit.CONTAINER_MAX else ask.size.times(ask.batch)
        queue = queue_at_maximum(ask, ask.batch) or leaf
        masters = f"the masters of {leaf.path}"
        cap = cap_reached(ask, ask.batch, limit)
        reason, key, owner, used, maximum = (
            _in_words(cap)
            if cap
            else {
                Limit.QUEUE_MAX: ("queue_max", "max", queue.path, queue.used, queue.maximum),
                Limit.CONTAINER_MAX: ("queue_max", "max_container", leaf.path, Resources(), leaf.max_container),
                Limit.MASTER_SHARE: ("master_share", "max_master_share", masters, leaf.masters_used, {}),
                Limit.JOB_MAX: ("job_max", "max_job_share", "this job", job.used, leaf.max_per_job),
                Limit.USER_MAX: ("user_max", "max", f"user {job.user.name}", job.user.used, job.user.maximum),
            }[limit]
        )
        maximum = maximum or self._scheduler.limits.master_budget(leaf)
        bound, allowed = Resources.of({name: wanted.get(name) for name in maximum}), Resources.of(maximum)
        first_may_start = limit in (Limit.MASTER_SHARE, Limit.JOB_MAX) or (cap and cap.user and ask.batch == 1)
        too_large = {} if first_may_start else shortfall(bound, allowed)
        name = scarcest([too_large or shortfall(bound, allowed.plus(used, -1))])
        assert name is not None
        most, has, more = (describe_amount(name, a) for a in (maximum[name], used.get(name), wanted.get(name)))
        asks_for = "with whole nodes it takes at least" if ask.shape.exclusive else "it asks for"
        why = Why(
            reason,
            f"{self._scheduler.tree.config.spelled(key)} allows {owner} {most}; {has} is used and {asks_for} {more}",
            not too_large,
            XML_NAMES[key],
            limit={name: in_user_units(name, amount) for name, amount in maximum.items()},
            used=used.to_size(),
            requested=wanted.to_size(),
            short_of=name,
        )
        is_counted: dict[Limit, Callable[[Ask], bool]] = {
            Limit.QUEUE_MAX: lambda other: queue in other.job.leaf.lineage,
            Limit.MASTER_SHARE: lambda other: other.is_master and other.job.leaf is leaf,
            Limit.JOB_MAX: lambda other: other.job is job,
            Limit.USER_MAX: lambda other: other.job.user is job.user,
        }
        if cap:
            is_counted[limit] = partial(counts_in, cap)
        if limit in is_counted:
            why.holders = largest_holders(self._running(is_counted[limit]), name)
        return why

    def over_quota(self, ask: Ask, nodes: list[Node]) -> Why:
        """Each model that the nodes have for it is limited. It names the quota that is nearest to letting it in."""
        wanted = ask.shape.size.times(ask.batch)
        passed = [quota for model in models_for(ask, nodes) if (quota := passed_quota(model, ask, ask.batch))]
        quota = max(passed, key=lambda quota: (quota.limit >= wanted.get(GPUS), quota.limit - quota.used()))
        owner, name = quota.owner, f"{GPUS}:{quota.models}"
        reason, who = ("queue_max", owner.path) if isinstance(owner, Queue) else ("user_max", f"user {owner.name}")
        most, has, more = (in_user_units(GPUS, amount) for amount in (quota.limit, quota.used(), wanted.get(GPUS)))
        setting = self._scheduler.tree.config.spelled("max")
        message = f"{setting} allows {who} {most} of {name}; {has} is used and it asks for {more}"
        if len(models_for(ask, self._outlook.suited(ask))) > 1:
            message += ", and no other model that suits it can be had now"
        counted = self._running(lambda other: other.job.user is owner or owner in other.job.leaf.lineage)
        return Why(
            reason,
            message,
            True,
            XML_NAMES["max"],
            limit={name: most},
            used={name: has},
            holders=largest_holders(filter(quota.counts, counted), GPUS),
            short_of=GPUS,
        )

    def over_maximum(self, ask: Ask, nodes: list[Node]) -> Why:
        """Each of the nodes, taken whole, would pass a maximum. It names the smallest."""
        node = min(nodes, key=lambda node: (node.capacity.get(GPUS), node.capacity.millicores, node.capacity.memory))
        maximum = passed_maximum(node, ask, when_idle=True) or passed_maximum(node, ask)
        assert maximum is not None
        owner, resource = maximum.owner, maximum.resource
        if isinstance(owner, Cap):
            reason, key, who = _in_words(owner)[:3]
        elif isinstance(owner, Job):
            reason, key, who = "job_max", "max_job_share", "this job"
        elif isinstance(owner, User):
            reason, key, who = "user_max", "max", f"user {owner.name}"
        else:
            reason, key, who = "queue_max", "max" if owner else "max_container", (owner or ask.job.leaf).path
        name, of_models = (f"{GPUS}:{maximum.models}", f" of {maximum.models}") if maximum.models else (resource, "")
        most, has, more = (describe_amount(resource, n) for n in (maximum.limit, maximum.used, maximum.amount_on(node)))
        setting = self._scheduler.tree.config.spelled(key)
        counted = self._running(
            lambda other: other.job is owner if owner is None or isinstance(owner, Job) else counts_in(owner, other)
        )
        return Why(
            reason,
            f"{setting} allows {who} {most}{of_models}; {has} is used, and all of {node.name} would be {more}"
            + ", beside the gang's other nodes" * (ask.batch > 1),
            self._outlook.fits_when_empty(ask),
            XML_NAMES[key],
            limit={name: in_user_units(resource, maximum.limit)},
            used={name: in_user_units(resource, maximum.used)},
            holders=largest_holders(filter(maximum.counts, counted), resource),
            short_of=resource,
        )

    def _running(self, is_counted: Callable[[Ask], bool]) -> Iterator[Container]:
        for job in self._scheduler.jobs.values() if self._detailed else ():
            yield from (container for container in job.containers.values() if is_counted(container.ask))


def _in_words(cap: Cap) -> tuple[str, str, str, Resources, dict[str, int]]:
    """The reason, the setting, whom it binds, what they use, and the most that they may."""
    where = cap.path + f" in the partition {cap.partition}" * bool(cap.partition)
    if cap.user is None:
        return "queue_max", "max", where + " outside the partitions" * (not cap.partition), cap.used, cap.maximum
    if cap.of_masters:
        return "master_share", "max_master_share", f"the masters of user {cap.user} in {where}", cap.used, cap.maximum
    return "user_max", "max_per_user", f"user {cap.user} in {where}", cap.used, cap.maximum
