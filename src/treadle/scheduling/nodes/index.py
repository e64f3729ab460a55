"""Sets of nodes as bits of an integer: intersecting two sets of 10,000 nodes costs about as much as testing one node.

The sets only narrow a search. They may hold a node too many, never one too few, and `feasibility` has the last word.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Final, TypeVar

from treadle.model.constraints import Scope
from treadle.model.nodes import NodeSpec
from treadle.model.queues import NO_PARTITION, PARTITION_LABEL
from treadle.model.resources import Resources
from treadle.scheduling.nodes.node import Node
from treadle.topology.machine import CardKind

K = TypeVar("K", bound=Hashable)

ALL_NODES: Final = -1
WORD_BITS: Final = 60
WORD: Final = (1 << WORD_BITS) - 1


class NodeIndex:
    def __init__(self, keep_per_gpu: Resources | None = None) -> None:
        self.keep_per_gpu = keep_per_gpu
        self.by_name: dict[str, Node] = {}
        self.capacity = Resources()
        self.all = 0
        self.usable = 0
        self.leaving: set[Node] = set()
        self.freed: dict[Node, None] = {}
        """Nodes that have freed room since the last pass."""
        self.changes = 0
        """It dates what is worked out from nodes, so that a change need not look for all that it outdates."""
        self.improved_at = 0
        """The latest of any node."""
        self.recently_freed: deque[Node] = deque(maxlen=16)
        self.layout = 0
        """Rises when a node joins or leaves, or is described otherwise than it was."""
        self.by_label: dict[tuple[str, str], int] = {}
        self.by_rack: dict[str, int] = {}
        self.by_dedication: dict[str, int] = {}
        self.by_card: dict[CardKind, int] = {}
        self.by_only_user: dict[str, int] = {}
        self.private = 0
        """Nodes that run the jobs of one user."""
        self.by_free_devices: dict[int, int] = {}
        self.by_free_bitstream: dict[str, int] = {}
        self.sought: dict[int, int] = {}
        """The sets of nodes that waiting GPU shapes could use, and by how many."""
        self.kinds: dict[object, tuple[Node, int]] = {}
        """For each set of nodes that are alike when empty: an empty one, and the set."""
        self._slots: dict[int, Node] = {}
        self._spare_slots: list[int] = []

    def add(self, spec: NodeSpec) -> Node:
        slot = self._spare_slots.pop() if self._spare_slots else len(self._slots)
        node = self.by_name[spec.name] = self._slots[slot] = Node(spec, slot, self.keep_per_gpu)
        self._file(node, 1)
        self.usable |= node.bit
        self.layout += 1
        return node

    def describe(self, node: Node, spec: NodeSpec) -> None:
        self.layout += spec != node.spec
        self._file(node, -1)
        node.describe(spec)
        self._file(node, 1)

    def remove(self, node: Node) -> None:
        self._file(node, -1)
        self.set_usable(node, False)
        self.layout += 1
        self.leaving.discard(node)
        del self.by_name[node.name], self._slots[node.slot]
        self._spare_slots.append(node.slot)

    def set_usable(self, node: Node, usable: bool) -> None:
        node.usable = usable
        self.usable = self.usable | node.bit if usable else self.usable & ~node.bit

    def refile_cards(self, node: Node) -> None:
        """After its cards were taken, released or programmed."""
        self._toggle_cards(node)
        node.read_cards()
        self._toggle_cards(node)

    def note_changed(self, node: Node) -> None:
        node.changed_at = self.changes = self.changes + 1

    def note_improved(self, node: Node) -> None:
        self.note_changed(node)
        node.improved_at = self.improved_at = self.changes

    def note_freed(self, node: Node) -> None:
        self.note_improved(node)
        self.freed[node] = None
        self.recently_freed.append(node)

    def nodes(self, bits: int) -> Iterator[Node]:
        """Lowest first. It works a word at a time, because an operation on the whole set is slow."""
        offset = 0
        while bits:
            if not (word := bits & WORD):
                skipped = _lowest_bit(bits)
                offset += skipped
                bits >>= skipped
                word = bits & WORD
            while word:
                yield self._slots[offset + _lowest_bit(word)]
                word &= word - 1
            offset += WORD_BITS
            bits >>= WORD_BITS

    def nodes_in(self, scope: Scope, place: str) -> int:
        if scope == "rack":
            return self.by_rack.get(place, 0)
        return self.by_name[place].bit if place in self.by_name else 0

    def open_to(self, user: str) -> int:
        return ~self.private | self.by_only_user.get(user, 0)

    def sought_within(self, nodes: int) -> int:
        """Those of the nodes that waiting GPU work is confined to."""
        sought = 0
        for narrower in self.sought:
            if narrower != nodes and not narrower & ~nodes:
                sought |= narrower
        return sought

    def places(self, key: str) -> list[int]:
        """The sets of nodes that share a value of that label or, for `rack`, a rack."""
        if key == "rack":
            return list(self.by_rack.values())
        return [nodes for label, nodes in self.by_label.items() if label[0] == key]

    def partitions(self) -> dict[str, int]:
        """Each node is in just one."""
        named = {label[1]: nodes for label, nodes in self.by_label.items() if label[0] == PARTITION_LABEL and label[1]}
        return named | {NO_PARTITION: self.all ^ sum(named.values())}

    def smallest_first(self) -> list[int]:
        """The sets of nodes of equal size: by cards, then cores, then memory."""
        by_size: dict[tuple[int, int, int], int] = {}
        for empty, alike in self.kinds.values():
            size = empty.free_devices, empty.capacity.millicores, empty.capacity.memory
            by_size[size] = by_size.get(size, 0) | alike
        return [by_size[size] for size in sorted(by_size)]

    def find_peers(self) -> tuple[int, list[Node]]:
        """Give the nodes that no task can tell apart one `peer_slot`. Returns how many such groups, and who moved."""
        first: dict[object, int] = {}
        moved: list[Node] = []
        for kind, (_, alike) in enumerate(self.kinds.values()):
            for node in self.nodes(alike):
                traits = kind, frozenset(node.labels.items()), node.dedicated, node.only_user
                if (slot := first.setdefault(traits, node.slot)) != node.peer_slot:
                    node.peer_slot = slot
                    moved.append(node)
        return len(first), moved

    def _file(self, node: Node, sign: int) -> None:
        """Enter it in every set (+1), or take it out (-1)."""
        self.capacity.add(node.capacity, sign)
        for label in node.labels.items():
            _flip(self.by_label, label, node.bit)
        for key in set(node.dedicated):
            _flip(self.by_dedication, key, node.bit)
        for card in node.cards:
            _flip(self.by_card, card, node.bit)
        self.all ^= node.bit
        _flip(self.by_rack, node.rack, node.bit)
        if node.only_user is not None:
            _flip(self.by_only_user, node.only_user, node.bit)
            self.private ^= node.bit
        self._toggle_cards(node)
        kind = node.kind()
        empty, alike = self.kinds.pop(kind) if kind in self.kinds else (Node(node.spec), 0)
        if alike != node.bit:
            self.kinds[kind] = empty, alike ^ node.bit

    def _toggle_cards(self, node: Node) -> None:
        _flip(self.by_free_devices, node.free_devices, node.bit)
        for bitstream in node.free_bitstreams:
            _flip(self.by_free_bitstream, bitstream, node.bit)


def has(bits: int, node: Node) -> bool:
    return bits == ALL_NODES or bool(bits >> node.slot & 1)


def bits_of(nodes: Iterable[Node]) -> int:
    bits = 0
    for node in nodes:
        bits |= node.bit
    return bits


def above(node: Node, bits: int) -> int:
    """The part of the set that comes after the node."""
    return bits >> (node.slot + 1) << (node.slot + 1)


def _lowest_bit(bits: int) -> int:
    return (bits ^ (bits - 1)).bit_length() - 1


def _flip(sets: dict[K, int], key: K, bit: int) -> None:
    sets[key] = sets.get(key, 0) ^ bit
    if not sets[key]:
        del sets[key]
