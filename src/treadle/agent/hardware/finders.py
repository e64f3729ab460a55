"""Scanning a live machine. A card that one scan misses stays listed, withheld, until a later scan finds it."""

import asyncio
import os
import re
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any

from msgspec import DecodeError
from msgspec.structs import replace

from treadle.agent.hardware import numa, pci
from treadle.agent.hardware.declared import parse_declared, without_duplicates
from treadle.agent.hardware.nvidia import GpuScan, Offer, mig_capabilities, offers_of, scan_gpus
from treadle.agent.hardware.tools import read_listing, run_tool, time_limit
from treadle.agent.hardware.vendors import FpgaVendor
from treadle.config.settings import HardwareSettings
from treadle.model.errors import InputError, TreadleError
from treadle.model.hardware import Fpga, Gpu, Hardware, NumaNode
from treadle.topology.numa import check_declared

MISSING = "the last scan did not find it"


def combined(parts: Iterable[Hardware]) -> Hardware:
    whole = Hardware()
    for part in parts:
        whole = Hardware(
            whole.numa + part.numa, whole.gpus + part.gpus, whole.fpgas + part.fpgas, whole.warnings + part.warnings
        )
    return whole


class NumaFinder:
    def __init__(self, settings: HardwareSettings, sysfs: Path, proc: Path) -> None:
        self._sysfs = sysfs
        self._proc = proc
        self._declared: Hardware | None = None
        self.real: tuple[NumaNode, ...] = ()
        """What the kernel would bind a container to, whatever is declared."""
        if settings.numa is not None and settings.numa_listing is not None:
            raise InputError("set numa or numa_listing, not both")
        if settings.numa is not None:
            check_declared(settings.numa)
            self._declared = Hardware(numa=settings.numa)
        elif settings.numa_listing is not None:
            self._declared = read_listing(settings.numa_listing, numa.parse_numactl)

    def scan(self) -> Hardware:
        try:
            found = numa.read_sysfs(self._sysfs)
            self.real = numa.within_own_limits(found.numa, self._proc)
        except InputError as error:
            found = Hardware(warnings=(str(error),))
        if self._declared is None:
            return replace(found, numa=self.real)
        real_ids, real_cpus = {node.id for node in self.real}, {cpu for node in self.real for cpu in node.cpus}
        unreal = [node.id for node in self._declared.numa if node.id not in real_ids or set(node.cpus) - real_cpus]
        warning = f"declared NUMA nodes {numa.format_ids(unreal)} are not all there; tasks are bound to what is"
        return combined([self._declared, Hardware(warnings=(warning,) if unreal else ())])


class GpuFinder:
    def __init__(self, settings: HardwareSettings, sysfs: Path, proc: Path) -> None:
        self._sysfs = sysfs
        self._proc = proc
        self._timeout_s = settings.scan_timeout_s
        self._known: dict[str, Gpu] = {}
        self._strangers: set[int] = set()
        self._excluded = {str(name).strip().lower() for name in settings.exclude_gpus}
        self._allowed = None if settings.gpu_indexes is None else set(map(str, settings.gpu_indexes))
        self.offers: list[Offer] = []
        for name in sorted(self._excluded):
            if not re.fullmatch(r"[0-9]+|(gpu|mig)-\S+", name):
                raise InputError(f"exclude_gpus: {name!r} is neither an index nor a UUID; `nvidia-smi -L` lists both")

    async def scan(self, is_ours: Callable[[int], bool]) -> Hardware:
        missing = MISSING
        try:
            async with time_limit(self._timeout_s):
                found = await scan_gpus(self._proc)
                strangers = {p.pid for card in found.cards for p in card.processes if not is_ours(p.pid)}
                if strangers - self._strangers:
                    # One of our own that has just ended looks like a stranger, but is in no second listing.
                    found = await scan_gpus(self._proc)
                self._strangers = strangers
        except (TreadleError, DecodeError) as error:
            missing = f"the scan for GPUs failed: {error}"
            found = GpuScan(warnings=(missing,))
        self.offers = await asyncio.to_thread(self._offers, found)
        # Indexes shift when a card goes missing, so each stands for the first card that was seen with it.
        uuid_at = {str(card.index): card.uuid.lower() for card in found.cards}
        self._excluded = {uuid_at.get(name, name) for name in self._excluded}
        self._allowed = self._allowed and {uuid_at.get(name, name) for name in self._allowed}
        self._known = {uuid: replace(gpu, problem=missing) for uuid, gpu in self._known.items()}
        self._known |= {offer.gpu.uuid: replace(offer.gpu, problem=self._problem(offer)) for offer in self.offers}
        unmatched = self._excluded - {*uuid_at.values(), *map(str.lower, self._known)}
        warnings = [f"exclude_gpus names {name}, which is not here" for name in sorted(unmatched)]
        return Hardware(gpus=tuple(self._known.values()), warnings=(*found.warnings, *warnings))

    def _offers(self, found: GpuScan) -> list[Offer]:
        capabilities = mig_capabilities(self._proc) if any(card.slices for card in found.cards) else {}
        return [
            replace(offer, gpu=replace(offer.gpu, numa_node=pci.numa_node(self._sysfs, card.pci_address)))
            for card in found.cards
            for offer in offers_of(card, capabilities)
        ]

    def _problem(self, offer: Offer) -> str | None:
        if self._excluded & {offer.gpu.uuid.lower(), offer.card.uuid.lower()}:
            return "it is in exclude_gpus"
        if self._allowed is not None and offer.card.uuid.lower() not in self._allowed:
            return "it is not in gpu_indexes"
        strangers = ", ".join(str(process) for process in offer.processes if process.pid in self._strangers)
        return offer.gpu.problem or (f"in use outside Treadle by {strangers}" if strangers else None)


class FpgaFinder:
    """A declared list or a script replaces the vendors' discovery, as in YARN. The vendors still program."""

    def __init__(self, settings: HardwareSettings, vendors: dict[str, FpgaVendor], sysfs: Path) -> None:
        self._settings = settings
        self._vendors = vendors
        self._sysfs = sysfs
        self._known: dict[str, Fpga] = {}
        self._one_scan = asyncio.Lock()
        self._declared = None if settings.fpgas is None else parse_declared(settings.fpgas, vendors)
        script = settings.fpga_script
        if script is not None and settings.fpgas is not None:
            raise InputError("set fpgas or fpga_script, not both")
        if script is not None and not (script.is_file() and os.access(script, os.X_OK)):
            raise InputError(f"fpga_script: {script} is not a program that this user can run")
        if any(minor < 0 for minor in settings.fpga_minors or ()):
            raise InputError("fpga_minors cannot be negative")

    async def scan(self) -> Hardware:
        async with self._one_scan:
            found = without_duplicates(combined(await asyncio.gather(*self._sources())))
            cards = await asyncio.to_thread(list, map(self._located, found.fpgas))
            self._known = {key: replace(card, problem=MISSING) for key, card in self._known.items()}
            self._known |= {card.key: replace(card, problem=self._problem(card)) for card in cards}
        unguarded = [
            f"the device number of FPGA {card.alias} is unknown, so tasks cannot be kept from opening it"
            for card in cards
            if card.major is None
        ]
        return Hardware(fpgas=tuple(self._known.values()), warnings=(*found.warnings, *unguarded))

    def _sources(self) -> list[Coroutine[Any, Any, Hardware]]:
        if self._declared is not None:
            return [asyncio.sleep(0, self._declared)]
        if self._settings.fpga_script is not None:
            return [self._guarded("the FPGA script", self._run_script(self._settings.fpga_script))]
        return [self._guarded(f"the scan for {name} FPGAs", self._ask(name)) for name in self._vendors]

    async def _guarded(self, what: str, source: Coroutine[Any, Any, Hardware]) -> Hardware:
        """One vendor's failure, a plug-in's bug included, costs only that vendor's cards."""
        try:
            async with time_limit(self._settings.scan_timeout_s):
                return await source
        except Exception as error:
            return Hardware(warnings=(f"{what} failed: {error}",))

    async def _run_script(self, script: Path) -> Hardware:
        return parse_declared((await run_tool(script.absolute())).checked(), self._vendors)

    async def _ask(self, fpga_type: str) -> Hardware:
        vendor = self._vendors[fpga_type]
        found = await vendor.discover() if vendor.is_installed() else Hardware()
        return Hardware(fpgas=tuple(replace(card, type=fpga_type) for card in found.fpgas), warnings=found.warnings)

    def _located(self, card: Fpga) -> Fpga:
        address = card.pci_address
        if address is None and card.major is not None and card.minor is not None:
            address = pci.address_of_device(self._sysfs, card.major, card.minor)
        node = pci.numa_node(self._sysfs, address) if card.numa_node is None else card.numa_node
        return replace(card, pci_address=address, numa_node=node)

    def _problem(self, card: Fpga) -> str | None:
        allowed = self._settings.fpga_minors
        if allowed is not None and card.minor not in allowed:
            return f"its minor number ({'unknown' if card.minor is None else card.minor}) is not in fpga_minors"
        return card.problem
