"""What `scontrol show` prints of a job, a node, a partition and the cluster: lines of `Key=Value` words."""

import re
from collections.abc import Iterator
from typing import Final

from treadle.model.arrays import MAX_TASKS
from treadle.model.hostlists import fold
from treadle.model.reports import WindowReport
from treadle.slurm.amounts import cpus_in, memory_text, total_of, tres_text
from treadle.slurm.cluster import CLUSTER_NAME
from treadle.slurm.columns import NULL
from treadle.slurm.getopt import RELEASE
from treadle.slurm.jobs import MIN_JOB_AGE_S, Job
from treadle.slurm.nodes import Node, availability
from treadle.slurm.partitions import QOS, Partitions
from treadle.slurm.times import full_duration, moment_text
from treadle.slurm.users import gid_of, uid_of

CONFIG: Final = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ClusterName": CLUSTER_NAME,
    "GresTypes": "gpu",
    "JobRequeue": 1,
    "MaxArraySize": MAX_TASKS,
    "MinJobAge": f"{MIN_JOB_AGE_S} sec",
    "MpiDefault": "none",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CORE_MEMORY",
    "SLURM_VERSION": RELEASE,
}
"""What tools look for, as a Slurm that behaved like this would have it."""


def job_lines(row: Job) -> Iterator[str]:
    job, task, spec = row.job, row.task, row.job.spec
    array = f" ArrayJobId={job.id} ArrayTaskId={row.indexes}" + f" ArrayTaskThrottle={job.throttle}" * bool(
        job.throttle
    )
    yield f"JobId={task.id}{array * job.is_array} JobName={_word(job.name)}"
    yield f"UserId={job.user}({uid_of(job.user)}) GroupId={job.group or NULL}({gid_of(job.group)})"
    yield f"Priority={job.priority} Nice={-job.priority} Account={row.account} QOS={QOS}"
    yield f"JobState={row.state} Reason={row.reason} Dependency={row.dependency or NULL}"
    yield (
        f"Requeue={int(not spec.no_requeue)} Restarts={task.restarts} BatchFlag={int(not spec.ends_with_reader)}"
        f" ExitCode={row.exit_code[0]}:{row.exit_code[1]}"
    )
    yield f"RunTime={full_duration(row.elapsed_s)} TimeLimit={full_duration(job.time_limit_s)} TimeMin=N/A"
    yield f"SubmitTime={_moment(job.submitted_s)} EligibleTime={_moment(row.eligible_s)}"
    yield f"StartTime={_moment(row.start_s)} EndTime={_moment(row.end_s)}"
    yield f"Partition={row.partition}"
    yield f"ReqNodeList={_word(fold(spec.on_nodes)) or NULL} ExcNodeList={_word(fold(spec.avoid_nodes)) or NULL}"
    yield f"NodeList={row.nodelist}"
    yield from (f"BatchHost={node}" for node in list(task.nodes)[:1])
    yield f"NumNodes={row.node_count} NumCPUs={cpus_in(row.held)} NumTasks={row.ranks} CPUs/Task={row.cpus_per_rank}"
    yield f"TRES={_word(tres_text(row.held, row.node_count))}"
    yield f"MinCPUsNode={cpus_in(job.size)} MinMemoryNode={memory_text(row.memory_mib)}"
    yield f"Features={_word(row.features) or NULL} OverSubscribe={'NO' if spec.exclusive else 'OK'}"
    if job.in_full:
        yield f"Command={row.command}"
        yield f"WorkDir={spec.cwd or NULL}"
        yield f"StdErr={row.file(spec.error or spec.output) or NULL}"
        yield f"StdIn={row.file(spec.input_file) or '/dev/null'}"
        yield f"StdOut={row.file(spec.output) or NULL}"
    if row.gres:
        yield f"TresPerNode={_word(row.gres)}"
    if spec.comment:
        yield f"Comment={_word(spec.comment)}"


def node_lines(node: Node, partitions: Partitions) -> Iterator[str]:
    report = node.report
    yield f"NodeName={node.name} CoresPerSocket=1"
    yield f"CPUAlloc={node.used_cpus} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad=N/A"
    yield f"AvailableFeatures={node.features}"
    yield f"ActiveFeatures={node.features}"
    yield f"Gres={node.gres()}"
    yield f"GresUsed={node.gres(used=True)}"
    yield f"NodeAddr={report.address} NodeHostName={node.name} Version={RELEASE}"
    free_mib = node.memory_mib - node.used_memory_mib
    yield f"RealMemory={node.memory_mib} AllocMem={node.used_memory_mib} FreeMem={free_mib} Sockets={node.cpus}"
    flags = [flag.replace("no_respond", "not_responding").replace("maint", "maintenance") for flag in node.flags]
    yield f"State={'+'.join([node.base_state, *flags]).upper()} ThreadsPerCore=1 TmpDisk=0 Weight=1"
    yield f"Partitions={','.join(map(partitions.name_of, node.queues))}"
    yield f"CfgTRES={tres_text(report.capacity)}"
    yield f"AllocTRES={tres_text(report.allocated) if report.containers else ''}"
    if node.reason:
        yield f"Reason={node.reason}"


def partition_lines(path: str, partitions: Partitions, all_nodes: list[Node]) -> Iterator[str]:
    leaf, nodes = partitions.leaves[path], [node for node in all_nodes if path in node.queues]
    yield f"PartitionName={partitions.name_of(path)}"
    yield f"AllocNodes=ALL Default={'YES' if path == partitions.default else 'NO'} QoS=N/A"
    yield f"DefaultTime={full_duration(leaf.default_run_time_s, 'NONE')} Hidden=NO"
    yield f"MaxNodes=UNLIMITED MaxTime={full_duration(leaf.max_run_time_s)} MinNodes=0 MaxCPUsPerNode=UNLIMITED"
    yield f"Nodes={fold(node.name for node in nodes) or NULL}"
    yield f"State={availability(leaf).upper()} TotalCPUs={sum(node.cpus for node in nodes)} TotalNodes={len(nodes)}"
    yield "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED"
    yield f"TRES={tres_text(total_of(node.report.capacity for node in nodes), len(nodes))}"


def reservation_lines(window: WindowReport) -> Iterator[str]:
    times = f"StartTime={_moment(window.start_s)} EndTime={_moment(window.end_s)}"
    yield f"ReservationName={window.id} {times} Duration={full_duration(window.end_s - window.start_s)}"
    yield f"Nodes={fold(window.nodes)} NodeCnt={len(window.nodes)} Flags={'' if window.users else 'MAINT'}"
    yield f"Users={','.join(window.users) or NULL} State={'ACTIVE' if window.state == 'active' else 'INACTIVE'}"


def _moment(at_s: float | None) -> str:
    return moment_text(at_s, "Unknown")


def _word(text: str) -> str:
    """Programs look for `JobState=` and its like, so what all can read of a user's text must not hold one."""
    return re.sub(r"\b([A-Z][\w/]*)=", r"\1\\x3d", text)
