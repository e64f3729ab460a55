"""Jobs, attempts, nodes and queues in the shapes of YARN's reports."""

import math
import re
import time
from datetime import UTC, datetime
from typing import Final

from msgspec.structs import asdict

from treadle.cluster.nodes import KnownNode
from treadle.hadoop.ids import application_text, container_text
from treadle.hadoop.messages import Message, pb
from treadle.hadoop.translate import JAVA_INT_MAX, diagnostics, exit_status, resource_from, yarn_name
from treadle.manager.yarn.capacities import Figures, ratio
from treadle.manager.yarn.gateway import Gateway
from treadle.model.applications import Master
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.model.nodes import NodeState
from treadle.model.principal import Principal
from treadle.model.queues import EVERY_LABEL, PARTITION_LABEL, QueueSpec
from treadle.model.reports import QueueReport
from treadle.model.resources import MEMORY, VCORES, Resources, Size
from treadle.security.authorize import may_read_job

_FINAL_STATUS: Final = {"succeeded": "APP_SUCCEEDED", "failed": "APP_FAILED", "cancelled": "APP_KILLED"}


def state_of(progress: Progress) -> str:
    """As in YARN, an application is FINISHED once its master has signed off, whatever that said."""
    assert progress.application is not None
    master = progress.application.master
    if master.verdict is not None:
        return "FINISHED"
    if progress.state.is_final:
        return "KILLED" if progress.state is JobState.CANCELLED else "FAILED"
    return "RUNNING" if master.registered else "ACCEPTED"


class Reports:
    """For one caller at one moment. Diagnostics may quote a job's output, so only their first line is for everyone."""

    def __init__(self, gateway: Gateway, who: Principal) -> None:
        self._gateway = gateway
        self._who = who
        self._now = time.time()
        self._reports = gateway.view.job_reports(self._now)

    def application(self, submission: Submission, progress: Progress) -> Message:
        gateway, application, state = self._gateway, submission.application, progress.application
        assert application is not None and state is not None
        master, run = state.master, gateway.run_of(submission.id)
        said = master.diagnostics if master.verdict else progress.message
        if run and not master.registered and not said and (why := self._reports.why(run.id)):
            said = f"It waits: {why.message}"
        verdict = master.verdict or progress.state.value
        report = pb.ApplicationReport(
            applicationId=gateway.ids.application(submission.id),
            user=submission.user,
            queue=progress.queue,
            name=submission.spec.name,
            host=master.host or "N/A",
            rpc_port=master.rpc_port,
            yarn_application_state=state_of(progress),
            trackingUrl=self._tracking_url(submission.id),
            originalTrackingUrl=with_scheme(master.tracking_url),
            diagnostics=self._shown(said, submission),
            startTime=_ms(submission.submitted_at),
            submitTime=_ms(submission.submitted_at),
            launchTime=_ms(progress.started_at),
            finishTime=_ms(progress.ended_at),
            final_application_status=_FINAL_STATUS.get(verdict, "APP_UNDEFINED"),
            app_resource_Usage=self._usage(submission.id, state.resource_seconds),
            currentApplicationAttemptId=gateway.ids.attempt(submission.id, master.number),
            progress=run.part_done if run and not master.verdict else 1.0,
            applicationType=application.kind,
            applicationTags=application.tags,
            unmanaged_application=application.unmanaged,
            priority={"priority": progress.priority},
            appTimeouts=[self._lifetime(state.ends_at)],
        )
        if run and gateway.kerberos and master.registered and may_read_job(self._who, submission.user):
            token = gateway.client_token(submission.id, master.number, self._who.user)
            report.client_to_am_token.CopyFrom(token.as_message())
        if run and application.unmanaged and self._who.user == submission.user:
            report.am_rm_token.CopyFrom(gateway.master_token(submission.id, master.number).as_message())
        return report

    def master(self, submission: Submission, progress: Progress, master: Master) -> Message:
        if master.verdict is not None:
            state = "FINISHED" if master.ended_at else "FINISHING"
        elif progress.state is JobState.CANCELLED and progress.application and master is progress.application.master:
            state = "KILLED"
        elif master.ended_at or progress.state.is_final:
            state = "FAILED"
        else:
            state = "RUNNING" if master.registered else "SCHEDULED" if master.serial is None else "LAUNCHED"
        ids = self._gateway.ids
        return pb.ApplicationAttemptReport(
            application_attempt_id=ids.attempt(submission.id, master.number),
            host=master.host or "N/A",
            rpc_port=master.rpc_port,
            tracking_url=self._tracking_url(submission.id),
            original_tracking_url=with_scheme(master.tracking_url),
            diagnostics=self._shown(master.diagnostics, submission),
            yarn_application_attempt_state=f"APP_ATTEMPT_{state}",
            am_container_id=None
            if master.serial is None
            else ids.container(submission.id, master.number, master.serial),
            startTime=_ms(master.began_at),
            finishTime=_ms(master.ended_at),
        )

    def container(self, submission: Submission, attempt: Attempt) -> Message:
        gateway = self._gateway
        status = container_status(gateway, attempt, submission.size)
        http_address = f"{gateway.scheme}://{gateway.node_http_address(attempt.node)}"
        return pb.ContainerReport(
            container_id=status.container_id,
            resource=status.capability,
            node_id=gateway.node_id(attempt.node),
            priority={"priority": attempt.terms.priority if attempt.terms else 0},
            creation_time=_ms(attempt.started_at),
            finish_time=_ms(attempt.outcome.ended_at if attempt.outcome else None),
            diagnostics_info=self._shown(status.diagnostics, submission),
            log_url=f"{http_address}/node/containerlogs/{container_text(status.container_id)}/{submission.user}",
            container_exit_status=status.exit_status,
            container_state=status.state,
            node_http_address=http_address,
        )

    def _shown(self, text: str, submission: Submission) -> str:
        return text if may_read_job(self._who, submission.user) else text.partition("\n")[0]

    def _tracking_url(self, job_id: str) -> str:
        application = application_text(self._gateway.ids.application(job_id))
        return f"{self._gateway.scheme}://{self._gateway.addresses.proxy}/proxy/{application}/"

    def _lifetime(self, ends_at: float | None) -> Message:
        timeout = pb.ApplicationTimeout(
            application_timeout_type="APP_TIMEOUT_LIFETIME",
            expire_time="UNLIMITED" if ends_at is None else iso_time(ends_at),
            remaining_time=-1 if ends_at is None else max(0, int(ends_at - self._now)),
        )
        return {"application_timeout_type": timeout.application_timeout_type, "application_timeout": timeout}

    def _usage(self, job_id: str, ended_seconds: Size) -> Message:
        run = self._gateway.run_of(job_id)
        held = [(Resources.from_size(run.size_of(a)), self._now - a.started_at) for a in run.attempts()] if run else []
        seconds = Resources.total(
            [Resources.from_size(ended_seconds), *(size.times(age_s) for size, age_s in held)]
        ).to_size()
        used = resource_from(Resources.total(size for size, _ in held).to_size())
        return pb.ApplicationResourceUsageReport(
            num_used_containers=len(held),
            num_reserved_containers=0,
            used_resources=used,
            reserved_resources=resource_from({}),
            needed_resources=used,
            memory_seconds=int(seconds[MEMORY]),
            vcore_seconds=int(seconds[VCORES]),
            application_resource_usage_map=[{"key": yarn_name(name), "value": int(a)} for name, a in seconds.items()],
        )


def container_status(gateway: Gateway, attempt: Attempt, master_size: Size) -> Message:
    size, outcome = attempt.terms.size if attempt.terms else master_size, attempt.outcome
    return pb.ContainerStatus(
        container_id=gateway.container_id(attempt),
        state="C_COMPLETE" if outcome else "C_RUNNING" if attempt.launched else "C_NEW",
        diagnostics=diagnostics(outcome, size) if outcome else "",
        exit_status=exit_status(outcome, attempt.stopping) if outcome else -1000,
        capability=resource_from(size),
    )


def node_state(node: KnownNode) -> str:
    if node.state is NodeState.LOST:
        return "NS_LOST"
    return "NS_DECOMMISSIONING" if node.record.drained else "NS_UNHEALTHY" if node.problem else "NS_RUNNING"


def node(gateway: Gateway, known: KnownNode) -> Message:
    name, report = known.record.spec.name, gateway.view.node_report(known.record.spec.name)
    return pb.NodeReport(
        nodeId=gateway.node_id(name),
        httpAddress=gateway.node_http_address(name),
        rackName=report.rack,
        used=resource_from(report.allocated),
        capability=resource_from(report.capacity),
        numContainers=report.containers,
        node_state=node_state(known),
        health_report=report.out_of_service or "",
        last_health_report_time=_ms(time.time() if known.state is NodeState.UP else None),
        node_labels=[value for key, value in report.labels.items() if key == PARTITION_LABEL],
    )


def queue(path: str, report: QueueReport, cluster: Size) -> Message:
    most = {
        name: cluster[name] if (limit := (report.max or {}).get(name)) is None else limit for name in (MEMORY, VCORES)
    }
    sizes = {
        "minResource": report.min,
        "maxResource": most,
        "reservedResource": report.reserved,
        "steadyFairShare": report.steady_fair_share,
    }
    return pb.QueueInfo(
        queueName=path,
        queuePath=path,
        schedulerType="FairScheduler",
        capacity=report.cluster_share,
        maximumCapacity=min(1.0, most[MEMORY] / (cluster[MEMORY] or 1)),
        currentCapacity=report.share_used or 0.0,
        state="Q_DRAINING" if report.state == "draining" else "Q_STOPPED" if report.terms.stopped else "Q_RUNNING",
        queueStatistics=_statistics(report),
        weight=report.weight,
        maxRunningApp=min(JAVA_INT_MAX, JAVA_INT_MAX if report.max_running_jobs is None else report.max_running_jobs),
        **{f"{name}Memory": int(size[MEMORY]) for name, size in sizes.items()},
        **{f"{name}VCore": min(JAVA_INT_MAX, math.ceil(size[VCORES])) for name, size in sizes.items()},
    )


def as_capacity_queue(info: Message, settings: QueueSpec, figures: Figures, part_used: float) -> None:
    """That scheduler gives a queue's last name, and its capacities as parts of its parent's."""
    info.queueName, info.schedulerType = info.queuePath.rpartition(".")[2], "CapacityScheduler"
    info.capacity, info.maximumCapacity = figures.capacity, figures.maximum
    info.currentCapacity, info.weight = ratio(part_used, figures.absolute), -1
    info.accessibleNodeLabels.extend(
        [EVERY_LABEL] if settings.allowed_partitions is None else settings.allowed_partitions
    )
    if settings.default_partition:
        info.defaultNodeLabelExpression = settings.default_partition


def _statistics(report: QueueReport) -> Message:
    sizes = {name: getattr(report, name) for name in ("available", "allocated", "pending", "reserved")}
    return pb.QueueStatistics(
        numActiveUsers=len(report.active_users),
        **{f"numApps{name.title()}": count for name, count in asdict(report.jobs).items()},
        **{f"{name}Containers": count for name, count in asdict(report.containers).items()},
        **{f"{name}MemoryMB": int(size[MEMORY]) for name, size in sizes.items()},
        **{f"{name}VCores": math.ceil(size[VCORES]) for name, size in sizes.items()},
    )


def with_scheme(tracking_url: str) -> str:
    """Hadoop lets a master leave the scheme out, as Spark does from the address of its history server."""
    url = tracking_url.strip() or "N/A"
    return url if url == "N/A" or re.match(r"[A-Za-z][\w+.-]*://", url) else f"http://{url}"


def iso_time(at_s: float) -> str:
    return datetime.fromtimestamp(at_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")


def _ms(at_s: float | None) -> int:
    return int((at_s or 0) * 1000)
