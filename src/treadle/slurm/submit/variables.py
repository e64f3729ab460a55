"""The SLURM_* variables: those that a request decides, and templates for those that the manager fills in."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from treadle.client.environment import as_utf8
from treadle.model.arrays import TaskArray
from treadle.model.errors import os_errors_as
from treadle.slurm.cluster import CLUSTER_NAME
from treadle.slurm.submit.options import Request


def _prefixed(**templates: str) -> dict[str, str]:
    return {f"SLURM_{name}": template for name, template in templates.items()}


OF_AN_ALLOCATION: Final = _prefixed(
    JOB_ID="{id}",
    JOBID="{id}",
    JOB_NAME="{name}",
    JOB_USER="{user}",
    JOB_NUM_NODES="{nodes}",
    NNODES="{nodes}",
    JOB_NODELIST="{hostlist}",
    NODELIST="{hostlist}",
    TASKS_PER_NODE="{ranks_per_node}",
    JOB_CPUS_PER_NODE="{vcores_per_node}",
)
_ON_A_NODE: Final = {"SLURMD_NODENAME": "{node}"} | _prefixed(
    CPUS_ON_NODE="{node_vcores}", GPUS_ON_NODE="{node_gpus}", RESTART_COUNT="{restarts}", NODEID="{node_rank}"
)
OF_A_SCRIPT: Final = {"ENVIRONMENT": "BATCH", "HOSTNAME": "{node}"} | _ON_A_NODE
OF_A_SCRIPT.update(_prefixed(JOB_GPUS="{gpu_numbers}", PROCID="0", LOCALID="0", GTIDS="0"))
OF_AN_ARRAY: Final = _prefixed(ARRAY_JOB_ID="{job}", ARRAY_TASK_ID="{task}")
OF_A_STEP: Final = _ON_A_NODE | _prefixed(
    STEP_ID="{step}",
    STEPID="{step}",
    PROCID="{rank}",
    LOCALID="{local_rank}",
    STEP_GPUS="{gpu_numbers}",
    STEP_NUM_NODES="{step_nodes}",
    STEP_NODELIST="{step_hostlist}",
    STEP_NUM_TASKS="{step_ranks}",
    STEP_TASKS_PER_NODE="{step_ranks_per_node}",
    TASKS_PER_NODE="{step_ranks_per_node}",
)
SIZE_OF_A_STEP: Final = _prefixed(NNODES="{step_nodes}", NTASKS="{step_ranks}", NPROCS="{step_ranks}")

_REQUESTED: Final = (
    *("CLUSTER_NAME", "JOB_PARTITION", "JOB_ACCOUNT", "JOB_QOS", "JOB_UID", "JOB_GID", "JOB_DEPENDENCY"),
    *("SUBMIT_DIR", "SUBMIT_HOST", "NTASKS_PER_NODE", "NTASKS_PER_GPU", "CPUS_PER_TASK", "CPUS_PER_GPU"),
    *("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK", "GPU_BIND"),
    *("DISTRIBUTION", "OVERCOMMIT", "OPEN_MODE", "EXPORT_ENV"),
    *("ARRAY_TASK_MIN", "ARRAY_TASK_MAX", "ARRAY_TASK_STEP", "ARRAY_TASK_COUNT"),
)
_OF_ANY_JOB: Final = frozenset(
    name
    for name in (*OF_AN_ALLOCATION, *OF_A_SCRIPT, *OF_AN_ARRAY, *OF_A_STEP, *SIZE_OF_A_STEP)
    if name.startswith("SLURM")
).union(f"SLURM_{name}" for name in _REQUESTED)


def of_allocation(request: Request, ranks: int | None) -> dict[str, str]:
    """With whole nodes and no number of ranks, mpirun is to start one on each core."""
    fills_nodes = request.exclusive and not (ranks or request.cpus_per_task)
    return OF_AN_ALLOCATION | ({"SLURM_TASKS_PER_NODE": "{vcores_per_node}"} if fills_nodes else {})


def outside_any_job(env: Mapping[str, str]) -> dict[str, str]:
    """Less what describes a job that encloses this process. Slurm leaves those, and they then mislead `srun`."""
    if env.keys().isdisjoint(("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_SUBMIT_DIR")):
        return dict(env)
    return {name: value for name, value in env.items() if name not in _OF_ANY_JOB}


def requested(request: Request, partition: str, ranks: int | None) -> dict[str, str]:
    """As in Slurm, most are set only if their option was given."""
    with os_errors_as("cannot find the current directory"):
        here = Path.cwd()
    known: dict[str, object] = {
        "CLUSTER_NAME": CLUSTER_NAME,
        "JOB_PARTITION": partition,
        "JOB_ACCOUNT": request.account,
        "JOB_QOS": request.qos,
        "JOB_UID": os.geteuid(),
        "JOB_GID": os.getegid(),
        "JOB_DEPENDENCY": request.dependency,
        "SUBMIT_DIR": here,
        "SUBMIT_HOST": os.uname().nodename,
        "NTASKS": ranks,
        "NPROCS": ranks,
        "NTASKS_PER_NODE": request.ntasks_per_node,
        "NTASKS_PER_GPU": request.ntasks_per_gpu,
        "CPUS_PER_TASK": request.cpus_per_task,
        "CPUS_PER_GPU": request.cpus_per_gpu,
        "MEM_PER_NODE": request.mem,
        "MEM_PER_CPU": request.mem_per_cpu,
        "MEM_PER_GPU": request.mem_per_gpu,
        "GPUS": request.gpus,
        "GPUS_PER_NODE": request.gpus_per_node,
        "GPUS_PER_TASK": request.gpus_per_task,
        "GPU_BIND": request.gpu_bind and f"per_task:{request.gpu_bind}" if request.gpu_bind != 0 else "none",
        "DISTRIBUTION": request.distribution,
        "OVERCOMMIT": request.overcommit and 1,
        "OPEN_MODE": {True: "a", False: "t", None: None}[request.append],
        "EXPORT_ENV": request.export if request.command == "sbatch" else None,
    }
    if request.array:
        array = TaskArray.parse(request.array)
        first = [array.index(position) for position in range(min(2, array.count))]
        lowest = min(int(re.split("[-%]", part)[0]) for part in request.array.split(","))
        known |= {"ARRAY_TASK_MIN": lowest, "ARRAY_TASK_MAX": array.highest(), "ARRAY_TASK_COUNT": array.count}
        known["ARRAY_TASK_STEP"] = 1 if "," in request.array else first[-1] - first[0] or 1
    return {f"SLURM_{name}": as_utf8(str(value)) for name, value in known.items() if value is not None}
