"""Room set aside for a preemptor while its victims end. It is booked as used, so no other job can be given it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile

from treadle.model.resources import Resources
from treadle.scheduling.backlog.backlog import Backlog, Event
from treadle.scheduling.backlog.entry import Entry
from treadle.scheduling.backlog.limits import Limits, has_limits, owner_at_maximum
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import rejection, shunned
from treadle.scheduling.placement.gangs import plan_gang
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.queues.order import Order
from treadle.scheduling.sparse import add_count, enter_member
from treadle.scheduling.work import Ask, Container


@dataclass(eq=False)
class Nomination:
    """The nodes on which one task, or one gang, is to start."""

    ask: Ask
    nodes: list[Node]
    model: str | None
    """The one GPU model that a gang is to take."""
    placeholders: list[Container]
    fenced: list[Node]
    last_eviction: int
    """Its plan assumed that every eviction up to this number has ended."""
    lacked_room_at: int = -1
    """By the index's count of changes: when its nodes were last found too full for it."""


@dataclass
class Nominations:
    _order: Order
    _backlog: Backlog
    _ledger: Ledger
    _placer: Placer
    _limits: Limits
    _evictions: int = 0
    all: dict[Nomination, None] = field(default_factory=dict)
    _fencing_with: dict[Container, Nomination] = field(default_factory=dict)

    def add(self, ask: Ask, nodes: list[Node], model: str | None, victims: list[Container]) -> Nomination:
        """Only inside `unbooked`, which books it when it ends."""
        for victim in victims:
            self._evictions += 1
            self._ledger.evicting[victim] = self._evictions
        placeholders = [Container.placeholder(ask, node) for node in nodes]
        nomination = Nomination(ask, nodes, model, placeholders, self._to_fence(ask, nodes), self._evictions)
        self.all[nomination] = None
        self._fencing_with[placeholders[0]] = nomination
        add_count(self._ledger.nominated, ask, len(nodes))
        self._backlog.update(ask)
        return nomination

    @contextmanager
    def unbooked(self) -> Iterator[None]:
        for nomination in self.all:
            self._book(nomination, -1)
        yield
        for nomination in self.all:
            self._book(nomination, 1)
        self._order.rekey_all({ask.job: None for ask in self._ledger.nominated})

    def drop(self, unwanted: Callable[[Nomination], bool]) -> None:
        for nomination in list(filter(unwanted, reversed(self.all))):
            self._book(nomination, -1)
            self._close(nomination)

    def start_ready(self, start: Callable[[Ask, list[Node]], None]) -> None:
        """Start each preemptor whose room is free, oldest first. Drop one that cannot start with its victims gone."""
        first_unfinished = next(iter(self._ledger.evicting.values()), self._evictions + 1)
        due = [each for each in self.all if each.last_eviction < first_unfinished or self._may_have_room(each)]
        nominations = self._with_those_in_their_way(due)
        for nomination in nominations:
            self._book(nomination, -1)
        for nomination in nominations:
            ask = nomination.ask
            with ask.taking(nomination.model):
                ready = not self._limits.own(ask) and can_start_on(nomination.nodes, ask, Plan(self._ledger))
            if ready or nomination.last_eviction < first_unfinished:
                self._close(nomination)
            else:
                self._book(nomination, 1)
            if ready:
                start(ask, nomination.nodes)
        self._order.rekey_all({nomination.ask.job: None for nomination in nominations})

    def start_elsewhere(self, start: Callable[[Ask, list[Node]], None]) -> None:
        """A preemptor need not sit out the grace period if other room has come, and it is first in the order."""
        stuck: set[Ask] = set()
        for nomination in list(self.all):
            ask = nomination.ask
            if ask in stuck:
                continue
            if not (ask.gang or self._may_have_room(nomination) or self._backlog.groups.has_room(ask.shape)):
                stuck.add(ask)
                continue
            self._book(nomination, -1)
            if nodes := self._nodes_if_first(ask):
                self._close(nomination)
                start(ask, nodes)
                self._backlog.wake_for_releases()  # The next may use the room that was set aside for this one.
            else:
                stuck.add(ask)
                self._book(nomination, 1)
                self._order.rekey(ask.job)

    def forget(self) -> None:
        """After the nodes or the queues have changed."""
        for nomination in self.all:
            nomination.lacked_room_at = -1

    def _may_have_room(self, nomination: Nomination) -> bool:
        """By amounts alone, and as if no room were set aside on its nodes."""
        if all(node.improved_at <= nomination.lacked_room_at for node in nomination.nodes):
            return False
        for node in nomination.nodes:
            room = node.free.plus(Resources.total(each.room for each in self._ledger.placeholders[node]))
            if not nomination.ask.shape.size_on(node).fits_in(room):
                nomination.lacked_room_at = self._ledger.index.changes
                return False
        return True

    def _with_those_in_their_way(self, due: list[Nomination]) -> list[Nomination]:
        """Oldest first. One that is judged must not count the later ones on its nodes, or under its limits."""
        if any(has_limits(nomination.ask) for nomination in due):
            return list(self.all)
        fences = self._ledger.fences
        near = {self._fencing_with[fence] for nomination in due for node in nomination.nodes for fence in fences[node]}
        return [nomination for nomination in self.all if nomination in near] if near else []

    def _nodes_if_first(self, ask: Ask) -> list[Node]:
        order, backlog = self._order, self._backlog
        order.set_waiting(ask.job, True)
        order.rekey(ask.job)
        rivals = order.first_ready(), order.first_blocked()
        comes_later = any(isinstance(rival, Entry) and rival.ask.precedes(ask) for rival in rivals)
        order.set_waiting(ask.job, backlog.has_waiting(ask.job))
        if comes_later or self._limits.reached(ask):
            return []
        entry = backlog.entries.get(ask)
        return self._placer.nodes_for(ask, entry.group.vacancies if entry else None)

    def _to_fence(self, ask: Ask, nodes: list[Node]) -> list[Node]:
        index = self._ledger.index
        if any(test.scope == "rack" for test in shunned(ask)):
            return [node for rack in {node.rack for node in nodes} for node in index.nodes(index.by_rack[rack])]
        return nodes

    def _book(self, nomination: Nomination, sign: int) -> None:
        ledger = self._ledger
        for placeholder in nomination.placeholders:
            ledger.enter_room(placeholder, sign)
            ledger.enter_usage(placeholder, sign)
            enter_member(ledger.placeholders, placeholder.node, placeholder, sign)
        for node in set(nomination.fenced):
            enter_member(ledger.fences, node, nomination.placeholders[0], sign)

    def _close(self, nomination: Nomination) -> None:
        del self.all[nomination], self._fencing_with[nomination.placeholders[0]]
        for node in nomination.fenced:
            self._ledger.index.note_freed(node)
        self._backlog.note_relieved(nomination.ask)
        self._backlog.wake_on(Event.NOMINATION_CLOSED)
        self._backlog.wake_on(Event.MASTER_BUDGET_CHANGED)
        add_count(self._ledger.nominated, nomination.ask, -len(nomination.nodes))
        self._backlog.update(nomination.ask)


def can_start_on(nodes: list[Node], ask: Ask, plan: Plan) -> bool:
    """Whether a container could start on each of the nodes, all together."""

    def takes(node: Node) -> bool:
        return node.usable and rejection(node, ask, plan.ledger) is None and not owner_at_maximum(ask)

    return bool(plan_gang(ask, len(nodes), takewhile(takes, nodes), plan))
