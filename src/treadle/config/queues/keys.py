"""Every key of a queue file: its field in the model, its names in TOML and XML, and how its value is read."""

import re
from collections.abc import Callable
from typing import NamedTuple, get_args

from treadle.config.queues.labels import parse_allowed_labels, parse_labels, parse_partition, parse_partitions
from treadle.config.values import parse_choice, parse_count, parse_flag, parse_number
from treadle.hadoop.acls import parse_acl
from treadle.hadoop.resources import parse_bound
from treadle.model.errors import InputError
from treadle.model.queues import Policy, ShareAmong
from treadle.model.units import MAX_DURATION_S, parse_duration_s

MIN_WEIGHT, MAX_WEIGHT = 1e-9, 1e12
NO_MASTER_LIMIT = -1.0
PRIORITIES = range(-(1 << 31), 1 << 31)

Warn = Callable[[str], None]
Parser = Callable[[str, Warn], object]

_POLICY_OF_CLASS = {"FairSharePolicy": "fair", "DominantResourceFairnessPolicy": "drf", "FifoPolicy": "fifo"}
_POLICY_PACKAGE = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies."


class Key(NamedTuple):
    field: str
    toml: str
    xml: str
    """Empty where XML says it in another way."""
    parse: Parser


def _never_warning(parse: Callable[[str], object]) -> Parser:
    return lambda text, warn: parse(text)


_count = _never_warning(parse_count)
_flag = _never_warning(parse_flag)
_duration = _never_warning(parse_duration_s)
_share_among = _never_warning(lambda text: parse_choice(text, get_args(ShareAmong)))


def _weight(text: str, warn: Warn) -> float:
    weight = parse_number(text)
    if weight < 0:
        raise InputError(f"{text.strip()} is negative")
    if weight and not MIN_WEIGHT <= weight <= MAX_WEIGHT:
        raise InputError(f"{text.strip()} is neither 0 nor between {MIN_WEIGHT:g} and {MAX_WEIGHT:g}")
    return abs(weight)


def _policy(text: str, warn: Warn) -> str:
    return _POLICY_OF_CLASS.get(text.strip().removeprefix(_POLICY_PACKAGE)) or parse_choice(text, get_args(Policy))


def _default_policy(text: str, warn: Warn) -> str:
    if (policy := _policy(text, warn)) == "fifo":
        raise InputError("fifo cannot be the default, since it is for leaf queues only; set it on each of them")
    return policy


def _fraction(text: str) -> float:
    number, percent, rest = text.partition("%")
    return parse_number(number) / 100 if percent and not rest.strip() else parse_number(text)


def _threshold(text: str, warn: Warn) -> float:
    fraction = _fraction(text)
    clamped = min(max(fraction, 0.0), 1.0)
    if clamped != fraction:
        warn(f"{text.strip()} is outside 0 to 1, and counts as {clamped:g}")
    return clamped


def _master_share(text: str, warn: Warn) -> float:
    if (fraction := _fraction(text)) == NO_MASTER_LIMIT:
        return fraction
    if fraction < 0:
        raise InputError(f"{text.strip()} is negative; only -1, which turns the limit off, may be")
    return _threshold(text, warn)


def _job_share(text: str, warn: Warn) -> float:
    if not 0 < (fraction := _fraction(text)) <= 1:
        raise InputError(f"{text.strip()} is not a share above 0 and up to 1; write it like 0.25 or 25%")
    return fraction


def _timeout(text: str, warn: Warn) -> float:
    """YARN has no word for "never", so sites write a huge number."""
    return float(min(float(text), MAX_DURATION_S)) if text.strip().isdecimal() else parse_duration_s(text)


def _run_time(text: str, warn: Warn) -> float:
    if not (seconds := parse_duration_s(text)):
        raise InputError("no job can run in 0 seconds; for no limit, leave this out")
    return seconds


def _priority(text: str, warn: Warn) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text.strip()) or int(text) not in PRIORITIES:
        raise InputError(f"{text!r} is not a priority: a whole number from {PRIORITIES[0]} to {PRIORITIES[-1]}")
    return int(text)


def _table(text: str, warn: Warn) -> object:
    raise InputError("this must be a table of settings")


IN_PARTITION = Key("in_partition", "in_partition", "", _table)
CHILD_SETTINGS = Key("child_settings", "child_settings", "", _table)
ALLOWED_PARTITIONS = Key(
    "allowed_partitions", "allowed_partitions", "allowedPartitions", _never_warning(parse_partitions)
)
IS_PARENT = Key("is_parent", "parent", "", _flag)
LABELS = Key("labels", "labels", "labels", _never_warning(parse_labels))
ALLOWED_LABELS = Key("allowed_labels", "allowed_labels", "allowedLabels", _never_warning(parse_allowed_labels))
_ALSO_DEFAULTS = (
    Key("share_among", "share_among", "shareAmong", _share_among),
    Key("max_priority", "max_priority", "maxPriority", _priority),
    Key("preempt_by_priority", "preempt_by_priority", "preemptByPriority", _flag),
    Key("reclaimable", "reclaimable", "reclaimable", _flag),
    Key("protected_for_s", "protected_for", "protectedFor", _duration),
    LABELS,
    ALLOWED_LABELS,
)
QUEUE_KEYS = (
    IS_PARENT,
    Key("weight", "weight", "weight", _weight),
    Key("policy", "policy", "schedulingPolicy", _policy),
    Key("minimum", "min", "minResources", parse_bound),
    Key("maximum", "max", "maxResources", parse_bound),
    Key("max_child", "max_child", "maxChildResources", parse_bound),
    Key("max_container", "max_container", "maxContainerAllocation", parse_bound),
    Key("max_running_jobs", "max_running_jobs", "maxRunningApps", _count),
    Key("max_master_share", "max_master_share", "maxAMShare", _master_share),
    Key("submit_acl", "submit_acl", "aclSubmitApps", parse_acl),
    Key("admin_acl", "admin_acl", "aclAdministerApps", parse_acl),
    Key("min_share_timeout_s", "min_share_timeout", "minSharePreemptionTimeout", _timeout),
    Key("fair_share_timeout_s", "fair_share_timeout", "fairSharePreemptionTimeout", _timeout),
    Key("fair_share_threshold", "fair_share_threshold", "fairSharePreemptionThreshold", _threshold),
    Key("preemptable", "preemptable", "allowPreemptionFrom", _flag),
    Key("usage_half_life_s", "usage_half_life", "usageHalfLife", _duration),
    Key("max_job_share", "max_job_share", "maxJobShare", _job_share),
    Key("default_run_time_s", "default_run_time", "defaultRunTime", _run_time),
    Key("max_run_time_s", "max_run_time", "maxRunTime", _run_time),
    Key("max_grace_s", "max_grace", "maxGrace", _duration),
    Key("max_gpu_idle_s", "max_gpu_idle", "maxGpuIdle", _duration),
    *_ALSO_DEFAULTS,
    Key("max_per_user", "max_per_user", "maxPerUser", parse_bound),
    Key("max_jobs", "max_jobs", "maxApps", _count),
    Key("max_jobs_per_user", "max_jobs_per_user", "maxAppsPerUser", _count),
    Key("stopped", "stopped", "stopped", _flag),
    Key("default_partition", "default_partition", "defaultPartition", _never_warning(parse_partition)),
    ALLOWED_PARTITIONS,
    IN_PARTITION,
    CHILD_SETTINGS,
)
PARTITION_KEYS = tuple(key for key in QUEUE_KEYS if key.toml in ("weight", "min", "max", "max_per_user"))
CHILD_KEYS = tuple(key for key in QUEUE_KEYS if key.toml not in ("parent", "max_child", "child_settings"))
OPTION_KEYS = (
    Key("default_queue", "default_queue", "", _flag),
    Key("short_names", "short_names", "shortNames", _flag),
    Key("memory_only", "memory_only", "memoryOnly", _flag),
    Key("by_partition", "by_partition", "", _flag),
    Key("paired_minimums", "paired_minimums", "pairedMinimums", _flag),
)
DEFAULT_KEYS = (
    Key("policy", "policy", "defaultQueueSchedulingPolicy", _default_policy),
    Key("maximum", "max", "queueMaxResourcesDefault", parse_bound),
    Key("max_running_jobs", "max_running_jobs", "queueMaxAppsDefault", _count),
    Key("max_master_share", "max_master_share", "queueMaxAMShareDefault", _master_share),
    Key("min_share_timeout_s", "min_share_timeout", "defaultMinSharePreemptionTimeout", _timeout),
    Key("fair_share_timeout_s", "fair_share_timeout", "defaultFairSharePreemptionTimeout", _timeout),
    Key("fair_share_threshold", "fair_share_threshold", "defaultFairSharePreemptionThreshold", _threshold),
    *(key._replace(xml=f"default{key.xml[0].upper()}{key.xml[1:]}") for key in _ALSO_DEFAULTS),
)
USER_KEYS = (
    Key("max_running_jobs", "max_running_jobs", "maxRunningApps", _count),
    Key("maximum", "max", "maxResources", parse_bound),
)
DEFAULT_USER_KEYS = (
    Key("max_running_jobs", "max_running_jobs", "userMaxAppsDefault", _count),
    Key("maximum", "max", "userMaxResourcesDefault", parse_bound),
)
