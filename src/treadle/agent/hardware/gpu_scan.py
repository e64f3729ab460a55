"""What a scan for GPUs finds, whichever driver or tool it asks."""

from msgspec import Struct

from treadle.model.hardware import Gpu

NVIDIA = "nvidia"
AMD = "amd"
DECLARED = "declared"


class Process(Struct, frozen=True):
    """One that computes. Those that only draw, as a display server does, are left out."""

    pid: int
    name: str
    gpu_instance: int | None = None
    compute_instance: int | None = None
    draws: bool = False
    """It draws as well, as a browser does."""
    user: str | None = None
    memory_mib: int | None = None
    """On this card."""

    def __str__(self) -> str:
        return f"{self.name or 'a process'} (pid {self.pid}{f', user {self.user}' if self.user else ''})"


class Slice(Struct, frozen=True):
    uuid: str
    profile: str
    gpu_instance: int
    compute_instance: int
    memory_mib: int | None = None


class Card(Struct, frozen=True):
    """A physical card, or a partition of an AMD one."""

    index: int
    """Among its vendor's."""
    uuid: str
    model: str
    minor: int | None = None
    pci_address: str | None = None
    utilization_percent: int | None = None
    """Of its busiest engine, in the last second or less. A card in MIG mode gives none."""
    processes: tuple[Process, ...] = ()
    slices: tuple[Slice, ...] | None = None
    """`None` unless the card is in MIG mode."""
    problem: str | None = None
    memory_mib: int | None = None
    exclusive: bool = False
    used_memory_mib: int | None = None


class Offer(Struct, frozen=True):
    """What can be given to a container: a card, or one slice of it."""

    gpu: Gpu
    card: Card
    processes: tuple[Process, ...] = ()
    """Those that would be in a task's way."""
    memory_node: int | None = None
    """The NUMA node that is the card's own memory, as on POWER9 and Grace."""


class GpuScan(Struct, frozen=True):
    offers: tuple[Offer, ...] = ()
    warnings: tuple[str, ...] = ()
    unreadable: tuple[int, ...] = ()
    """The indexes of cards that are there, and could not be read."""

    def count(self) -> int:
        """Of cards, whether or not they could be read."""
        return len({offer.card.index for offer in self.offers}) + len(self.unreadable)
