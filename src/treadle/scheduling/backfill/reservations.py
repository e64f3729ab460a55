"""Room kept for the asks that lack it, so that small jobs cannot starve a large one.

Each such ask, in order, reserves among the nodes that earlier ones leave it. A reservation is never booked in the
ledger. It binds only the asks that come later, and is worked out only when one of those could start.
"""

from collections.abc import Iterable
from typing import Final

from treadle.scheduling.backfill.choice import Choice, choose
from treadle.scheduling.backfill.contests import Contests
from treadle.scheduling.backfill.earliest_start import Forecasts
from treadle.scheduling.backfill.line import Line
from treadle.scheduling.backfill.overtaking import Overtaking
from treadle.scheduling.backfill.reservation import Reservation, Reserved
from treadle.scheduling.backlog.backlog import Backlog, Event
from treadle.scheduling.backlog.entry import Entry, State
from treadle.scheduling.backlog.limits import Limits
from treadle.scheduling.backlog.shape_groups import Prospects
from treadle.scheduling.nodes.index import ALL_NODES, has
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import likeness
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.queues.order import Order
from treadle.scheduling.queues.schedulable import Contender, Schedulable
from treadle.scheduling.work import Ask

# Where more asks than this could start, a pass soon meets one of them in the order.
FEW_THAT_FIT: Final = 256


class Reserver:
    def __init__(
        self,
        order: Order,
        spare: Schedulable,
        backlog: Backlog,
        ledger: Ledger,
        placer: Placer,
        limits: Limits,
        most: int,
        short_task_s: float,
    ) -> None:
        """`spare` is the branch of the reclaimable queues."""
        self._order = order
        self._spare = spare
        self._backlog = backlog
        self._ledger = ledger
        self._index = ledger.index
        self._placer = placer
        self._limits = limits
        self._most = most
        self._short_task_s = short_task_s
        self._forecasts = Forecasts(ledger)
        self._choices: dict[Ask, Choice] = {}
        self._counts_changed_at = 0
        """When a task last started that tags, quotas or maximums count."""
        self._relied_on: dict[Choice, None] = {}
        """Those that the pass has used since it last woke the deferred asks."""
        self._line: Line | None = None
        """As far as this pass has come. It holds until a task starts."""
        self._prospects: Prospects | None = None
        """The shapes that the line has not been found to keep out of all their room."""
        self._many_fit_beside = -1
        """How many nodes were decided when too many asks were found to fit."""
        self.contests = Contests(order, backlog, ledger)
        self.overtaking = Overtaking(backlog, ledger)

    # Queries, which change nothing

    def current(self, now: float) -> list[Reservation]:
        """In order, those that a pass would find now."""
        line = Line(self._backlog, self._order.root, self._index.usable, self._most, with_ready=True)
        fits: dict[object, bool] = {}
        with self._ledger.calendar.at(now):
            while (entry := line.next()) is not None:
                if not self._available(entry, line) or self._limits.reached(entry.ask):
                    continue
                if entry.state is State.READY:
                    if (kind := likeness(entry.ask, self._ledger)) not in fits:
                        fits[kind] = bool(self._placer.nodes_for(entry.ask))
                    if fits[kind] and not self._is_kept_out(entry.ask, line, now):
                        continue
                if (choice := self._choice(entry, line, now)) is not None and choice.reservation is not None:
                    line.add(entry, choice.reservation)
        return list(line.reserved.values())

    def binding(self, reservations: Iterable[Reservation], ask: Ask, now: float) -> Reserved:
        return self._against(ask, _by_node([each for each in reservations if each.ask.precedes(ask)], ask), now)

    def alone(self, ask: Ask, now: float) -> Reservation | None:
        """What the ask would reserve if it came first; `None` if the nodes would never have room for it."""
        entry = self._backlog.entries.get(ask)
        since, previous = (_since(entry, now), entry.reserved_nodes) if entry else (now, [])
        return choose(ask, self._placer.allowed(ask), since, now, previous, self._placer, self._forecasts)

    # Steps of a pass

    def before(self, entry: Entry, nodes: list[Node], now: float) -> Reserved | None:
        """The reservations that bind an ask which would take those nodes, or `None` if none could.

        Blocked asks that are found unable to reserve are parked.
        """
        ask, first = entry.ask, self._order.first_blocked()
        if not (isinstance(first, Entry) and first.ask.precedes(ask)):
            return None
        reservable = self._backlog.groups.reservable()
        if not (reservable & entry.group.vacancies.capable if ask.gang else has(reservable, nodes[0])):
            return None
        line = self._line or self._begin_line()
        if line.is_open():
            self._extend(line, ask, now)
        if not line.reserved:
            return None
        return self._against(ask, _by_node(line.reserved.values(), ask) if line.awaits_masters else line.by_node, now)

    def moves_to(self, nodes: list[Node], now: float) -> bool:
        """After `before`: move a reservation to a node that a later ask would take, if that is better."""
        if self._line is None:
            return False
        untaken = list(dict.fromkeys(nodes))
        for entry, reservation in self._line.reserved.items():
            untaken = [node for node in untaken if node not in reservation.containers_on]
            choice, ask, since = self._choices[entry.ask], entry.ask, _since(entry, now)
            if not choice.is_sampled or ask.gang:
                continue
            rivals = [
                node
                for node in untaken
                if self._forecasts.best_case(node, ask, since, now) < reservation.rank
                and choice.is_worth_comparing(node)
                and has(self._placer.allowed(ask, entry.group.vacancies), node)
            ]
            better = self._forecasts.reserve_among([*choice.own, *rivals], ask, since, now) if rivals else None
            if better is not None and better.nodes != reservation.nodes:
                choice.move_to(better, self._index)
                self._keep(choice, now)
                self._start_over()
                return True
        return False

    def block(self, entry: Entry, now: float) -> None:
        """For an ask that no node takes now. It may reserve if some node would, with room freed."""
        entry.blocked_since = _since(entry, now)
        allowed = self._placer.allowed(entry.ask, entry.group.vacancies)
        self._backlog.park_for_room(entry, allowed, may_reserve=bool(allowed))
        if allowed and self._line is not None:
            self._line.note_blocked(entry)

    def defer(self, entry: Entry, reserved: Reserved) -> None:
        """For an ask that would start, but for reservations.

        It reserves in its turn. Else idle room that it may not have would keep it from ever getting other room.
        """
        self._backlog.defer(entry)
        if self._line is not None:
            self._line.note_blocked(entry)
        self.contests.note_kept_out(entry.ask, reserved)

    def next_to_try(self, now: float) -> Contender | None:
        """After an ask has found no room. `None` if no other could start, or make a job win ties."""
        line, groups = self._line, self._backlog.groups
        # A line binds every ask that is still to come, but for reclaimable ones and the jobs that it waits for.
        if line is None or line.awaits_masters or self._spare.ready.first is not None:
            return self._order.first_ready() if groups.anything_fits() else None
        decided = Reserved(self.contests.decided, now, self._short_task_s)
        prospects = self._prospects = self._prospects or groups.prospects()
        if not prospects.any_fits(decided):
            return None
        # Once no more can be reserved, the asks that cannot start need not be met.
        if not line.is_open() and self._many_fit_beside != len(decided.by_node):
            if (entries := prospects.all_that_fit(decided, FEW_THAT_FIT)) is not None:
                return _first_in_order(entries)
            self._many_fit_beside = len(decided.by_node)
        return self._order.first_ready()

    def end_pass(self) -> None:
        self._line = None
        self.contests.end_pass()

    def catch_up(self) -> None:
        """With the room that was freed."""
        entries = self._backlog.entries
        if len(self._choices) > 2 * len(entries):
            self._choices = {ask: choice for ask, choice in self._choices.items() if entries.get(ask) is choice.entry}
            self.overtaking.drop_outdated()
        self._start_over()

    def note_started(self, ask: Ask) -> None:
        """Wake the deferred asks, if the start could change what keeps them out."""
        self._line = None
        job = ask.job
        self.contests.note_started(job)
        if not self._choices:
            return
        limits = job.leaf.has_limits or job.user.maximum or ask.is_master
        if limits or ask.tags or ask.shape.needs_gpus or ask.shape.exclusive:
            self._counts_changed_at = self._index.changes
        had_reserved = self._choices.pop(ask, None) is not None
        if self._backlog.is_awaited(Event.RESERVATION_CHANGED) and (
            had_reserved
            or limits
            or ask.size.named
            or ask.shape.exclusive
            or any(_has_rivals(node) for node in job.branch)
            or any(self._is_outdated(choice) for choice in self._relied_on)
        ):
            self._start_over()

    def forget(self) -> None:
        """After a change that the nodes' dates do not show."""
        self._choices.clear()
        self._forecasts.forget()

    def _begin_line(self) -> Line:
        self._line = Line(self._backlog, self._order.root, self._index.usable, self._most)
        self._prospects, self._many_fit_beside = None, -1
        self.contests.begin_line()
        if not self._backlog.is_awaited(Event.RESERVATION_CHANGED):
            self._relied_on.clear()
        return self._line

    def _extend(self, line: Line, ask: Ask, now: float) -> None:
        """With the blocked asks that come before this one."""
        unable: list[Entry] = []
        while (entry := line.next(ask)) is not None:
            if entry in line.reserved or entry.state is State.PARKED:
                continue
            if self._limits.reached(entry.ask):
                unable.append(entry)
            elif (choice := self._choice(entry, line, now)) is not None:
                self._keep(choice, now)
                if choice.reservation is not None:
                    line.add(entry, choice.reservation)
                    self.contests.note_reserved(choice.reservation)
                elif self._available(entry, line) == self._placer.allowed(entry.ask, entry.group.vacancies):
                    unable.append(entry)
        for entry in unable:
            self._park(entry)

    def _is_kept_out(self, ask: Ask, line: Line, now: float) -> bool:
        reserved = self.binding(line.reserved.values(), ask, now)
        return bool(reserved.by_node) and not self._placer.nodes_for(ask, only=reserved)

    def _start_over(self) -> None:
        self._line = None
        self._backlog.wake_on(Event.RESERVATION_CHANGED)

    def _against(self, ask: Ask, by_node: dict[Node, Reservation], now: float) -> Reserved:
        reserved = Reserved(by_node, now, self._short_task_s)
        if self._ledger.gives_way(ask.job):
            reserved.gives_way_after_s = ask.job.leaf.settings.protected_for_s or 0.0
        return reserved

    def _available(self, entry: Entry, line: Line) -> int:
        nodes = entry.group.vacancies.capable & line.left
        if not nodes or line.is_over_maximum(entry.ask):
            return 0
        permitted = self._placer.permitted(entry.ask)
        return nodes if permitted == ALL_NODES else nodes & permitted

    def _park(self, entry: Entry) -> None:
        if entry.state is State.BLOCKED:
            if limit := self._limits.reached(entry.ask):
                self._backlog.park_at(entry, limit)
            else:
                self._backlog.park_for_room(entry, entry.allowed, may_reserve=False)

    def _keep(self, choice: Choice, now: float) -> None:
        entry = choice.entry
        self._choices[entry.ask] = choice
        self._relied_on[choice] = None
        if choice.reservation is not None and entry.reserved_nodes is not choice.own:
            self.overtaking.note_reserved(entry, choice.own)
            entry.reserved_nodes, entry.blocked_since = choice.own, _since(entry, now)

    def _is_outdated(self, choice: Choice) -> bool:
        return choice.is_outdated(max(self._counts_changed_at, self._index.improved_at))

    def _choice(self, entry: Entry, line: Line, now: float) -> Choice | None:
        """`None` if the line leaves it no node."""
        ask = entry.ask
        known = self._choices.get(ask)
        if known is not None and (
            known.entry is not entry
            or (known.reservation is not None and known.reservation.lingers_from <= now)
            or self._is_outdated(known)
        ):
            known = None
        if known is not None and known.is_sampled and known.holds_beside(line.by_node, self._placer.permitted(ask)):
            return None if line.is_over_maximum(ask) else known
        if not (available := self._available(entry, line)):
            return None
        if known is not None and not known.is_sampled and known.holds_among(available):
            return known
        found = choose(ask, available, _since(entry, now), now, entry.reserved_nodes, self._placer, self._forecasts)
        return Choice(entry, found, available, self._index)


def _since(entry: Entry, now: float) -> float:
    return now if entry.blocked_since is None else entry.blocked_since


def _by_node(earlier: Iterable[Reservation], ask: Ask) -> dict[Node, Reservation]:
    """A job that one reservation waits for is free of the later ones too, or two could wait for each other."""
    by_node: dict[Node, Reservation] = {}
    for reservation in earlier:
        if reservation.awaited and ask.job in reservation.awaited:
            break
        for node in reservation.containers_on:
            by_node[node] = reservation
    return by_node


def _has_rivals(node: Schedulable) -> bool:
    """Whether more usage could move blocked asks below it behind those of its siblings."""
    return node.blocked.first is not None and node.parent is not None and len(node.parent.waiting.items) > 1


def _first_in_order(entries: list[Entry]) -> Entry | None:
    """The order skips a queue that is full."""
    first: Entry | None = None
    for entry in entries:
        ask = entry.ask
        is_earlier = first is None or ask.precedes(first.ask)
        if is_earlier and not any(
            node.is_full for node in (ask.job.branch[:1] if ask.place_in_front else ask.job.branch)
        ):
            first = entry
    return first
