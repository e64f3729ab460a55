"""Which GPUs a container gets. Amounts are thousandths of a card."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from treadle.model.errors import InputError
from treadle.model.hardware import Gpu
from treadle.model.resources import MILLI


@lru_cache(maxsize=4096)
def model_matches(wanted: str, model: str) -> bool:
    """Whether each word of `wanted` is a word of `model`, or several run together, in any letter case.

    So `a100`, `A100-80GB` and `rtx3060` find their cards, and `a10` finds neither an A100 nor an A10G.
    """
    words = _words(model)
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    return runs.issuperset(_words(wanted))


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
        return max(0, MILLI - self.used) if self.usable else 0

    def is_a(self, model: str | None) -> bool:
        return model is None or model_matches(model, self.gpu.model)


class GpuAllocator:
    __slots__ = ("_cards", "_held", "free")

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._cards: dict[str, GpuCard] = {}
        self._held: dict[str, Mapping[str, int]] = {}
        self.free = 0
        self.update(gpus)

    def update(self, gpus: Sequence[Gpu]) -> None:
        self._cards = {}
        for gpu in gpus:
            self._cards.setdefault(gpu.uuid, GpuCard(gpu))
        self.free = sum([card.free() for card in self._cards.values()])
        held, self._held = self._held, {}
        for holder, shares in held.items():
            self.take(holder, shares)

    def total(self) -> int:
        """What is held of a withheld card counts until it is released."""
        return sum([MILLI if card.usable else card.used for card in self._cards.values()])

    def fits(self, amount: int, model: str | None = None) -> bool:
        if amount < 0:
            raise InputError("the number of GPUs cannot be negative")
        if amount > self.free:
            return False
        whole, part = amount // MILLI, amount % MILLI
        empty = 0
        for card in self._cards.values():
            free = card.free()
            if free and card.is_a(model):
                if free == MILLI:
                    empty += 1
                elif free >= part:
                    part = 0
        return empty >= whole + (1 if part else 0)

    def choose(self, amount: int, model: str | None = None, roomy_nodes: Collection[int] = ()) -> dict[str, int]:
        """Whole cards that sit together, and any fraction on the fullest card that has room for it.

        Cards on `roomy_nodes`, the NUMA nodes that could hold the rest of the container, are preferred.
        """
        if not self.fits(amount, model):
            raise ValueError("too few GPUs are free")
        whole, part = amount // MILLI, amount % MILLI
        cards = [card for card in self._cards.values() if card.free() and card.is_a(model)]
        empty = _together([card for card in cards if not card.used], max(whole, 1), roomy_nodes)
        shares = {card.gpu.uuid: MILLI for card in empty[:whole]}
        if part:
            shared = [card for card in cards if card.used and card.free() >= part]
            fullest = min(shared, key=lambda card: card.free()) if shared else empty[whole]
            shares[fullest.gpu.uuid] = part
        return shares

    def rests(self) -> list[int]:
        """What is free on each card that has room, least first."""
        return sorted([free for card in self._cards.values() if (free := card.free())])

    def numa_nodes(self, uuids: Collection[str]) -> list[int]:
        nodes = [self._cards[uuid].gpu.numa_node for uuid in uuids]
        return [node for node in nodes if node is not None]

    def take(self, holder: str, shares: Mapping[str, int]) -> list[str]:
        """A card with a problem is reported and held all the same: it may come back while its holder still runs."""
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
            self._held[holder] = shares
        return problems

    def release(self, holder: str) -> None:
        if holder in self._held:
            for uuid in self._held.pop(holder):
                card = self._cards[uuid]
                self._count(card, -card.shares.pop(holder))

    def holders(self) -> dict[str, list[str]]:
        return {uuid: sorted(card.shares) for uuid, card in self._cards.items() if card.shares}

    def _count(self, card: GpuCard, amount: int) -> None:
        self.free -= card.free()
        card.used += amount
        self.free += card.free()


def _together(cards: list[GpuCard], count: int, roomy_nodes: Collection[int]) -> list[GpuCard]:
    """The cards by NUMA node: first the node with the fewest that are enough, or else the one with the most."""
    on_node = Counter([card.gpu.numa_node for card in cards])

    def rank(card: GpuCard) -> tuple[bool, bool, int, int]:
        node = card.gpu.numa_node
        return (on_node[node] < count, node not in roomy_nodes, abs(on_node[node] - count), node or 0)

    return sorted(cards, key=rank)
