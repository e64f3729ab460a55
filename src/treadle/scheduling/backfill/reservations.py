"""Room kept for the asks that lack it, so that small jobs cannot starve a large one.

Each such ask, in order, reserves among the nodes that earlier ones leave it. A reservation is never booked in the
ledger. It binds only the asks that come later, and is worked out only when one of those could start.
"""

from collections.abc import Iterable

from treadle.scheduling.backfill.choice import Choice, choose
from treadle.scheduling.backfill.earliest_start import Forecast, reserve_among
from treadle.scheduling.backfill.line import Line
from treadle.scheduling.backfill.overtaking import Overtaking
from treadle.scheduling.backfill.reservation import Reservation, Reserved
from treadle.scheduling.backlog.backlog import Backlog, Event
from treadle.scheduling.backlog.entry import Entry, State
from treadle.scheduling.backlog.limits import Limits
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import likeness, rejection
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.queues.order import Order
from treadle.scheduling.work import Ask, Job


class Reserver:
    def __init__(
        self,
        order: Order,
        backlog: Backlog,
        ledger: Ledger,
        placer: Placer,
        limits: Limits,
        most: int,
        short_task_s: float,
    ) -> None:
        self._order = order
        self._backlog = backlog
        self._ledger = ledger
        self._placer = placer
        self._limits = limits
        self._most = most
        self._short_task_s = short_task_s
        self._choices: dict[Entry, Choice] = {}
        self._line: Line | None = None
        """As far as this pass has come. It holds until a task starts."""
        self._came_to: Ask | None = None
        self._contested: dict[Job, None] = {}
        """The jobs whose reserved nodes a later task has wanted in this pass."""
        self._promoted = 0
        self.overtaking = Overtaking(backlog, ledger)

    # Queries, which change nothing

    def current(self, now: float) -> list[Reservation]:
        """In order, those that a pass would find now."""
        line = Line(self._backlog, self._ledger.index.usable, self._most)
        line.go_on_with(self._order.all_contending())
        fits: dict[object, bool] = {}
        with self._ledger.calendar.at(now):
            while (entry := line.next()) is not None:
                if not (available := self._available(entry, line)) or self._limits.reached(entry.ask):
                    continue
                if entry.state is State.READY:
                    if (kind := likeness(entry.ask, self._ledger)) not in fits:
                        fits[kind] = bool(self._placer.nodes_for(entry.ask))
                    if fits[kind] and not self._is_kept_out(entry.ask, line, now):
                        continue
                if (reservation := self._choice(entry, available, now).reservation) is not None:
                    line.add(entry, reservation)
        return list(line.reserved.values())

    def binding(self, reservations: Iterable[Reservation], ask: Ask, now: float) -> Reserved:
        return self._against(ask, [each for each in reservations if each.ask.precedes(ask)], now)

    def alone(self, ask: Ask, now: float) -> Reservation | None:
        """What the ask would reserve if it came first; `None` if the nodes would never have room for it."""
        entry = self._backlog.entries.get(ask)
        since, previous = (entry.blocked_since, entry.reserved_nodes) if entry else (None, 0)
        return choose(ask, self._placer.allowed(ask), now, since, previous, self._placer, self._ledger).reservation

    # Steps of a pass

    def before(self, ask: Ask, now: float) -> Reserved | None:
        """The reservations that bind the ask. Blocked asks that are found unable to reserve are parked."""
        first = self._order.first_blocked()
        if not (isinstance(first, Entry) and first.ask.precedes(ask)):
            return None
        if self._line is None:
            self._line, self._came_to = Line(self._backlog, self._ledger.index.usable, self._most), None
        line, came_to, self._came_to = self._line, self._came_to, ask
        unable: list[Entry] = []
        line.go_on_with(
            self._order.all_blocked(from_job=None if came_to is None or came_to.place_in_front else came_to.job)
        )
        while (entry := line.next(ask)) is not None:
            if entry in line.reserved or not (available := self._available(entry, line)):
                continue
            if self._limits.reached(entry.ask):
                unable.append(entry)
            elif (reservation := self._keep(entry, self._choice(entry, available, now), available, now)) is not None:
                line.add(entry, reservation)
            elif available == self._allowed(entry):
                unable.append(entry)
        for entry in unable:
            self._park(entry)
        return self._against(ask, line.reserved.values(), now) if line.reserved else None

    def moves_to(self, nodes: list[Node], now: float) -> bool:
        """After `before`: move a reservation to a node that a later ask would take, if that is better."""
        for entry in () if self._line is None else self._line.reserved:
            choice, ask, rivals = self._choices[entry], entry.ask, 0
            uncompared = 0 if ask.gang else choice.available & ~choice.compared
            if not uncompared or choice.reservation is None:
                continue
            since = now if entry.blocked_since is None else entry.blocked_since
            for node in nodes:
                if node.bit & uncompared:
                    choice.compared |= node.bit
                    if Forecast(node, ask, (since + now) / 2, self._ledger).best_case() < choice.reservation.rank:
                        rivals |= node.bit
            better = reserve_among(choice.own | rivals, ask, since, now, self._ledger) if rivals else None
            if better is not None and better.nodes != choice.own:
                self._keep(entry, Choice(ask, better, choice.available, choice.compared), choice.available, now)
                self._start_over()
                return True
        return False

    def block(self, entry: Entry, now: float) -> None:
        """For an ask that no node takes now. It may reserve if some node would, with room freed."""
        if entry.blocked_since is None:
            entry.blocked_since = now
        allowed = self._allowed(entry)
        self._backlog.park_for_room(entry, allowed, may_reserve=bool(allowed))

    def defer(self, entry: Entry, reserved: Reserved) -> bool:
        """For an ask that would start, but for reservations. Returns whether it is worth going on with the pass.

        It reserves in its turn. Else idle room that it may not have would keep it from ever getting other room.
        """
        self._backlog.defer(entry)
        ask, undecided = entry.ask, []
        for node, reservation in reserved.by_node.items():
            if not ((job := reservation.ask.job).wins_ties or job in self._contested):
                if node.bit & entry.group.vacancies.candidates and rejection(node, ask, self._ledger) is None:
                    self._contested[job] = None
                else:
                    undecided.append(node)
        # These bind every ask that is still to come, but for the jobs that they wait for.
        if any(each.awaited for each in reserved.by_node.values()):
            return True
        for node in undecided:
            del reserved.by_node[node]
        return self._backlog.anything_fits(reserved)

    def note_let_in(self, nodes: list[Node], reserved: Reserved) -> None:
        """Tasks that are let in can all end at once, and then only a tie decides who gets the node."""
        for node in nodes:
            if (reservation := reserved.by_node.get(node)) is not None and not reservation.ask.job.wins_ties:
                self._contested[reservation.ask.job] = None

    def end_pass(self) -> None:
        """Without this, an older job of small tasks would win each tie at zero usage, and take some room for ever."""
        self._line = None
        for job in self._contested:
            if self._backlog.has_waiting(job):
                self._backlog.set_apart(job)
                job.wins_ties = self._promoted = self._promoted + 1
                self._order.set_waiting(job, True)
                self._order.rekey(job)
        self._contested.clear()

    def catch_up(self) -> None:
        """With the room that was freed."""
        self._note_improved()
        self._start_over()

    def note_started(self, ask: Ask, nodes: list[Node]) -> None:
        """A start makes its nodes no better, so it outdates only the reservations on them."""
        self._line = None
        if self._contested:
            self._contested.pop(ask.job, None)
        if not self._choices:
            return
        job, taken = ask.job, sum({node.bit for node in nodes})
        limits = job.leaf.has_limits or job.user.maximum or ask.is_master
        moves_counts = bool(ask.tags or ask.shape.needs_gpus or ask.shape.exclusive)
        outdated = [
            entry
            for entry, choice in self._choices.items()
            if entry.ask is ask
            or choice.own & taken
            or (choice.is_volatile and (moves_counts or (limits and entry.ask.shape.exclusive)))
        ]
        for entry in outdated:
            del self._choices[entry]
        reorders = any(
            node.blocked.first is not None and node.parent is not None and len(node.parent.waiting.items) > 1
            for node in job.branch
        )
        if outdated or reorders or limits or ask.size.named or ask.shape.exclusive:
            self._backlog.wake_on(Event.RESERVATION_CHANGED)

    def forget(self) -> None:
        """After a change that is neither a start nor freed room."""
        self._choices.clear()

    def _is_kept_out(self, ask: Ask, line: Line, now: float) -> bool:
        reserved = self.binding(line.reserved.values(), ask, now)
        return bool(reserved.by_node) and not self._placer.nodes_for(ask, only=reserved)

    def _start_over(self) -> None:
        self._line = None
        self._backlog.wake_on(Event.RESERVATION_CHANGED)

    def _against(self, ask: Ask, earlier: Iterable[Reservation], now: float) -> Reserved:
        """A job that one reservation waits for is free of the later ones too, or two could wait for each other."""
        reserved = Reserved(now, self._short_task_s)
        for reservation in earlier:
            if reservation.awaited and ask.job in reservation.awaited:
                break
            for node in reservation.containers_on:
                reserved.by_node[node] = reservation
        if self._ledger.gives_way(ask.job):
            reserved.gives_way_after_s = ask.job.leaf.settings.protected_for_s or 0.0
        return reserved

    def _note_improved(self) -> None:
        index, entries = self._ledger.index, self._backlog.entries
        improved, index.improved = index.improved, 0
        for entry, choice in list(self._choices.items()):
            if choice.watched & improved or entries.get(entry.ask) is not entry:
                del self._choices[entry]
            elif improved:
                choice.compared &= ~improved

    def _allowed(self, entry: Entry) -> int:
        return entry.group.vacancies.capable & self._placer.permitted(entry.ask)

    def _available(self, entry: Entry, line: Line) -> int:
        nodes = entry.group.vacancies.capable & line.left
        return nodes & self._placer.permitted(entry.ask) if nodes and not line.is_over_maximum(entry.ask) else 0

    def _park(self, entry: Entry) -> None:
        if entry.state is State.BLOCKED:
            if limit := self._limits.reached(entry.ask):
                self._backlog.park_at(entry, limit)
            else:
                self._backlog.park_for_room(entry, entry.allowed, may_reserve=False)

    def _keep(self, entry: Entry, choice: Choice, available: int, now: float) -> Reservation | None:
        self._choices[entry] = choice
        if choice.reservation is not None:
            if choice.own != entry.reserved_nodes:
                self.overtaking.note_reserved(entry, choice.own & ~entry.reserved_nodes)
            choice.available, entry.reserved_nodes = available, choice.own
            entry.blocked_since = now if entry.blocked_since is None else entry.blocked_since
        return choice.reservation

    def _choice(self, entry: Entry, available: int, now: float) -> Choice:
        known = self._choices.get(entry)
        if known is not None and known.holds(available, self._ledger.index.improved, now):
            return known
        return choose(entry.ask, available, now, entry.blocked_since, entry.reserved_nodes, self._placer, self._ledger)
