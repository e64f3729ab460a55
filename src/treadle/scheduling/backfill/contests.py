"""Which jobs come to win ties: those whose reserved node a later task has wanted.

Without that, an older job of small tasks would win each tie at zero usage, and take some room for ever.
"""

from treadle.scheduling.backfill.reservation import Reservation, Reserved
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import rejection
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.queues.order import Order
from treadle.scheduling.work import Ask, Job


class Contests:
    def __init__(self, order: Order, backlog: Backlog, ledger: Ledger) -> None:
        self._order = order
        self._backlog = backlog
        self._ledger = ledger
        self._contested: dict[Job, None] = {}
        """In this pass."""
        self._promoted = 0
        self._undecided: list[tuple[Node, Reservation]] = []
        self.decided: dict[Node, Reservation] = {}
        """The reserved nodes for which it no longer matters whether a later task wants them."""

    def begin_line(self) -> None:
        self._undecided, self.decided = [], {}

    def note_reserved(self, reservation: Reservation) -> None:
        for node in reservation.containers_on:
            if self._is_decided(reservation.ask.job):
                self.decided[node] = reservation
            else:
                self._undecided.append((node, reservation))

    def note_kept_out(self, ask: Ask, reserved: Reserved) -> None:
        undecided = []
        for each in self._undecided:
            node, reservation = each
            job = reservation.ask.job
            if not job.wins_ties and rejection(node, ask, self._ledger) is None and node in reserved.by_node:
                self._contested[job] = None
            if self._is_decided(job):
                self.decided[node] = reservation
            else:
                undecided.append(each)
        self._undecided = undecided

    def note_let_in(self, nodes: list[Node], reserved: Reserved) -> None:
        """Tasks that are let in can all end at once, and then only a tie decides who gets the node."""
        for node in nodes:
            if (reservation := reserved.by_node.get(node)) is not None and not reservation.ask.job.wins_ties:
                self._contested[reservation.ask.job] = None

    def note_started(self, job: Job) -> None:
        if self._contested:
            self._contested.pop(job, None)

    def end_pass(self) -> None:
        for job in self._contested:
            if self._backlog.has_waiting(job):
                self._backlog.set_apart(job)
                job.wins_ties = self._promoted = self._promoted + 1
                self._order.set_waiting(job, True)
                self._order.rekey(job)
        self._contested.clear()

    def _is_decided(self, job: Job) -> bool:
        return bool(job.wins_ties) or job in self._contested
