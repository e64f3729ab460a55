"""Process trees, as /proc shows them."""

import os
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from treadle.agent.isolation.linux import read_setting
from treadle.model.containers import Usage

MARKER: Final = "TREADLE_CONTAINER"
"""A variable in every task's environment, by which its processes are found if the supervisor is killed."""

TICKS_PER_S: Final = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES: Final = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    state: str
    cpu_ticks: int
    """With those of the children that it has waited for."""
    resident_pages: int
    started_tick: int

    @property
    def is_zombie(self) -> bool:
        return self.state == "Z"

    @property
    def cpu_s(self) -> float:
        return self.cpu_ticks / TICKS_PER_S

    @property
    def resident_mib(self) -> float:
        return self.resident_pages * _PAGE_BYTES / (1 << 20)


def _read(pid: int) -> Process | None:
    try:
        state, *fields = read_setting(f"/proc/{pid}/stat").rpartition(")")[2].split()
    except OSError:
        return None
    cpu_ticks = sum(map(int, fields[10:14]))
    return Process(pid, int(fields[0]), int(fields[2]), state, cpu_ticks, int(fields[20]), int(fields[18]))


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def tick() -> int:
    return int(uptime_s() * TICKS_PER_S)


class ProcessTable:
    """The machine's processes at one moment."""

    def __init__(self) -> None:
        pids = (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())
        self._all = [process for pid in pids if (process := _read(pid))]
        self._children: defaultdict[int, list[Process]] = defaultdict(list)
        for process in self._all:
            self._children[process.parent].append(process)

    def below(self, pid: int) -> list[Process]:
        """Parents come before their children."""
        found = list(self._children[pid])
        for process in found:
            found.extend(self._children[process.pid])
        return found

    def usage_below(self, pid: int) -> Usage:
        tree = self.below(pid)
        memory_mib = int(sum(process.resident_mib for process in tree))
        return Usage(sum(process.cpu_s for process in tree), memory_mib, memory_mib)

    def marked(self, marker: str, spawned: tuple[int, int] | None = None, variable: str = MARKER) -> set[int]:
        """Those that carry the marker, and with them their sessions and descendants, which may have dropped it."""
        wanted = f"{variable}={marker}".encode()
        sessions = {process.session for process in self._all if wanted in _environment(process.pid)} - {0, os.getsid(0)}
        if spawned and (first := _read(spawned[0])) and first.started_tick <= spawned[1]:
            sessions.add(first.session)
        members = [process for process in self._all if process.session in sessions]
        return {found.pid for member in members for found in [member, *self.below(member.pid)] if not found.is_zombie}


def _environment(pid: int) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return []


def open_files(pid: int) -> dict[int, str]:
    """By descriptor: a path, or a name such as `pipe:[INODE]`. None show for another user's process."""
    found = {}
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                found[int(link.name)] = str(link.readlink())
    return found


def descends_from(pid: int, ancestors: Container[int]) -> bool:
    while process := _read(pid):
        pid = process.parent
        if pid in ancestors:
            return True
    return False


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
