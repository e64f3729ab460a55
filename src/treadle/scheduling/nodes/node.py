"""A node as the scheduler sees it: its size, labels and free room. What runs on it is in the ledger."""

from treadle.model.nodes import NodeSpec
from treadle.model.resources import GPUS, MILLI, Resources
from treadle.topology.machine import Machine


class Node:
    def __init__(self, spec: NodeSpec, slot: int = 0, keep_per_gpu: Resources | None = None) -> None:
        self.spec = spec
        self.name = spec.name
        self.rack = spec.rack
        self.labels = spec.labels
        self.only_user = spec.only_user
        self.dedicated = spec.dedicated
        self.keep_per_gpu = keep_per_gpu
        self.slot = slot
        self.peer_slot = slot
        """That of the first node which no task can tell from this one. `NodeIndex.find_peers` sets it."""
        self.usable = True
        """False while it takes no new container; those that it has stay."""
        self.machine = Machine(spec.hardware, Resources.from_size(spec.size))
        self.capacity = Resources.from_size(spec.size).plus(self.machine.devices())
        self.cards = self.machine.cards()
        self.free = self.capacity.copy()
        self.lent = Resources()
        """What the tasks use that give way to any other work."""
        self.changed_at = 0
        """By the index's count of changes: when a container last started or ended here."""
        self.improved_at = 0
        """The same: when it last freed room, or came to have room sooner."""
        self.read_cards()

    @property
    def bit(self) -> int:
        """Its bit in a set of nodes. Storing these would take memory in the square of the number of nodes."""
        return 1 << self.slot

    def describe(self, spec: NodeSpec) -> None:
        """Take a new size, rack, labels or cards. What is in use stays in use, so `free` may fall below zero."""
        size = Resources.from_size(spec.size)
        self.free.add(Resources.from_size(self.spec.size).plus(self.machine.devices()), -1)
        self.machine.update(spec.hardware, size)
        self.free.add(size.plus(self.machine.devices()))
        self.capacity = size.plus(self.machine.blank().devices())
        self.spec, self.rack, self.labels, self.only_user = spec, spec.rack, spec.labels, spec.only_user
        self.dedicated, self.cards = spec.dedicated, self.machine.cards()
        self.read_cards()

    def read_cards(self) -> None:
        """The index files the node by what is read here, so only the index may call this again."""
        self.free_devices = self.machine.free_devices()
        self.free_bitstreams = self.machine.fpgas.free_bitstreams()
        self.gpu_rests = self.machine.gpus.rests()

    def is_dedicated_against(self, labels: dict[str, str]) -> bool:
        """Whether it is kept from a task that asks for those labels."""
        return not all(key in labels for key in self.dedicated)

    def gpu_models(self) -> list[str]:
        return [model for resource, model in self.cards if resource == GPUS]

    def room_without_gpus(self) -> Resources:
        """What is free for a task that takes no GPU."""
        if self.keep_per_gpu is None:
            return self.free
        # Reclaimable tasks would give way to a GPU task, so their GPUs count as free, and their room as kept.
        kept = self.keep_per_gpu.times((self.machine.gpus.free + self.lent.get(GPUS)) / MILLI)
        beyond_lent = {name: max(0, amount - self.lent.get(name)) for name, amount in kept.amounts().items()}
        return self.free.plus(Resources.of(beyond_lent), -1)

    def kind(self) -> object:
        """Equal for nodes that, when empty, hold the same shapes."""
        return tuple(self.capacity.amounts().items()), self.machine.kind()
