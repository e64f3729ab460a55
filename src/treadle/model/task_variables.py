"""The variables that Treadle sets for a task, and how they meet those that its job brings."""

import math
from collections.abc import Mapping
from typing import Final

from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec
from treadle.model.sweeps import EACH, variable_for

IDENTITY: Final = frozenset(
    f"TREADLE_{name}"
    for name in (
        *("JOB_ID", "TASK_INDEX", "TASK_COUNT", "ATTEMPT", "NODE", "CONTAINER", "VCORES"),
        *("NODES", "HOSTS", "RANKS", "STEP", "RANK", "LOCAL_RANK", "NODE_RANK"),
    )
)
CARDS: Final = frozenset(
    {f"{runtime}_VISIBLE_DEVICES" for runtime in ("CUDA", "ROCR", "HIP")}
    | {"TREADLE_GPUS", "TREADLE_FPGAS", "TREADLE_FPGA_NAMES"}
)
CARD_ORDER: Final = "CUDA_DEVICE_ORDER"
"""Set only where cards go by number."""
RANKS: Final = frozenset(
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK", "PET_NODE_RANK", "PET_NNODES"}
)
RENDEZVOUS: Final = frozenset({"MASTER_ADDR", "MASTER_PORT", "PET_MASTER_ADDR", "PET_MASTER_PORT"})
ENDED_JOB: Final = frozenset({"TREADLE_ENDED_JOB", "TREADLE_ENDED_STATE"})
NO_PMI: Final = {
    "PMI_PORT": "none (a step has no PMI, so start MPI programs with mpirun)",
    "PMIX_NAMESPACE": "no-PMI",
}
"""With these MPICH and Open MPI fail as they start, where each rank of a step would run alone."""

OPENMP: Final = "OMP_NUM_THREADS"
FOLLOWING_OPENMP: Final = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
"""Unset, these libraries take OpenMP's number."""
OTHER_POOLS: Final = (
    *("NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS"),
    *("LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT", "JULIA_CPU_THREADS", "GOMAXPROCS"),
)
SIZED_POOLS: Final = "TREADLE_SIZED_POOLS"
"""Lists those that Treadle set, so that a job submitted from the task does not take them for its user's choice."""
OF_THIS_JOB: Final = "TREADLE_JOB_VARIABLES"
"""Lists more that describe one job, as Slurm's do, and so pass only to its steps. Those from templates are added."""


def reserved_names(spec: JobSpec) -> set[str]:
    """Those that the job cannot set. Only an empty list of cards is the same as what it gets with none."""
    names = {*IDENTITY, *CARDS, SIZED_POOLS, *map(variable_for, spec.grid), *(RANKS if spec.gang else ())}
    if spec.gpu_numbers and spec.env.get(CARD_ORDER) != "PCI_BUS_ID":
        names.add(CARD_ORDER)
    return names if spec.gpus or spec.fpgas else names - {name for name in CARDS if spec.env.get(name) == ""}


def check_variables(spec: JobSpec) -> None:
    for name in sorted(reserved_names(spec).intersection((*spec.explicit_env, *spec.env_templates))):
        advice = "; ask for cards with --gpus or --fpgas" * (name in CARDS)
        raise InputError(f"{name} is set by Treadle for each task of this job, so it cannot be given{advice}")
    if any(b"\0" in entry or b"=" not in entry[1:] for entry in spec.binary_env):
        raise InputError("each entry of binary_env is NAME=VALUE, with no NUL")


def inherited(spec: JobSpec) -> dict[str, str]:
    """The job's variables, less those that describe a task from which it was submitted."""
    env = spec.env
    stale = {*IDENTITY, *CARDS, SIZED_POOLS}
    if "TREADLE_JOB_ID" in env:
        stale |= {*ENDED_JOB, *sized_pools(env), *(name for name in env if name.startswith(variable_for(EACH)))}
        stale |= set() if spec.step else {OF_THIS_JOB, *env.get(OF_THIS_JOB, "").split(",")}
        stale |= RANKS | RENDEZVOUS if "PET_NNODES" in env else set()
        stale |= {name for name, value in NO_PMI.items() if env.get(name) == value}
    stale.difference_update(spec.explicit_env)
    stale.update(spec.env_templates)
    return {name: value for name, value in env.items() if name not in stale}


def with_their_list(filled_in: dict[str, str], env: Mapping[str, str]) -> dict[str, str]:
    earlier = filter(None, env.get(OF_THIS_JOB, "").split(","))
    return filled_in | {OF_THIS_JOB: ",".join(dict.fromkeys((*earlier, *filled_in)))}


def size_variables(vcores: float, env: Mapping[str, str]) -> dict[str, str]:
    """Thread pools would else start a thread for each core of the machine, under the task's smaller quota."""
    names = OTHER_POOLS if OPENMP in env else (OPENMP, *FOLLOWING_OPENMP, *OTHER_POOLS)
    pools = {name: str(math.ceil(vcores)) for name in names if name not in env}
    return {"TREADLE_VCORES": f"{vcores:.12g}", SIZED_POOLS: f"{math.ceil(vcores)}:{','.join(pools)}", **pools}


def sized_pools(env: Mapping[str, str]) -> list[str]:
    """In a task's environment: those that Treadle set, and that the task has left as they were."""
    threads, _, names = env.get(SIZED_POOLS, "").partition(":")
    return [name for name in names.split(",") if env.get(name) == threads]
