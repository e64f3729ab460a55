"""The one way to read a cluster from outside it."""

from collections import ChainMap
from collections.abc import Collection, Mapping

from treadle.cluster.intake import check_request, records_for
from treadle.cluster.job_view import ApplicationView, JobView
from treadle.cluster.jobs.application_hardware import known_bitstream
from treadle.cluster.nodes import KnownNode
from treadle.cluster.state import State
from treadle.cluster.validation import size_of
from treadle.cluster.views.dry_reload import shares_before_and_after
from treadle.cluster.views.dry_run import why_it_would_wait
from treadle.cluster.views.job_reports import JobReports
from treadle.cluster.views.leaves import leaf_reports
from treadle.cluster.views.nodes import idle_cards, node_report, tag_report
from treadle.cluster.views.queues import QueueLoad, queue_load, queue_reports, user_reports
from treadle.cluster.views.windows import overlapping, overstays, window_report
from treadle.model.constraints import Namespace
from treadle.model.containers import Usage
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, Progress, Submission
from treadle.model.principal import Principal
from treadle.model.queues import NO_PARTITION, ROOT, QueueConfig, QueueSpec
from treadle.model.reports import (
    LeafReport,
    NodeReport,
    Overstay,
    QueueReport,
    ShareChange,
    TagReport,
    UserReport,
    Why,
    WindowReport,
)
from treadle.model.requirements import Requirements
from treadle.model.resources import Resources, Size
from treadle.model.standing import Standing
from treadle.model.windows import Window, WindowRecord
from treadle.scheduling.queues.routing import routing_notice


class ClusterView:
    def __init__(self, state: State) -> None:
        self._state = state
        self._scheduler = state.scheduler
        self.rules = state.rules
        self.jobs: Mapping[str, JobView] = state.jobs.by_id
        """Oldest first. An ended job is here until it is forgotten."""
        self.steps: Mapping[str, JobView] = state.steps.by_id
        self.jobs_and_steps: Mapping[str, JobView] = ChainMap(state.jobs.by_id, state.steps.by_id)  # type: ignore[arg-type]
        """For looking an id up."""
        self.ranks: Mapping[str, Attempt] = state.steps.attempts
        """Of steps, by container, until they end."""
        self.applications: Mapping[str, ApplicationView] = state.jobs.applications
        """Those that have not ended."""
        self.attempts: Mapping[str, Attempt] = state.jobs.attempts
        """Those that have not ended, by container."""
        self.nodes: Mapping[str, KnownNode] = state.nodes.by_name
        """Those that are down too."""

    # Jobs

    @property
    def applications_ended(self) -> int:
        return self._state.jobs.applications_ended

    def job_reports(self, now: float, usage: Mapping[str, Usage] | None = None, detailed: bool = False) -> JobReports:
        """`usage` is that of running containers, as last measured. `detailed` adds holders and an estimate to `why`."""
        return JobReports(self._state, now, detailed, usage or {})

    def dry_run(
        self, spec: JobSpec, who: Principal, now: float, stored: Mapping[str, Standing] | None = None
    ) -> tuple[Submission, Progress, Why | None]:
        """The records that the job would start with, and why it would wait. It is refused where a real one is."""
        submission, progress = self.records_for("ID", spec, who, now)
        return submission, progress, why_it_would_wait(submission, progress, self._state, now, stored or {})

    def records_for(self, job_id: str, spec: JobSpec, who: Principal, now: float) -> tuple[Submission, Progress]:
        return records_for(self._state, job_id, spec, who, now)

    def check_request(self, path: str, needs: Requirements) -> None:
        """Refuses a master's request whose labels its queue does not allow."""
        check_request(self._state, path, needs)

    def size_of(self, spec: JobSpec) -> Size:
        return size_of(spec, self._state.nodes)

    def routing_notice(self, subject: str, asked: str | None, path: str) -> str | None:
        """What to tell a user whose job is not in the queue that they named."""
        return routing_notice(self._state.scheduler.tree, subject, asked, path)

    def grace_s(self, container: str, usual_s: float, is_preempted: bool) -> float:
        """A container that no job counts any more has the usual time."""
        attempt = self.attempts.get(container) or self.ranks.get(container)
        return self.jobs_and_steps[attempt.job].grace_s(usual_s, is_preempted) if attempt else usual_s

    def steps_in(self, head: Attempt) -> Collection[JobView]:
        """Those of an allocation that have not ended."""
        return self._state.steps.of_head.get(head.container, {}).values()

    def may_run(self, attempt: Attempt) -> bool:
        """Whether it runs, or was given up and may yet be taken back."""
        return self._state.jobs.may_run(attempt)

    def used_by_user(self) -> dict[str, Resources]:
        users = {job.user for jobs in self._scheduler.ledger.running.values() for job in jobs}
        return {user.name: user.used.copy() for user in users}

    def user_reports(self) -> dict[str, UserReport]:
        return user_reports(self._state)

    # Queues

    @property
    def config(self) -> QueueConfig:
        return self._scheduler.tree.config

    @property
    def queue_paths(self) -> Collection[str]:
        """Parents come before their children."""
        return self._scheduler.tree.by_path.keys()

    def busy_queues(self) -> list[str]:
        return [path for path, queue in self._scheduler.tree.by_path.items() if queue.admitted_jobs or path == ROOT]

    def queue_path(self, name: str) -> str:
        """Whether or not there is such a queue."""
        return self._scheduler.tree.path_of(name)

    def partitions(self) -> dict[str, Resources]:
        """Their sizes. Unless the cluster is shared by partition, all its nodes are one."""
        return {name: size.copy() for name, size in self._scheduler.tree.partitions.items()}

    def used_in(self, path: str, partition: str) -> Resources:
        return self._scheduler.tree.by_path[path].used_in(partition).copy()

    def queue_settings(self, name: str) -> QueueSpec:
        return self._scheduler.tree.get(name).settings

    def queue_load(self, path: str) -> QueueLoad:
        return queue_load(self._state, path)

    def queue_reports(self, now: float) -> dict[str, QueueReport]:
        return queue_reports(self._state, now)

    def leaves(self, who: Principal, asked: str | None) -> tuple[dict[str, LeafReport], str | None]:
        """By path, and the one that this user's job would go to."""
        return leaf_reports(self._state, who, asked)

    def headroom(self, job_id: str) -> Size:
        """What a job could still be given, in the partition of its latest request. Nothing once it has ended."""
        if (job := self._scheduler.jobs.get(job_id)) is None:
            return Resources().to_size()
        tree, partition = self._scheduler.tree, job.asks[-1].partition if job.asks else NO_PARTITION
        return tree.headroom(job.leaf, job.leaf.caps_on(job.user.name, partition, False)).to_size()

    def draining_queues(self) -> dict[str, QueueSpec]:
        return self._scheduler.tree.draining()

    def dry_reload(self, config: QueueConfig, now: float) -> dict[str, ShareChange]:
        return shares_before_and_after(self._scheduler, config, now)

    # Nodes

    def capacity(self) -> Resources:
        """What is shared among the queues: a node that is out of service counts only for what it runs."""
        return self._scheduler.ledger.size_to_share(self._scheduler.index.all)[0]

    def total_capacity(self) -> Resources:
        """Of all nodes that are not lost."""
        return self._scheduler.index.capacity.copy()

    def capacity_at_best(self) -> Resources:
        """With every node up, and every faulty card well."""
        return self._state.nodes.at_best()[1].copy()

    def largest_node(self) -> dict[str, int]:
        """The most of each resource that any one node has at best. Empty while no node is known."""
        nodes, whole = self._state.nodes.at_best()
        return {name: max(node.capacity.get(name) for node in nodes) for name in whole.amounts()} if nodes else {}

    def count_nodes(self, in_service: bool = False) -> int:
        """Those that are not lost, or only those in service."""
        index = self._scheduler.index
        return index.usable.bit_count() if in_service else len(index.by_name)

    def cards_programmed(self) -> int:
        return self._scheduler.passes.reprogrammed

    def node(self, name: str) -> KnownNode:
        return self._state.nodes.get(name)

    def gpu_idle_times(self) -> list[float]:
        """Of each card that is held and idle."""
        return [idle_s for known in self.nodes.values() for idle_s in idle_cards(self._state, known).values()]

    def node_report(self, name: str) -> NodeReport:
        return node_report(self._state, self.node(name))

    def room_on(self, name: str) -> tuple[Resources, Resources] | None:
        """Its capacity and what is free of that, unless it is lost."""
        node = self._scheduler.index.by_name.get(name)
        return None if node is None else (node.capacity.copy(), node.free.copy())

    def has_free_gpus(self, name: str, thousandths: int, model: str | None) -> bool:
        node = self._scheduler.index.by_name.get(name)
        if node is None or not node.usable or self.is_in_window(name):
            return False
        return node.machine.gpus.fits(thousandths, model)

    def attempts_on(self, name: str) -> list[Attempt]:
        return self._state.jobs.attempts_on(name)

    def known_bitstream(self, ip_id: str, job_id: str = "") -> str | None:
        """The hash that this name stands for: on the nodes where that job runs, or else anywhere."""
        return known_bitstream(ip_id, self._scheduler, self._scheduler.jobs.get(job_id))

    def tag_report(self, namespace: Namespace, job_id: str) -> TagReport:
        return tag_report(self._state, namespace, job_id)

    def tags_in_rack(self, rack: str) -> dict[str, int]:
        return self._scheduler.ledger.tags.counts(Namespace("all"), "", "rack", rack)

    # Windows

    @property
    def windows(self) -> Mapping[str, WindowRecord]:
        """Oldest first, with those that are over."""
        return self._state.windows.by_id

    @property
    def open_windows(self) -> Collection[str]:
        """The ids of those that are in force or to come, soonest first."""
        return self._state.windows.open.keys()

    def window_report(self, window_id: str, now: float) -> WindowReport:
        return window_report(self._state, window_id, now)

    def is_in_window(self, name: str) -> bool:
        return bool(self._state.windows.in_force_on(name))

    def overstays(self, window: Window, now: float) -> list[Overstay]:
        return overstays(self._state, window, now)

    def overlapping(self, window: Window) -> list[str]:
        return overlapping(self._state, window)
