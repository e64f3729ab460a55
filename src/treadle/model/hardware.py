"""A machine's NUMA nodes and cards, what a task wants of them, and what it is given."""

from typing import Literal

from msgspec import Struct

NumaMode = Literal["single", "any"]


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


class Wants(Struct, frozen=True, omit_defaults=True):
    """What a task asks of the hardware, beyond the amounts in its size."""

    numa: NumaMode | None = None
    gpu_model: str | None = None
    fpga_type: str | None = None
    bitstream_sha256: str | None = None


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
