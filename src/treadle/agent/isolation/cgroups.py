"""One container's cgroup, in either version of the kernel's interface. It is made fresh, so counters start at zero."""

import errno
import math
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Final, NamedTuple, Self

from msgspec import Struct

from treadle.agent.isolation.device_filter import deny_devices
from treadle.agent.isolation.linux import read_setting, write_setting
from treadle.agent.isolation.processes import signal_all
from treadle.model.containers import Usage

_CPU_PERIOD_US: Final = 100_000
_MOST_PIDS: Final = 1 << 22
"""The kernel has no more process ids, and refuses a higher limit."""


class Limits(Struct, frozen=True):
    """Zero or empty is no limit. `cpus` and `mems` come together."""

    memory_mib: int = 0
    millicores: int = 0
    pids: int = 0
    cpus: tuple[int, ...] = ()
    mems: tuple[int, ...] = ()
    denied_devices: tuple[tuple[int, int], ...] = ()
    may_use_idle_cpu: bool = False
    """Then `millicores` is only its weight against the others on a busy machine."""

    @property
    def cpu_quota_us(self) -> int:
        return max(1000, self.millicores * _CPU_PERIOD_US // 1000)


class _Counters(NamedTuple):
    """Each is a file's name, and then a key if the file has several numbers."""

    cpu: str
    cpu_units_per_s: float
    memory: str
    inactive_cache: str
    peak_memory: str
    oom_kills: str


class Cgroup(Struct, frozen=True, tag=True):
    _COUNTERS: ClassVar[_Counters]
    directories: dict[str, str]
    """By controller. Version 2 has one for all, and version 1 may mount several together."""
    is_nested: bool = False
    """It lies in an allocation's cgroup, whose limits it shares with others."""

    def child(self, name: str) -> Self:
        return type(self)({key: f"{directory}/{name}" for key, directory in self.directories.items()}, is_nested=True)

    def parent(self) -> Self:
        return type(self)({key: directory.rpartition("/")[0] for key, directory in self.directories.items()})

    def open_to_children(self) -> None:
        """In place of holding processes itself."""

    def create(self, limits: Limits) -> None:
        for directory in self._distinct():
            os.mkdir(directory)  # noqa: PTH102  # On every launch's path, where pathlib costs as much as the call.
        controllers = self.directories
        if "memory" in controllers:
            self._limit_memory(limits.memory_mib << 20)
        if "cpu" in controllers and limits.millicores:
            self._limit_cpu(limits)
        if "pids" in controllers and limits.pids:
            self._write("pids.max", min(limits.pids, _MOST_PIDS))
        if "cpuset" in controllers and limits.cpus:
            self._write("cpuset.cpus", ",".join(map(str, limits.cpus)))
            self._write("cpuset.mems", ",".join(map(str, limits.mems)))
        if "devices" in controllers and limits.denied_devices:
            self._deny(limits.denied_devices)

    def join(self) -> None:
        """Move the calling process in. It must have one thread."""
        for file in self.entry_files():
            write_setting(file, 0)

    def entry_files(self) -> list[str]:
        """The files to which a process writes `0` to move in."""
        raise NotImplementedError

    def kill(self) -> None:
        with suppress(OSError, KeyError):
            self._write("pids.max", 0)  # Nothing forks its way past the list below.
        for directory in self._with_nested():
            with suppress(OSError):
                listed = Path(directory, "cgroup.procs").read_text().split()
                signal_all((int(pid) for pid in listed if pid != "0"), signal.SIGKILL)

    def remove(self) -> bool:
        """False while a process is still inside."""
        busy = [directory for directory in self._distinct() if not _remove(directory)]
        return not busy or all(map(_remove, self._with_nested()))

    def usage(self, in_use: bool = True) -> Usage:
        """Memory in use leaves out the cache that the kernel would drop first, and is slow to ask for."""
        counters = self._COUNTERS
        in_use_bytes = max(0, self._count(counters.memory) - self._count(counters.inactive_cache)) if in_use else 0
        cpu_s = self._count(counters.cpu) / counters.cpu_units_per_s
        # Rounded up, so that a peak of 0 means that the kernel keeps none.
        return Usage(cpu_s, in_use_bytes >> 20, math.ceil(self._count(counters.peak_memory) / (1 << 20)))

    def oom_kills(self) -> int:
        return self._count(self._COUNTERS.oom_kills)

    def reached_memory_limit(self) -> bool:
        """After a kill: whether its own limit or its allocation's caused that, and not a full machine or NUMA node."""
        return self._reached_own_limit() or (self.is_nested and self.parent()._reached_own_limit())

    def oom_alarm(self) -> int | None:
        """A descriptor that becomes readable just before the kernel kills one process and spares the rest."""
        return None

    def _reached_own_limit(self) -> bool:
        raise NotImplementedError

    def _limit_memory(self, limit_bytes: int) -> None:
        raise NotImplementedError

    def _limit_cpu(self, limits: Limits) -> None:
        raise NotImplementedError

    def _deny(self, devices: tuple[tuple[int, int], ...]) -> None:
        raise NotImplementedError

    def _distinct(self) -> set[str]:
        return set(self.directories.values())

    def _with_nested(self) -> list[str]:
        """Deepest first. A task with the right to may have made cgroups of its own."""
        return [path for directory in self._distinct() for path, _, _ in os.walk(directory, topdown=False)]

    def _path(self, file: str) -> str:
        return f"{self.directories[file.partition('.')[0]]}/{file}"

    def _write(self, file: str, value: object) -> None:
        write_setting(self._path(file), value)

    def _count(self, counter: str) -> int:
        """Zero where this kernel or this cgroup does not keep it."""
        file, _, key = counter.partition(" ")
        try:
            words = read_setting(self._path(file)).split()
            return int(words[words.index(key) + 1 if key else 0])
        except (OSError, KeyError, ValueError):
            return 0


def _remove(directory: str) -> bool:
    try:
        os.rmdir(directory)  # noqa: PTH106
    except OSError as error:
        return error.errno != errno.EBUSY
    return True


class CgroupV1(Cgroup, frozen=True):
    _COUNTERS = _Counters(
        "cpuacct.usage",
        1e9,
        "memory.usage_in_bytes",
        "memory.stat total_inactive_file",
        "memory.max_usage_in_bytes",
        "memory.oom_control oom_kill",
    )

    def entry_files(self) -> list[str]:
        # Unlike cgroup.procs, this file takes no machine-wide lock, for which a quiet kernel waits 25 ms.
        return [f"{directory}/tasks" for directory in self._distinct()]

    def _reached_own_limit(self) -> bool:
        # Charges come in batches, so the peak may stop just short.
        return self._count("memory.max_usage_in_bytes") + (1 << 20) >= self._count("memory.limit_in_bytes")

    def oom_alarm(self) -> int | None:
        if "memory" not in self.directories:
            return None
        alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        # Real-time kernels refuse this, and the supervisor's regular look at `oom_kills` has to do.
        with suppress(OSError), Path(self._path("memory.oom_control")).open("rb", buffering=0) as control:
            write_setting(f"{self.directories['memory']}/cgroup.event_control", f"{alarm} {control.fileno()}")
        return alarm

    def _limit_memory(self, limit_bytes: int) -> None:
        if limit_bytes:
            self._write("memory.limit_in_bytes", limit_bytes)
            with suppress(FileNotFoundError):  # Swap is not counted on this machine.
                self._write("memory.memsw.limit_in_bytes", limit_bytes)

    def _limit_cpu(self, limits: Limits) -> None:
        self._write("cpu.shares", max(2, limits.millicores * 1024 // 1000))
        if limits.may_use_idle_cpu:
            return
        try:
            self._write("cpu.cfs_quota_us", limits.cpu_quota_us)
        except OSError as error:
            if error.errno != errno.EINVAL:  # A cgroup above has a lower quota, which then binds.
                raise

    def _deny(self, devices: tuple[tuple[int, int], ...]) -> None:
        for major, minor in devices:
            self._write("devices.deny", f"c {major}:{minor} rwm")


class CgroupV2(Cgroup, frozen=True):
    _COUNTERS = _Counters(
        "cpu.stat usage_usec",
        1e6,
        "memory.current",
        "memory.stat inactive_file",
        "memory.peak",
        "memory.events oom_kill",
    )

    def entry_files(self) -> list[str]:
        return [self._path("cgroup.procs")]

    def open_to_children(self) -> None:
        for name in self.directories.keys() & {"memory", "cpu", "cpuset", "pids"}:
            self._write("cgroup.subtree_control", f"+{name}")
        if "memory" in self.directories:
            self._write("memory.oom.group", 0)  # A step that is killed for memory leaves its script to go on.

    def _reached_own_limit(self) -> bool:
        return self._count("memory.events oom") > 0

    def _path(self, file: str) -> str:
        return f"{self.directories['cgroup']}/{file}"

    def _limit_memory(self, limit_bytes: int) -> None:
        self._write("memory.oom.group", 1)
        if limit_bytes:
            self._write("memory.max", limit_bytes)
            with suppress(FileNotFoundError):  # Swap is not counted on this machine.
                self._write("memory.swap.max", 0)

    def _limit_cpu(self, limits: Limits) -> None:
        self._write("cpu.weight", min(max(1, limits.millicores // 10), 10_000))
        if not limits.may_use_idle_cpu:
            self._write("cpu.max", f"{limits.cpu_quota_us} {_CPU_PERIOD_US}")

    def _deny(self, devices: tuple[tuple[int, int], ...]) -> None:
        deny_devices(self.directories["devices"], devices)


AnyCgroup = CgroupV1 | CgroupV2
