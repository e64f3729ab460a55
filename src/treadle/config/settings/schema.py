"""Everything that can be set on a daemon, with its default."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct

from treadle.config.settings.notices import MailSettings
from treadle.config.settings.yarn import AgentYarnSettings, YarnSettings
from treadle.hadoop.resources import MAX_AMOUNT, resource_name
from treadle.model.errors import InputError, suggestion
from treadle.model.hardware import NumaNode
from treadle.model.images import EngineName
from treadle.model.nodes import DEFAULT_RACK
from treadle.model.resources import GPUS, Size
from treadle.model.rules import DEFAULT_RULES, SchedulingRules

MAX_DECLARED_GPUS = 1024


class ManagerSettings(SchedulingRules, frozen=True):
    queues: Path | None = None
    user_as_default_queue: bool = True
    allow_undeclared_queues: bool | None = None
    """As in the Fair Scheduler, these two place jobs where the queue file has no rules. Unset, each user gets a
    queue of their own name, and only an administrator makes another by naming it."""
    port: int = 0
    """For HTTP on loopback. `treadle manager` takes the next two as well: for HTTPS, and for agents."""
    listen: str = "127.0.0.1"
    advertise: str | None = None
    """The name by which other machines reach this one, where `listen` does not say."""
    certificate: Path | None = None
    """The site's own, with its chain, in PEM form. Every HTTPS port shows it to all but Treadle's own clients."""
    certificate_key: Path | None = None
    """If that file lacks it."""
    store: str | None = None
    """A PostgreSQL URL. Without one the records are in SQLite, in the state directory."""
    lease_s: float = 3.0
    admins: tuple[str, ...] = ()
    """Users, and groups after an `@`. The manager's owner always is one."""
    allow_root: bool = False
    """Let root on any node, or a token issued for root, submit jobs. The manager's owner always may."""
    act_for: dict[str, tuple[str, ...]] = {}
    """For a service such as Airflow: the users and `@groups` for whom it may issue tokens that last up to a day."""
    serve_yarn: bool = False
    yarn: YarnSettings = YarnSettings()
    max_token_life_s: float = 365 * 86400.0
    keep_audit_s: float = 365 * 86400.0
    cancel_grace_s: float = 10.0
    node_timeout_s: float = DEFAULT_RULES.node_timeout_s
    """How long a node may be silent before its tasks run again elsewhere."""
    keep_jobs_s: float = 30 * 86400.0
    max_jobs_per_user: int = 200_000
    """That wait or run, since those are held in memory."""
    keep_job_count: int = 100_000
    upload_logs: str | None = None
    """Where agents copy the logs of ended attempts: an fsspec URL, or a path that every machine has mounted."""
    idle_stop_s: float | None = None
    """Stop after so long with no job and no request."""
    webhook: str | None = None
    """A URL that gets a POST for each notice. It is a secret."""
    mail: MailSettings | None = None
    idle_gpu_notice_s: float = 1800.0
    """The webhook is told of a GPU that has been held and idle for so long."""


def check_kept_per_gpu(size: Size) -> None:
    for name, amount in size.items():
        if resource_name(name) == GPUS:
            raise InputError("this is what goes with each GPU, so it cannot name GPUs")
        if resource_name(name) != name:
            raise InputError(f"write {name} as {resource_name(name)}")
        if not 0 <= amount <= MAX_AMOUNT:
            raise InputError(f"{name} must be from 0 to {MAX_AMOUNT}")


def check_dedicated(keys: Sequence[str], labels: Mapping[str, str]) -> None:
    for key in keys:
        if key not in labels:
            advice = suggestion(key.partition("=")[0], labels) or f"; give it a label such as {key}=VALUE"
            raise InputError(f"dedicated names {key!r}, which is not the key of one of the node's labels{advice}")


class DeclaredGpus(Struct, frozen=True):
    model: str
    count: int = 1
    memory_mib: int | None = None
    """Of each."""


def check_declared_gpus(groups: Sequence[DeclaredGpus]) -> None:
    if any(group.count < 1 for group in groups) or sum(group.count for group in groups) > MAX_DECLARED_GPUS:
        raise InputError(
            f"each count of declared GPUs must be at least 1, and all together at most {MAX_DECLARED_GPUS}"
        )


class HardwareSettings(Struct, frozen=True):
    numa: tuple[NumaNode, ...] | None = None
    """Declared NUMA nodes, in place of those in sysfs."""
    numa_listing: Path | None = None
    """The saved output of `numactl --hardware`, in place of sysfs."""
    fpgas: str | None = None
    """Declared cards, as in YARN: `acl0/243:0,acl1/244:1`."""
    fpga_script: Path | None = None
    """A program that prints such a list."""
    fpga_minors: tuple[int, ...] | None = None
    """Offer only these cards."""
    fpga_program_timeout_s: float = 300.0
    gpus: tuple[DeclaredGpus, ...] | None = None
    """Declared cards, in place of those that the drivers list."""
    exclude_gpus: tuple[str | int, ...] = ()
    """By UUID or index."""
    gpu_indexes: tuple[int, ...] | None = None
    """Offer only these cards."""
    scan_interval_s: float = 30.0
    scan_timeout_s: float = 60.0
    """For each vendor's tool."""


class HealthSettings(Struct, frozen=True):
    script: Path | None = None
    """The node is out of service while this prints a line that starts with ERROR, fails or hangs."""
    arguments: tuple[str, ...] = ()
    interval_s: float = 60.0
    timeout_s: float = 60.0
    min_free_disk_mib: int | None = None
    """Under the agent's directory. Unset, it is 256 MiB or a twentieth of the disk, whichever is less."""


class ImageSettings(Struct, frozen=True):
    engines: tuple[EngineName, ...] = get_args(EngineName)
    """Those to try. Where both work, Apptainer runs the tasks."""
    cache_dir: Path | None = None
    cache_mib: int = 50 << 10
    fetch_timeout_s: float = 3600.0
    insecure_registries: tuple[str, ...] = ()
    """Those beside loopback that may speak plain HTTP, or show any certificate."""
    env: dict[str, str] = {}
    """For fetching, such as `HTTPS_PROXY` or `SSL_CERT_FILE`. Users can read it."""


class AgentSettings(Struct, frozen=True):
    name: str | None = None
    rack: str = DEFAULT_RACK
    rack_script: Path | None = None
    """As Hadoop's topology script: given this machine's address, it prints the rack. It overrides `rack`."""
    memory_mib: int | None = None
    vcores: int | None = None
    resources: dict[str, int] = {}
    labels: dict[str, str] = {}
    dedicated: tuple[str, ...] = ()
    """Keys of its labels. Only a task that asks for each of them runs here."""
    user_socket: Path | None = None
    """Where this machine's users get their tokens; the site file names it."""
    cgroups: bool = True
    """Off, limits are only counted, even where the kernel could enforce them."""
    max_pids: int = 32768
    """Processes and threads in one container."""
    task_log_mib: int = 64
    """Of one stream of one attempt. Beyond it the start and the end are kept."""
    total_logs_mib: int = 4096
    prolog: Path | None = None
    epilog: Path | None = None
    """Programs that the agent runs before and after each task. If one fails, the node is drained."""
    hook_timeout_s: float = 120.0
    """For each of those."""
    scratch: Path | None = None
    """A folder under which each task gets a private TMPDIR."""
    hardware: HardwareSettings = HardwareSettings()
    health: HealthSettings = HealthSettings()
    images: ImageSettings = ImageSettings()
    yarn: AgentYarnSettings = AgentYarnSettings()


class LogSettings(Struct, frozen=True):
    format: Literal["text", "json"] = "text"


class Settings(Struct, frozen=True):
    manager: ManagerSettings = ManagerSettings()
    agent: AgentSettings = AgentSettings()
    log: LogSettings = LogSettings()
