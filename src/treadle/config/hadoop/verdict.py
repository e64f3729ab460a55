"""What a move would mean for a site: what stops it, which jobs would fail, and what would behave differently.

A key counts here only while the reading of the site's files leaves it unhonoured. One that turns something on, and that
no row below knows, is reported as a difference.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Final, Literal, NamedTuple

from treadle.config.hadoop.site_files import CAPACITY_SCHEDULER
from treadle.config.hadoop.site_security import AUTHENTICATION, HTTP_POLICY
from treadle.config.hadoop.yarn_keys import NM, RM
from treadle.config.hadoop.yarn_site import SiteReport
from treadle.config.settings.schema import Settings
from treadle.config.values import split_commas
from treadle.hadoop.spark_shuffle import SERVICE_NAME
from treadle.hadoop.viewfs import UNREAD_LINKS
from treadle.model.queues import ROOT, QueueConfig

Impact = Literal["stops", "fails_jobs", "differs"]


class Finding(NamedTuple):
    impact: Impact
    text: str
    keys: tuple[str, ...] = ()


class _Row(NamedTuple):
    key: str
    value: str
    """Patterns: to be found in the key, and for the whole of its value in lower case."""
    impact: Impact
    text: str
    unless: Callable[[Settings], object] = lambda _: False


_SET: Final = r"(?!(false|0|-1)$).+"
_GROUPS: Final = "Queues' lists, placement rules and proxy users go by Unix groups, and not by this mapping."
_OF_COPIED_KEYS: Final = (
    _Row(
        r"^fs\.default(FS|\.name)$",
        r"(?!(file|hdfs|viewfs|s3a?):)\w+:.*",
        "fails_jobs",
        "Nodes cannot fetch files from the default file system. Stage jobs on file:, hdfs:, viewfs: or s3a:.",
    ),
    _Row(UNREAD_LINKS.pattern, ".*", "fails_jobs", "Nodes cannot fetch files through these kinds of mount point."),
    _Row(r"^hadoop\.security\.group\.mapping$", r"(?!.*unix(net)?groups).+", "differs", _GROUPS),
    _Row(r"^hadoop\.user\.group\.static\.mapping\.overrides$", r".*=[^;].*", "differs", _GROUPS),
)
# The first row that fits a key counts.
_OF_IGNORED_KEYS: Final = (
    _Row(r"allowed-runtimes", ".*runc.*", "fails_jobs", "Containers that ask for runC are refused."),
    _Row(r"allowed-runtimes", ".*docker.*", "differs", "Images need Apptainer or Podman; see docs/images.md."),
    _Row(r"runtime\.linux\.type$", "docker|runc", "differs", "A container has an image only if it asks for one."),
    _Row(r"^spark\.ssl\.rpc\.enabled", "true", "fails_jobs", "Spark's shuffle service does not speak TLS."),
    _Row(r"reservation-system\.enable", "true", "fails_jobs", "There are no reservations."),
    _Row(r"resource-profiles\.enabled", "true", "fails_jobs", "There are no resource profiles."),
    _Row(r"(opportunistic.*|distributed-scheduling\.)enabled", "true", "differs", "No container is opportunistic."),
    _Row(r"federation\.enabled", "true", "differs", "This is one cluster, outside the federation."),
    _Row(
        r"timeline-service\.enabled|metrics-?publisher\.enabled",
        "true",
        "differs",
        "There is no timeline service, so pages that read it, such as Tez's, stay empty.",
    ),
    _Row(
        r"log-aggregation-enable",
        "true",
        "differs",
        "Logs are lost with their node. Set upload_logs to keep them.",
        lambda settings: settings.manager.upload_logs,
    ),
    _Row(
        r"log-aggregation-enable|log\.server\.url",
        _SET,
        "differs",
        "No aggregated log files are written. `yarn logs` works; point history servers' links at the manager.",
    ),
    _Row(
        r"ha\.enabled|ha\.automatic-failover\.enabled|ha\.rm-ids",
        _SET,
        "differs",
        "There is no failover until the managers share a PostgreSQL store; see --store.",
        lambda settings: settings.manager.store,
    ),
    _Row(r"node-labels\.enabled", "true", "differs", "Nodes have no labels until given --label partition=NAME."),
    _Row(
        r"nodes\.(in|ex)clude-path",
        _SET,
        "differs",
        "The lists of hosts are not read: nodes join with a token, and leave by `treadle node drain`.",
    ),
    _Row(r"^yarn\.acl\.enable", "false", "differs", "Access is checked: users cannot read or kill each other's jobs."),
    _Row(r"^yarn\.admin\.acl", r"\*", "differs", "Not everyone is an administrator. Name those who are."),
    _Row(
        r"(minimum|increment)-allocation(-mb)?$",
        _SET,
        "differs",
        "Sizes are not rounded up, so a job that relied on the extra memory may be killed.",
    ),
    _Row(r"vmem-check-enabled", "true", "differs", "Virtual memory is not limited."),
    _Row(
        r"percentage-physical-cpu-limit", r"(?!100$).+", "differs", "Containers together may use all of a node's CPU."
    ),
    _Row(r"max-disk-utilization", _SET, "differs", "A disk is full by min_free_disk, and not by a percentage."),
    _Row(r"delete\.debug-delay", _SET, "differs", "A container's working directory is deleted as soon as it ends."),
    _Row(
        r"nodemanager\.admin-env", r"(?!malloc_arena_max=[^,]*$).+", "differs", "Move these to `env` in [agent.yarn]."
    ),
    _Row(r"webapp\.cross-origin\.enabled", "true", "differs", "Pages of other sites cannot call the REST API."),
    _Row(r"preemption.*(observe_only|threshold)", _SET, "differs", "Preemption does not hold back as these say."),
    _Row(r"^yarn\.scheduler\.capacity\.", _SET, "differs", "These are read only in capacity-scheduler.xml. Move them."),
    _Row(r"max-application-priority", r"(?!0$).+", "differs", "A plain user's priority is cut to 0; see max_priority."),
    _Row(r"authorization-provider", _SET, "differs", "Its policies do not apply: only the queues' own lists do."),
)
_NO_LOSS: Final = re.compile(
    r"timeline|docker|recovery|failover|\.ha\.|acl\.enable|cgroups\.mount|assignmultiple|max\.assign"
    r"|continuous-scheduling|exit-on-error|count-logical|detect-hardware|untracked|log-aggregation|anonymous"
    r"|metrics-?publisher|limit-users|delegation-token-auth-filter"
)
"""Switches for what Treadle does anyway, or has no need of, or that a row above already reports."""


def findings(site: SiteReport, settings: Settings) -> Iterator[Finding]:
    """Beyond what is refused outright."""
    yield from _of_the_queue_file(site, settings)
    keys = defaultdict(list)
    for names, rows in ((site.copied, _OF_COPIED_KEYS), (site.ignored, _OF_COPIED_KEYS + _OF_IGNORED_KEYS)):
        for key in names:
            if row := next((row for row in rows if _fits(row, key, site.values[key], settings)), None):
                keys[row.impact, row.text].append(key)
            elif key in site.ignored and site.values[key] == "true" and _is_yarns(key) and not _NO_LOSS.search(key):
                keys["differs", "What these turn on stays off."].append(key)
    yield from _of_services(site, settings)
    yield from (Finding(impact, text, tuple(names)) for (impact, text), names in keys.items())
    if largest := tuple(key for key, effect in site.honoured.items() if ".yarn.max_container" in effect):
        advice = "To bind other jobs too, give the root queue a largest container"
        yield Finding("differs", f"The largest allocation binds only YARN's containers. {advice}.", largest)
    if settings.manager.yarn.https and settings.manager.certificate is None:
        text = "Java's key store is not read, so clients that trust the certificate in it would refuse the manager."
        yield Finding("stops", f"{text} Export it as PEM, and set `certificate` under [manager].", (HTTP_POLICY,))
    if site.values.get(AUTHENTICATION) != "kerberos":
        yield from _without_kerberos(site, settings)
    yield from (Finding("differs", warning) for warning in site.warnings)


def findings_in_queues(site: SiteReport, config: QueueConfig) -> Iterator[Finding]:
    submitters = config.settings(ROOT).submit_acl
    if site.values.get(key := "yarn.acl.enable") != "true" and submitters and not submitters.everyone:
        advice = "Check that they name everyone who submits"
        yield Finding(
            "differs", f"Queues' submit ACLs, which YARN left dormant, start to refuse jobs. {advice}.", (key,)
        )
    leaves = (spec.child_settings or spec for spec in config.queues.values())
    if config.form == "capacity" and any(leaf.max_run_time_s or leaf.default_run_time_s for leaf in leaves):
        text = "A queue's lifetime binds each task of a job that is not YARN's, so the whole job may last longer."
        yield Finding("differs", text, ("maximum-application-lifetime", "default-application-lifetime"))


def _of_the_queue_file(site: SiteReport, settings: Settings) -> Iterator[Finding]:
    """A site that names another queue file in TOML has made its choice."""
    scheduler = site.values.get(class_key := f"{RM}scheduler.class", "")
    if settings.manager.queues not in (None, site.queue_file) or not re.search("^$|capacityscheduler$", scheduler):
        return
    if site.values.get(key := "yarn.scheduler.configuration.store.class", "") not in ("", "file"):
        text = f"YARN's live queues are in its configuration store, so {CAPACITY_SCHEDULER} may be stale."
        advice = "Save the ResourceManager's /ws/v1/cluster/scheduler-conf as that file, then set this key to file"
        yield Finding("stops", f"{text} {advice} in Treadle's copy of yarn-site.xml.", (key,))
    if scheduler and (site.queue_file is None or site.queue_file.name != CAPACITY_SCHEDULER):
        text = f"The site runs the Capacity Scheduler, and {CAPACITY_SCHEDULER} is missing."
        yield Finding("stops", f"{text} Copy the ResourceManager's beside yarn-site.xml.", (class_key,))


def _fits(row: _Row, key: str, value: str, settings: Settings) -> bool:
    return bool(re.search(row.key, key) and re.fullmatch(row.value, value, re.DOTALL) and not row.unless(settings))


def _is_yarns(key: str) -> bool:
    """A key that is only kept from clients may be HDFS's, which stays as it is."""
    return key.startswith("yarn.")


def _without_kerberos(site: SiteReport, settings: Settings) -> Iterator[Finding]:
    """YARN's defaults, which no key need name."""
    if not settings.manager.yarn.trusted_networks:
        yield Finding("differs", "A claimed user name is not believed. Users sign in with `treadle hadoop-conf`.")
    if site.values.get(f"{NM}linux-container-executor.nonsecure-mode.limit-users") != "false":
        yield Finding("differs", "Each container runs as its job's user, who needs an account on every node.")


def _of_services(site: SiteReport, settings: Settings) -> Iterator[Finding]:
    key = f"{NM}aux-services"
    names = split_commas(site.values.get(key, ""))
    if "tez_shuffle" in names:
        yield Finding("fails_jobs", "Tez jobs fail until they are set to use mapreduce_shuffle.", (key,))
    if not any(map(SERVICE_NAME.fullmatch, names)):
        return
    if settings.agent.yarn.spark_shuffle.spark_home is None:
        advice = "until agents have SPARK_HOME, or spark_home in [agent.yarn.spark_shuffle]"
        yield Finding("fails_jobs", f"Jobs that ask for Spark's shuffle service fail, {advice}.", (key,))
    if settings.manager.yarn.spark_shuffle_needs_secret and "spark.authenticate" not in site.honoured:
        advice = "Set it in them, or set it to false in this file to admit them"
        yield Finding(
            "fails_jobs", f"Spark's shuffle service refuses jobs without spark.authenticate. {advice}.", (key,)
        )
