"""A pass: take the asks in their order, and start all that can start."""

from functools import partial

from treadle.scheduling.backfill.reservations import Reserver
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry, State
from treadle.scheduling.backlog.limits import Limits
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.placement.plan import assignment_on
from treadle.scheduling.preemption.preemptor import Preemptor
from treadle.scheduling.queues.order import Order
from treadle.scheduling.shares.scales import Scales
from treadle.scheduling.work import Ask, Container


class Passes:
    def __init__(
        self,
        order: Order,
        backlog: Backlog,
        ledger: Ledger,
        placer: Placer,
        limits: Limits,
        reserver: Reserver,
        preemptor: Preemptor,
        scales: Scales,
        epoch: int,
    ) -> None:
        self._order = order
        self._backlog = backlog
        self._ledger = ledger
        self._placer = placer
        self._limits = limits
        self._reserver = reserver
        self._preemptor = preemptor
        self._scales = scales
        self._id_prefix = f"{epoch}-"
        self._serial = 0
        self.reprogrammed = 0
        self.unfinished = False
        """The last one ran out of budget."""

    def run(self, now: float, budget: float) -> list[Container]:
        started: list[Container] = []
        self._begin(now, started)
        order, backlog, limits, placer, reserver = (
            self._order,
            self._backlog,
            self._limits,
            self._placer,
            self._reserver,
        )
        entry = order.first_ready()
        while isinstance(entry, Entry):
            if budget <= 0:
                self.unfinished = True
                return started  # The pass does not end here, or the budget would have a bearing on the order.
            budget -= 1
            ask, vacancies, lacks_room = entry.ask, entry.group.vacancies, False
            if limit := limits.reached(ask):
                backlog.park_at(entry, limit)
            elif not (nodes := placer.nodes_for(ask, vacancies)):
                reserver.block(entry, now)
                lacks_room = entry.state is State.BLOCKED
            elif order.root.blocked.first is None or (reserved := reserver.before(entry, nodes, now)) is None:
                self._start(ask, nodes, now, started)
            elif not (admitted := placer.nodes_for(ask, vacancies, reserved)):
                reserver.defer(entry, reserved)
                # Each pass meets the deferred anew, so one that spent its budget on them would never get further.
                budget, lacks_room = budget + 1, True
            elif not reserver.moves_to(admitted, now):
                reserver.contests.note_let_in(admitted, reserved)
                self._start(ask, admitted, now, started)
            entry = reserver.next_to_try(now) if lacks_room else order.first_ready()
        reserver.end_pass()
        return started

    def _begin(self, now: float, started: list[Container]) -> None:
        """Start the preemptors that can, and wake the asks that freed room may help."""
        if not self.unfinished:
            self._reserver.overtaking.update(now)
        self.unfinished = False
        if (nominations := self._preemptor.nominations).all:
            start = partial(self._start, now=now, started=started)
            nominations.start_ready(start)
            self._backlog.wake_for_releases()
            nominations.start_elsewhere(start)
        self._scales.note_exhausted()
        if self._ledger.reclaims and self._ledger.index.by_card:
            self._preemptor.arrears.update()
        self._backlog.wake_for_releases()
        self._reserver.catch_up()

    def _start(self, ask: Ask, nodes: list[Node], now: float, started: list[Container]) -> None:
        self._reserver.overtaking.note_starting(ask, nodes)
        if ask.gang:
            with ask.taking(self._placer.model_on(nodes, ask)):
                started += [self._launch(ask, node, now) for node in nodes]
        else:
            started.append(self._launch(ask, nodes[0], now))
        if ask.tags:
            self._backlog.wake_for_tags(ask, 1)
        ask.count -= len(nodes)
        if ask.job.wins_ties:
            ask.job.wins_ties = 0
            self._order.set_waiting(ask.job, True)
        self._backlog.update(ask, has_started=True)
        if not ask.count:
            self._preemptor.note_met(ask)
        if ask.size.named or ask.shape.exclusive:
            self._scales.note_exhausted()
        if ask.shape.may_take_devices and self._ledger.reclaims:
            self._preemptor.arrears.update(ask.job.leaf)
        self._reserver.note_started(ask)
        if ask.shape.needs_gpus and self._ledger.index.keep_per_gpu is not None:
            # What was kept for those GPUs may be more than the task took.
            for node in nodes:
                self._ledger.index.note_freed(node)
            self._backlog.wake_for_releases()
            self._reserver.catch_up()

    def _launch(self, ask: Ask, node: Node, now: float) -> Container:
        self._serial += 1
        container = Container(self._id_prefix + str(self._serial), ask, node, now, assignment_on(node, ask))
        self._ledger.book(container, 1, now)
        if container.cards:
            self._placer.gpu_demand.note(container.size)
            self.reprogrammed += node.machine.load(container.assignment, ask.shape.wants)
        return container
