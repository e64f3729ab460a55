"""The maximums that bind a task which takes a whole node. Its size is the node's, so they are tested node by node."""

from typing import NamedTuple

from treadle.model.resources import GPUS, Resources
from treadle.scheduling.nodes.index import NodeIndex
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.quotas import Quota
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job, User
from treadle.topology.gpus import model_matches
from treadle.topology.machine import CardKind

Owner = Queue | User | Job | Cap


class Maximum(NamedTuple):
    owner: Owner | None
    """`None` for `max_container`, which binds each task alone."""
    resource: str
    limit: int
    used: int
    models: str | None = None
    """If it counts only the GPUs of these."""

    def amount_on(self, node: Node) -> int:
        return self._amount_in(node.capacity, node.cards)

    def counts(self, container: Container) -> bool:
        return self._amount_in(container.size, container.cards) > 0

    def is_passed_on(self, node: Node, ask: Ask, when_idle: bool) -> bool:
        """Some is left for the rest of a gang, or a large node could rule out the small ones that it needs too."""
        amount = self.amount_on(node)
        if self.owner is not None and self.models is None:
            amount += ask.size.get(self.resource) * max(0, ask.batch - ask.planned - 1)
        return amount > 0 and amount + (0 if when_idle else self.used) > self.limit

    def _amount_in(self, size: Resources, cards: dict[CardKind, int]) -> int:
        if (models := self.models) is None:
            return size.get(self.resource)
        return sum(amount for card, amount in cards.items() if card[0] == GPUS and model_matches(models, card[1]))


def owners_of_maximums(ask: Ask) -> list[Owner]:
    """Those whose usage has a bearing on which whole nodes it may take."""
    if not ask.shape.exclusive:
        return []
    job, leaf = ask.job, ask.job.leaf
    owners: list[Owner] = [*ask.caps, *leaf.capped, *[queue for queue in leaf.model_capped if queue not in leaf.capped]]
    if job.user.maximum or job.user.model_maximum:
        owners.append(job.user)
    return [*owners, job] if leaf.max_per_job else owners


def maximums_on(ask: Ask, when_idle: bool = False) -> list[Maximum]:
    """A first task is spared the same ones as in `Limits`."""
    leaf = ask.job.leaf
    found = [Maximum(None, name, limit, 0) for name, limit in leaf.max_container.items()]
    for owner in owners_of_maximums(ask):
        if isinstance(owner, Job):
            has_a_task = not when_idle and bool(owner.containers or (owner.used and not ask.gang))
            amounts = leaf.max_per_job if has_a_task else {}
        elif isinstance(owner, Cap):
            is_spared = owner.user is not None and ask.batch == 1 and (when_idle or not owner.tasks)
            amounts = {} if is_spared else owner.maximum
        else:
            amounts = owner.maximum
            for models, limit in owner.model_maximum.items():
                found.append(Maximum(owner, GPUS, limit, Quota(owner, models, limit).used(), models))
        found += [Maximum(owner, name, limit, owner.used.get(name)) for name, limit in amounts.items()]
    return found


def passed_maximum(node: Node, ask: Ask, when_idle: bool = False) -> Maximum | None:
    """One that it would pass by taking all of the node: now, or with nothing else running."""
    return next((each for each in maximums_on(ask, when_idle) if each.is_passed_on(node, ask, when_idle)), None)


def within_maximums(ask: Ask, index: NodeIndex) -> int:
    """The nodes of which it may take all."""
    maximums, nodes = maximums_on(ask), 0
    for empty, alike in index.kinds.values():
        if not any(maximum.is_passed_on(empty, ask, False) for maximum in maximums):
            nodes |= alike
    return nodes


def could_ever_take(nodes: list[Node], ask: Ask) -> bool:
    """Whether the least of the nodes, as many as start together, would be within each maximum if nothing else ran."""
    for maximum in maximums_on(ask, when_idle=True):
        amounts = sorted([maximum.amount_on(node) for node in nodes])
        if sum(amounts[: 1 if maximum.owner is None else ask.batch]) > maximum.limit:
            return False
    return True
