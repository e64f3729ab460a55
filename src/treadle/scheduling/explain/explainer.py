"""Why an ask waits, from the same tests that kept it back. Text is made only here, and only on request."""

import math
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from treadle.model.constraints import Cardinality, cardinalities
from treadle.model.reports import Holder, Why
from treadle.model.resources import FPGAS, GPUS, MEMORY, Resources, describe_amount
from treadle.model.units import format_duration
from treadle.scheduling.explain.circumstances import Circumstances
from treadle.scheduling.explain.deadlock import Blockers, Deadlocks
from treadle.scheduling.explain.demands import (
    cards_wanted,
    no_such_label,
    on_suitable_cards,
    plain_demand,
    shunned_containers,
    withheld_cards,
)
from treadle.scheduling.explain.limits import LimitReasons
from treadle.scheduling.explain.outlook import Outlook, needs_its_own_first
from treadle.scheduling.explain.set_aside import by_dedication, by_keep_per_gpu, by_reservation, by_window, way_onto
from treadle.scheduling.explain.shortfall import gang_shortfall, largest_holders, scarcest, shortfall, shortfalls_on
from treadle.scheduling.explain.wording import first_of, some_of
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import Rejection, capable_of, likeness, rejection, satisfies
from treadle.scheduling.placement.maximums import within_maximums
from treadle.scheduling.placement.quotas import quota_owners
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.work import Ask, Container, Job

TEST_NAMES: Final = {test: test.name.lower() for test in Rejection} | {Rejection.FENCED: "held"}
"""As `nodes_failed` gives them."""
REASONS: Final = TEST_NAMES | {
    Rejection.AVOIDED: "label",
    Rejection.DEDICATED: "label",
    Rejection.KEPT_FOR_GPUS: "no_room",
    Rejection.FENCED: "no_room",
}
SHUT_OUT: Final = (Rejection.AVOIDED, Rejection.DEDICATED, Rejection.WINDOW)
STORE_IS_FULL: Final = "the disk of the manager's store is full, so no task starts until files on it are deleted"
NO_NODES: Final = "no node is registered and in service; it starts when one joins"

Census = dict[Rejection | None, list[Node]]


class Explainer:
    """For one moment. Asks that are alike share one walk over the nodes; `detailed` adds holders and an estimate."""

    def __init__(self, scheduler: Scheduler, circumstances: Circumstances, now: float, detailed: bool = True) -> None:
        self._scheduler = scheduler
        self._ledger = scheduler.ledger
        self._now = now
        self._detailed = detailed
        self._censuses: dict[object, Census] = {}
        self._misfits: dict[object, Why | None] = {}
        self._outlook = Outlook(scheduler, circumstances, now)
        self.limits = LimitReasons(self._outlook, detailed)
        self._deadlocks: dict[float, Deadlocks] = {}

    def why(self, ask: Ask) -> Why:
        with self._ledger.calendar.at(self._now):
            return self._why(ask)

    def _why(self, ask: Ask) -> Why:
        scheduler = self._scheduler
        if self._outlook.circumstances.store_is_full:
            return Why("store_full", STORE_IS_FULL, False)
        limited = self.limits.not_admitted(ask.job)
        if not scheduler.index.usable:
            no_nodes = Why("no_nodes", NO_NODES, False)
            return replace(_besides(limited, no_nodes), waiting_helps=False) if limited else no_nodes
        if not limited and self.has_room_set_aside(ask):
            return Why("no_room", "room is held for it, and the tasks preempted for it are ending", True)
        if not limited and (limit := scheduler.limits.reached(ask)):
            limited = self.limits.reached(ask, limit)
        if limited:
            misfit = None if self._outlook.fits_when_empty(ask) else self._not_fitting(ask)
            why = _besides(limited, misfit) if misfit else limited
        else:
            misfit = self._not_fitting(ask)
            why = misfit or self._fits(ask)
            why.requested = ask.size.times(ask.batch).to_size()
            why.nodes_failed = {TEST_NAMES[test]: len(nodes) for test, nodes in self._census(ask).items() if test}
        return why if why.reason == "starting" else self._judged(ask, why, lacks_nodes=misfit is not None)

    def _judged(self, ask: Ask, why: Why, lacks_nodes: bool) -> Why:
        """Decides whether waiting helps. `why` already says no if it names a limit that can never be met."""
        if not why.waiting_helps or (lacks_nodes and not self._outlook.is_possible(ask)):
            return replace(why, waiting_helps=False)
        if blockers := self._blockers(ask):
            message = f"{why.message}; {_describe_deadlock(ask.job, blockers)}"
            return replace(why, message=message, waiting_helps=False, estimated_start_s=None)
        if lacks_nodes and self._detailed and (protection := self._protection(ask, why)):
            why = replace(why, message=f"{why.message}; {protection}")
        if lacks_nodes and (nodes := self._outlook.awaits_cards_on(ask)):
            cards = some_of(withheld_cards((node.spec for node in nodes), ask.shape, excluded=False))
            return replace(why, message=f"{why.message}; waiting may help, if a withheld card returns: {cards}")
        return why

    def _protection(self, ask: Ask, why: Why) -> str | None:
        """If it could evict a holder's task, but for `protected_for`."""
        scheduler, now = self._scheduler, self._now
        jobs = [job for holder in why.holders if (job := scheduler.jobs[holder.job]).leaf.settings.protected_for_s]
        policies = [policy for policy in scheduler.preemptor.policies if policy.is_owed(ask.job)] if jobs else []
        tasks = (c for job in jobs for c in job.containers.values() if c.protected_until() > now)
        takeable = (c for c in tasks if any(policy.may_evict(c.ask, ask) for policy in policies))
        if (first := min(takeable, key=Container.protected_until, default=None)) is None:
            return None
        wait = format_duration(first.protected_until() - now)
        return f"`protected_for` keeps job {first.ask.job.id} from being preempted for another {wait}"

    def has_room_set_aside(self, ask: Ask) -> bool:
        """Whether it waits only for the tasks that it has preempted to end."""
        return self._ledger.nominated.get(ask, 0) == ask.count

    def has_a_node_for(self, ask: Ask) -> bool:
        """Whether one that is in service would take a task, once it is empty and its withheld cards have returned."""
        return bool(self._outlook.could_use(ask) or self._outlook.mendable(ask))

    def other_way(self, ask: Ask) -> str:
        """To end a message with, if a dedicated node could hold it."""
        dedicated = self._outlook.dedicated(ask)
        return f"; {way_onto(dedicated)}" if dedicated else ""

    def _blockers(self, ask: Ask) -> Blockers | None:
        """A job's deadline frees those that wait for it, but is no help to the job that fails by it."""
        first = self._outlook.first_awaited_deadline
        until = first if self._outlook.start_by(ask.job.id) <= max(first, self._now) else math.inf
        if until not in self._deadlocks:
            self._deadlocks[until] = Deadlocks(self._outlook, until)
        return self._deadlocks[until].blockers(ask)

    def _census(self, ask: Ask) -> Census:
        """The usable nodes, by the test that each fails."""
        if (kind := likeness(ask, self._ledger)) not in self._censuses:
            census = self._censuses[kind] = {}
            for node in self._scheduler.index.by_name.values():
                if node.usable:
                    census.setdefault(rejection(node, ask, self._ledger), []).append(node)
        return self._censuses[kind]

    def _not_fitting(self, ask: Ask) -> Why | None:
        kind, census = likeness(ask, self._ledger), self._census(ask)
        if kind not in self._misfits:
            if None in census and (not ask.gang or self._scheduler.placer.nodes_for(ask)):
                self._misfits[kind] = None
            else:
                barred = self._barred(ask, census)
                self._misfits[kind] = barred or (
                    self._gang_too_large(ask) if None in census else self._fits_nowhere(ask, census)
                )
        return self._misfits[kind]

    def _barred(self, ask: Ask, census: Census) -> Why | None:
        """Where a rule keeps it off the nodes, more than the work that runs there does."""
        outlook, calendar = self._outlook, self._ledger.calendar
        usable = outlook.could_use(ask)
        if ask.same is not None and not (index := self._scheduler.index).places(ask.same):
            return Why("gang", no_such_label(ask.same, (key for key, _ in index.by_label)), False)
        if not usable and not outlook.suited(ask) and (dedicated := outlook.dedicated(ask)):
            return by_dedication(dedicated)
        if ask.shape.exclusive and (suited := outlook.suited(ask)):
            within = within_maximums(ask, self._scheduler.index)
            if not any(node.bit & within for node in usable or suited):
                return self.limits.over_maximum(ask, usable or suited)
        if not usable and not ask.shape.needs_gpus and (suited := outlook.suited(ask)):
            why = by_keep_per_gpu(ask, suited)
            return replace(why, message=why.message + self.other_way(ask))
        if quota_owners(ask) and (suited := outlook.suited(ask)):
            if outlook.places_under_quotas(ask, now=True) < ask.batch:
                why = self.limits.over_quota(ask, suited)
                return why if usable else replace(why, message=why.message + self.other_way(ask))
            if not ask.gang and (nodes := census.get(Rejection.QUOTA)):
                return self.limits.over_quota(ask, nodes)
        closed = set(census.get(Rejection.WINDOW, ())).intersection(usable)
        if not closed or not outlook.fits_when_empty(ask):
            return None
        nodes = [node for node in usable if node in closed]
        with calendar.at(math.inf):
            would_start = self._scheduler.placer.nodes_for(ask)
        if not would_start and len(closed) < len(usable):
            return None
        why = by_window(ask, [node for node in would_start if node in closed] or nodes, calendar)
        if would_start and self._detailed:
            opening = max(calendar.opening(node, ask, self._now) for node in would_start)
            why.estimated_start_s = min(opening, outlook.latest_start(ask) or math.inf)
        return why

    def _gang_too_large(self, ask: Ask) -> Why:
        together = f"its {ask.count} tasks must start together{self._describe_domains(ask)}"
        why = Why("gang", f"{together}, and only some of them fit now", True)
        usable, domains = self._outlook.could_use(ask), self._scheduler.placer.domains.of(ask)
        parts = [[node for node in usable if node.bit & domain.nodes] for domain in domains] or [usable]
        nodes = list(dict.fromkeys(node for part in parts for node in part))
        why.short_of = scarcest(gang_shortfall(ask.shape, ask.count, part) for part in parts) or _short_on(nodes, ask)
        if self._outlook.fits_when_empty(ask):
            why.message += _which_is_short(why)
            why.holders = self._holders(ask, nodes, why.short_of)
            why.estimated_start_s = self._outlook.latest_start(ask) if self._detailed else None
        elif not self._outlook.is_possible(ask):
            why.message = f"{together}, and would not fit even on empty nodes"
            if demands := _plain_demands(cardinalities(ask.constraint)):
                why.message += f", since {demands}"
            elif ask.constraint:
                why.message += ", under its constraint"
        return why

    def _describe_domains(self, ask: Ask) -> str:
        models = {domain.model for domain in self._scheduler.placer.domains.of(ask)}
        demands = (
            [f"on one GPU model ({' or '.join(sorted(filter(None, models)))})"] if models and None not in models else []
        )
        if ask.same is not None:
            demands.append("in one rack" if ask.same == "rack" else f"on nodes with one value of the label {ask.same}")
        return f" {' and '.join(demands)}" if demands else ""

    def _fits(self, ask: Ask) -> Why:
        placer, reserved = self._scheduler.placer, self._outlook.reserved_against(ask)
        if not reserved.by_node or placer.nodes_for(ask, only=reserved):
            return Why("starting", "it fits, and starts with the next scheduling pass", True)
        return by_reservation(ask, placer.nodes_for(ask), reserved)

    def _fits_nowhere(self, ask: Ask, census: Census) -> Why:
        """The reason is the furthest test that fails among the nodes it could use, or that only NUMA rules out."""
        usable, shape = self._outlook.could_use(ask), ask.shape
        among, is_possible = set(usable), self._outlook.is_possible(ask)
        tests = (test for test, nodes in census.items() if not among or test is Rejection.NUMA or among & set(nodes))
        furthest = max(filter(None, tests))
        nodes = [node for node in census[furthest] if node in among] or census[furthest]
        if furthest is Rejection.QUOTA:
            return self.limits.over_quota(ask, nodes)
        if furthest is Rejection.MAXIMUM:
            return self.limits.over_maximum(ask, nodes)
        why = Why(REASONS[furthest], self._describe_misfit(ask, furthest, nodes), True)
        tags = self._ledger.tags
        allowed = [n for n in usable if ask.constraint is None or satisfies(n, ask.constraint, ask.job.id, tags)]
        if furthest is Rejection.NO_ROOM and is_possible and not among:  # It waits for cards that no job holds.
            room = Resources.of({name: n for name, n in shape.size.amounts().items() if name not in (GPUS, FPGAS)})
            why.short_of = scarcest(shortfall(room, node.free) for node in nodes)
        elif Rejection.NO_ROOM <= furthest <= Rejection.CONSTRAINT:
            why.short_of = _short_on(list(set(nodes).intersection(allowed)) or allowed or nodes, ask)
        could_start_one = bool(among) and not needs_its_own_first(ask)
        if (
            not (among or is_possible)
            and Rejection.NO_ROOM <= furthest <= Rejection.NUMA
            and furthest is not Rejection.KEPT_FOR_GPUS
        ):
            why.message += self._describe_too_large(ask, nodes)
        elif could_start_one and furthest in (Rejection.NO_ROOM, Rejection.KEPT_FOR_GPUS, Rejection.CONSTRAINT):
            why.message += _which_is_short(why)
        if is_possible and self._detailed:
            why.holders = self._holders(ask, (why.short_of and allowed) or usable or nodes, why.short_of)
            why.estimated_start_s = self._outlook.latest_start(ask)
        elif could_start_one and not is_possible:
            why.message += f"; its {ask.count} tasks would not fit together even on empty nodes"
        return why

    def _describe_misfit(self, ask: Ask, test: Rejection, nodes: list[Node]) -> str:
        shape, where, failed = ask.shape, some_of(node.name for node in nodes), self._census(ask)
        if test is Rejection.CONSTRAINT:
            return self._describe_constraint(ask, nodes)
        labels = ", ".join(f"{key}={value}" for key, value in shape.labels.items())
        node = "node that is open to its user" if Rejection.OWNER in failed else "node"
        if test >= Rejection.NO_ROOM and Rejection.LABEL in failed:
            node = f"node with {labels}" + " that is open to its user" * (Rejection.OWNER in failed)
        leaves_some_out = not failed.keys().isdisjoint(SHUT_OUT) or any(other and other > test for other in failed)
        if leaves_some_out and self._outlook.could_use(ask):
            node = "node that it could use"
        with_room = "and that has room for it" if " that " in node else "with room for it"
        named, size = some_of(sorted(ask.on_nodes)), _counted(shape.size)
        if ask.on_nodes and test > Rejection.AVOIDED:
            node = f"node among {named}"
        return {
            Rejection.OWNER: f"each node in service has an agent without root, for another user's jobs: {where}",
            Rejection.AVOIDED: f"it may run only on {named}, and none is open to it"
            if named
            else f"it avoids every {node}",
            Rejection.LABEL: f"no {node} has the labels {labels}",
            Rejection.DEDICATED: f"each {node} is dedicated to other work, and too small for it: {where}",
            Rejection.WINDOW: f"each {node} is closed to it for a window, and too small for it: {where}",
            Rejection.NO_ROOM: f"no {node} is empty and has {size}"
            if shape.exclusive
            else f"no {node} has {size} free",
            Rejection.KEPT_FOR_GPUS: f"the room on {where} is kept for the free GPUs there, by `keep_per_gpu`",
            Rejection.DEVICES: f"no {node} {with_room} has {cards_wanted(shape)} free",
            Rejection.NUMA: f"{where} could hold {shape.size}, but no NUMA node there has that left",
            Rejection.LOCALITY: "it waits a moment for a preferred node or rack",
            Rejection.FENCED: f"the room on {where} is held for a job that has preempted there",
        }[test]

    def _describe_constraint(self, ask: Ask, nodes: list[Node]) -> str:
        scheduler, ruled_out = self._scheduler, f"rules out each node with room: {some_of(n.name for n in nodes)}"
        broken = [
            test
            for test in cardinalities(ask.constraint)
            if not all(satisfies(node, test, ask.job.id, scheduler.ledger.tags) for node in nodes)
        ]
        demands, tags = _plain_demands(broken), some_of(dict.fromkeys(t.tag for t in broken if not plain_demand(t)))
        if not demands:
            return f"its constraint{f' on {tags}' * bool(tags)} {ruled_out}"
        for test in filter(plain_demand, broken):
            job = scheduler.jobs.get(test.namespace.name)
            if test.at_least and job and not job.containers:
                return f"{plain_demand(test)}, which runs no task now"
        return f"{demands}{f' and it has a constraint on {tags}' * bool(tags)}, which {ruled_out}"

    def _describe_too_large(self, ask: Ask, nodes: list[Node]) -> str:
        index = self._scheduler.index
        if self._outlook.suited(ask):
            return "; `keep_per_gpu` leaves too little on each node that is large enough"
        if capable_of(ask.shape, index) & index.open_to(ask.job.user.name):
            if ask.on_nodes:
                return ", nor would when empty"
            return "; it avoids each node that is large enough, or its constraint rules that out"
        largest = max(nodes, key=lambda node: (node.capacity.memory, node.capacity.millicores))
        excluded = some_of(withheld_cards((node.spec for node in nodes), ask.shape, excluded=True))
        not_offered = f"; not offered: {excluded}" * bool(excluded)
        return f", nor would when empty; {largest.name} has {largest.capacity}{not_offered}"

    def _holders(self, ask: Ask, nodes: list[Node], short_of: str | None) -> list[Holder]:
        """The jobs that use the resource that is short or, if none is, that have the tags which the ask shuns."""
        if not self._detailed:
            return []
        on_node = self._ledger.containers_on
        if short_of in (GPUS, FPGAS):
            on_cards = (c for node in nodes for c in on_suitable_cards(node, on_node[node].values(), ask.shape))
            return largest_holders(on_cards, short_of or "")
        containers = (container for node in nodes for container in on_node[node].values())
        return largest_holders(containers if short_of else shunned_containers(ask, containers), short_of or MEMORY)


def _counted(size: Resources) -> str:
    """Without its vcores, where those are not scheduled."""
    return ", ".join(describe_amount(name, amount) for name, amount in size.amounts().items() if amount)


def _short_on(nodes: list[Node], ask: Ask) -> str | None:
    return scarcest(shortfalls_on(nodes, ask.shape))


def _which_is_short(why: Why) -> str:
    return f"; it is short of {'memory' if why.short_of == MEMORY else why.short_of}" if why.short_of else ""


def _besides(limited: Why, misfit: Why) -> Why:
    """For an ask at a limit that no node could take anyway. It names no holders, since their end would not help."""
    return replace(limited, message=f"{limited.message}; besides, {misfit.message}", holders=[])


def _plain_demands(tests: Iterable[Cardinality]) -> str:
    return " and ".join(filter(None, map(plain_demand, tests)))


def _describe_deadlock(job: Job, blockers: Blockers) -> str:
    masters, parents = blockers.masters, blockers.parents
    parts = ["its own master"] * (job in masters)
    if others := first_of((other.id for other in masters if other is not job), len(masters) - (job in masters)):
        parts.append(f"the master of job {others}, whose tasks wait too")
    if names := first_of((parent.id for parent in parents), len(parents)):
        parts.append(f"job {names}, which itself waits for a job that cannot start")
    return f"this is a deadlock: what it needs is held by {', and by '.join(parts)}"
