"""The one table of the options of sbatch, srun and salloc. Each has a meaning here, is harmless, or is refused."""

from typing import Final

from treadle.model.job_spec import MAX_GANG
from treadle.model.signals import signal_name
from treadle.slurm import values
from treadle.slurm.cluster import CLUSTER_NAME
from treadle.slurm.submit.settings import Setting, Settings
from treadle.slurm.values import cards, flag, lacking, memory_mib, one_of, whole

_RANKS: Final = whole(1, MAX_GANG)
_NO_PMI: Final = "Treadle has no PMI; start MPI programs with mpirun, which finds the allocation, and drop this option"

# fmt: off
HARMLESS: Final = [
    Setting(spelling, str, "", only=only)
    for only, spellings in {
        "sbatch srun salloc": (
            "--acctg-freq X", "--contiguous", "--cpu-freq X", "--delay-boot X", "--gpu-freq X", "--gres-flags X",
            "--hint X", "--mem-bind X", "--network X", "--ntasks-per-core X",
            "-s --oversubscribe", "--power X", "--prefer X", "--profile X", "--switches X", "--threads-per-core X",
            "--time-min X", "--use-min-nodes", "-v --verbose", "--wckey X",
        ),
        "sbatch salloc": ("--wait-all-nodes X",),
        "srun": (
            "--accel-bind X", "--cpu-bind --cpu_bind X", "-X --disable-status", "--msg-timeout X", "-k --no-kill [X]",
            "--quit-on-interrupt", "--slurmd-debug X", "-T --threads X", "-u --unbuffered",
        ),
        "salloc": ("--bell", "--no-bell"),
    }.items()
    for spelling in spellings
]
"""Ignored. They tune or report, and change neither what runs nor how much it gets."""

LACKING: Final = [
    Setting("--reservation X", lacking("the users of a window get its nodes without asking"), "", "RESERVATION"),
    Setting("-L --licenses X", lacking("ask for a node's named resource with --gres=NAME:COUNT"), ""),
    Setting("--tmp X", lacking("choose nodes by their labels, with --constraint"), ""),
    Setting("--container X", lacking("name an image with --container-image"), "", "CONTAINER SRUN_CONTAINER"),
    Setting("--bb X", lacking(), "", "BURST_BUFFER"),
    Setting("-S --core-spec X", lacking(), "", "CORE_SPEC"),
    Setting("--thread-spec X", lacking(), "", "THREAD_SPEC"),
    Setting("--spread-job", lacking("give a number of nodes with -N"), "", "SPREAD_JOB"),
    Setting("--batch X", lacking(), "", "BATCH", only="sbatch"),
    Setting("--export-file X", lacking(), "", only="sbatch"),
    Setting("-k --no-kill [X]", lacking("a job that loses a node starts again"), "", "NO_KILL", only="sbatch salloc"),
    Setting("--x11 [X]", lacking(), "", only="srun salloc"),
    Setting("--bcast [X]", lacking(), "", "BCAST", only="srun"),
    Setting("--resv-ports [X]", lacking(), "", "RESV_PORTS", only="srun"),
    *(
        Setting(f"--{name} X", lacking(), "", name.upper().replace("-", "_"), only="srun")
        for name in ("prolog", "epilog", "task-prolog", "task-epilog")
    ),
    *(Setting(each, lacking(), "", only="srun") for each in ("--het-group X", "--multi-prog", "-Z --no-allocate")),
    *(
        Setting(spelling, lacking(), "")
        for spelling in (
            "--bbf X", "--cluster-constraint X", "--cores-per-socket X", "-B --extra-node-info X", "--gid X",
            "--gpus-per-socket X", "--mcs-label X", "--ntasks-per-socket X", "--reboot", "--sockets-per-node X",
            "--uid X",
        )
    ),
]
"""Refused as Slurm's own, with their variables. Any other is refused as unknown."""
# fmt: on


class Request(Settings):
    job_name = Setting("-J --job-name NAME", str, "Shown in listings.", "JOB_NAME")
    comment = Setting("--comment TEXT", str, "Shown to everyone.")
    partition = Setting("-p --partition NAMES", str, "The first of these queues that takes it.", "PARTITION")
    account = Setting("-A --account NAME", str, "Chooses the queue, if one has this name.", "ACCOUNT")
    qos = Setting("-q --qos NAME", str, "Likewise.", "QOS")
    clusters = Setting("-M --clusters NAME", one_of(CLUSTER_NAME, "all"), "Only this cluster.", "CLUSTERS")
    nice = Setting("--nice [N]", values.priority, "Lowers its priority within its queue.", bare="100")
    priority = Setting("--priority N", values.priority, "Within its queue, higher starts first.")
    mail_type = Setting("--mail-type TYPES", values.mail_types, "Mail you at BEGIN, END, FAIL or ALL.")
    mail_user = Setting("--mail-user USER", str, "Ignored: mail goes to your own address at this site.")

    nodes = Setting("-N --nodes N[-MAX]", values.node_counts, "Else the fewest.", "SLURM_JOB_NUM_NODES SLURM_NNODES")
    ntasks = Setting("-n --ntasks N", _RANKS, "How many ranks.", "SLURM_NPROCS SLURM_NTASKS")
    ntasks_per_node = Setting("--ntasks-per-node --tasks-per-node N", _RANKS, "At most.", "SLURM_NTASKS_PER_NODE")
    ntasks_per_gpu = Setting("--ntasks-per-gpu N", _RANKS, "Ranks for each card.", "SLURM_NTASKS_PER_GPU")
    cpus_per_task = Setting("-c --cpus-per-task N", whole(), "Cores of a rank.", "SRUN_CPUS_PER_TASK", rivals="cpus")
    cpus_per_gpu = Setting("--cpus-per-gpu N", whole(), "Cores for each card.", "CPUS_PER_GPU", rivals="cpus")
    mincpus = Setting("--mincpus N", whole(), "The fewest cores on each node.")
    overcommit = Setting("-O --overcommit", flag, "A node's ranks share the cores of one.", "OVERCOMMIT")
    mem = Setting("--mem SIZE", memory_mib, "On each node; 0 takes whole nodes.", "MEM_PER_NODE", rivals="mem")
    mem_per_cpu = Setting("--mem-per-cpu SIZE", memory_mib, "Memory for each core.", "MEM_PER_CPU", rivals="mem")
    mem_per_gpu = Setting("--mem-per-gpu SIZE", memory_mib, "Memory for each card.", "MEM_PER_GPU", rivals="mem")
    gres = Setting("--gres LIST", values.resources, "On each node, as in gpu:a100:2.", "GRES")
    gpus = Setting("-G --gpus N|MODEL:N", cards, "Cards in all.", "GPUS")
    gpus_per_node = Setting("--gpus-per-node N|MODEL:N", cards, "Cards on each node.", "GPUS_PER_NODE")
    gpus_per_task = Setting("--gpus-per-task N|MODEL:N", cards, "Cards that only one rank sees.", "GPUS_PER_TASK")
    gpu_bind = Setting("--gpu-bind TYPE", values.gpus_per_bound_rank, "none, single:1 or per_task:N.", "GPU_BIND")
    exclusive = Setting("--exclusive [1]", values.exclusive, "Whole nodes. For a step, as --exact.", "EXCLUSIVE")
    distribution = Setting("-m --distribution HOW", values.distribution, "block or cyclic.", "DISTRIBUTION")
    constraint = Setting("-C --constraint FEATURES", str, "Nodes with these labels.", "CONSTRAINT")
    nodelist = Setting("-w --nodelist NODES", values.hosts, "Only these nodes.", rivals="nodes")
    nodefile = Setting("-F --nodefile FILE", values.hosts_in_file, "Only the nodes in this file.", rivals="nodes")
    exclude = Setting("-x --exclude NODES", values.hosts, "None of these nodes.")

    time = Setting("-t --time TIME", values.time_limit_s, "The time limit; a bare number is minutes.", "TIMELIMIT")
    signal = Setting(
        "--signal SIG@SECONDS", values.warning, "Before the time limit; B:SIG is for the script.", "SIGNAL"
    )
    begin = Setting("-b --begin TIME", values.moment_s, "Start no sooner.")
    deadline = Setting("--deadline TIME", values.moment_s, "Fail once it could not end by then.")
    hold = Setting("-H --hold", flag, "Wait for `scontrol release`.")
    dependency = Setting("-d --dependency LIST", str, "As in afterok:7,afterany:8.", "SLURM_DEPENDENCY")
    kill_on_invalid_dep = Setting("--kill-on-invalid-dep yes|no", one_of("yes", "no"), "Else it waits.", only="sbatch")
    array = Setting("-a --array INDEXES", str, "As in 1-100%4.", "ARRAY_INX", only="sbatch")
    requeue = Setting(
        "--requeue", flag, "It may run again: the default.", "REQUEUE", only="sbatch", undoes="no-requeue"
    )
    no_requeue = Setting("--no-requeue", flag, "It never runs again.", "NO_REQUEUE", only="sbatch")

    chdir = Setting("-D --chdir --workdir DIR", str, "Where it starts.", "SLURM_WORKING_DIR SLURM_REMOTE_CWD")
    export = Setting(
        "--export NAMES", str, "ALL, NONE, or some.", "EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV", only="sbatch srun"
    )
    get_user_env = Setting(
        "--get-user-env [L]", str, "Add your login's variables.", "GET_USER_ENV", only="sbatch", bare="L"
    )
    propagate = Setting("--propagate [LIMITS]", values.limits, "Which ulimits it gets.", only="sbatch srun", bare="all")
    output = Setting("-o --output PATTERN", str, "As in logs/%x-%j.out.", "OUTPUT SLURM_STDOUTMODE", only="sbatch srun")
    error = Setting("-e --error PATTERN", str, "Else with the output.", "ERROR SLURM_STDERRMODE", only="sbatch srun")
    input = Setting("-i --input PATTERN", str, "The file that it reads.", "INPUT SLURM_STDINMODE", only="sbatch srun")
    append = Setting("--open-mode MODE", values.appends, "append or truncate.", "OPEN_MODE", only="sbatch srun")
    image = Setting("--container-image REF", str, "Run in this image.", only="sbatch srun")
    mounts = Setting("--container-mounts LIST", str, "SRC[:DST][:ro], with commas.", only="sbatch srun")
    quiet = Setting("-Q --quiet", flag, "Print no notes.")
    test_only = Setting("--test-only", flag, "Submit nothing, and say when it would start.", only="sbatch srun")

    wrap = Setting("--wrap COMMAND", str, "A line for sh, in place of a script.", only="sbatch")
    parsable = Setting("--parsable", flag, "Print only the id.", only="sbatch")
    wait = Setting("-W --wait", flag, "Exit when the job ends, with its code.", "WAIT", only="sbatch")
    ignore_pbs = Setting("--ignore-pbs", flag, "Pass over #PBS and #BSUB lines.", "IGNORE_PBS", only="sbatch")

    immediate = Setting("-I --immediate [SECONDS]", whole(), "Or give up.", "IMMEDIATE", only="srun salloc", bare="1")
    no_shell = Setting("--no-shell", flag, "Leave the allocation for `srun --jobid`.", only="salloc")
    kill_command = Setting(
        "-K --kill-command [SIG]", signal_name, "If the job ends.", "KILL_CMD", only="salloc", bare="TERM"
    )

    jobid = Setting("--jobid ID", str, "Start a step in this job.", "SLURM_JOBID SLURM_JOB_ID", only="srun")
    exact = Setting("--exact", flag, "Take only the cores asked for.", "EXACT", only="srun")
    overlap = Setting(
        "--overlap --external-launcher", flag, "Wait for no step.", "OVERLAP EXTERNAL_LAUNCHER", only="srun"
    )
    relative = Setting("-r --relative N", whole(0), "Skip so many of the job's nodes.", only="srun", rivals="nodes")
    label = Setting("-l --label", flag, "Put its rank before each line.", "LABELIO", only="srun")
    pty = Setting("--pty", flag, "Give it a terminal.", only="srun")
    kill_on_bad_exit = Setting(
        "-K --kill-on-bad-exit [0|1]", whole(0), "Stop all ranks.", "KILL_BAD_EXIT", only="srun", bare="1"
    )
    wait_s = Setting("-W --wait SECONDS", whole(0), "Stop the rest so long after a rank ends.", "WAIT", only="srun")
    preserve_env = Setting("-E --preserve-env", flag, "Keep SLURM_NNODES and SLURM_NTASKS.", only="srun")
    mpi = Setting("--mpi none", one_of("none", advice=_NO_PMI), "Let MPI's ranks run alone.", "MPI_TYPE", only="srun")


Request.ROWS = [*(row for row in vars(Request).values() if isinstance(row, Setting)), *HARMLESS, *LACKING]
