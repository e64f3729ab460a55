"""A job that keeps being overtaken goes first.

A reservation binds only later jobs, and the order changes with every task. So two equal queues take turns at being
first, and each of the rival's turns refills the node that a large job has reserved.
"""

from treadle.model.resources import Resources
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.gangs import has_places
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.work import Ask


class Overtaking:
    def __init__(self, backlog: Backlog, ledger: Ledger) -> None:
        self._backlog = backlog
        self._ledger = ledger
        self._reserved_by: dict[Node, dict[Entry, None]] = {}
        """Those that have since started or left are dropped when they are next met."""
        self._overtaken: dict[Entry, None] = {}
        self._places = 0
        self.in_front: dict[Schedulable | None, Entry] = {}
        """One for each leaf, or user of a leaf, so that no queue keeps more than one job's room out of turn."""

    def note_reserved(self, entry: Entry, nodes: list[Node]) -> None:
        """In place of its `reserved_nodes`."""
        before, after = set(entry.reserved_nodes), set(nodes)
        for node in before - after:
            self._reserved_by.get(node, {}).pop(entry, None)
        for node in nodes:
            if node not in before:
                holders = self._reserved_by.setdefault(node, {})
                holders.pop(entry, None)
                holders[entry] = None

    def note_starting(self, ask: Ask, nodes: list[Node]) -> None:
        for node in nodes if self._reserved_by else []:
            if node in self._reserved_by:
                for entry in self._holders(node):
                    job = entry.ask.job
                    if job.wins_ties and job.parent is not ask.job.parent and ask.precedes(entry.ask):
                        self._overtaken[entry] = None

    def drop_outdated(self) -> None:
        for node in list(self._reserved_by):
            self._holders(node)

    def update(self, now: float) -> None:
        """Between passes, so that the order is steady within one."""
        if not (self.in_front or self._overtaken):
            return
        for parent, entry in list(self.in_front.items()):
            if not (entry.ask.place_in_front and self._waits(entry) and self._deserves(entry, now)):
                del self.in_front[parent]
                if self._waits(entry):
                    self._backlog.put_in_front(entry, 0)
        for entry in self._overtaken:
            job = entry.ask.job
            if job.parent not in self.in_front and self._waits(entry) and self._deserves(entry, now):
                self.in_front[job.parent] = entry
                self._places += 1
                self._backlog.put_in_front(entry, self._places)
        self._overtaken.clear()

    def _deserves(self, entry: Entry, now: float) -> bool:
        """If only tasks from the later half of its wait are in its way. So an endless task never holds everyone up."""
        job, since, parent = entry.ask.job, entry.blocked_since, entry.ask.job.parent
        if since is None or parent is None or not job.wins_ties or job.leaf.is_reclaimable:
            return False
        for sibling in (parent.ready.first, parent.blocked.first):
            if isinstance(sibling, Schedulable) and sibling.key < job.key:
                return False
        nodes = [node for node in entry.reserved_nodes if node.usable]
        return has_places(entry.ask, [(node, self._room_beside_older(node, (since + now) / 2)) for node in nodes])

    def _room_beside_older(self, node: Node, than: float) -> Resources:
        room = node.free.copy()
        for container in self._ledger.containers_on[node].values():
            if container.started_at > than or self._ledger.gives_way(container.ask.job):
                room.add(container.room)
        return room

    def _waits(self, entry: Entry) -> bool:
        return self._backlog.entries.get(entry.ask) is entry

    def _holders(self, node: Node) -> list[Entry]:
        holders = [each for each in self._reserved_by.pop(node) if node in each.reserved_nodes and self._waits(each)]
        if holders:
            self._reserved_by[node] = dict.fromkeys(holders)
        return holders
