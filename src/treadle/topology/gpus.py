"""Which GPUs a container gets. Amounts are thousandths of a card."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import lru_cache

from treadle.model.errors import InputError
from treadle.model.hardware import Gpu
from treadle.model.resources import MILLI


def alternatives(models: str) -> list[str]:
    """The models in `a100,h100`."""
    return [model.strip() for model in models.split(",") if _words(model)]


@lru_cache(maxsize=4096)
def model_matches(wanted: str, model: str) -> bool:
    """Whether each word of an alternative in `wanted` is a word of `model`, or several run together, in any case.

    So `a100`, `A100-80GB` and `rtx3060` find their cards, and `a10` finds neither an A100 nor an A10G.
    """
    words = _words(model)
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    return any(runs.issuperset(_words(alternative)) for alternative in alternatives(wanted))


def suits(gpu: Gpu, amount: int, model: str | None, memory_mib: int) -> bool:
    """Whether a card could be among those of a task that wants `amount`."""
    if amount > MILLI and gpu.is_slice:
        return False  # A CUDA process that sees a MIG slice can use no other device.
    if (gpu.memory_mib or 0) * min(amount, MILLI) < memory_mib * MILLI:
        return False
    return model is None or model_matches(model, gpu.model)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


class GpuCard:
    __slots__ = ("gpu", "shares", "usable", "used")

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.usable = gpu.problem is None
        self.shares: dict[str, int] = {}
        self.used = 0

    def free(self) -> int:
        if not self.usable or (self.used and self.gpu.exclusive):
            return 0
        return max(0, MILLI - self.used)


class GpuAllocator:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._cards: dict[str, GpuCard] = {}
        self._by_model: list[list[GpuCard]] = []
        """Groups of like cards, with those that are withheld but not those that are excluded."""
        self._assigned: dict[str, Mapping[str, int]] = {}
        self.free = 0
        self.update(gpus)

    def update(self, gpus: Sequence[Gpu]) -> None:
        self._cards = {}
        for gpu in gpus:
            self._cards.setdefault(gpu.uuid, GpuCard(gpu))
        offered = [card for card in self._cards.values() if not card.gpu.excluded]
        self._by_model = _grouped(offered, lambda gpu: (gpu.vendor, gpu.model, gpu.is_slice, gpu.memory_mib))
        self.free = sum([card.free() for card in self._cards.values()])
        assigned, self._assigned = self._assigned, {}
        for holder, shares in assigned.items():
            self.take(holder, shares)

    def total(self) -> int:
        """What is held of a withheld card counts until it is released."""
        return sum([MILLI if card.usable else card.used for card in self._cards.values()])

    def fits(self, amount: int, model: str | None = None, memory_mib: int = 0, barred: Collection[str] = ()) -> bool:
        """`barred` are models, by their exact names, that the task may not get."""
        return self._pool_with_room(amount, model, memory_mib, barred) is not None

    def choose(
        self,
        amount: int,
        model: str | None = None,
        roomy_nodes: Collection[int] = (),
        memory_mib: int = 0,
        barred: Collection[str] = (),
    ) -> dict[str, int]:
        """Whole cards that sit together, and any fraction on the fullest card that has room for it.

        Cards on `roomy_nodes`, the NUMA nodes that could hold the rest of the container, are preferred.
        """
        pool = self._pool_with_room(amount, model, memory_mib, barred)
        if pool is None:
            raise ValueError("too few GPUs are free")
        whole, part = amount // MILLI, amount % MILLI
        cards = [card for card in pool if card.free()]
        empty = _together([card for card in cards if not card.used], max(whole, 1), roomy_nodes)
        shares = {card.gpu.uuid: MILLI for card in empty[:whole]}
        if part:
            room = [card for card in cards if card.used and card.free() >= part] + empty[whole:]
            # A part would leave the rest of an exclusive card idle.
            shares[min(room, key=lambda card: (card.gpu.exclusive, card.free())).gpu.uuid] = part
        return shares

    def _pool_with_room(
        self, amount: int, model: str | None, memory_mib: int, barred: Collection[str]
    ) -> list[GpuCard] | None:
        if amount < 0:
            raise InputError("the number of GPUs cannot be negative")
        if amount > self.free:
            return None
        for pool in self._pools(amount, model, memory_mib, barred):
            if _has_room(pool, amount):
                return pool
        return None if amount else []

    def _pools(self, amount: int, model: str | None, memory_mib: int, barred: Collection[str]) -> list[list[GpuCard]]:
        """A task takes all of its cards from one of these sets. They do not depend on which cards are in use.

        They are of one model where the machine has enough of one, since the slowest card sets the pace. Otherwise
        they are still of one vendor, and of one of the alternatives in `model`.
        """
        groups = [group for group in self._by_model if suits(group[0].gpu, amount, model, memory_mib)]
        if barred:
            groups = [group for group in groups if group[0].gpu.model not in barred]
        if len(groups) <= 1:
            return groups
        cards = [card for group in groups for card in group]
        if amount <= MILLI:
            return [cards]
        models = _grouped(cards, lambda gpu: (gpu.vendor, gpu.model))
        return [group for group in models if len(group) * MILLI >= amount] or [
            [card for card in of_vendor if suits(card.gpu, amount, alternative, 0)]
            for of_vendor in _grouped(cards, lambda gpu: gpu.vendor)
            for alternative in ([None] if model is None else alternatives(model))
        ]

    def is_mixed(self) -> bool:
        return len(self._by_model) > 1

    def model_of(self, uuid: str) -> str:
        return self._cards[uuid].gpu.model if uuid in self._cards else ""

    def free_on(self, uuid: str) -> int:
        return self._cards[uuid].free()

    def free_by_model(self) -> dict[str, int]:
        free: Counter[str] = Counter()
        for card in self._cards.values():
            free[card.gpu.model] += card.free()
        return free

    def rests(self) -> list[int]:
        """What is free on each card that has room, least first."""
        return sorted([free for card in self._cards.values() if (free := card.free())])

    def numa_nodes(self, uuids: Collection[str]) -> list[int]:
        nodes = [self._cards[uuid].gpu.numa_node for uuid in uuids]
        return [node for node in nodes if node is not None]

    def take(self, holder: str, shares: Mapping[str, int]) -> list[str]:
        """Returns the problems. A faulty card is assigned all the same: it may recover while its holder still runs."""
        self.release(holder)
        problems: list[str] = []
        for uuid, amount in shares.items():
            if uuid not in self._cards:
                self._cards[uuid] = GpuCard(Gpu(uuid, "", problem="it is gone"))
            card = self._cards[uuid]
            if not card.usable:
                problems.append(f"GPU {uuid} is withheld: {card.gpu.problem}")
            if card.shares and card.used + amount > MILLI:
                problems.append(f"GPU {uuid} is already held by {', '.join(sorted(card.shares))}")
            card.shares[holder] = amount
            self._count(card, amount)
        if shares:
            self._assigned[holder] = shares
        return problems

    def release(self, holder: str) -> None:
        if holder in self._assigned:
            for uuid in self._assigned.pop(holder):
                card = self._cards[uuid]
                self._count(card, -card.shares.pop(holder))

    def holders(self) -> dict[str, list[str]]:
        return {uuid: sorted(card.shares) for uuid, card in self._cards.items() if card.shares}

    def _count(self, card: GpuCard, amount: int) -> None:
        self.free -= card.free()
        card.used += amount
        self.free += card.free()


def _grouped(cards: list[GpuCard], key: Callable[[Gpu], Hashable]) -> list[list[GpuCard]]:
    groups: dict[Hashable, list[GpuCard]] = {}
    for card in cards:
        groups.setdefault(key(card.gpu), []).append(card)
    return list(groups.values())


def _has_room(pool: list[GpuCard], amount: int) -> bool:
    whole, part = amount // MILLI, amount % MILLI
    empty = 0
    for card in pool:
        free = card.free()
        if free == MILLI:
            empty += 1
        elif free >= part:
            part = 0
    return empty >= whole + (1 if part else 0)


def _together(cards: list[GpuCard], count: int, roomy_nodes: Collection[int]) -> list[GpuCard]:
    """The cards by NUMA node: first the node with the fewest that are enough, or else the one with the most."""
    on_node = Counter([card.gpu.numa_node for card in cards])

    def rank(card: GpuCard) -> tuple[bool, bool, int, int]:
        node = card.gpu.numa_node
        return (on_node[node] < count, node not in roomy_nodes, abs(on_node[node] - count), node or 0)

    return sorted(cards, key=rank)
