"""The asks that wait. One that cannot start goes on wait lists, and costs nothing until a change that could help it.

A wait list is keyed by what it waits for:
    a `ShapeGroup`             freed room that is enough for the shape
    a `Queue`, `User` or `Job` less usage under its maximum
    a `Cap`                    the same
    a `TagChange`              a count that a constraint tests
    an `Event`                 anything else
A change to the nodes or the queues wakes every ask. Waking too early costs a test; waking too late is a bug.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from enum import StrEnum, auto

from treadle.model.constraints import cardinalities
from treadle.scheduling.backlog.entry import Entry, State
from treadle.scheduling.backlog.limits import Limit, cap_reached, exceeds, has_limits, queue_at_maximum
from treadle.scheduling.backlog.shape_groups import ShapeGroups
from treadle.scheduling.nodes.index import ALL_NODES
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import likeness
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.maximums import owners_of_maximums
from treadle.scheduling.placement.quotas import quota_owners
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.order import Order
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.sparse import enter_member
from treadle.scheduling.tags import Owner, owner_of, owners_of
from treadle.scheduling.work import Ask, Job, User

TagChange = tuple[Owner, str, int]
"""Whose containers, which tag, and whether the count rises (+1) or falls (-1)."""


class Event(StrEnum):
    MASTER_BUDGET_CHANGED = auto()
    NOMINATION_CLOSED = auto()
    RESERVATION_CHANGED = auto()


class Backlog:
    def __init__(self, order: Order, ledger: Ledger) -> None:
        self._order = order
        self._ledger = ledger
        self._index = ledger.index
        self.entries: dict[Ask, Entry] = {}
        self.contenders: dict[Queue, dict[Entry, None]] = {}
        """By leaf, its entries but for those that follow another."""
        self._turn = 0
        self._wait_lists: dict[object, dict[Entry, None]] = {}
        self.groups = ShapeGroups(ledger.index)
        self._full: set[Queue] = set()
        self._relieved: dict[Job, None] = {}
        self._relieved_caps: dict[Cap, None] = {}
        self._classes: dict[object, OrderedDict[Entry, None]] = {}
        """Equivalent asks, oldest job first. Whatever stops the first stops all, so 10,000 cost what one does."""
        self._class_of: dict[Job, tuple[Entry, object]] = {}

    # Entering and leaving

    def update(self, ask: Ask, has_started: bool = False) -> None:
        """After a change to the ask's count or nominations, or to its job's usage or admission."""
        job, entry = ask.job, self.entries.get(ask)
        nominated = self._ledger.nominated.get(ask, 0) if self._ledger.nominated else 0
        waits = ask.count > nominated and job.admitted
        if entry is None and not job.admitted:
            return
        if self._class_of and job in self._class_of:
            is_member = self._class_of[job][0] is entry
            if job.containers or nominated or (is_member and (ask.gang or not waits)):
                self._leave_class(job, still_waits=waits or not is_member)
        if entry is None:
            if waits:
                self._enter(ask)
        elif not waits:
            self._leave(entry)
        elif has_started:
            entry.blocked_since = None
            if entry.reserved_nodes:
                entry.reserved_nodes = []
            if ask.place_in_front:
                self.put_in_front(entry, 0)
        self._order.rekey(job)

    def _enter(self, ask: Ask) -> None:
        entry = self.entries[ask] = Entry(ask, self.groups.join(ask))
        for queue in ask.job.branch if self._full else ():
            queue.is_full = False
        self._order.set_waiting(ask.job, True)
        if not self._join_class(entry):
            self._set_state(entry, State.READY)

    def _leave(self, entry: Entry) -> None:
        ask, job, group = entry.ask, entry.ask.job, entry.group
        self._leave_state(entry)
        ask.place_in_front = 0
        del self.entries[ask]
        if entry.state is not State.FOLLOWING:
            enter_member(self.contenders, job.leaf, entry, -1)
            group.enter_contender(entry, -1)
        self.groups.leave(ask, group)
        if not self.has_waiting(job):
            self._order.set_waiting(job, False)

    def has_waiting(self, job: Job) -> bool:
        return not self.entries.keys().isdisjoint(job.asks)

    def followers_of(self, entry: Entry) -> Iterator[Entry] | None:
        """In their order. `None` if it is in no class."""
        member = self._class_of.get(entry.ask.job)
        if member is None or member[0] is not entry:
            return None
        members = iter(self._classes[member[1]])
        next(members)
        return members

    def put_in_front(self, entry: Entry, place: int) -> None:
        """Or, with 0, back under its job."""
        if entry.ask.job in self._class_of:
            self._leave_class(entry.ask.job)
        self._leave_state(entry)
        entry.ask.place_in_front, entry.awaits = place, ()
        self._set_state(entry, State.READY)
        self._order.rekey(entry.ask.job)

    def set_apart(self, job: Job) -> None:
        """For a job that no longer has the place in the order that its age gives it."""
        if job in self._class_of and self._class_of[job][0].state is State.FOLLOWING:
            self._leave_class(job)

    def _join_class(self, entry: Entry) -> bool:
        """Returns whether it follows another. Jobs of one user and priority that use nothing are ordered by age."""
        ask, job = entry.ask, entry.ask.job
        if job in self._class_of or job.containers or job.used or job.wins_ties or ask.prefer_nodes or ask.prefer_racks:
            return False
        key = (job.parent, job.user, job.priority, ask.is_master, ask.time_limit_s, likeness(ask, self._ledger))
        members = self._classes.setdefault(key, OrderedDict())
        if members and next(reversed(members)).ask.job.sequence > job.sequence:
            return False
        members[entry] = None
        # The first member's key is equal, and one copy serves all.
        self._class_of[job] = entry, self._class_of[next(iter(members)).ask.job][1] if len(members) > 1 else key
        return len(members) > 1

    def _leave_class(self, job: Job, still_waits: bool = True) -> None:
        entry, key = self._class_of.pop(job)
        members = self._classes[key]
        del members[entry]
        if not members:
            del self._classes[key]
        for one in (entry, next(iter(members), entry)):
            if one.state is State.FOLLOWING and (still_waits or one is not entry):
                self._move(one, State.READY, ())

    # Parking

    def park_for_room(self, entry: Entry, allowed: int, may_reserve: bool) -> None:
        """Until room is freed on an allowed node, or a tag or a maximum changes in its favour."""
        # A gang's own tags may open more nodes to its later tasks.
        entry.allowed = (
            ALL_NODES if allowed and (entry.ask.gang or allowed == entry.group.vacancies.capable) else allowed
        )
        ask = entry.ask
        awaits: list[object] = []
        if ask.constraint is not None:
            awaits += _helpful_tag_changes(ask)
        if ask.shape.may_take_devices:
            awaits += owners_of_maximums(ask) if ask.shape.exclusive else quota_owners(ask)
        if allowed:
            awaits += [entry.group] if may_reserve else [entry.group, Event.NOMINATION_CLOSED]
        self._move(entry, State.BLOCKED if may_reserve else State.PARKED, tuple(awaits))

    def defer(self, entry: Entry) -> None:
        """For an ask whose only room is reserved."""
        self._move(entry, State.BLOCKED, (Event.RESERVATION_CHANGED,))

    def park_at(self, entry: Entry, limit: Limit) -> None:
        job = entry.ask.job
        if limit is Limit.QUEUE_MAX:
            queue = queue_at_maximum(entry.ask, entry.ask.batch)
            assert queue is not None
            groups, used, maximum = self.groups.all(), queue.used, queue.maximum
            shapes = [group.vacancies.shape for group in groups if queue in group.queues]
            hides_it = queue in job.branch and not entry.ask.place_in_front
            if hides_it and all(exceeds(used, shape.size, 1, maximum) for shape in shapes):
                queue.is_full = True
                self._full.add(queue)
                self._order.rekey(queue)
            else:
                self.park(entry, queue)
        elif (cap := cap_reached(entry.ask, entry.ask.batch, limit)) is not None:
            self.park(entry, cap)
        elif limit is Limit.MASTER_SHARE:
            self.park(entry, Event.MASTER_BUDGET_CHANGED)
        elif limit is Limit.CONTAINER_MAX:
            self.park(entry)
        else:
            self.park(entry, job if limit is Limit.JOB_MAX else job.user)

    def park(self, entry: Entry, *until: Event | Queue | User | Job | Cap) -> None:
        self._move(entry, State.PARKED, until)

    # Waking

    def is_awaited(self, key: object) -> bool:
        return key in self._wait_lists

    def waiting_for(self, key: object) -> list[Entry]:
        return list(self._wait_lists.get(key, ()))

    def wake(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.state is not State.READY:
                self._move(entry, State.READY, ())

    def wake_on(self, key: object) -> None:
        if key in self._wait_lists:
            self.wake(self.waiting_for(key))

    def wake_ask(self, ask: Ask) -> None:
        if ask in self.entries:
            self.wake([self.entries[ask]])

    def wake_all(self) -> None:
        """After nodes or queues have changed."""
        self.groups.reset()
        entries = [entry for of_leaf in self.contenders.values() for entry in of_leaf]
        self.wake(sorted(entries, key=lambda entry: entry.turn))
        for queue in list(self._full):
            self._reopen(queue)

    def wake_for_tags(self, ask: Ask, direction: int) -> None:
        """After a container of `ask` came (+1) or went (-1)."""
        if self._wait_lists:
            for owner in owners_of(ask.job.id, ask.job.tags):
                for tag in ask.tags:
                    self.wake_on((owner, tag, direction))

    def note_relieved(self, ask: Ask) -> None:
        """Its job uses less than it did, and so do its user and its queues."""
        if has_limits(ask):
            self._relieved[ask.job] = None
        for cap in ask.caps:
            self._relieved_caps[cap] = None

    def wake_for_releases(self) -> None:
        """Once a pass, for all that was released since the last."""
        if freed := self._index.freed:
            self._wake_for_room([node for node in freed if node.usable])
            freed.clear()
        while self._relieved_caps:
            self.wake_on(self._relieved_caps.popitem()[0])
        if not self._relieved:
            return
        relieved, self._relieved = self._relieved, {}
        for job in relieved:
            self.wake_on(job)
        for user in {job.user: None for job in relieved}:
            self._wake_under_maximum(user)
        for queue in {queue: None for job in relieved for queue in (*job.leaf.capped, *job.leaf.model_capped)}:
            self._reopen(queue)
            self._wake_under_maximum(queue)

    def _wake_for_room(self, freed: list[Node]) -> None:
        for group, nodes in self.groups.note_freed(freed):
            if (waiting := self._wait_lists.get(group)) is not None:
                self.wake([entry for entry in waiting if entry.allowed == ALL_NODES or entry.allowed & nodes])

    def _wake_under_maximum(self, owner: Queue | User) -> None:
        if owner in self._wait_lists:
            used, maximum, entries = owner.used, owner.maximum, self._wait_lists[owner]
            self.wake([e for e in entries if not exceeds(used, e.ask.size, e.ask.batch, maximum)])

    def _reopen(self, queue: Queue) -> None:
        self._full.discard(queue)
        if queue.is_full:
            queue.is_full = False
            self._order.rekey(queue)

    # Changes of state

    def _move(self, entry: Entry, state: State, awaits: tuple[object, ...]) -> None:
        self._leave_state(entry)
        entry.awaits = awaits
        for key in awaits:
            self._wait_lists.setdefault(key, {})[entry] = None
        self._set_state(entry, state)
        self._order.refile(entry.ask.job)

    def _set_state(self, entry: Entry, state: State) -> None:
        ask = entry.ask
        if entry.state is State.FOLLOWING:
            self.contenders.setdefault(ask.job.leaf, {})[entry] = None
            entry.group.enter_contender(entry, 1)
        self._turn += 1
        entry.state, entry.turn = state, self._turn
        holder = self._order.front if ask.place_in_front else ask.job
        if state is State.READY:
            entry.group.ready += 1
            holder.ready.put(entry, ask.place_in_front or ask.priority, 0.0, self._turn)
        elif state is State.BLOCKED:
            self.groups.count_blocked(entry.group, 1)
            holder.blocked.put(entry, ask.place_in_front or ask.priority, 0.0, self._turn)
        if ask.place_in_front:
            self._order.rekey(holder)

    def _leave_state(self, entry: Entry) -> None:
        if entry.ask.place_in_front:
            self._order.front.ready.discard(entry)
            self._order.front.blocked.discard(entry)
            self._order.rekey(self._order.front)
        if entry.state is State.READY:
            entry.group.ready -= 1
            entry.ask.job.ready.discard(entry)
        else:
            if entry.state is State.BLOCKED:
                self.groups.count_blocked(entry.group, -1)
            entry.ask.job.blocked.discard(entry)
            for key in entry.awaits:
                enter_member(self._wait_lists, key, entry, -1)


def _helpful_tag_changes(ask: Ask) -> set[TagChange]:
    changes = set()
    for test in cardinalities(ask.constraint):
        owner = owner_of(test.namespace, ask.job.id)
        # A gang is placed greedily, so a change in either direction may lead it to a placement.
        if test.at_least or ask.gang:
            changes.add((owner, test.tag, 1))
        if test.at_most is not None or ask.gang:
            changes.add((owner, test.tag, -1))
    return changes
