"""What a queue file says, in either of its forms, and the settings that follow for each queue."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Final, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.principal import Acl, Principal
from treadle.model.resources import MEMORY, VCORES, Resources, scale_of
from treadle.model.units import MAX_DURATION_S

_MOST_UNDECLARED_KNOWN: Final = 4096
ROOT: Final = "root"
DEFAULT_QUEUE: Final = "root.default"
EVERY_RESOURCE: Final = "*"
EVERY_LABEL: Final = "*"
GROUP_MARK: Final = "@"
PARTITION_LABEL: Final = "partition"
NO_PARTITION: Final = ""
"""The nodes that are in none."""
MAX_QUEUE_DEPTH: Final = 32
MAX_QUEUE_NAME_LENGTH: Final = 255

XML_NAMES: Final = {
    "max": "maxResources",
    "max_container": "maxContainerAllocation",
    "max_running_jobs": "maxRunningApps",
    "max_master_share": "maxAMShare",
    "max_job_share": "maxJobShare",
    "submit_acl": "aclSubmitApps",
    "min_share_timeout": "minSharePreemptionTimeout",
    "fair_share_timeout": "fairSharePreemptionTimeout",
    "max_grace": "maxGrace",
    "max_gpu_idle": "maxGpuIdle",
    "max_priority": "maxPriority",
    "preempt_by_priority": "preemptByPriority",
    "reclaimable": "reclaimable",
    "protected_for": "protectedFor",
    "labels": "labels",
    "allowed_labels": "allowedLabels",
    "admin_acl": "aclAdministerApps",
    "max_per_user": "maxPerUser",
    "max_jobs": "maxApps",
    "max_jobs_per_user": "maxAppsPerUser",
    "allowed_partitions": "allowedPartitions",
}
"""Of the settings that messages name, by their keys in TOML."""
CAPACITY_NAMES: Final = {
    "max": "maximum-capacity",
    "max_container": "maximum-allocation",
    "max_running_jobs": "max-parallel-apps",
    "max_master_share": "maximum-am-resource-percent",
    "submit_acl": "acl_submit_applications",
    "admin_acl": "acl_administer_queue",
    "max_per_user": "user-limit-factor",
    "max_jobs": "maximum-applications",
    "max_jobs_per_user": "maximum-applications",
    "allowed_partitions": "accessible-node-labels",
}
"""The keys of a `capacity-scheduler.xml` that they come from."""

Policy = Literal["fair", "drf", "fifo"]
ShareAmong = Literal["jobs", "users"]
Form = Literal["toml", "fair", "capacity"]
RuleName = Literal[
    "specified",
    "user",
    "primaryGroup",
    "secondaryGroupExistingQueue",
    "nestedUserQueue",
    "mapping",
    "default",
    "reject",
]
T = TypeVar("T")
Number = TypeVar("Number", int, float)


class Bound(Struct, frozen=True, omit_defaults=True):
    """A minimum or maximum. It says nothing about a resource that it does not name."""

    amounts: dict[str, int] = {}
    """In the units of `Resources`."""
    percents: dict[str, float] = {}
    """Of the cluster. `EVERY_RESOURCE` stands for all that are not named."""
    gpu_models: dict[str, int] = {}
    """For a maximum: thousandths of a card, by what `--gpu-model` would be given. `resolve` leaves these out."""

    def resolve(self, cluster: Resources) -> dict[str, int]:
        """Amounts by resource. Percentages round down to whole MiB, CPUs and devices, as in YARN.

        Only `highest` names a resource both ways, and then the larger holds.
        """
        percents = dict(self.percents)
        if (every := percents.pop(EVERY_RESOURCE, None)) is not None:
            percents = dict.fromkeys([MEMORY, VCORES, *cluster.named], every) | percents
        parts = {
            name: math.floor(Decimal(str(percent)) * cluster.get(name) / 100 / scale_of(name)) * scale_of(name)
            for name, percent in percents.items()
        }
        return parts | {
            name: max(amount, parts[name]) if name in self.percents else amount for name, amount in self.amounts.items()
        }

    def percent_of(self, name: str) -> float | None:
        return self.percents.get(name, None if name in self.amounts else self.percents.get(EVERY_RESOURCE))

    @staticmethod
    def highest(bounds: Sequence[Bound]) -> Bound:
        """For each resource and GPU model, the highest of the bounds that limit it. So two limits never make none."""
        names = dict.fromkeys(name for bound in bounds for name in (*bound.percents, *bound.amounts))
        percents = ({name: part for name in names if (part := b.percent_of(name)) is not None} for b in bounds)
        return Bound(
            _highest_of_each(bound.amounts for bound in bounds),
            _highest_of_each(percents),
            _highest_of_each(bound.gpu_models for bound in bounds),
        )


class QueueSpec(Struct, frozen=True, omit_defaults=True):
    """One queue. `None` is "not said": `QueueConfig.settings` fills in what is inherited or has a default."""

    is_parent: bool = False
    weight: float = 1.0
    policy: Policy | None = None
    minimum: Bound | None = None
    maximum: Bound | None = None
    max_child: Bound | None = None
    """The maximum of each child that is made on demand."""
    max_container: Bound | None = None
    max_running_jobs: int | None = None
    max_master_share: float | None = None
    """From 0 to 1; -1 turns the check off."""
    submit_acl: Acl | None = None
    admin_acl: Acl | None = None
    min_share_timeout_s: float | None = None
    fair_share_timeout_s: float | None = None
    fair_share_threshold: float | None = None
    preemptable: bool = True
    usage_half_life_s: float | None = None
    """Orders this queue's children, or a leaf's users, by past usage too. 0 turns an inherited value off."""
    max_job_share: float | None = None
    """The part of the queue's maximum that one job may hold, from 0 to 1."""
    default_run_time_s: float | None = None
    max_run_time_s: float | None = None
    max_grace_s: float | None = None
    """The longest that a task may take from SIGTERM to SIGKILL."""
    max_gpu_idle_s: float | None = None
    """A task whose GPUs are all idle for so long is stopped. 0 turns an inherited value off."""
    share_among: ShareAmong | None = None
    max_priority: int | None = None
    """The highest that a plain user's job gets, where priority reaches past other people."""
    preempt_by_priority: bool | None = None
    reclaimable: bool = False
    """Its tasks come last, count in nobody's share, and give way to any other work."""
    protected_for_s: float | None = None
    """A task is not preempted until it has run so long."""
    labels: dict[str, str] = {}
    """Added to its jobs."""
    allowed_labels: tuple[str, ...] | None = None
    """What its jobs may ask for beside `labels`: `KEY=VALUE`, `KEY` for any value, or `EVERY_LABEL`."""
    max_per_user: Bound | None = None
    """For each user, within one leaf."""
    max_jobs: int | None = None
    """Waiting or running. One more is refused."""
    max_jobs_per_user: int | None = None
    """The same, for each user within one leaf."""
    stopped: bool = False
    """It takes no new job."""
    default_partition: str | None = None
    """For the tasks that name none. `NO_PARTITION` turns an inherited one off."""
    allowed_partitions: tuple[str, ...] | None = None
    in_partition: dict[str, QueueSpec] = {}
    """Its weight and limits in each partition. `EVERY_LABEL` stands for those that are not named."""
    child_settings: QueueSpec | None = None
    """Those of each child that is made on demand."""

    def allows_partition(self, name: str | None) -> bool:
        """A `name` of `None` stands for every one."""
        return self.allowed_partitions is None or not {EVERY_LABEL, name}.isdisjoint(self.allowed_partitions)

    def within(self, partition: str) -> QueueSpec:
        """What has its weight, minimum and maximums there."""
        if partition == NO_PARTITION:
            return self
        return self.in_partition.get(partition) or self.in_partition.get(EVERY_LABEL) or QueueSpec()

    def allows_label(self, key: str, value: str | None) -> bool:
        """A `value` of `None` stands for every value."""
        return self.allowed_labels is None or any(
            entry == EVERY_LABEL or entry.partition("=") in ((key, "", ""), (key, "=", value))
            for entry in self.allowed_labels
        )

    def limits(self, cluster: Resources) -> tuple[Resources, dict[str, int]]:
        """The minimum and the maximum on a cluster. Where they cross, the minimum wins, as in YARN."""
        minimum = self.minimum.resolve(cluster) if self.minimum else {}
        maximum = self.maximum.resolve(cluster) if self.maximum else {}
        return Resources.of(minimum), {name: max(amount, minimum.get(name, 0)) for name, amount in maximum.items()}


class UserSpec(Struct, frozen=True, omit_defaults=True):
    """Limits on one user, over all queues."""

    max_running_jobs: int | None = None
    maximum: Bound | None = None


class Defaults(Struct, frozen=True, omit_defaults=True):
    """For queues that do not say. The first four bind every queue, `root` too; the rest are `root`'s, and inherited."""

    policy: Policy = "fair"
    """YARN's, and what stored queues that name none have. The reader of TOML gives `drf`."""
    maximum: Bound | None = None
    max_running_jobs: int | None = None
    max_master_share: float = 0.5
    min_share_timeout_s: float | None = None
    fair_share_timeout_s: float | None = None
    fair_share_threshold: float = 0.5
    share_among: ShareAmong | None = None
    max_priority: int | None = None
    preempt_by_priority: bool | None = None
    protected_for_s: float | None = None
    labels: dict[str, str] = {}
    allowed_labels: tuple[str, ...] | None = None
    reclaimable: bool = False
    """For each leaf that does not say. It is not `root`'s, as no queue could then be free of it."""


class Options(Struct, frozen=True, omit_defaults=True):
    """What holds for the whole tree."""

    default_queue: bool = True
    """`root.default` exists without being declared."""
    short_names: bool = False
    """A queue may be named by its last part."""
    memory_only: bool = False
    """Vcores limit nothing, on nodes or in queues."""
    by_partition: bool = False
    """Each partition is shared by itself, and a queue's plain weight and limits are for the nodes outside all."""
    paired_minimums: bool = False
    """As in YARN, the policy heeds only one of a minimum's memory and vcores."""


class PlacementRule(Struct, frozen=True, omit_defaults=True):
    name: RuleName
    create: bool = True
    queue: str | None = None
    """For `default`: a full path. For `mapping`: a name, whose parts may be variables such as `%user`."""
    nested: PlacementRule | None = None
    """For `nestedUserQueue`: the rule that gives the parent."""
    only_admins_create: bool = False
    """For `specified`, where nobody has said `create`. Each name that a user made up would earn another share."""
    only_for: Acl | None = None
    """Everyone else goes on to the next rule."""
    create_under: tuple[str, ...] = ()
    """The parents in which it makes queues even if it may not `create`."""
    or_reject: bool = False
    """A job whose queue is not there is refused, and not passed on."""


class UserLimit(Struct, frozen=True):
    """A leaf's, as a `capacity-scheduler.xml` wrote it. YARN's reports repeat it; it limits nothing."""

    percent: float = 100.0
    factor: float = 1.0
    """-1 is no limit."""


class QueueConfig(Struct, frozen=True, dict=True):
    queues: dict[str, QueueSpec]
    """By full path, parents first. `root` is always there."""
    defaults: Defaults = Defaults()
    users: dict[str, UserSpec] = {}
    """By a user's name, or by `GROUP_MARK` and a group's, for each of its members."""
    default_user: UserSpec = UserSpec()
    rules: tuple[PlacementRule, ...] = (PlacementRule("specified"), PlacementRule("user"))
    own_queues_only: bool = False
    """Only an administrator may name another queue. Else a user would get a share for each made-up name."""
    form: Form = "toml"
    """Of the file that it was read from. It decides only the words of messages, and the shape of YARN's reports."""
    options: Options = Options()
    user_limits: dict[str, UserLimit] = {}
    """By a leaf's path, or by that of the parent which makes it on demand."""

    @staticmethod
    def per_user() -> QueueConfig:
        """What holds with no file: an equal queue for each user, under DRF."""
        return QueueConfig(
            {ROOT: QueueSpec(is_parent=True), DEFAULT_QUEUE: QueueSpec()}, Defaults(policy="drf"), own_queues_only=True
        )

    def settings(self, path: str) -> QueueSpec:
        """What holds for a queue, declared or made on demand. What is still `None` is unlimited, or off."""
        if path not in (known := self._known_settings):
            if len(known) > len(self.queues) + _MOST_UNDECLARED_KNOWN:
                known.clear()
            known[path] = self._inherited_settings(path)
        return known[path]

    @cached_property
    def _known_settings(self) -> dict[str, QueueSpec]:
        """Each submission asks for those of every queue above it."""
        return {}

    def _inherited_settings(self, path: str) -> QueueSpec:
        defaults = self.defaults
        if path == ROOT:
            above = QueueSpec(
                min_share_timeout_s=defaults.min_share_timeout_s,
                fair_share_timeout_s=defaults.fair_share_timeout_s,
                fair_share_threshold=defaults.fair_share_threshold,
                share_among=defaults.share_among,
                max_priority=defaults.max_priority,
                preempt_by_priority=defaults.preempt_by_priority,
                protected_for_s=defaults.protected_for_s,
                labels=defaults.labels,
                allowed_labels=defaults.allowed_labels,
            )
        else:
            above = self.settings(parent_path(path))
        if (own := self.queues.get(path)) is None:
            own = above.child_settings or QueueSpec()
            is_reclaimable = own.reclaimable or defaults.reclaimable
            own = replace(own, maximum=own.maximum or above.max_child, reclaimable=is_reclaimable)
        return QueueSpec(
            is_parent=own.is_parent,
            weight=own.weight,
            policy=own.policy or defaults.policy,
            minimum=own.minimum,
            maximum=_either(own.maximum, defaults.maximum),
            max_child=own.max_child,
            max_container=_either(own.max_container, above.max_container),
            max_running_jobs=_either(own.max_running_jobs, defaults.max_running_jobs),
            max_master_share=_either(own.max_master_share, defaults.max_master_share),
            submit_acl=_either(own.submit_acl, Acl(everyone=path == ROOT)),
            admin_acl=_either(own.admin_acl, Acl()),
            min_share_timeout_s=_either(own.min_share_timeout_s, above.min_share_timeout_s),
            fair_share_timeout_s=_either(own.fair_share_timeout_s, above.fair_share_timeout_s),
            fair_share_threshold=_either(own.fair_share_threshold, above.fair_share_threshold),
            preemptable=own.preemptable and above.preemptable,
            usage_half_life_s=_either(own.usage_half_life_s, above.usage_half_life_s),
            max_job_share=_either(own.max_job_share, above.max_job_share),
            default_run_time_s=_either(own.default_run_time_s, above.default_run_time_s),
            max_run_time_s=_either(own.max_run_time_s, above.max_run_time_s),
            max_grace_s=_either(own.max_grace_s, above.max_grace_s),
            max_gpu_idle_s=_either(own.max_gpu_idle_s, above.max_gpu_idle_s),
            share_among=_either(own.share_among, above.share_among),
            max_priority=_either(own.max_priority, above.max_priority),
            preempt_by_priority=_either(own.preempt_by_priority, above.preempt_by_priority),
            reclaimable=own.reclaimable or above.reclaimable,
            protected_for_s=_either(own.protected_for_s, above.protected_for_s),
            labels=above.labels | own.labels,
            allowed_labels=_either(own.allowed_labels, above.allowed_labels),
            max_per_user=_either(own.max_per_user, above.max_per_user),
            max_jobs=own.max_jobs,
            max_jobs_per_user=_either(own.max_jobs_per_user, above.max_jobs_per_user),
            stopped=own.stopped or above.stopped,
            default_partition=_either(own.default_partition, above.default_partition),
            allowed_partitions=_either(own.allowed_partitions, above.allowed_partitions),
            in_partition=own.in_partition,
            child_settings=own.child_settings,
        )

    def spelled(self, key: str) -> str:
        """A setting's name for a message, as whoever wrote the queue file knows it."""
        return {"fair": XML_NAMES, "capacity": CAPACITY_NAMES}.get(self.form, {}).get(key, f"`{key}`")

    def ways_to_preempt(self, part: QueueSpec | Defaults) -> list[str]:
        """The keys of its settings that take room. The longest timeout is how YARN's sites write "never"."""
        if self.form == "capacity":  # Such a file names none: its timeouts are the reader's own.
            return []
        timeouts = {"min_share_timeout": part.min_share_timeout_s, "fair_share_timeout": part.fair_share_timeout_s}
        keys = [key for key, seconds in timeouts.items() if seconds is not None and seconds < MAX_DURATION_S]
        return keys + ["preempt_by_priority"] * bool(part.preempt_by_priority)

    def user(self, name: str, groups: tuple[str, ...] = ()) -> UserSpec:
        """Setting by setting: the user's own entry, else the highest of their groups', else that of every user."""
        own, default = self.users.get(name, UserSpec()), self.default_user
        entries = [entry for group in groups if (entry := self.users.get(GROUP_MARK + group))]
        jobs = max((entry.max_running_jobs for entry in entries if entry.max_running_jobs is not None), default=None)
        bounds = [entry.maximum for entry in entries if entry.maximum]
        return UserSpec(
            _either(own.max_running_jobs, _either(jobs, default.max_running_jobs)),
            own.maximum or (Bound.highest(bounds) if bounds else default.maximum),
        )

    def entries_for(self, who: Principal) -> dict[str, UserSpec]:
        """Those of `users` that bind this user."""
        names = (who.user, *(GROUP_MARK + group for group in who.groups))
        return {name: self.users[name] for name in names if name in self.users}

    def may_administer(self, who: Principal, path: str) -> bool:
        """As in YARN, what a queue allows holds for all below it. Unlike YARN, `root` allows nobody by default."""
        acls = (self.settings(step).admin_acl for step in lineage(path))
        return any(acl is not None and acl.allows(who) for acl in acls)

    def may_submit(self, who: Principal, path: str) -> bool:
        acls = (self.settings(step).submit_acl for step in lineage(path))
        return any(acl is not None and acl.allows(who) for acl in acls) or self.may_administer(who, path)


def _either(own: T | None, fallback: T | None) -> T | None:
    return fallback if own is None else own


def _highest_of_each(tables: Iterable[Mapping[str, Number]]) -> dict[str, Number]:
    highest: dict[str, Number] = {}
    for table in tables:
        for name, value in table.items():
            highest[name] = max(value, highest.get(name, value))
    return highest


def owner_of_limits(name: str) -> str:
    """A key of `QueueConfig.users`, for a message."""
    return f"each member of {name.removeprefix(GROUP_MARK)}" if name.startswith(GROUP_MARK) else f"user {name}"


def queue_name(user_or_group: str) -> str:
    """Of the queue that is named for them."""
    return user_or_group.strip().replace(".", "_dot_")


def parent_path(path: str) -> str:
    return path.rpartition(".")[0]


def lineage(path: str) -> list[str]:
    """`root.a.b` gives `root`, `root.a` and `root.a.b`."""
    names = path.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def full_path(name: str) -> str:
    """`etl` and `root.etl` name one queue."""
    path = name if name == ROOT or name.startswith("root.") else f"root.{name}"
    names = path.split(".")
    if len(names) > MAX_QUEUE_DEPTH:
        raise InputError(f"a queue may lie at most {MAX_QUEUE_DEPTH} levels deep")
    for part in names:
        if not part or part != part.strip() or not part.isprintable() or len(part) > MAX_QUEUE_NAME_LENGTH:
            raise InputError(
                f"{name[:300]!r} is not a queue name: each part between dots has 1 to {MAX_QUEUE_NAME_LENGTH} "
                "printable characters, and no space at either end"
            )
    return path
