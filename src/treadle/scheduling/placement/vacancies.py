"""Where a shape may fit. A node that was found short is not tested again until it has freed room."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Final

from treadle.scheduling.nodes.index import ALL_NODES, NodeIndex, above, bits_of
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import capable_of, shortage
from treadle.scheduling.work import Shape

IDLE_SHAPES_KEPT: Final = 256
FREED_NODES_BATCHED: Final = 32
FEW_CANDIDATES: Final = 32
NO_MORE: Final = 1 << 40


class Vacancies:
    """All the waiting asks of one shape share these, and so share each failed test."""

    def __init__(self, shape: Shape, index: NodeIndex) -> None:
        self.shape = shape
        self._index = index
        self.capable = capable_of(shape, index)
        self.candidates = self.capable
        """The capable nodes that have not been found short since they last freed room."""
        self._lowest: list[Node] = []
        """All the candidates below `_horizon`, in order. Most searches end here, and need no work on a set."""
        self._horizon = 0

    def reconsider(self, nodes: int) -> None:
        self.candidates |= nodes & self.capable
        if self._horizon:
            self._lowest, self._horizon = [], 0

    def add(self, node: Node) -> None:
        """A capable node that has room."""
        self.candidates |= node.bit
        if node.slot < self._horizon:
            lowest = self._lowest
            position = len(lowest)
            while position and lowest[position - 1].slot > node.slot:
                position -= 1
            if not position or lowest[position - 1] is not node:
                lowest.insert(position, node)
            if len(lowest) > 2 * FEW_CANDIDATES:
                self._horizon = lowest[FEW_CANDIDATES].slot
                del lowest[FEW_CANDIDATES:]

    def are_few(self) -> bool:
        """If so, to test each costs less than to narrow them down by sets."""
        return self._horizon == NO_MORE and len(self._lowest) <= FEW_CANDIDATES

    def nth_with_room(self, position: int) -> Node | None:
        """Of all nodes, from the lowest. The caller has just asked for each earlier position."""
        lowest = self._lowest
        while position < len(lowest):
            if shortage(node := lowest[position], self.shape) is None:
                return node
            del lowest[position]
            self.candidates = self.candidates & ~node.bit if lowest or self._horizon != NO_MORE else 0
        if self._horizon == NO_MORE:
            return None
        found = self._first_of(self.candidates >> self._horizon << self._horizon if self._horizon else self.candidates)
        self._horizon = NO_MORE if found is None else found.slot + 1
        if found is not None:
            lowest.append(found)
        return found

    def first_with_room(self, among: int) -> Node | None:
        return self.nth_with_room(0) if among == ALL_NODES else self._first_of(among & self.candidates)

    def with_room(self, among: int) -> Iterator[Node]:
        while (node := self.first_with_room(among)) is not None:
            yield node
            among = above(node, among)

    def _first_of(self, bits: int) -> Node | None:
        """The lowest that has room for the shape now. Those found short on the way are candidates no more."""
        if not bits:
            return None
        passed_over = False
        for node in self._index.nodes(bits):
            if shortage(node, self.shape) is None:
                if passed_over:
                    self.candidates ^= bits & (node.bit - 1)
                return node
            passed_over = True
        self.candidates ^= bits
        return None


class IdleVacancies:
    """Those of shapes that no ask has just now, so that the next such ask need not test every full node again."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._by_shape: dict[str, Vacancies] = {}
        self._freed = 0
        """Nodes that have freed room, of which these have not been told yet."""

    def take(self, shape: Shape) -> Vacancies:
        vacancies = self._by_shape.pop(shape.key, None) or Vacancies(shape, self._index)
        vacancies.reconsider(self._freed)
        return vacancies

    def keep(self, vacancies: Vacancies) -> None:
        self._by_shape[vacancies.shape.key] = vacancies
        if len(self._by_shape) > IDLE_SHAPES_KEPT:
            del self._by_shape[next(iter(self._by_shape))]

    def note_freed(self, nodes: list[Node]) -> None:
        if self._by_shape:
            self._freed |= bits_of(nodes)
            if self._freed.bit_count() > FREED_NODES_BATCHED:
                for vacancies in self._by_shape.values():
                    vacancies.reconsider(self._freed)
                self._freed = 0


class NodesByAmount:
    """Some nodes, by how much of one resource they have free."""

    def __init__(self, nodes: list[Node], resource: str) -> None:
        by_amount: dict[int, int] = {}
        for node in nodes:
            amount = node.free.get(resource)
            by_amount[amount] = by_amount.get(amount, 0) | node.bit
        self._amounts = sorted(by_amount)
        self._with_at_least = [0]
        for amount in reversed(self._amounts):
            self._with_at_least.append(self._with_at_least[-1] | by_amount[amount])
        self._with_at_least.reverse()

    def at_least(self, amount: int) -> int:
        return self._with_at_least[bisect_left(self._amounts, amount)]
