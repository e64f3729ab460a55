"""What preemption keeps from one round to the next."""

from collections.abc import Callable

from treadle.scheduling.backfill.reservations import Reserver
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.limits import Limits
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.preemption.arrears import Arrears
from treadle.scheduling.preemption.nominations import Nominations
from treadle.scheduling.preemption.policies import AmongJobs, AmongUsers, BetweenLeaves, ByPriority, Reclaim
from treadle.scheduling.preemption.policy import PreemptionPolicy
from treadle.scheduling.preemption.round import Round
from treadle.scheduling.preemption.standing import Standing
from treadle.scheduling.queues.order import Order
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job


class Preemptor:
    def __init__(
        self,
        order: Order,
        backlog: Backlog,
        ledger: Ledger,
        placer: Placer,
        limits: Limits,
        reserver: Reserver,
        standing: Standing,
    ) -> None:
        self._backlog = backlog
        self._ledger = ledger
        self._placer = placer
        self._limits = limits
        self._reserver = reserver
        self._standing = standing
        self.nominations = Nominations(order, backlog, ledger, placer, limits)
        self.arrears = Arrears(standing, backlog, ledger.index, order)
        among_jobs = AmongJobs(standing, backlog, ledger)
        self.policies: list[PreemptionPolicy] = [
            Reclaim(standing, backlog, ledger),
            BetweenLeaves(standing, backlog, ledger),
            AmongUsers(standing, backlog, ledger),
            ByPriority(standing, backlog, ledger),
            among_jobs,
        ]
        self._starved_since = among_jobs.starvation
        self._displaced: dict[Schedulable, int] = {}

    def run(self, leaves: list[Queue], now: float, grace_s: Callable[[Job], float], most: float) -> Round:
        self._standing.forget()
        preemption = Round(
            self._backlog,
            self._ledger,
            self._placer,
            self._limits,
            self._reserver,
            self.nominations,
            self._displaced,
            now,
            most,
        )
        preemption.run(self.policies, leaves)
        for victim in preemption.evicted_for:
            victim.ends_by = min(victim.ends_by, now + grace_s(victim.ask.job))
            self._ledger.index.note_improved(victim.node)
        for nomination in preemption.nominated:
            for node in nomination.fenced:
                self._ledger.index.note_improved(node)
        return preemption

    def note_waiting(self, job: Job, now: float) -> None:
        """An ask of it has begun to wait."""
        if self._ledger.reclaims and not job.used:
            self._starved_since.setdefault(job, now)

    def note_met(self, ask: Ask) -> None:
        """A job that waits for nothing is starved no more, unless only its master has started."""
        if not (ask.is_master or self._backlog.has_waiting(ask.job)):
            self._starved_since.pop(ask.job, None)

    def note_ended(self, container: Container) -> None:
        if self._ledger.evicting.pop(container, None) is None:
            self.note_change()

    def note_removed(self, job: Job) -> None:
        self._starved_since.pop(job, None)
        self.note_change()

    def note_change(self) -> None:
        """After anything but an eviction. Those that were evicted may then preempt again."""
        if self._displaced:
            self._displaced.clear()
