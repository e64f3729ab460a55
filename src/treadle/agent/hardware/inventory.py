"""The agent's view of its hardware: what is there, what the FPGAs hold, and the devices and CPUs of an assignment."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.agent.hardware import visibility
from treadle.agent.hardware.contents import Contents, Loaded
from treadle.agent.hardware.finders import NumaFinder, combined
from treadle.agent.hardware.fpga_finder import FpgaFinder
from treadle.agent.hardware.gpu_finder import GpuFinder
from treadle.agent.hardware.gpu_scan import Offer
from treadle.agent.hardware.tools import time_limit
from treadle.agent.hardware.vendors import load_vendors
from treadle.config.settings.schema import HardwareSettings
from treadle.model.errors import InputError, TreadleError
from treadle.model.hardware import Assignment, Fpga, Hardware
from treadle.topology.numa import usable_memory


class Inventory:
    """Who holds what is not kept here: that is a `topology.machine.Machine`'s job."""

    def __init__(
        self,
        settings: HardwareSettings,
        directory: Path,
        sysfs: Path = Path("/sys"),
        proc: Path = Path("/proc"),
        dev: Path = Path("/dev"),
        held: Callable[[], Iterable[Assignment]] = tuple,
    ) -> None:
        """`held` gives the assignment of every container that the agent has accepted and that has not ended."""
        for name in ("fpga_program_timeout_s", "scan_interval_s", "scan_timeout_s"):
            if not getattr(settings, name) > 0:
                raise InputError(f"{name} must be more than 0")
        self._settings = settings
        self._vendors = load_vendors(sysfs)
        self._numa_finder = NumaFinder(settings, sysfs, proc)
        self._gpu_finder = GpuFinder(settings, sysfs, proc, dev)
        self._contents = Contents(directory / "fpgas.json", (proc / "sys/kernel/random/boot_id").read_text().strip())
        self._fpga_finder = FpgaFinder(settings, self._vendors, sysfs, self._contents.listings)
        self._held = held
        self._scanning_fpgas = asyncio.Lock()
        self._numa = self._gpus = self._fpgas = Hardware()

    @property
    def hardware(self) -> Hardware:
        """The latest scan, with what the FPGAs hold now."""
        fpgas = replace(self._fpgas, fpgas=tuple(map(self._with_contents, self._fpgas.fpgas)))
        return combined([self._numa, self._gpus, fpgas])

    @property
    def gpu_readings(self) -> Mapping[str, Offer]:
        return self._gpu_finder.readings

    async def scan(self, is_ours: Callable[[int], bool]) -> Hardware:
        """A tool that fails gives a warning. `is_ours` tells a container's process, and is called on the loop."""
        self._numa, self._gpus, _ = await asyncio.gather(
            asyncio.to_thread(self._numa_finder.scan), self._gpu_finder.scan(is_ours), self._scan_fpgas()
        )
        return self.hardware

    def visible_gpus(self, assignment: Assignment, gang_gpus: Sequence[str] = ()) -> list[str]:
        """What a task sees, in order. `gang_gpus` are all that its gang has on this machine, its own among them.

        A process can list a card only once, and can use only one vendor's, or one MIG slice alone. Where that
        shortens the list, the task's first card keeps its place if that place still exists.
        """
        own, known = list(assignment.gpus), {gpu.uuid: gpu for gpu in self._gpus.gpus}
        first = next((uuid for uuid in gang_gpus if uuid in own), None)
        if first is None or first not in known or known[first].is_slice:
            return own
        peers = {uuid for uuid, gpu in known.items() if gpu.vendor == known[first].vendor and not gpu.is_slice}
        visible = [uuid for uuid in dict.fromkeys([*gang_gpus, *own]) if uuid != first and uuid in {*peers, *own}]
        visible.insert(gang_gpus.index(first), first)
        return visible

    def environment(
        self,
        assignment: Assignment,
        gang_gpus: Sequence[str] = (),
        numbers: bool = False,
        filtered: bool = False,
        own_only: bool = False,
    ) -> dict[str, str]:
        """`numbers` asks for integers in place of UUIDs, and raises `TreadleError` where none would be right.

        `filtered` says that the kernel will enforce `denied_devices`, which changes how the cards are numbered.
        With `own_only` the gang's other cards are left open, and are not listed.
        """
        offers = self._gpu_finder.offers
        denied = set(self.denied_devices(assignment, gang_gpus) if filtered else ())
        hidden = {offer.gpu.uuid for offer in offers if denied.intersection(offer.gpu.device_numbers)}
        visible = self.visible_gpus(assignment, () if own_only else gang_gpus)
        return visibility.task_variables(visible, offers, hidden, numbers) | self.own_variables(assignment)

    def own_variables(self, assignment: Assignment) -> dict[str, str]:
        environment = {}
        if assignment.gpus:
            environment["TREADLE_GPUS"] = ",".join(assignment.gpus)
        if cards := self._cards(assignment):
            environment["TREADLE_FPGAS"] = ",".join(card.alias for card in cards)
            environment["TREADLE_FPGA_NAMES"] = ",".join(card.name for card in cards)
        return environment

    def denied_devices(self, assignment: Assignment, gang_gpus: Sequence[str] = ()) -> list[tuple[int, int]]:
        """Every card that the container does not see, free, held or withheld. MIG slices share their card's device."""
        numbers = {gpu.uuid: gpu.device_numbers for gpu in self._gpus.gpus}
        numbers |= {c.key: ((c.major, c.minor),) for c in self._fpgas.fpgas if c.major and c.minor is not None}
        seen = (*self.visible_gpus(assignment, gang_gpus), *assignment.fpgas)
        allowed = {number for key in seen for number in numbers.get(key, ())}
        return sorted({number for card in numbers.values() for number in card} - allowed)

    def cpus_and_mems(self, assignment: Assignment, gang_gpus: Sequence[str] = ()) -> tuple[list[int], list[int]]:
        """What to bind to. Ids that the kernel would refuse are dropped; if none is left, all real ones are used."""
        real = self._numa_finder.real
        if not assignment.numa or not real:
            return [], []
        with_cpus = {share.id for share in assignment.numa if share.millicores}
        with_memory = {share.id for share in assignment.numa if share.memory_mib}
        cpus = {cpu for node in self._numa.numa if node.id in with_cpus for cpu in node.cpus}
        real_cpus = {cpu for node in real for cpu in node.cpus}
        usable = usable_memory(real)
        homes = [node for node in real if node.memory_mib and node.id in with_memory]
        homes = homes or [node for node in real if usable[node.id]]
        mems = {i for node in homes for i in (node.id, *node.merged)}
        if visible := self.visible_gpus(assignment, gang_gpus):
            # On POWER9 and Grace a GPU's memory is a NUMA node with no CPUs, and CUDA cannot allocate unless that is
            # allowed. The driver names one node for a card but none for its MIG slices, so only others' are left out.
            offers = self._gpu_finder.offers
            others = {o.memory_node for o in offers} - {o.memory_node for o in offers if o.gpu.uuid in visible}
            mems |= {node.id for node in real if node.memory_mib and not usable[node.id]} - others
        return sorted(cpus & real_cpus or real_cpus), sorted(mems)

    def needs_programming(self, assignment: Assignment, sha256: str | None) -> bool:
        """Whether `prepare` would use the bitstream's file."""
        return sha256 is not None and any(map(self._can_program, self._mismatching(assignment, sha256)))

    async def prepare(
        self, assignment: Assignment, bitstream: Path | None, sha256: str | None, ip_id: str | None
    ) -> None:
        """Make the container's FPGAs hold `sha256`, the hash of `bitstream`.

        With no bitstream, or no vendor tool to load it, the task may load its own, so the contents become unknown.
        """
        if not assignment.fpgas:
            return
        if self.needs_programming(assignment, sha256):
            # Aliases shift when a card goes missing, and an old one would program another container's card.
            await self._scan_fpgas(starting=assignment.fpgas)
        async with self._scanning_fpgas:
            pass  # A scan that began before the cards were given out may still have them open.
        if gone := set(assignment.fpgas) - {card.key for card in self._fpgas.fpgas}:
            raise TreadleError(f"this machine has no FPGA {', '.join(sorted(gone))}")
        cards = self._mismatching(assignment, sha256)
        self._contents.forget(card.key for card in cards)
        await self._contents.save()
        for card in cards:
            if sha256 is not None and self._can_program(card):
                await self._program(card, bitstream)
                self._contents.cards[card.key] = Loaded(ip_id, sha256.lower())
                await self._contents.save()

    async def _program(self, card: Fpga, bitstream: Path | None) -> None:
        try:
            if card.problem or bitstream is None:
                raise TreadleError(card.problem or "it lost its bitstream while the task was starting")
            async with time_limit(self._settings.fpga_program_timeout_s):
                await self._vendors[card.type].program(card, bitstream.absolute())
        except Exception as error:
            raise TreadleError(f"cannot program FPGA {card.alias}: {error}") from error

    async def _scan_fpgas(self, starting: Sequence[str] = ()) -> None:
        async with self._scanning_fpgas:
            held = {key for assignment in self._held() for key in assignment.fpgas}.difference(starting)
            self._fpgas = await self._fpga_finder.scan(held, starting)
        # A card that fails or goes missing may have been reset.
        self._contents.forget(self._contents.cards.keys() - {c.key for c in self._fpgas.fpgas if not c.problem})
        try:
            await self._contents.save()
        except TreadleError as error:
            self._fpgas = combined([self._fpgas, Hardware(warnings=(str(error),))])

    def _cards(self, assignment: Assignment) -> list[Fpga]:
        by_key = {card.key: card for card in self._fpgas.fpgas}
        return [self._with_contents(by_key[key]) for key in assignment.fpgas if key in by_key]

    def _mismatching(self, assignment: Assignment, sha256: str | None) -> list[Fpga]:
        return [card for card in self._cards(assignment) if sha256 is None or card.sha256 != sha256.lower()]

    def _can_program(self, card: Fpga) -> bool:
        return self._vendors[card.type].is_installed()

    def _with_contents(self, card: Fpga) -> Fpga:
        loaded = self._contents.cards.get(card.key)
        return replace(card, ip_id=loaded.ip_id if loaded else None, sha256=loaded.sha256 if loaded else None)
