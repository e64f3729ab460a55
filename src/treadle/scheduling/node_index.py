"""Sets of nodes as bits of an integer: intersecting two sets of 10,000 nodes costs about as much as testing one node.

The sets only narrow a search. They may hold a node too many, never one too few, and `feasibility` has the last word.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from typing import TypeVar

from treadle.model.constraints import Scope
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.scheduling.feasibility import shortage
from treadle.scheduling.nodes import Node
from treadle.scheduling.work import Lot, Shape

K = TypeVar("K", bound=Hashable)


class Vacancies:
    """Where one shape may fit. All the waiting asks of that shape share it, and so share each failed test."""

    __slots__ = ("asks", "candidates", "capable", "parked", "ready", "shape", "time_limits")

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.capable = 0
        """Usable nodes with its labels that would hold it if they were empty."""
        self.candidates = 0
        """Those of them that have not been found short since they last freed room."""
        self.asks = 0
        self.ready = 0
        self.time_limits: Counter[float] = Counter()
        self.parked: Lot = {}


class NodeIndex:
    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.capacity = Resources()
        self.usable = 0
        self.vacancies: dict[object, Vacancies] = {}
        self.freed = 0
        """Nodes that have freed room since the last pass."""
        self.recently_freed: deque[Node] = deque(maxlen=16)
        self.by_label: dict[tuple[str, str], int] = {}
        self.by_rack: dict[str, int] = {}
        self.by_only_user: dict[str, int] = {}
        self.private = 0
        """Nodes that run the jobs of one user."""
        self.by_free_devices: dict[int, int] = {}
        self.by_free_bitstream: dict[str, int] = {}
        self._by_kind: dict[object, int] = {}
        self._empty_of_kind: dict[object, Node] = {}
        self._cards_filed: dict[Node, tuple[int, set[str]]] = {}
        self._slots: dict[int, Node] = {}
        self._spare_slots: list[int] = []

    def add(self, spec: NodeSpec) -> Node:
        slot = self._spare_slots.pop() if self._spare_slots else len(self._slots)
        node = self.by_name[spec.name] = self._slots[slot] = Node(spec, slot)
        self._file(node)
        self.usable |= node.bit
        return node

    def describe(self, node: Node, spec: NodeSpec) -> None:
        self._unfile(node)
        node.describe(spec)
        self._file(node)

    def remove(self, node: Node) -> None:
        self._unfile(node)
        self.set_usable(node, False)
        del self.by_name[node.name], self._slots[node.slot]
        self._spare_slots.append(node.slot)

    def set_usable(self, node: Node, usable: bool) -> None:
        node.usable = usable
        self.usable = self.usable | node.bit if usable else self.usable & ~node.bit

    def refile_cards(self, node: Node) -> None:
        self._toggle_cards(node)
        self._cards_filed[node] = (node.machine.free_devices(), node.machine.free_bitstreams())
        self._toggle_cards(node)

    def note_freed(self, node: Node) -> None:
        self.freed |= node.bit
        self.recently_freed.append(node)

    def nodes(self, bits: int) -> Iterator[Node]:
        while bits:
            node = self.lowest(bits)
            yield node
            bits ^= node.bit

    def lowest(self, bits: int) -> Node:
        return self._slots[(bits & -bits).bit_length() - 1]

    def nodes_in(self, scope: Scope, place: str) -> int:
        if scope == "rack":
            return self.by_rack.get(place, 0)
        return self.by_name[place].bit if place in self.by_name else 0

    def open_to(self, user: str) -> int:
        return ~self.private | self.by_only_user.get(user, 0)

    def capable_of(self, shape: Shape) -> int:
        bits = sum(bits for kind, bits in self._by_kind.items() if shortage(self._empty_of_kind[kind], shape) is None)
        for label in shape.labels.items():
            bits &= self.by_label.get(label, 0)
        return bits & self.usable

    def vacancies_for(self, shape: Shape) -> Vacancies:
        if shape.key not in self.vacancies:
            self.vacancies[shape.key] = self.survey(shape)
        return self.vacancies[shape.key]

    def survey(self, shape: Shape) -> Vacancies:
        vacancies = Vacancies(shape)
        vacancies.candidates = vacancies.capable = self.capable_of(shape)
        return vacancies

    def reset_vacancies(self) -> None:
        """After nodes have joined, left or changed."""
        for vacancies in self.vacancies.values():
            vacancies.candidates = vacancies.capable = self.capable_of(vacancies.shape)

    def with_room(self, vacancies: Vacancies, among: int) -> Iterator[Node]:
        """The nodes that have room for the shape now. Those found short are not tested again."""
        bits = among & vacancies.candidates
        while bits:
            node = self.lowest(bits)
            if shortage(node, vacancies.shape) is None:
                yield node
            else:
                vacancies.candidates &= ~node.bit
            bits ^= node.bit

    def _file(self, node: Node) -> None:
        if node.kind() not in self._empty_of_kind:
            self._empty_of_kind[node.kind()] = Node(node.spec)
        self._cards_filed[node] = (node.machine.free_devices(), node.machine.free_bitstreams())
        self._toggle(node)
        self.capacity.add(node.capacity)

    def _unfile(self, node: Node) -> None:
        self.capacity.add(node.capacity, -1)
        self._toggle(node)
        del self._cards_filed[node]
        if node.kind() not in self._by_kind:
            del self._empty_of_kind[node.kind()]

    def _toggle(self, node: Node) -> None:
        for label in node.labels.items():
            _flip(self.by_label, label, node.bit)
        _flip(self.by_rack, node.rack, node.bit)
        if node.only_user is not None:
            _flip(self.by_only_user, node.only_user, node.bit)
            self.private ^= node.bit
        _flip(self._by_kind, node.kind(), node.bit)
        self._toggle_cards(node)

    def _toggle_cards(self, node: Node) -> None:
        free_devices, bitstreams = self._cards_filed[node]
        _flip(self.by_free_devices, free_devices, node.bit)
        for bitstream in bitstreams:
            _flip(self.by_free_bitstream, bitstream, node.bit)


def _flip(sets: dict[K, int], key: K, bit: int) -> None:
    sets[key] = sets.get(key, 0) ^ bit
    if not sets[key]:
        del sets[key]
