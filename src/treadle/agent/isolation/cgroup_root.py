"""Where this agent may make cgroups, and which limits the kernel then enforces.

Containers' cgroups lie directly under the agent's own, so there is no shared parent for a crash to leave behind.
"""

import logging
import os
import re
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final

from treadle.agent.isolation.cgroups import AnyCgroup, Cgroup, CgroupV1, CgroupV2, Limits
from treadle.agent.isolation.linux import write_setting

ENFORCEABLE: Final[tuple[str, ...]] = ("memory", "cpu", "cpuset", "pids", "devices")
DAEMON_LEAF: Final = "treadle-daemon"
"""Version 2 gives controllers only to the children of a cgroup with no processes, so the daemon moves down here."""

_V1_CONTROLLERS: Final[tuple[str, ...]] = (*ENFORCEABLE, "cpuacct")
_UNIFIED: Final = "cgroup"
_EXIT_PATIENCE_S: Final = 10.0

log = logging.getLogger(__name__)


def own_cgroups(process: Path = Path("/proc/self")) -> dict[str, Path]:
    """This process's cgroup for each version 1 controller, and under `cgroup` the one of version 2."""
    paths: dict[str, Path] = {}
    with suppress(FileNotFoundError):
        for line in _lines(process / "cgroup"):
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys((controllers or _UNIFIED).split(","), Path(path))
    found = {}
    for line in _lines(process / "mountinfo"):
        words = line.split(" ")
        if words[-3] in ("cgroup", "cgroup2"):
            root, mount_point = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), w) for w in words[3:5])
            for name in words[-1].split(",") if words[-3] == "cgroup" else [_UNIFIED]:
                if name in paths and paths[name].is_relative_to(root):
                    found[name] = mount_point / paths[name].relative_to(root)
    return found


def own_counterpart(cgroup: Cgroup) -> Cgroup:
    """The cgroup to which this process returns from `cgroup`: the one that it was in at the first call."""
    own = _first_own_cgroups()
    return type(cgroup)({name: own[name] for name in cgroup.directories if name in own})


@cache
def _first_own_cgroups() -> dict[str, str]:
    return {name: str(path) for name, path in own_cgroups().items()}


@cache
def machine_memory_mib() -> int:
    """What is installed, or the tightest limit that a container runtime or a service manager set on this process."""
    own, limits = own_cgroups(), [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20]
    if directory := own.get("memory") or own.get(_UNIFIED):
        for level in (directory, *directory.parents):
            for file in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append(int((level / file).read_text()) >> 20)
    return min(limits)


class CgroupRoot:
    """With no parents, it makes no cgroups and enforces nothing."""

    def __init__(self) -> None:
        self._parents: dict[str, Path] = {}
        self._moved_from: Path | None = None

    @property
    def enforced(self) -> tuple[str, ...]:
        return tuple(name for name in ENFORCEABLE if name in self._parents)

    def set_up(self, probe_name: str, cpus: tuple[int, ...], mems: tuple[int, ...]) -> None:
        """Keep the controllers with which a trial cgroup can really be made, limited, entered and left."""
        own = own_cgroups()
        candidates = {name: own[name] for name in _V1_CONTROLLERS if name in own}
        if not candidates and _UNIFIED in own:
            candidates = self._open_unified(own[_UNIFIED])
        trial = Limits(memory_mib=64, millicores=1000, pids=64, cpus=cpus, mems=mems, denied_devices=((1, 7),))
        for name, parent in candidates.items():
            probe = _cgroup({key: f"{parent}/{probe_name}" for key in (name, _UNIFIED) if key in candidates})
            if _works(probe, trial):
                self._parents[name] = parent

    def cgroup(self, name: str, limits: Limits, is_room: bool = False) -> AnyCgroup | None:
        """Not yet made. Each version 1 hierarchy adds to the cost of a launch, so those with no work are left out."""
        idle = {"cpuset": not limits.cpus, "devices": not (limits.denied_devices or is_room)}
        directories = {key: f"{parent}/{name}" for key, parent in self._parents.items() if not idle.get(key)}
        return _cgroup(directories) if directories else None

    def close(self) -> None:
        """Move back up, unless containers still depend on the controllers."""
        if home := self._moved_from:
            with suppress(OSError):
                if [child.name for child in home.iterdir() if child.is_dir()] == [DAEMON_LEAF]:
                    for name in _words(home / "cgroup.subtree_control"):
                        write_setting(f"{home}/cgroup.subtree_control", f"-{name}")
                    _dissolve(home / DAEMON_LEAF)

    def _open_unified(self, own: Path) -> dict[str, Path]:
        home = own.parent if own.name == DAEMON_LEAF else own
        if not os.access(home / "cgroup.procs", os.W_OK):
            return {}
        is_root = not (home / "cgroup.type").exists()
        with suppress(OSError):
            # Other programs' processes are never moved. With any here, only devices and accounting are left.
            if not is_root and _words(home / "cgroup.procs") == [str(os.getpid())]:
                (home / DAEMON_LEAF).mkdir(exist_ok=True)
                self._moved_from = home
                write_setting(f"{home}/{DAEMON_LEAF}/cgroup.procs", 0)
        # Beside processes the kernel would accept cpu and pids, as threaded controllers, and then admit no container.
        if is_root or not _words(home / "cgroup.procs"):
            for name in ("memory", "cpu", "cpuset", "pids"):
                with suppress(OSError):
                    write_setting(f"{home}/cgroup.subtree_control", f"+{name}")
        return dict.fromkeys((_UNIFIED, *ENFORCEABLE), home)


def _dissolve(leaf: Path) -> None:
    """Into its parent. A process that is exiting, as idle supervisors now are, cannot be moved, so this waits."""
    cgroup, deadline = CgroupV2({_UNIFIED: str(leaf)}), time.monotonic() + _EXIT_PATIENCE_S
    while not cgroup.remove() and time.monotonic() < deadline:
        for pid in _words(leaf / "cgroup.procs"):
            with suppress(ProcessLookupError):
                write_setting(f"{leaf.parent}/cgroup.procs", pid)
        time.sleep(0.01)


def _works(probe: AnyCgroup, limits: Limits) -> bool:
    probe.remove()  # A crash may have left it.
    try:
        probe.create(limits)
        enter = ["/bin/sh", "-ec", 'for file; do echo 0 > "$file"; done', "sh"]
        enter += [*probe.entry_files(), *own_counterpart(probe).entry_files()]
        subprocess.run(enter, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        log.debug("cannot use %s: %s", probe, error)
        return False
    finally:
        probe.remove()
    return True


def _cgroup(directories: dict[str, str]) -> AnyCgroup:
    return CgroupV2(directories) if _UNIFIED in directories else CgroupV1(directories)


def _lines(file: Path) -> list[str]:
    """Paths in them may hold any byte but a newline, so `splitlines` would cut some in two."""
    return [os.fsdecode(line) for line in file.read_bytes().split(b"\n") if line]


def _words(file: Path) -> list[str]:
    return file.read_text().split()
