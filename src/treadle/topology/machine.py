"""One machine's NUMA nodes, GPUs and FPGAs, as the scheduler sees them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from treadle.model.hardware import Assignment, Hardware, Wants
from treadle.model.resources import FPGAS, GPUS, MILLI, Resources
from treadle.topology.fpgas import FpgaAllocator, pool_name
from treadle.topology.gpus import GpuAllocator, suits
from treadle.topology.numa import NumaAllocator

CardKind = tuple[str, str]
"""`gpus` and a model, or `fpgas` and a type."""


class Machine:
    """The tests and `choose` change nothing, and `take` and `release` undo each other, so plans can be tried.

    `size` is the memory and CPUs that the node declares, which its NUMA nodes share in proportion.
    """

    def __init__(self, hardware: Hardware, size: Resources) -> None:
        self.hardware = hardware
        self.size = Resources(size.memory, size.millicores)
        self.numa = NumaAllocator(hardware.numa, size.memory, size.millicores)
        self.gpus = GpuAllocator(hardware.gpus)
        self.fpgas = FpgaAllocator(hardware.fpgas)

    def update(self, hardware: Hardware, size: Resources | None = None) -> None:
        """Take in a new scan, and a new declared size if one is given. What is held stays held."""
        self.hardware = hardware
        if size is not None:
            self.size = Resources(size.memory, size.millicores)
        self.numa.update(hardware.numa, self.size.memory, self.size.millicores)
        self.gpus.update(hardware.gpus)
        self.fpgas.update(hardware.fpgas)

    def blank(self) -> Machine:
        """The same hardware with nothing held."""
        return Machine(self.hardware, self.size)

    def kind(self) -> object:
        """Equal for machines of one size that, when empty, hold the same tasks."""
        return (
            tuple((len(numa.cpus), numa.memory_mib) for numa in self.hardware.numa),
            tuple(
                sorted(
                    (gpu.vendor, gpu.model, gpu.memory_mib or 0, gpu.is_slice, gpu.exclusive, gpu.problem is None)
                    for gpu in self.hardware.gpus
                    if not gpu.excluded
                )
            ),
            tuple(fpga.type for fpga in self.hardware.fpgas if fpga.problem is None),
        )

    def devices(self) -> Resources:
        """The usable cards. A withheld one counts until it is released, so `take` and `release` can change this."""
        return Resources.of({GPUS: self.gpus.total(), FPGAS: self.fpgas.total()})

    def cards(self) -> dict[CardKind, int]:
        """The amount of each kind that is usable."""
        cards: Counter[CardKind] = Counter()
        for gpu in self.hardware.gpus:
            cards[GPUS, gpu.model] += 0 if gpu.problem else MILLI
        cards.update((FPGAS, pool_name(fpga.type)) for fpga in self.hardware.fpgas if not fpga.problem)
        return +cards

    def cards_in(self, assignment: Assignment) -> dict[CardKind, int]:
        cards: dict[CardKind, int] = {}
        for uuid, amount in assignment.gpus.items():
            kind = GPUS, self.gpus.model_of(uuid)
            cards[kind] = cards.get(kind, 0) + amount
        for key in assignment.fpgas:
            kind = FPGAS, self.fpgas.type_of(key)
            cards[kind] = cards.get(kind, 0) + 1
        return cards

    def cards_for(self, size: Resources, wants: Wants) -> set[CardKind]:
        """The usable kinds that such a task could be given."""
        amount, wanted = size.get(GPUS), wants.fpga_type
        gpus = [gpu for gpu in self.hardware.gpus if amount and not gpu.problem]
        types = {pool_name(fpga.type) for fpga in self.hardware.fpgas if size.get(FPGAS) and not fpga.problem}
        kinds = {(GPUS, gpu.model) for gpu in gpus if suits(gpu, amount, wants.gpu_model, wants.gpu_memory_mib)}
        return kinds | {(FPGAS, name) for name in types if wanted is None or name == pool_name(wanted)}

    def free_devices(self) -> int:
        """In thousandths of a card."""
        return self.gpus.free + MILLI * self.fpgas.free

    def has_devices(self, size: Resources, wants: Wants, barred: Collection[str] = ()) -> bool:
        gpus, fpgas = size.named.get(GPUS, 0), size.named.get(FPGAS, 0)
        if gpus and not self.gpus.fits(gpus, wants.gpu_model, wants.gpu_memory_mib, barred):
            return False
        return not fpgas or self.fpgas.fits(fpgas, wants.fpga_type)

    def has_numa(self, size: Resources, wants: Wants) -> bool:
        """A machine that lists no NUMA nodes counts as one node, so it passes: its room is tested elsewhere."""
        if wants.numa is None or not self.numa.accounts:
            return True
        if wants.numa == "single":
            return self.numa.fits_single(size.memory, size.millicores)
        return self.numa.fits_spilled(size.memory, size.millicores)

    def cards_to_program(self, size: Resources, wants: Wants) -> int:
        return self.fpgas.cards_to_program(size.named.get(FPGAS, 0), wants.fpga_type, wants.bitstream_sha256)

    def choose(self, size: Resources, wants: Wants, barred: Collection[str] = ()) -> Assignment:
        """For a task that passes both tests: its cards, then the NUMA nodes nearest to them."""
        gpu_amount, fpga_count = size.named.get(GPUS, 0), size.named.get(FPGAS, 0)
        bound = wants.numa is not None and bool(self.numa.accounts)
        roomy = self.numa.nodes_with_room(size.memory, size.millicores) if bound else set()
        gpus = self.gpus.choose(gpu_amount, wants.gpu_model, roomy, wants.gpu_memory_mib, barred) if gpu_amount else {}
        fpgas = self.fpgas.choose(fpga_count, wants.fpga_type, wants.bitstream_sha256, roomy) if fpga_count else ()
        if not bound:
            return Assignment((), gpus, fpgas)
        near = self.gpus.numa_nodes(gpus) + self.fpgas.numa_nodes(fpgas)
        return Assignment(self.numa.choose(size.memory, size.millicores, near), gpus, fpgas)

    def choose_all(self, size: Resources, wants: Wants) -> Assignment:
        """For a task that has the empty machine to itself: every usable card. A bitstream suits FPGAs of one type."""
        chosen = self.choose(size, wants)
        its_type = self.fpgas.type_of(chosen.fpgas[0]) if chosen.fpgas and wants.bitstream_sha256 else None
        gpus = {gpu.uuid: MILLI for gpu in self.hardware.gpus if not gpu.problem}
        fpgas = [fpga for fpga in self.hardware.fpgas if not fpga.problem and its_type in (None, pool_name(fpga.type))]
        return Assignment(chosen.numa, gpus, tuple(dict.fromkeys(fpga.key for fpga in fpgas)))

    def take(self, holder: str, assignment: Assignment) -> list[str]:
        """Give `holder` the assignment, in place of any that it had. Returns what is wrong with a restored one."""
        problems = self.numa.take(holder, assignment.numa)
        problems += self.gpus.take(holder, assignment.gpus)
        return problems + self.fpgas.take(holder, assignment.fpgas)

    def release(self, holder: str) -> None:
        self.numa.release(holder)
        self.gpus.release(holder)
        self.fpgas.release(holder)

    def load(self, assignment: Assignment, wants: Wants) -> int:
        """Once a placement is final, record what its cards will contain. Returns how many are programmed."""
        return self.fpgas.load(assignment.fpgas, wants.bitstream_sha256) if assignment.fpgas else 0

    def holders(self) -> dict[str, list[str]]:
        """Who holds each held card, by GPU UUID or FPGA key. `numa.accounts` has each NUMA node's use."""
        return self.gpus.holders() | self.fpgas.holders()
