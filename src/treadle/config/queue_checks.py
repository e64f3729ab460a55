"""Checks on a whole queue file: settings that are each valid, but do not fit together."""

from treadle.config.queue_draft import Draft, Section
from treadle.model.queues import EVERY_RESOURCE, ROOT, Bound, QueueConfig, QueueSpec, lineage
from treadle.model.resources import MEMORY, Resources, describe_amount
from treadle.model.units import format_duration


def check_queues(draft: Draft, config: QueueConfig, cluster: Resources | None) -> None:
    for path, section in draft.queues.items():
        spec = config.settings(path)
        if spec.is_parent and spec.policy == "fifo":
            raise section.place_of("policy").error(f"{path} is a parent queue, and fifo is for leaf queues only")
        if spec.max_child and not spec.is_parent:
            draft.warn(section.place_of("max_child"), f"this has no effect, since {path} is not a parent queue")
        if spec.minimum and spec.maximum and (crossed := _crossed(spec.minimum, spec.maximum, cluster)):
            place = section.places.get("maximum") or section.place_of("minimum")
            draft.warn(place, f"{path} has a maximum below its minimum ({', '.join(crossed)}); the minimum wins")
        _check_run_times(draft, section, spec)
        _check_submit_acl(draft, config, path)


def _crossed(minimum: Bound, maximum: Bound, cluster: Resources | None) -> list[str]:
    """Without a cluster, a percentage can be compared only with another."""
    least, most = (
        (minimum.resolve(cluster), maximum.resolve(cluster)) if cluster else (minimum.amounts, maximum.amounts)
    )
    crossed = [
        f"{describe_amount(name, most[name])} < {describe_amount(name, amount)}"
        for name, amount in least.items()
        if most.get(name, amount) < amount
    ]
    if not cluster:
        for name in minimum.percents | maximum.percents:
            low, high = _percent(minimum, name), _percent(maximum, name)
            if low is not None and high is not None and high < low:
                label = {EVERY_RESOURCE: "", MEMORY: " of memory"}.get(name, f" of {name}")
                crossed.append(f"{high:g}% < {low:g}%{label}")
    return crossed


def _percent(bound: Bound, name: str) -> float | None:
    return None if name in bound.amounts else bound.percents.get(name, bound.percents.get(EVERY_RESOURCE))


def _check_run_times(draft: Draft, section: Section, spec: QueueSpec) -> None:
    place = section.places.get("default_run_time_s") or section.places.get("max_run_time_s")
    default_s, max_s = spec.default_run_time_s, spec.max_run_time_s
    if place and default_s and max_s and default_s > max_s:
        draft.warn(
            place, f"the default run time, {format_duration(default_s)}, is over the maximum, {format_duration(max_s)}"
        )


def _check_submit_acl(draft: Draft, config: QueueConfig, path: str) -> None:
    own = config.queues[path]
    if own.submit_acl is None or own.submit_acl.everyone:
        return
    place = draft.queues[path].place_of("submit_acl")
    if path == ROOT and own.admin_acl is None:
        draft.warn(
            place,
            "root names who may submit, but not who may administer (aclAdministerApps, admin_acl). "
            "YARN would then let everyone administer, and so submit; Treadle keeps root closed",
        )
    for step in lineage(path):
        spec = config.queues[step]
        if spec.submit_acl.everyone if spec.submit_acl else step == ROOT:
            draft.warn(place, f"this keeps nobody out of {path}, since everyone may submit to {step} and all below it")
            return
        if spec.admin_acl and spec.admin_acl.everyone:
            draft.warn(place, f"this keeps nobody out of {path}, since everyone may administer {step}, and so submit")
            return
