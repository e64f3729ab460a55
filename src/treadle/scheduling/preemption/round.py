"""Taking room back for the starved. docs/scheduling.md has the argument that no two jobs evict each other for ever.

Unlike YARN, nothing is evicted unless that lets a whole task or gang start, on nodes that it can use.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from treadle.model.resources import Resources
from treadle.scheduling.backfill.reservation import Reservation
from treadle.scheduling.backfill.reservations import Reserver
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry
from treadle.scheduling.backlog.limits import Limit, Limits, has_limits
from treadle.scheduling.nodes.index import has
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.domains import Domain
from treadle.scheduling.placement.feasibility import likeness, names_allow, rejection, shunned
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.preemption.nominations import Nomination, Nominations
from treadle.scheduling.preemption.policies import Reclaim
from treadle.scheduling.preemption.policy import PreemptionPolicy
from treadle.scheduling.preemption.ranking import Ranking
from treadle.scheduling.preemption.starvation import Clock
from treadle.scheduling.preemption.victims import Found, VictimSearch
from treadle.scheduling.queues.order import place_in_order
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job, Reach


@dataclass
class Round:
    """One look at who is owed room. It costs O(leaves), and more only for those whose timeout has run out."""

    _backlog: Backlog
    _ledger: Ledger
    _placer: Placer
    _limits: Limits
    _reserver: Reserver
    _nominations: Nominations
    _displaced: dict[Schedulable, int]
    """The jobs and users that were evicted since anything else last changed, and by which policy, the widest."""
    _now: float
    _most: float
    """It ends after so many nominations."""

    def __post_init__(self) -> None:
        self.clock = Clock(self._now)
        self.evicted_for: dict[Container, Job] = {}
        self.reasons: dict[Container, str] = {}
        self.nominated: list[Nomination] = []
        self._hopeless: set[object] = set()
        self._afterwards = ExitStack()
        self._future: Plan | None = None
        """Opened by the first search, and kept up to date until the round ends."""
        self._evicted_on = 0
        self._reservations: list[Reservation] = []
        self._level = 0
        self._donors_in: dict[Reach, list[Queue]] = {}
        self._rankings: dict[PreemptionPolicy, Ranking] = {}

    def run(self, policies: Iterable[PreemptionPolicy], leaves: list[Queue]) -> None:
        with self._afterwards:
            reclaimable = [leaf for leaf in self._ledger.running if leaf.is_reclaimable]
            for self._level, policy in enumerate(policies):
                for claimants, donors in policy.claims(leaves, self.clock):
                    self._serve(policy, claimants, [*reclaimable, *donors])

    def _serve(self, policy: PreemptionPolicy, claimants: list[Queue], donors: list[Queue]) -> None:
        left, self._donors_in = dict.fromkeys(claimants), {}
        while left and len(self.nominated) < self._most:
            # The order is taken afresh for every task, so that starved leaves share what there is to take.
            for leaf in sorted(left, key=place_in_order) if len(left) > 1 else list(left):
                if any(self._make_room(entry, policy, donors) for entry in policy.owed(leaf, self.clock)):
                    break
                del left[leaf]

    def _make_room(self, entry: Entry, policy: PreemptionPolicy, donors: list[Queue]) -> bool:
        ask = entry.ask
        # To make up for such an eviction at its siblings' cost could leave its leaf starved, and so on in a circle.
        if self._displaced.get(policy.beneficiary(ask.job), self._level) < self._level:
            return False
        # Of many like asks, one failed search answers for all.
        job = ask.job
        limited = job.user if job.user.maximum or ask.caps else None
        kind = policy, job.parent, job.priority, limited, ask.time_limit_s, likeness(ask, self._ledger)
        limit = self._limits.own(ask)
        is_lifted = limit in (Limit.USER_MAX, Limit.USER_MAX_IN_LEAF) and policy.lifts_user_max
        if kind in self._hopeless or (limit and not is_lifted):
            return False
        donors = self._in_the_way_of(ask, donors)
        found = {domain: self._search(entry, domain, policy, donors) for domain in self._placer.domains.of(ask)}
        domain = min((each for each in found if found[each][0]), key=lambda each: len(found[each][1]), default=None)
        if domain is None:
            self._hopeless.add(kind)
            return False
        nodes, victims = found[domain]
        assert self._future is not None
        self.nominated.append(self._nominations.add(ask, nodes, domain.model, victims))
        self._enter(self._future, victims, self.nominated[-1:])
        self._backlog.update(ask)  # Its job's key now counts the nomination.
        for victim in victims:
            self.evicted_for[victim] = ask.job
            self.reasons[victim] = Reclaim.reason if policy.reclaims(victim.ask.job, ask) else policy.reason
            for who in victim.ask.job.branch[-2:]:
                self._displaced[who] = min(self._level, self._displaced.get(who, self._level))
        return True

    def _in_the_way_of(self, ask: Ask, donors: list[Queue]) -> list[Queue]:
        """What runs on nodes that it cannot use matters only to a limit, or to a rack's tags."""
        reach = ask.reach
        if reach is None or has_limits(ask) or any(test.scope == "rack" for test in shunned(ask)):
            return donors
        if reach not in self._donors_in:
            self._donors_in[reach] = [leaf for leaf in donors if self._ledger.footprints.runs_in(reach, leaf)]
        return self._donors_in[reach]

    def _search(self, entry: Entry, domain: Domain, policy: PreemptionPolicy, donors: list[Queue]) -> Found:
        ask, vacancies, ledger = entry.ask, entry.group.vacancies, self._ledger
        allowed = vacancies.capable & domain.nodes & ledger.index.open_to(ask.job.user.name)
        allowed &= names_allow(ask, ledger.index)
        allowed &= self._placer.permitted(ask) if ask.confined else ~ledger.calendar.closed_to(ask)
        if not allowed or not (
            ledger.evicting or self._may_have_victims(ask, allowed, vacancies.candidates, policy, donors)
        ):
            return [], []
        if self._future is None:
            self._future = self._afterwards.enter_context(self._foresee())
        waiting = (reservation for reservation in self._reservations if reservation.ask in self._backlog.entries)
        reserved = self._reserver.binding(waiting, ask, self._now)
        with Plan(ledger) as plan, ask.taking(domain.model):
            # Being owed room gives no right to the idle room that it was refused: it must make room of its own.
            for node, reservation in () if policy.waits_its_turn else reserved.by_node.items():
                idle = node.free.plus(node.lent)
                if rejection(node, ask, ledger) is None or (node.lent and ask.shape.size_on(node).fits_in(idle)):
                    room = reservation.kept_from(node, ask.shape).amounts()
                    plan.withhold(
                        node, Resources.of({name: max(0, min(n, idle.get(name))) for name, n in room.items()})
                    )
            ranking = self._rankings.setdefault(policy, Ranking(policy, ledger))
            search = VictimSearch(ask, ranking, donors, plan, self.clock, reserved if policy.waits_its_turn else None)
            return search.find(allowed, vacancies.candidates | self._evicted_on)

    def _may_have_victims(
        self, ask: Ask, allowed: int, roomy: int, policy: PreemptionPolicy, donors: list[Queue]
    ) -> bool:
        """By amounts alone. In a settled cluster no node could be cleared, and a round should then cost little."""
        shape, rooms = ask.shape, dict[Node, Resources]()
        fits_already = any(shape.size_on(node).fits_in(node.free) for node in self._ledger.index.nodes(allowed & roomy))
        for job in (job for leaf in donors for job in self._ledger.running.get(leaf, ())):
            takeable = {victim for victim in job.asks if victim.running and policy.may_evict(victim, ask)}
            for container in job.containers.values() if takeable else ():
                if container.ask in takeable and (fits_already or has(allowed, container.node)):
                    room = rooms.setdefault(container.node, container.node.free.copy())
                    room.add(container.room)
                    if fits_already or shape.size_on(container.node).fits_in(room):
                        return True
        return False

    @contextmanager
    def _foresee(self) -> Iterator[Plan]:
        """The accounts as they will be once every victim has ended and every preemptor has started."""
        self._reservations = self._reserver.current(self._now)
        with self._nominations.unbooked(), Plan(self._ledger) as plan:
            self._enter(plan, self._ledger.evicting, self._nominations.all)
            yield plan

    def _enter(self, plan: Plan, victims: Iterable[Container], nominations: Iterable[Nomination]) -> None:
        plan.evict(victims)
        for victim in victims:
            self._evicted_on |= victim.node.bit
        for nomination in nominations:
            with nomination.ask.taking(nomination.model):
                for node in nomination.nodes:
                    plan.place_anyway(nomination.ask, node)
