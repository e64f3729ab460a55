"""A machine's NUMA nodes and cards, what a task wants of them, and what it is given."""

from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

NumaMode = Literal["single", "any"]
USED_BY_STRANGERS: Final = "in use outside Treadle by "
"""How that problem of a card begins."""


class NumaNode(Struct, frozen=True):
    id: int
    cpus: tuple[int, ...]
    memory_mib: int
    distances: dict[int, int] = {}
    merged: tuple[int, ...] = ()
    """Other nodes that claim the same CPUs, and whose memory is counted here."""


class Gpu(Struct, frozen=True):
    """A whole card, or one MIG slice."""

    uuid: str
    model: str
    numa_node: int | None = None
    problem: str | None = None
    """Why the card is withheld."""
    pci_address: str | None = None
    device_numbers: tuple[tuple[int, int], ...] = ()
    """Major and minor of each character device that a process opens to use it."""
    memory_mib: int | None = None
    vendor: str = "nvidia"
    exclusive: bool = False
    """One process at a time can use it, so tasks never share it."""
    excluded: bool = False
    """It is withheld by choice and not for a fault, so no job should wait for it."""

    @property
    def is_slice(self) -> bool:
        return self.uuid.startswith("MIG-")


class Fpga(Struct, frozen=True):
    type: str
    alias: str
    name: str = ""
    major: int | None = None
    minor: int | None = None
    pci_address: str | None = None
    numa_node: int | None = None
    ip_id: str | None = None
    sha256: str | None = None
    """Of the loaded bitstream, in lower case; `None` for a card that is blank or whose contents are unknown."""
    problem: str | None = None
    """Why the card is withheld."""
    fixed_id: str | None = None
    """For a vendor whose listing gives the PCI address only at times: what it always gives."""
    temperature_c: float | None = None
    power_w: float | None = None
    excluded: bool = False
    """It is withheld by choice and not for a fault, so no job should wait for it."""

    @property
    def key(self) -> str:
        """What tells this card from the machine's others. Aliases move between boots, so they come last."""
        return f"{self.type}/{self.fixed_id or self.pci_address or self.name or self.alias}"


class Hardware(Struct, frozen=True):
    numa: tuple[NumaNode, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    fpgas: tuple[Fpga, ...] = ()
    warnings: tuple[str, ...] = ()
    """What an operator should know of the scan."""

    def mended(self) -> "Hardware":
        """As it would be if every card that is not excluded were well."""
        gpus = tuple(gpu if gpu.excluded else replace(gpu, problem=None) for gpu in self.gpus)
        fpgas = tuple(fpga if fpga.excluded else replace(fpga, problem=None) for fpga in self.fpgas)
        return Hardware(self.numa, gpus, fpgas)


class Wants(Struct, frozen=True, omit_defaults=True):
    """What a task asks of the hardware, beyond the amounts in its size."""

    numa: NumaMode | None = None
    gpu_model: str | None = None
    """Commas separate alternatives: `a100,h100`."""
    fpga_type: str | None = None
    bitstream_sha256: str | None = None
    gpu_memory_mib: int = 0
    """The least on each card. Of a shared card only the task's part counts."""


class NumaShare(Struct, frozen=True):
    id: int
    memory_mib: int
    millicores: int


class Assignment(Struct, frozen=True, omit_defaults=True):
    numa: tuple[NumaShare, ...] = ()
    gpus: dict[str, int] = {}
    """Thousandths of each card, by UUID."""
    fpgas: tuple[str, ...] = ()
    """By `Fpga.key`."""

    def joined(self, other: "Assignment") -> "Assignment":
        gpus = self.gpus | {uuid: self.gpus.get(uuid, 0) + part for uuid, part in other.gpus.items()}
        return Assignment(self.numa + other.numa, gpus, self.fpgas + other.fpgas)


class Idleness(Struct, frozen=True):
    """Of a container that holds an idle GPU. Times run from the first scan that found it so to the latest."""

    longest_s: float
    unused_s: float | None = None
    """For how long every card of its has itself reported no work. Nothing less can get a job stopped."""


class IdleGpus(Struct, frozen=True, omit_defaults=True):
    """On one node. A card of which nothing is known is not among them."""

    cards: dict[str, float] = {}
    """For how long none of their holders has used them, by UUID."""
    holders: dict[str, Idleness] = {}
    """By container."""
