"""Settings that differ between two queue files, but that the simulated work cannot put to the test."""

from collections.abc import Iterator, Sequence
from typing import Final

from treadle.config.queues.keys import DEFAULT_KEYS, IS_PARENT, QUEUE_KEYS, Key
from treadle.model.queues import (
    CAPACITY_NAMES,
    GROUP_MARK,
    PARTITION_LABEL,
    ROOT,
    Bound,
    Form,
    QueueConfig,
    QueueSpec,
    UserSpec,
    lineage,
    owner_of_limits,
    parent_path,
)
from treadle.model.units import format_duration
from treadle.simulator.simulation import Simulation

TIMEOUTS: Final = ("min_share_timeout_s", "fair_share_timeout_s")
OF_VICTIMS: Final = ("preemptable", "protected_for_s")
OF_PREEMPTION: Final = (*TIMEOUTS, *OF_VICTIMS, "fair_share_threshold", "preempt_by_priority")
GROUP_RULES: Final = ("primaryGroup", "secondaryGroupExistingQueue")


def idle_settings(before: Simulation, after: Simulation) -> list[str]:
    """A sentence for each, once both have run. Settings are named as the second's file names them."""
    trial, form = _Trial(before, after), after.config.form
    texts = [
        f"{_name_in(form, key)} of {path or 'the defaults'} can have no effect here: {reason}"
        for path, key, values in _differences(before.config, after.config)
        if (reason := trial.why_idle(path or ROOT, key.field, values))
    ]
    return [*texts, *trial.other_remarks()]


def _name_in(form: Form, key: Key) -> str:
    return (key.xml if form == "fair" else CAPACITY_NAMES.get(key.toml) if form == "capacity" else None) or key.toml


def _differences(old: QueueConfig, new: QueueConfig) -> Iterator[tuple[str | None, Key, list[object]]]:
    """Each has its queue, or `None` for a default, and the two values."""
    sections: dict[str | None, Sequence[object]] = {None: (old.defaults, new.defaults)}
    for path in old.queues | new.queues:
        sections[path] = [config.queues.get(path, QueueSpec()) for config in (old, new)]
    for place, specs in sections.items():
        for key in QUEUE_KEYS if place else DEFAULT_KEYS:
            values = [getattr(spec, key.field) for spec in specs]
            if key is not IS_PARENT and values[0] != values[1]:
                yield place, key, values


class _Trial:
    """Two finished runs, asked whether a setting could have made a difference."""

    def __init__(self, before: Simulation, after: Simulation) -> None:
        self._before, self._after = before, after
        self._jobs = before.kinds_of_jobs() | after.kinds_of_jobs()
        leaves = {job.queue for job in self._jobs}
        self._busy = {path for leaf in leaves for path in lineage(leaf)}

    def why_idle(self, path: str, field: str, values: list[object]) -> str | None:
        after = self._after
        if field in ("submit_acl", "admin_acl") and not after.checks_acls:
            return "a replay checks no ACL; the real cluster may reject jobs that run here"
        if field == "max_priority":
            return "a simulation cuts no priority"
        if field == "max_gpu_idle_s":
            return "no simulated card is idle"
        if field in OF_PREEMPTION and not after.cluster.rules.preemption:
            return "preemption is off in the settings"
        needs_timeout = field == "fair_share_threshold" or (field in OF_VICTIMS and not self._preempts_at_once())
        if needs_timeout and not self._has_timeouts():
            return "no queue with jobs has a timeout after which it preempts"
        if path not in self._busy:
            return f"no job runs in {path}"
        inside = [job for job in self._jobs if path in lineage(job.queue)]
        siblings = (each for each in self._busy - {path} if parent_path(each) == parent_path(path))
        if field == "weight" and all(values) and not any(siblings):
            return "no queue beside it has jobs"
        if field == "max_master_share" and not any(job.has_master for job in inside):
            return "no job there has a master"
        if field == "in_partition" and not any(
            PARTITION_LABEL in n.spec.labels for n in after.cluster.view.nodes.values()
        ):
            return "no node is in a partition"
        if field == "share_among" and len({job.user for job in inside}) == 1:
            return "one user has all the jobs there"
        if field == "preempt_by_priority" and len({job.priority for job in inside}) == 1:
            return "all jobs there have one priority"
        if field == "default_run_time_s" and all(job.has_time_limit for job in inside):
            return "every job there has its own time limit"
        if field == "maximum" and not any(_can_bind(each, values) for each in (self._before, after)):
            return "it is no less than the whole cluster"
        return None

    def other_remarks(self) -> Iterator[str]:
        old, new = self._before.config, self._after.config
        groups = {GROUP_MARK + group for job in self._jobs for group in job.groups}
        users = {job.user for job in self._jobs}
        for name in sorted((old.users.keys() | new.users.keys()) - users - groups):
            if old.users.get(name, UserSpec()) != new.users.get(name, UserSpec()):
                why = "no member runs a job" if name.startswith(GROUP_MARK) else "that user runs no job"
                yield f"the limits of {owner_of_limits(name)} can have no effect here: {why}"
        names = {each.name for rule in new.rules for each in (rule, rule.nested) if each}
        if old.rules != new.rules and not groups and names.intersection(GROUP_RULES):
            yield "placement by group can have no effect here: no job's user has a group"
        if (reload_s := self._after.first_reload_s) is not None:
            yield f"the compared file can have no effect after {format_duration(reload_s)}, when another is reloaded"

    def _has_timeouts(self) -> bool:
        return any(getattr(spec, field) is not None for spec in self._settings() for field in TIMEOUTS)

    def _preempts_at_once(self) -> bool:
        return any(spec.reclaimable or spec.preempt_by_priority for spec in self._settings())

    def _settings(self) -> Iterator[QueueSpec]:
        return (each.config.settings(path) for each in (self._before, self._after) for path in self._busy)


def _can_bind(simulation: Simulation, maximums: list[object]) -> bool:
    """A default stands in for a maximum that is not given, and a job's share is a part of one."""
    config, cluster = simulation.config, simulation.cluster.view.capacity_at_best()
    bounds = [bound for bound in (*maximums, config.defaults.maximum) if isinstance(bound, Bound)]
    if any(spec.max_job_share for spec in config.queues.values()) or any(bound.gpu_models for bound in bounds):
        return True
    return any(amount < cluster.get(name) for bound in bounds for name, amount in bound.resolve(cluster).items())
