"""Scanning for GPUs. A card that one scan misses stays listed, withheld, until a later scan finds it."""

import asyncio
import logging
import os
import pwd
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError
from msgspec.structs import replace

from treadle.agent.hardware import pci, visibility
from treadle.agent.hardware.amdgpu import scan_amd
from treadle.agent.hardware.declared import declared_gpus
from treadle.agent.hardware.finders import MISSING
from treadle.agent.hardware.gpu_scan import AMD, DECLARED, NVIDIA, GpuScan, Offer, Process
from treadle.agent.hardware.nvidia import NvidiaScanner
from treadle.agent.hardware.tools import time_limit
from treadle.config.settings.schema import HardwareSettings
from treadle.model.errors import InputError, TreadleError
from treadle.model.hardware import USED_BY_STRANGERS, Gpu, Hardware
from treadle.model.log_fields import LogFields
from treadle.model.text import printable

log = logging.getLogger(__name__)


class GpuFinder:
    """Declared GPUs replace discovery."""

    def __init__(self, settings: HardwareSettings, sysfs: Path, proc: Path, dev: Path) -> None:
        self._sysfs = sysfs
        self._proc = proc
        self._timeout_s = settings.scan_timeout_s
        self._sources: dict[str, Callable[[], Coroutine[Any, Any, GpuScan]]] = {
            NVIDIA: NvidiaScanner(proc, dev).scan,
            AMD: lambda: asyncio.to_thread(scan_amd, sysfs, proc),
        }
        if settings.gpus is not None:
            declared = declared_gpus(settings.gpus)
            self._sources = {DECLARED: lambda: asyncio.sleep(0, declared)}
        self._known: dict[str, Gpu] = {}
        self._strangers: dict[str, set[int]] = {vendor: set() for vendor in self._sources}
        self._excluded = {str(name).strip().lower() for name in settings.exclude_gpus}
        self._allowed = None if settings.gpu_indexes is None else set(map(str, settings.gpu_indexes))
        self._environment = dict(os.environ)
        self._visible: dict[str, set[str]] = {}
        """By vendor, what the agent's own environment leaves."""
        self._numbered_by: dict[str, GpuScan] = {}
        """By vendor, the scan whose indexes stand: the first that listed most cards and could read them all."""
        self._latest: dict[str, tuple[Offer, ...]] = {}
        self._logged: dict[str, set[tuple[str, int]]] = {}
        """By vendor, the strangers that are still there: each one's card and pid."""
        self.readings: dict[str, Offer] = {}
        """By UUID, the sound cards that the very last scan could read."""
        for name in sorted(self._excluded):
            if not re.fullmatch(r"[0-9]+|(gpu|mig|amd)-\S+", name):
                raise InputError(
                    f"exclude_gpus: {name!r} is neither an index nor a UUID; `treadle hardware` lists them"
                )

    @property
    def offers(self) -> list[Offer]:
        """From each vendor's latest scan that did not fail."""
        return [offer for vendor in self._sources for offer in self._latest.get(vendor, ())]

    async def scan(self, is_ours: Callable[[int], bool]) -> Hardware:
        scans = await asyncio.gather(*(self._scan(vendor, is_ours) for vendor in self._sources))
        results = dict(zip(self._sources, scans, strict=True))
        if first := next((vendor for vendor, found in results.items() if found != GpuScan()), None):
            self._pin_indexes(first, results[first])
        warnings: list[str] = []
        self.readings = {}
        for vendor, found in results.items():
            missing = found if isinstance(found, str) else MISSING
            for uuid, gpu in self._known.items():
                if gpu.vendor == vendor and not gpu.excluded:
                    self._known[uuid] = replace(gpu, problem=missing)
            if isinstance(found, str):
                warnings.append(found)
                continue
            self._latest[vendor] = found.offers
            self._select_visible(vendor, found)
            self._known |= {offer.gpu.uuid: self._judged(offer) for offer in found.offers}
            self.readings |= {offer.gpu.uuid: offer for offer in found.offers if not offer.gpu.problem}
            self._log_strangers(vendor, found)
            warnings += found.warnings
        return Hardware(gpus=tuple(self._known.values()), warnings=(*warnings, *self._settings_warnings()))

    async def _scan(self, vendor: str, is_ours: Callable[[int], bool]) -> GpuScan | str:
        """A failure is returned as its text, and costs only that vendor's cards."""
        try:
            async with time_limit(self._timeout_s):
                found = await self._sources[vendor]()
                strangers = {p.pid for offer in found.offers for p in offer.processes if not is_ours(p.pid)}
                if strangers - self._strangers[vendor]:
                    # One of our own that has just ended looks like a stranger, but is in no second listing.
                    found = await self._sources[vendor]()
                self._strangers[vendor] = strangers
                return replace(found, offers=await asyncio.to_thread(tuple, map(self._completed, found.offers)))
        except (TreadleError, DecodeError, OSError) as error:
            return f"the scan for GPUs failed: {error}"

    def _log_strangers(self, vendor: str, found: GpuScan) -> None:
        offers = (offer for offer in found.offers if not self._known[offer.gpu.uuid].excluded)
        present = {(o.gpu.uuid, p.pid): p for o in offers for p in o.processes if p.pid in self._strangers[vendor]}
        for uuid, pid in sorted(present.keys() - self._logged.get(vendor, set())):
            process = present[uuid, pid]
            fields = LogFields(detail=printable(f"{uuid} is {USED_BY_STRANGERS}{process}"))
            log.warning("GPU %(detail)s", fields | ({"user": process.user} if process.user else {}))
        self._logged[vendor] = set(present)

    def _completed(self, offer: Offer) -> Offer:
        gpu = replace(offer.gpu, numa_node=pci.numa_node(self._sysfs, offer.gpu.pci_address))
        return replace(offer, gpu=gpu, processes=tuple(map(self._with_user, offer.processes)))

    def _with_user(self, process: Process) -> Process:
        user = None
        with suppress(OSError, KeyError):  # It has ended or is hidden from us, or its user has no name.
            if uid := re.search(rb"(?m)^Uid:\s*(\d+)", (self._proc / f"{process.pid}/status").read_bytes()):
                user = uid[1].decode()
                user = pwd.getpwuid(int(user)).pw_name
        return replace(process, user=user)

    def _select_visible(self, vendor: str, found: GpuScan) -> None:
        """Find the cards that the agent's own variables allow. Skip a scan that lost a card: its indexes shifted."""
        before = self._numbered_by.get(vendor)
        if before is None or found.count() > before.count():
            self._visible[vendor] = set()
        elif found.count() < before.count() or not before.unreadable:
            return
        self._numbered_by[vendor] = found
        self._visible[vendor] |= visibility.selected(found.offers, self._limits(vendor), found.unreadable)

    def _pin_indexes(self, vendor: str, found: GpuScan | str) -> None:
        """Indexes shift when a card goes missing, so each stands for the first card that was seen with it."""
        if isinstance(found, str) or found.count() < self._numbered_by.get(vendor, found).count():
            return
        uuid_at = {str(offer.card.index): offer.card.uuid.lower() for offer in found.offers}
        self._excluded = {uuid_at.get(name, name) for name in self._excluded}
        self._allowed = self._allowed and {uuid_at.get(name, name) for name in self._allowed}

    def _limits(self, vendor: str) -> dict[str, str]:
        return visibility.limits_in(self._environment, vendor)

    def _judged(self, offer: Offer) -> Gpu:
        gpu = offer.gpu
        if gpu.excluded:
            return gpu
        if exclusion := self._exclusion(offer):
            return replace(gpu, problem=exclusion, excluded=True)
        strangers = ", ".join(str(p) for p in offer.processes if p.pid in self._strangers[gpu.vendor])
        return replace(gpu, problem=gpu.problem or (USED_BY_STRANGERS + strangers if strangers else None))

    def _exclusion(self, offer: Offer) -> str | None:
        gpu, card = offer.gpu, offer.card
        if self._excluded & {gpu.uuid.lower(), card.uuid.lower()}:
            return "it is in exclude_gpus"
        if self._allowed is not None and card.uuid.lower() not in self._allowed:
            return "it is not in gpu_indexes"
        if (limits := self._limits(gpu.vendor)) and self._visible[gpu.vendor].isdisjoint({gpu.uuid, card.uuid}):
            return "the agent was started with " + " and ".join(f"{name}={value!r}" for name, value in limits.items())
        return None

    def _settings_warnings(self) -> list[str]:
        here = {*map(str.lower, self._known), *(offer.card.uuid.lower() for offer in self.offers)}
        named = {"exclude_gpus": self._excluded, "gpu_indexes": set(filter(str.isdecimal, self._allowed or ()))}
        warnings = [f"{key} names {name}, which is not here" for key in named for name in sorted(named[key] - here)]
        is_numbered = re.search(r"(^|,)\s*[0-9]", self._environment.get(visibility.CUDA, ""))
        is_mixed = len({offer.card.model for offer in self._latest.get(NVIDIA, ())}) > 1
        if is_numbered and is_mixed and self._environment.get(visibility.CUDA_ORDER) != "PCI_BUS_ID":
            warnings.append(f"the numbers in {visibility.CUDA} are read as in `nvidia-smi`, and not as fastest first")
        return warnings
