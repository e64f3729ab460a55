"""How much of a node's free GPUs is of no use to tasks like those that have run here.

GPUs are stranded in two ways: the rest of a shared card is too small, or too little CPU or memory is left beside them.
How many cards a task wants at once plays no part: packing already keeps whole nodes free for the large ones.
"""

from typing import Final

from treadle.model.resources import GPUS, MILLI, Resources
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import lack
from treadle.scheduling.placement.plan import assignment_on
from treadle.scheduling.work import Ask

# In thousandths of a card. Smaller differences are noise, and are left to packing to decide.
STEP: Final = 50
# Cards given out before all that is known of them counts half.
HALF_LIFE: Final = 4096


class GpuDemand:
    """What the GPU tasks that started lately took."""

    def __init__(self) -> None:
        self.total = Resources()
        self.shares: dict[int, int] = {}
        """How often each part of a card was taken, a whole one included."""
        self._cards = 0
        self._too_small: dict[int, float] = {}

    def note(self, size: Resources) -> None:
        gpus = size.get(GPUS)
        if not gpus:
            return
        if self._cards >= 2 * HALF_LIFE:
            self.total = self.total.times(0.5)
            self.shares = {share: count // 2 for share, count in self.shares.items() if count > 1}
        self.total.add(Resources(size.memory, size.millicores, {GPUS: gpus}))
        if gpus >= MILLI:
            self.shares[MILLI] = self.shares.get(MILLI, 0) + gpus // MILLI
        if part := gpus % MILLI:
            self.shares[part] = self.shares.get(part, 0) + 1
        self._cards = sum(self.shares.values())
        self._too_small.clear()

    def stranded_by(self, ask: Ask, node: Node) -> int:
        """How many steps more are stranded with one of its tasks on the node, which has room for it."""
        size = ask.shape.size
        free, gpus = node.free, size.get(GPUS)
        free_gpus = free.get(GPUS)
        if not free_gpus or not self._cards:
            return 0
        more = self._unfed(free_gpus - gpus, free.memory - size.memory, free.millicores - size.millicores)
        more -= self._unfed(free_gpus, free.memory, free.millicores)
        if part := gpus % MILLI:
            rest = _rest_to_share(node, ask, part)
            more += self._wasted(rest - part) - self._wasted(rest)
        return max(0, int(more / STEP + 0.5))

    def _unfed(self, gpus: int, memory: int, millicores: int) -> float:
        """The GPUs beyond those that the memory and the CPUs are enough for, at the average task's ratios."""
        total, fed = self.total, float(gpus)
        taken = float(total.get(GPUS))
        if total.memory:
            fed = min(fed, memory * taken / total.memory)
        if total.millicores:
            fed = min(fed, millicores * taken / total.millicores)
        return gpus - max(fed, 0.0)

    def _wasted(self, rest: int) -> float:
        """The rest of a card, times the odds that a task wants more."""
        if rest not in self._too_small:
            self._too_small[rest] = sum(count for share, count in self.shares.items() if share > rest) / self._cards
        return rest * self._too_small[rest]


def _rest_to_share(node: Node, ask: Ask, part: int) -> int:
    """What is free on the card of which it would take a part. Where cards differ, the fullest may not suit it."""
    gpus, wants = node.machine.gpus, ask.shape.wants
    if not (gpus.is_mixed() or wants.gpu_memory_mib) or lack(node, ask) is not None:
        return next((rest for rest in node.gpu_rests if rest >= part), MILLI)
    return next(gpus.free_on(uuid) for uuid, share in assignment_on(node, ask).gpus.items() if share == part)
