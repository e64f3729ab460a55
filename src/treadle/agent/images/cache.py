"""The unpacked images of all users, under one limit of size.

    CACHE/NAME/root       an image, in a folder that is its user's alone
    CACHE/NAME.json       what the agent knows of it, written once it is whole; its time is that of the last use
    CACHE/leases/ID       a link to the key of the image that a container uses, which tells the next agent too
    CACHE/empty           a place to mount on
    CACHE/commands        see `host_commands`

All but the first belong to the agent, which reads nothing that a user can change.
"""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.agent.background import BackgroundThread
from treadle.agent.removal import remove_tree
from treadle.agent.supervisor.spec import Credentials


class Entry(Struct, frozen=True):
    key: str
    folder: str
    env: dict[str, str]
    size_kib: int

    @property
    def root(self) -> str:
        return f"{self.folder}/root"


class Cache:
    def __init__(self, directory: Path, limit_mib: int, live: Callable[[], Collection[str]]) -> None:
        """`live` lists the agent's containers."""
        self.empty = directory / "empty"
        self.commands = directory / "commands"
        self._directory = directory
        self._leases = directory / "leases"
        self._limit_kib = limit_mib << 10
        self._live = live
        self._entries: dict[str, Entry] = {}
        """Those unused for longest come first."""
        self._remover = BackgroundThread("treadle-image-removal", "remove an image")
        self._cleanup = ExitStack()
        self._cleanup.callback(self._remover.close)

    def open(self) -> None:
        directory = self._directory
        if not directory.parent.exists():
            directory.parent.mkdir(parents=True)
            directory.parent.chmod(0o755)
        directory.mkdir(mode=0o700, exist_ok=True)
        if not stat.S_ISDIR((found := directory.lstat()).st_mode) or found.st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, f"{directory} is not a folder of the agent's own")
        for path in (directory, self.empty):
            path.mkdir(exist_ok=True)
            path.chmod(0o711)
        self._leases.mkdir(mode=0o700, exist_ok=True)
        self._cleanup.callback(os.close, fd := os.open(directory, os.O_RDONLY))
        fcntl.flock(fd, fcntl.LOCK_SH)  # systemd then spares its old files, in /var/tmp too.
        for path in sorted(directory.glob("*.json"), key=lambda path: path.stat().st_mtime_ns):
            with suppress(msgspec.DecodeError):
                entry = msgspec.json.decode(path.read_bytes(), type=Entry)
                self._entries[entry.key] = replace(entry, folder=str(path.with_suffix("")))
        whole = {entry.folder for entry in self._entries.values()}
        for path in directory.glob("image-*/"):
            if str(path) not in whole:
                self._remove(str(path))
        self.trim()

    def close(self) -> None:
        self._cleanup.close()

    @contextmanager
    def new_folder(self, user: Credentials | None) -> Iterator[str]:
        """It is removed afterwards, unless it has been added."""
        folder = tempfile.mkdtemp(prefix="image-", dir=self._directory)
        try:
            if user:
                os.chown(folder, user.uid, user.gid)
            yield folder
        finally:
            if not any(entry.folder == folder for entry in self._entries.values()):
                self._remove(folder)

    def add(self, entry: Entry) -> None:
        index = Path(f"{entry.folder}.json")
        index.touch(mode=0o600)
        index.write_bytes(msgspec.json.encode(entry))
        self._entries[entry.key] = entry

    def lease(self, container: str, key: str) -> None:
        """While that container lives the image stays, from the moment that it is added."""
        (self._leases / container).unlink(missing_ok=True)
        (self._leases / container).symlink_to(key)

    def use(self, key: str) -> Entry | None:
        if entry := self._entries.pop(key, None):
            if not os.path.lexists(entry.root):  # Its user has deleted it.
                self._remove(entry.folder)
                return None
            self._entries[key] = entry
            os.utime(f"{entry.folder}.json")
        return entry

    def trim(self) -> None:
        live, in_use = set(self._live()), set()
        for lease in self._leases.iterdir():
            if lease.name in live:
                in_use.add(str(lease.readlink()))
            else:
                lease.unlink()
        excess_kib = sum(entry.size_kib for entry in self._entries.values()) - self._limit_kib
        for key in [key for key in self._entries if key not in in_use]:
            if excess_kib > 0:
                excess_kib -= self._entries[key].size_kib
                self._remove(self._entries.pop(key).folder)

    def _remove(self, folder: str) -> None:
        Path(f"{folder}.json").unlink(missing_ok=True)
        self._remover.later(lambda: remove_tree(Path(folder)))
