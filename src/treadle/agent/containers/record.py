"""A container's record: the one file that its agent and its supervisor share.

It has six lines: the format, four slots of fixed width, and the launch. The slots are blank at first and filled in
place, so once a record exists a full disk can keep neither a stop nor an outcome out of it. Once an epilog has
run, a seventh line says so.

Whoever may still start the task, or is running it, holds the file's lock. The lock belongs to the open file and not to
a process, so it passes from agent to supervisor with no gap, and the kernel drops it when its last holder dies.
"""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

import msgspec
from msgspec import Struct, field

from treadle.agent.isolation.cgroups import AnyCgroup
from treadle.agent.isolation.processes import uptime_s
from treadle.model.containers import Outcome
from treadle.model.errors import TreadleError
from treadle.protocol.agent import Launch, SetTimeLimit, Stop

FORMAT_VERSION: Final = 1
MAX_MESSAGE_LENGTH: Final = 400
RECORD_CHANGED: Final = signal.SIGURG
"""Tells a supervisor to read its record. It is ignored by default, so it is harmless if the pid has been reused."""
_FORMAT_NAME: Final = b"treadle container record "
_HEADER: Final = b"%s%d\n" % (_FORMAT_NAME, FORMAT_VERSION)
_SLOT_BYTES: Final = 6 * MAX_MESSAGE_LENGTH + 400  # JSON spends up to six bytes on a character.


class Accepted(Struct, frozen=True):
    launch: Launch
    boot_id: str
    marker: str
    """The container's name on this machine, unlike that of any other agent's."""
    cgroup: AnyCgroup | None
    at_uptime_s: float | None = None
    """Unlike the time of day, this clock cannot be set."""
    folder: str | None = None
    """The task's own on this node, which is removed when it ends."""
    tmpdir: str | None = None
    """On a node with `scratch`. It lies in `folder`, or for a step's rank in that of its allocation."""

    def age_s(self) -> float | None:
        """Within the same boot."""
        return None if self.at_uptime_s is None else round(uptime_s() - self.at_uptime_s, 6)


class Started(Struct, frozen=True):
    """Written before the task's process is started: without it, it is certain that nothing ran."""

    supervisor: int
    control_socket: bytes = field(default=b"", name="door")
    """Its address, under the key that the first release stored."""
    shim: int | None = None
    spawned: tuple[int, int] | None = None
    """For a task without a cgroup: the pid of its first process, and a clock tick by which that had started."""

    @property
    def parent(self) -> int:
        """The process below which all of the task's are. Earlier releases' supervisors have no shim."""
        return self.shim or self.supervisor


class Concluded(Struct, frozen=True):
    """Its hooks are done. Its room may have been given away, so the epilog must not run again."""

    hook_failure: str | None


Slot = TypeVar("Slot", Started, Stop, SetTimeLimit, Outcome)
_OFFSETS: Final = {
    kind: len(_HEADER) + n * _SLOT_BYTES for n, kind in enumerate((Started, Stop, SetTimeLimit, Outcome))
}
_BLANK: Final = _HEADER + (b" " * (_SLOT_BYTES - 1) + b"\n") * len(_OFFSETS)


class Record:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    @staticmethod
    def create(path: Path, accepted: Accepted) -> "Record":
        """A new record, locked. If it cannot be written whole, there is none."""
        record = Record(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            fcntl.flock(record.fd, fcntl.LOCK_EX)
            content = _BLANK + msgspec.json.encode(accepted) + b"\n"
            while content:
                content = content[os.write(record.fd, content) :]
        except OSError:
            record.close()
            path.unlink()
            raise
        return record

    @staticmethod
    def open(path: Path) -> "Record":
        return Record(os.open(path, os.O_RDWR))

    def __enter__(self) -> "Record":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def is_held(self) -> bool:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.fd, fcntl.LOCK_UN)
        return False

    def accepted(self) -> Accepted | None:
        """`None` for a record that a crash cut short."""
        content = os.pread(self.fd, os.fstat(self.fd).st_size, 0)
        header, complete, _ = content[:100].partition(b"\n")
        if complete and header.startswith(_FORMAT_NAME) and not content.startswith(_HEADER):
            version = header.removeprefix(_FORMAT_NAME).decode(errors="replace")
            raise TreadleError(f"it has format {version}, from a newer Treadle; this one reads {FORMAT_VERSION}")
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(content[len(_BLANK) :].partition(b"\n")[0], type=Accepted)
        return None

    def concluded(self) -> Concluded | None:
        last_line = os.pread(self.fd, os.fstat(self.fd).st_size, len(_BLANK)).partition(b"\n")[2]
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(last_line, type=Concluded)
        return None

    def conclude(self, entry: Concluded) -> None:
        os.pwrite(self.fd, msgspec.json.encode(entry) + b"\n", os.fstat(self.fd).st_size)

    def get(self, kind: type[Slot]) -> Slot | None:
        if content := os.pread(self.fd, _SLOT_BYTES, _OFFSETS[kind]).strip():
            with suppress(msgspec.DecodeError):  # It is being written at this moment.
                return msgspec.json.decode(content, type=kind)
        return None

    def put(self, entry: Started | Stop | SetTimeLimit | Outcome) -> None:
        if isinstance(entry, Stop | Outcome):
            entry = msgspec.structs.replace(entry, message=entry.message[:MAX_MESSAGE_LENGTH])
        os.pwrite(self.fd, msgspec.json.encode(entry).ljust(_SLOT_BYTES - 1), _OFFSETS[type(entry)])
