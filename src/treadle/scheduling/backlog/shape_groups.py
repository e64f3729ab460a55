"""The waiting asks by shape, and which of the shapes have room somewhere."""

from collections.abc import Iterable
from typing import Final

from treadle.model.resources import MEMORY, VCORES
from treadle.scheduling.backlog.entry import Entry, ShapeGroup, State
from treadle.scheduling.nodes.index import NodeIndex, bits_of, has
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import shortage
from treadle.scheduling.placement.placer import NodeFilter
from treadle.scheduling.placement.vacancies import IdleVacancies, NodesByAmount, Vacancies
from treadle.scheduling.sparse import add_count
from treadle.scheduling.work import Ask, Shape

# More freed nodes than this are sorted by their room first, so that most shapes need test none of them.
FEW_FREED: Final = 4


class Kin:
    """The groups whose shapes the same nodes could hold."""

    def __init__(self) -> None:
        self.groups: dict[ShapeGroup, None] = {}
        self.blocked = 0


class Prospects:
    """The ready shapes that may yet have room, as a filter grows stricter. No ask may be woken meanwhile."""

    def __init__(self, groups: list[ShapeGroup]) -> None:
        self._groups = groups

    def any_fits(self, only: NodeFilter) -> bool:
        while self._groups and not _fits(self._groups[-1], only):
            self._groups.pop()
        return bool(self._groups)

    def all_that_fit(self, only: NodeFilter, most: int) -> list[Entry] | None:
        """The ready entries whose shape and time limit the filter lets in somewhere; `None` if they are many."""
        self._groups = [group for group in self._groups if _fits(group, only)]
        found: list[Entry] = []
        for group in self._groups:
            for limit_s in group.time_limits:
                if not group.has_room(only, limit_s):
                    break
                if (most := most - len(group.by_time_limit[limit_s])) < 0:
                    return None
                found += [entry for entry in group.by_time_limit[limit_s] if entry.state is State.READY]
        return found


def _fits(group: ShapeGroup, only: NodeFilter) -> bool:
    return bool(group.ready) and group.has_room(only, group.time_limits[0])


class ShapeGroups:
    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._by_shape: dict[str, ShapeGroup] = {}
        self._by_capable: dict[int, Kin] = {}
        self._kin_of: dict[ShapeGroup, Kin] = {}
        self._open: dict[ShapeGroup, None] = {}
        """It has every group with a candidate."""
        self._idle = IdleVacancies(index)
        self._reservable: int | None = 0

    def all(self) -> Iterable[ShapeGroup]:
        return self._by_shape.values()

    def join(self, ask: Ask) -> ShapeGroup:
        if (group := self._by_shape.get(ask.shape.key)) is None:
            group = self._by_shape[ask.shape.key] = ShapeGroup(self._idle.take(ask.shape))
            self._file(group, 1)
        group.count(ask, 1)
        return group

    def leave(self, ask: Ask, group: ShapeGroup) -> None:
        group.count(ask, -1)
        if not group.queues:
            self._file(group, -1)
            self._idle.keep(self._by_shape.pop(ask.shape.key).vacancies)

    def reset(self) -> None:
        """After the nodes have changed."""
        self._idle = IdleVacancies(self._index)
        for group in self._by_shape.values():
            self._file(group, -1)
            group.vacancies = Vacancies(group.vacancies.shape, self._index)
            self._file(group, 1)

    def count_blocked(self, group: ShapeGroup, step: int) -> None:
        group.blocked += step
        self._count_blocked(self._kin_of[group], step)

    def reservable(self) -> int:
        """The nodes that any blocked ask could use."""
        if self._reservable is None:
            reservable = 0
            for nodes, kin in self._by_capable.items():
                if kin.blocked:
                    reservable |= nodes
            self._reservable = reservable
        return self._reservable

    def has_room(self, shape: Shape) -> bool:
        """On any node, whether or not an ask of that shape waits."""
        if (group := self._by_shape.get(shape.key)) is not None:
            return group.vacancies.nth_with_room(0) is not None
        vacancies = self._idle.take(shape)
        self._idle.keep(vacancies)
        return vacancies.nth_with_room(0) is not None

    def note_freed(self, nodes: list[Node]) -> list[tuple[ShapeGroup, int]]:
        """Returns the groups that have room on those usable nodes, each with the nodes on which it may have."""
        self._idle.note_freed(nodes)
        opened = self._opened_on_each(nodes) if len(nodes) <= FEW_FREED else self._opened_on_many(nodes)
        for group, _ in opened:
            self._open[group] = None
        return opened

    def anything_fits(self) -> bool:
        """Whether any ready shape has room anywhere. If not, a pass can end without meeting every job."""
        closed, fits = [], False
        for group in self._open:
            if fits := bool(group.ready) and group.vacancies.nth_with_room(0) is not None:
                break
            if not group.vacancies.candidates:
                closed.append(group)
        for group in closed:
            del self._open[group]
        return fits

    def prospects(self) -> Prospects:
        self._open = {group: None for group in self._open if group.vacancies.candidates}
        return Prospects([group for group in self._open if group.ready])

    def _opened_on_each(self, nodes: list[Node]) -> list[tuple[ShapeGroup, int]]:
        opened: list[tuple[ShapeGroup, int]] = []
        for node in nodes:
            bit = node.bit
            for capable, kin in self._by_capable.items():
                if has(capable, node):
                    for group in kin.groups:
                        if shortage(node, group.vacancies.shape) is None:
                            group.vacancies.add(node)
                            opened.append((group, bit))
        return opened

    def _opened_on_many(self, nodes: list[Node]) -> list[tuple[ShapeGroup, int]]:
        opened: list[tuple[ShapeGroup, int]] = []
        by_memory, by_cpu, freed = NodesByAmount(nodes, MEMORY), NodesByAmount(nodes, VCORES), bits_of(nodes)
        for capable, kin in self._by_capable.items():
            if capable & freed:
                for group in kin.groups:
                    vacancies, size = group.vacancies, group.vacancies.shape.size
                    if roomy := by_memory.at_least(size.memory) & by_cpu.at_least(size.millicores) & capable:
                        vacancies.reconsider(roomy)
                        if vacancies.first_with_room(roomy) is not None:
                            opened.append((group, roomy))
        return opened

    def _count_blocked(self, kin: Kin, step: int) -> None:
        if not (kin.blocked and kin.blocked + step):
            self._reservable = None
        kin.blocked += step

    def _file(self, group: ShapeGroup, sign: int) -> None:
        capable = group.vacancies.capable
        if sign > 0:
            kin = self._kin_of[group] = self._by_capable.setdefault(capable, Kin())
            kin.groups[group] = self._open[group] = None
        else:
            kin = self._kin_of.pop(group)
            del kin.groups[group]
            self._open.pop(group, None)
            if not kin.groups:
                del self._by_capable[capable]
        if group.blocked:
            self._count_blocked(kin, sign * group.blocked)
        if group.vacancies.shape.needs_gpus:
            add_count(self._index.sought, group.vacancies.capable, sign)
