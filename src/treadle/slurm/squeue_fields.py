"""What `squeue` can print of a job, and of a step."""

import math
from typing import Final

from treadle.model.hostlists import fold
from treadle.slurm.amounts import cpus_in, memory_text, tres_text
from treadle.slurm.cluster import CLUSTER_NAME
from treadle.slurm.columns import NULL, Field, Fields
from treadle.slurm.jobs import Job
from treadle.slurm.partitions import QOS
from treadle.slurm.states import CODES
from treadle.slurm.steps import Step
from treadle.slurm.times import moment_text, short_duration
from treadle.slurm.users import gid_of, uid_of

_STATE_ORDER: Final = {name: place for place, name in enumerate(CODES)}


def _nodes_or_reason(row: Job) -> str:
    return f"({row.reason})" if row.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY") else row.nodelist


JOB_FIELDS: Final = Fields[Job](
    Field("JOBID", lambda row: row.id, "i JobArrayID"),
    Field("JOBID", lambda row: row.task.id, "A JobID"),
    Field("ARRAY_JOB_ID", lambda row: row.job.id, "F ArrayJobID"),
    Field("ARRAY_TASK_ID", lambda row: row.indexes or "N/A", "K ArrayTaskID"),
    Field("NAME", lambda row: row.job.name, "j Name"),
    Field("COMMENT", lambda row: row.job.spec.comment or NULL, "k Comment"),
    Field("USER", lambda row: row.job.user, "u UserName"),
    Field("UID", lambda row: uid_of(row.job.user), "U UserID"),
    Field("GROUP", lambda row: row.job.group or NULL, "g GroupName"),
    Field("GROUP", lambda row: gid_of(row.job.group), "G GroupID"),
    Field("PARTITION", lambda row: row.partition, "P Partition"),
    Field("ACCOUNT", lambda row: row.account, "a Account"),
    Field("QOS", lambda row: QOS, "q QOS"),
    Field("CLUSTER", lambda row: CLUSTER_NAME, "Cluster"),
    Field("STATE", lambda row: row.state, "T State", order=lambda row: _STATE_ORDER[row.state]),
    Field("ST", lambda row: CODES[row.state], "t StateCompact", order=lambda row: _STATE_ORDER[row.state]),
    Field("REASON", lambda row: row.reason, "r Reason"),
    Field("NODELIST(REASON)", _nodes_or_reason, "R ReasonList"),
    Field("DEPENDENCY", lambda row: row.dependency or NULL, "E Dependency"),
    Field("PRIORITY", lambda row: row.job.priority, "Q PriorityLong", order=lambda row: row.job.priority),
    Field("PRIORITY", lambda row: f"{row.job.priority / 2**32:.14f}", "p Priority", order=lambda row: row.job.priority),
    Field("NICE", lambda row: -row.job.priority, "y Nice", order=lambda row: -row.job.priority),
    Field("REQUEUE", lambda row: int(not row.job.spec.no_requeue), "Requeue"),
    Field("RESTART_COUNT", lambda row: row.task.restarts, "RestartCnt"),
    Field("EXIT_CODE", lambda row: row.exit_code[0] << 8 | row.exit_code[1], "exit_code"),
    Field("BATCH_FLAG", lambda row: int(not row.job.spec.ends_with_reader), "BatchFlag"),
    Field("TIME", lambda row: short_duration(row.elapsed_s), "M TimeUsed", order=lambda row: row.elapsed_s),
    Field(
        "TIME_LIMIT",
        lambda row: short_duration(row.job.time_limit_s),
        "l TimeLimit",
        order=lambda row: row.job.time_limit_s or math.inf,
    ),
    Field(
        "TIME_LEFT",
        lambda row: short_duration(row.left_s),
        "L TimeLeft",
        order=lambda row: math.inf if row.left_s is None else row.left_s,
    ),
    Field("PENDING_TIME", lambda row: int(row.waited_s), "PendingTime"),
    Field("SUBMIT_TIME", lambda row: moment_text(row.job.submitted_s, "N/A"), "V SubmitTime"),
    Field("ELIGIBLE_TIME", lambda row: moment_text(row.eligible_s, "N/A"), "EligibleTime"),
    Field("START_TIME", lambda row: moment_text(row.start_s, "N/A"), "S StartTime"),
    Field("END_TIME", lambda row: moment_text(row.end_s, "N/A"), "e EndTime"),
    Field("NODELIST", lambda row: row.nodelist, "N NodeList"),
    Field("EXEC_HOST", lambda row: next(iter(row.task.nodes), "n/a"), "B BatchHost"),
    Field("NODES", lambda row: row.node_count, "D NumNodes"),
    Field("CPUS", lambda row: cpus_in(row.held), "C NumCPUs"),
    Field("TASKS", lambda row: row.ranks, "NumTasks"),
    Field("CPUS_PER_TASK", lambda row: row.cpus_per_rank, "cpus-per-task"),
    Field("MIN_CPUS", lambda row: cpus_in(row.job.size), "c MinCpus"),
    Field("MIN_MEMORY", lambda row: memory_text(row.memory_mib), "m MinMemory", order=lambda row: row.memory_mib),
    Field("TRES_PER_NODE", lambda row: row.gres or "N/A", "b tres-per-node Gres"),
    Field("TRES_ALLOC", lambda row: tres_text(row.held, row.node_count), "tres-alloc Tres"),
    Field("FEATURES", lambda row: row.features or NULL, "f Feature"),
    Field("OVER_SUBSCRIBE", lambda row: "NO" if row.job.spec.exclusive else "OK", "h OverSubscribe"),
    Field("REQ_NODES", lambda row: fold(row.job.spec.on_nodes), "n ReqNodes"),
    Field("EXC_NODES", lambda row: fold(row.job.spec.avoid_nodes), "x ExcNodes"),
    Field("COMMAND", lambda row: row.command or NULL, "o Command"),
    Field("WORK_DIR", lambda row: row.job.spec.cwd or NULL, "Z WorkDir"),
    Field("STDIN", lambda row: row.file(row.job.spec.input_file) or "/dev/null", "StdIn"),
    Field("STDOUT", lambda row: row.file(row.job.spec.output) or NULL, "StdOut"),
    Field("STDERR", lambda row: row.file(row.job.spec.error or row.job.spec.output) or NULL, "StdErr"),
    # No job here can ask for these, so they are as for one in Slurm that did not.
    Field("MIN_TMP_DISK", lambda row: 0, "d MinTmpDisk"),
    Field("S:C:T", lambda row: "*:*:*", "z sct"),
    Field("RESERVATION", lambda row: NULL, "v Reservation"),
    Field("SCHEDNODES", lambda row: NULL, "Y SchedNodes"),
    Field("LICENSES", lambda row: NULL, "W Licenses"),
    Field("WCKEY", lambda row: NULL, "w WCKey"),
)

STEP_FIELDS: Final = Fields[Step](
    Field("STEPID", lambda row: row.id, "i StepID"),
    Field("NAME", lambda row: row.name, "j StepName Name"),
    Field("PARTITION", lambda row: row.job.partition, "P Partition"),
    Field("USER", lambda row: row.job.job.user, "u UserName"),
    Field("UID", lambda row: uid_of(row.job.job.user), "U UserID"),
    Field("TASKS", lambda row: row.ranks, "A NumTasks"),
    Field("TIME", lambda row: short_duration(row.elapsed_s), "M TimeUsed", order=lambda row: row.elapsed_s),
    Field("START_TIME", lambda row: moment_text(row.started_s, "N/A"), "S StartTime"),
    Field("NODELIST", lambda row: fold(row.nodes), "N Nodes NodeList"),
)
