"""A daemon's state directory: private to its owner, and used by one daemon at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.config.machine_identity import boot_identity, machine_identities
from treadle.model.errors import InputError, os_errors_as


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.store = self.path / "treadle.db"
        self.spare = self.path / "spare"
        """A file of reserved space. It is deleted at each start, so that a daemon can start on a full disk."""
        self.token = self.path / "token"
        self.endpoints = self.path / "endpoints.json"
        self.join_file = self.path / "join.json"
        self.access = self.path / "access.json"
        """Only with PostgreSQL: it leads clients to whichever manager is in charge."""
        self.authority = self.path / "authority.pem"
        self.certificate = self.path / "manager.pem"
        self.ports = self.path / "ports.json"
        self.yarn_ports = self.path / "yarn-ports.json"
        self.charts = self.path / "charts.msgpack"
        self.hadoop_conf = self.path / "hadoop-conf"
        self.api_socket = self.path / "api.sock"
        self.agent_socket = self.path / "agents.sock"
        self.agent = self.path / "agent"
        self.daemon_log = self.path / "daemon.log"
        self._machine = self.path / "machine"
        self._lock = self.path / "lock"

    @staticmethod
    def personal() -> "StateDir":
        """The user's own cluster on this machine. A home may be shared by several, and a machine's name may change."""
        clusters = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "treadle"
        by_name = StateDir(clusters / os.uname().nodename)
        if boot_identity() in by_name._identities():
            return by_name
        identities = machine_identities()
        known = map(StateDir, sorted(file.parent for file in clusters.glob("*/machine")))
        return next((directory for directory in (by_name, *known) if identities & directory._identities()), by_name)

    def mark_as_this_machines(self) -> None:
        with suppress(OSError):  # On a full disk it is still found by its name.
            write_private(self._machine, "\n".join(sorted(machine_identities())).encode())

    def _identities(self) -> set[str]:
        try:
            return set(self._machine.read_text(errors="replace").split())
        except OSError:
            return set()

    def make_private(self) -> None:
        with os_errors_as(f"cannot use {self.path} as a state directory"):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self.path.stat()
            if found.st_uid != os.geteuid():
                raise InputError(f"{self.path} belongs to another user")
            if found.st_mode & 0o022 and any(self.path.iterdir()):
                raise InputError(f"others can write to {self.path}, so its contents cannot be trusted; name a new one")
            self.path.chmod(0o700)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the directory. The kernel drops a POSIX lock with its process, and children never inherit one."""
        self.make_private()
        with self._lock.open("a+") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                advice = "; `treadle down` stops it"
                advice *= self.path == self.personal().path
                raise InputError(f"another Treadle daemon is already running on {self.path}{advice}") from None
            self.spare.unlink(missing_ok=True)
            yield

    def write(self, file: Path, content: bytes) -> None:
        """For a file that the daemon cannot start without."""
        with os_errors_as(f"cannot write {file.name} in {self.path}"):
            write_private(file, content)

    def has_containers(self) -> bool:
        """Whether its agent has a record of any that the manager has not seen end."""
        return any(self.agent.glob("containers/*"))

    def was_left_by_a_crash(self) -> bool:
        return not self.is_claimed() and self.endpoints.exists()

    def is_claimed(self) -> bool:
        """For other processes to ask: closing the file would drop the caller's own lock."""
        try:
            with self._lock.open("r+") as lock:
                os.lockf(lock.fileno(), os.F_TEST, 0)
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            return True
        return False


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "treadle"


@contextmanager
def short_path(socket_path: Path) -> Iterator[str]:
    """A name for a Unix socket that fits the kernel's 108 bytes, however deep its directory lies."""
    directory = os.open(socket_path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{socket_path.name}"
    finally:
        os.close(directory)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that no reader and no crash ever finds half of it."""
    draft = path.with_name(f".{path.name}.new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
