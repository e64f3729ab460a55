"""What `sacct` can print of a job, and of a step."""

from collections.abc import Callable
from typing import Final, NamedTuple

from treadle.model.hostlists import fold
from treadle.model.resources import MEMORY, Size
from treadle.slurm.amounts import cpus_in, memory_text, tres_text
from treadle.slurm.cluster import CLUSTER_NAME
from treadle.slurm.columns import Field, Fields
from treadle.slurm.jobs import Job
from treadle.slurm.partitions import QOS
from treadle.slurm.steps import Step
from treadle.slurm.times import cpu_duration, full_duration, moment_text
from treadle.slurm.users import gid_of, uid_of


class Record(NamedTuple):
    """A line: a job, or one of its steps."""

    job: Job
    steps: list[Step]
    step: Step | None = None
    unit: str | None = None
    """For amounts of memory."""

    @property
    def subject(self) -> Job | Step:
        return self.step or self.job

    @property
    def state(self) -> str:
        """Slurm's accounts have no state between running and ended."""
        by = self.job.task.cancelled_by
        if self.step is None and self.job.state == "CANCELLED" and by:
            return f"CANCELLED by {uid_of(by)}"
        return "RUNNING" if self.subject.state == "COMPLETING" else self.subject.state

    @property
    def nodes(self) -> list[str]:
        return self.step.nodes if self.step else list(self.job.task.nodes)

    @property
    def node_count(self) -> int:
        return len(self.nodes) or self.job.node_count

    @property
    def held(self) -> Size:
        return self.subject.held

    @property
    def core_s(self) -> int:
        return cpus_in(self.held) * int(self.subject.elapsed_s)

    @property
    def cpu_s(self) -> float:
        if self.step:
            return self.step.usage.cpu_s
        return max(self.job.task.usage.cpu_s, sum(step.usage.cpu_s for step in self.steps))

    @property
    def started_s(self) -> float | None:
        return (self.step or self.job.task).started_s

    @property
    def finished_s(self) -> float | None:
        return (self.step or self.job.task).finished_s


def _of_job(value: Callable[[Job], object]) -> Callable[[Record], object]:
    return lambda row: "" if row.step else value(row.job)


def _of_step(value: Callable[[Step], object]) -> Callable[[Record], object]:
    return lambda row: value(row.step) if row.step else ""


def _peak(row: Record) -> str:
    return memory_text(row.step.usage.peak_memory_mib, row.unit or "K") if row.step else ""


def _derived(row: Record) -> str:
    return "" if row.step else "{}:{}".format(*max([(0, 0), *(step.exit_code for step in row.steps if step.own_id)]))


def _waited(job: Job) -> str:
    return full_duration(job.waited_s)


FIELDS: Final = Fields[Record](
    Field("JobID", lambda row: row.subject.id, width=-12),
    Field("JobIDRaw", lambda row: row.job.task.id + (f".{row.step.number}" if row.step else ""), width=-12),
    Field("JobName", lambda row: (row.step or row.job.job).name),
    Field("Comment", _of_job(lambda job: job.job.spec.comment or ""), width=14),
    Field("User", _of_job(lambda job: job.job.user), width=9),
    Field("UID", _of_job(lambda job: uid_of(job.job.user)), width=6),
    Field("Group", _of_job(lambda job: job.job.group or ""), width=9),
    Field("GID", _of_job(lambda job: gid_of(job.job.group)), width=6),
    Field("Partition", _of_job(lambda job: job.partition)),
    Field("Account", lambda row: row.job.account),
    Field("QOS", _of_job(lambda job: QOS)),
    Field("Cluster", lambda row: CLUSTER_NAME),
    Field("Priority", _of_job(lambda job: job.job.priority)),
    Field("State", lambda row: row.state),
    Field("Reason", _of_job(lambda job: job.reason), width=22),
    Field("ExitCode", lambda row: "{}:{}".format(*row.subject.exit_code), width=8),
    Field("DerivedExitCode", _derived, width=15),
    Field("Restarts", _of_job(lambda job: job.task.restarts), width=8),
    Field("Submit", lambda row: moment_text(row.step.started_s if row.step else row.job.job.submitted_s, ""), width=19),
    Field(
        "Eligible", lambda row: moment_text(row.step.started_s if row.step else row.job.eligible_s, "Unknown"), width=19
    ),
    Field("Start", lambda row: moment_text(row.started_s, "None" if row.finished_s else "Unknown"), width=19),
    Field("End", lambda row: moment_text(row.finished_s, "Unknown"), width=19),
    Field("Elapsed", lambda row: full_duration(row.subject.elapsed_s)),
    Field("ElapsedRaw", lambda row: int(row.subject.elapsed_s)),
    Field("Reserved", _of_job(_waited)),
    Field("Planned", _of_job(_waited)),
    Field("Suspended", lambda row: full_duration(0)),
    Field("Timelimit", _of_job(lambda job: full_duration(job.job.time_limit_s))),
    Field("TimelimitRaw", _of_job(lambda job: int(-(-(job.job.time_limit_s or 0) // 60)) or "UNLIMITED")),
    Field("NodeList", lambda row: fold(row.nodes) or "None assigned", width=15),
    Field("NNodes", lambda row: row.node_count, width=8),
    Field("AllocNodes", lambda row: len(row.nodes)),
    Field("ReqNodes", lambda row: row.node_count, width=8),
    Field("NTasks", _of_step(lambda step: step.ranks), width=8),
    Field("AllocCPUS", lambda row: cpus_in(row.held)),
    Field("NCPUS", lambda row: cpus_in(row.held)),
    Field("ReqCPUS", lambda row: cpus_in(row.held if row.step else row.job.asked), width=8),
    Field("ReqMem", lambda row: "" if row.step else memory_text(row.job.asked[MEMORY], row.unit)),
    Field("AllocTRES", lambda row: tres_text(row.held, row.node_count, row.unit) if row.nodes else ""),
    Field("ReqTRES", lambda row: "" if row.step else tres_text(row.job.asked, row.node_count, row.unit)),
    Field("Constraints", _of_job(lambda job: job.features), width=19),
    Field("CPUTime", lambda row: full_duration(row.core_s)),
    Field("CPUTimeRAW", lambda row: row.core_s),
    Field("TotalCPU", lambda row: cpu_duration(row.cpu_s)),
    Field("AveCPU", _of_step(lambda step: full_duration(step.usage.cpu_s / step.ranks))),
    Field("MaxRSS", _peak),
    Field("WorkDir", _of_job(lambda job: job.job.spec.cwd or ""), width=20),
    Field("StdOut", _of_job(lambda job: job.file(job.job.spec.output)), width=20),
    Field("StdErr", _of_job(lambda job: job.file(job.job.spec.error)), width=20),
    # People's usual formats have these. They are blank, as where Slurm gathers none.
    *(
        Field[Record](name, lambda row: "")
        for name in ("MaxVMSize", "AveVMSize", "AveRSS", "MaxDiskRead", "MaxDiskWrite")
    ),
    *(Field[Record](name, lambda row: "") for name in ("UserCPU", "SystemCPU", "Reservation", "WCKey")),
)
