"""What each container makes of its GPUs, from one reading of each card at every scan.

A driver says how busy a whole card is, and which processes have memory on it. It does not say whose the work is, so a
holder is given a figure only where that leaves no doubt.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.agent.hardware.gpu_scan import Offer, Process
from treadle.model.containers import Usage
from treadle.model.hardware import IdleGpus, Idleness
from treadle.model.resources import MILLI

LONGEST_PAUSE_S: Final = 60.0
"""Beyond the interval between scans. A reading does not speak for a longer gap, such as a stopped agent leaves."""


class Holder(NamedTuple):
    cards: Mapping[str, int]
    """Thousandths, by UUID."""
    age_s: float
    owns: Callable[[int], bool]
    """By pid."""


class Reading(NamedTuple):
    """Of one holder's use of one card."""

    busy: float | None = None
    """The part of the card."""
    seems_idle: bool = False
    is_unused: bool = False
    """The card itself says so. A list of processes can be incomplete: it lacks those that only draw, for one."""
    memory_mib: int = 0
    processes: tuple[tuple[int, int | None], ...] = ()
    """Each one's pid and memory."""


class Meter(Struct, omit_defaults=True):
    at_s: float
    measured_s: float = 0.0
    busy_s: float = 0.0
    peak_memory_mib: int = 0
    idle_s: dict[str, float] = {}
    unused_s: float | None = None
    processes: dict[str, tuple[tuple[int, int | None], ...]] = {}

    def add(self, readings: Mapping[str, Reading], cards: Mapping[str, int], elapsed_s: float) -> None:
        # A reading covers a second at most. Processes that come, go or allocate show work between two readings.
        still = {uuid for uuid, each in readings.items() if self.processes.get(uuid, each.processes) == each.processes}
        idle = [uuid for uuid, each in readings.items() if each.seems_idle and uuid in still]
        self.idle_s = {uuid: self.idle_s[uuid] + elapsed_s if uuid in self.idle_s else 0.0 for uuid in idle}
        if all(each.is_unused and uuid in still for uuid, each in readings.items()):
            self.unused_s = 0.0 if self.unused_s is None else self.unused_s + elapsed_s
        else:
            self.unused_s = None
        self.processes = {uuid: each.processes for uuid, each in readings.items()}
        for uuid, each in readings.items():
            self.peak_memory_mib = max(self.peak_memory_mib, each.memory_mib)
            if each.busy is not None:
                self.measured_s += elapsed_s * cards[uuid] / MILLI
                self.busy_s += elapsed_s * min(each.busy, cards[uuid] / MILLI)


class GpuMeter:
    """Its figures are kept in a file, for the next agent."""

    def __init__(self, path: Path, interval_s: float) -> None:
        self._path = path
        self._longest_gap_s = interval_s + LONGEST_PAUSE_S
        self._meters: dict[str, Meter] = {}
        self._saved = b"{}"
        self.idle = IdleGpus()
        with suppress(OSError, msgspec.DecodeError):
            self._saved = path.read_bytes()
            self._meters = msgspec.json.decode(self._saved, type=dict[str, Meter])

    def sample(self, offers: Mapping[str, Offer], holders: Mapping[str, Holder], now: float) -> None:
        """`holders` are by container. `now` is the machine's uptime."""
        sharing: dict[str, list[str]] = defaultdict(list)
        for name, holder in holders.items():
            for uuid in holder.cards:
                sharing[uuid].append(name)
        for name, holder in holders.items():
            meter = self._meters.setdefault(name, Meter(now - holder.age_s))
            elapsed_s, meter.at_s = now - meter.at_s, now
            if not 0 <= elapsed_s <= self._longest_gap_s:
                elapsed_s, meter.idle_s, meter.unused_s = 0.0, {}, None
            others = {uuid: [holders[each] for each in sharing[uuid] if each != name] for uuid in holder.cards}
            readings = {uuid: _reading(offers.get(uuid), holder, others[uuid]) for uuid in holder.cards}
            meter.add(readings, holder.cards, elapsed_s)
        idle = {name: meter for name in holders if (meter := self._meters[name]).idle_s}
        self.idle = IdleGpus(
            {
                uuid: min(idle[name].idle_s[uuid] for name in names)
                for uuid, names in sharing.items()
                if all(name in idle and uuid in idle[name].idle_s for name in names)
            },
            {name: Idleness(max(meter.idle_s.values()), meter.unused_s) for name, meter in idle.items()},
        )

    def added_to(self, usage: Usage, container: str) -> Usage:
        if (meter := self._meters.get(container)) is None:
            return usage
        measured_s, busy_s = round(meter.measured_s, 3), round(meter.busy_s, 3)
        return replace(usage, gpu_measured_s=measured_s, gpu_busy_s=busy_s, peak_gpu_memory_mib=meter.peak_memory_mib)

    async def save(self, is_wanted: Callable[[str], bool]) -> None:
        self._meters = {name: meter for name, meter in self._meters.items() if is_wanted(name)}
        if (content := msgspec.json.encode(self._meters)) != self._saved:
            with suppress(OSError):  # On a full disk the figures last as long as this agent does.
                await asyncio.to_thread(self._write, content)
                self._saved = content

    def _write(self, content: bytes) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_bytes(content)
        draft.replace(self._path)


def _reading(offer: Offer | None, holder: Holder, others: list[Holder]) -> Reading:
    if offer is None:
        return Reading()
    percent = offer.card.utilization_percent
    # An offer leaves out the processes that also draw, which a task's may well do.
    listed = offer.processes if offer.gpu.is_slice else (*offer.processes, *offer.card.processes)
    own = {process.pid: process.memory_mib for process in listed if holder.owns(process.pid)}
    reading = Reading(memory_mib=sum(filter(None, own.values())), processes=tuple(sorted(own.items())))
    if offer.gpu.is_slice:
        return reading._replace(seems_idle=not listed)
    if percent is None:
        return reading
    if percent == 0:
        return reading._replace(busy=0.0, seems_idle=True, is_unused=True)
    if not others:
        return reading._replace(busy=percent / 100, memory_mib=reading.memory_mib or offer.card.used_memory_mib or 0)
    if _are_all_of(listed, [holder]):
        return reading._replace(busy=percent / 100)
    return reading._replace(busy=0.0, seems_idle=True) if _are_all_of(listed, others) else reading


def _are_all_of(processes: tuple[Process, ...], holders: list[Holder]) -> bool:
    return bool(processes) and all(any(holder.owns(process.pid) for holder in holders) for process in processes)
