"""The parts of the cluster within one of which a gang must lie: one GPU model, and one value of its `same` label."""

from collections import Counter
from collections.abc import Collection
from typing import Final, NamedTuple

from treadle.model.constraints import AllOf, Cardinality, Constraint, LabelTest
from treadle.model.resources import GPUS
from treadle.scheduling.nodes.index import ALL_NODES, NodeIndex
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import labels_allow, names_allow, shortage, suited_to
from treadle.scheduling.placement.quotas import could_ever_have, quota_owners
from treadle.scheduling.work import Ask

KINDS_KEPT: Final = 4096


class Domain(NamedTuple):
    nodes: int
    model: str | None


ANYWHERE: Final = [Domain(ALL_NODES, None)]


class Domains:
    """They follow from the nodes when empty, and not from what is free, so a gang waits for one."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._known: dict[object, list[Domain]] = {}

    def forget(self) -> None:
        self._known.clear()

    def of(self, ask: Ask) -> list[Domain]:
        if not ask.gang or (ask.same is None and not self._models(ask)):
            return ANYWHERE
        job = ask.job
        limited = (job.leaf.path, job.user.groups) if quota_owners(ask) else None
        kind = ask.shape.key, ask.count, ask.same, ask.tags, ask.constraint, ask.node_names(), job.user.name, limited
        if kind not in self._known:
            if len(self._known) >= KINDS_KEPT:
                self.forget()
            self._known[kind] = self._large_enough(ask)
        return self._known[kind]

    def _models(self, ask: Ask) -> list[str]:
        """None where there is no choice."""
        models = [model for resource, model in self._index.by_card if resource == GPUS and ask.shape.needs_gpus]
        return sorted(models) if len(models) > 1 and ask.count > 1 else []

    def _large_enough(self, ask: Ask) -> list[Domain]:
        index = self._index
        nodes = suited_to(ask.shape, index) & index.open_to(ask.job.user.name) & labels_allow(ask.constraint, index)
        nodes &= names_allow(ask, index) & ~sum([node.bit for node in index.leaving])
        places = [nodes] if ask.same is None else sorted([nodes & place for place in index.places(ask.same)])
        models = [model for model in self._models(ask) if could_ever_have(model, ask, ask.count)]
        of_one_model = [Domain(place & index.by_card[GPUS, model], model) for model in models for place in places]
        domains = [domain for domain in of_one_model if self._could_hold(domain, ask)]
        # If it needs other tasks beside it, those decide where it can run, and one model is only preferred.
        if not domains or not _is_only_spread(ask.constraint):
            domains += [Domain(place, None) for place in places if self._could_hold(Domain(place, None), ask)]
        return domains

    def _could_hold(self, domain: Domain, ask: Ask) -> bool:
        per_node, per_rack = _most_per("node", ask, ask.constraint), _most_per("rack", ask, ask.constraint)
        in_rack: Counter[str] = Counter()
        for empty, alike in self._index.kinds.values() if domain.nodes else ():
            if nodes := alike & domain.nodes:
                barred = [model for model in empty.gpu_models() if domain.model not in (None, model)]
                places = min(per_node, places_on_empty(Node(empty.spec), ask, barred))
                for node in self._index.nodes(nodes):
                    in_rack[node.rack] += places
        return sum(min(per_rack, places) for places in in_rack.values()) >= ask.count


def places_on_empty(empty: Node, ask: Ask, barred: Collection[str] = ()) -> int:
    """How many of the ask's tasks it holds, up to as many as start together. It is left full."""
    shape, machine, places = ask.shape, empty.machine, 0
    while (
        places < ask.batch and shortage(empty, shape) is None and machine.has_devices(shape.size, shape.wants, barred)
    ):
        machine.take(str(places), machine.choose(shape.size, shape.wants, barred))
        empty.free.add(shape.size_on(empty), -1)
        places += 1
    return places


def _most_per(scope: str, ask: Ask, constraint: Constraint | None) -> int:
    """How many of the gang's own tasks the constraint lets into one node or rack."""
    if isinstance(constraint, AllOf):
        return min([_most_per(scope, ask, part) for part in constraint.parts])
    if isinstance(constraint, Cardinality) and constraint.at_most is not None and constraint.scope == scope:
        kind, name = constraint.namespace.kind, constraint.namespace.name
        counts_own = kind in ("self", "all") or (kind == "app-tag" and name in ask.job.tags)
        if counts_own and constraint.tag in ask.tags:
            return constraint.at_most + 1
    return ask.count


def _is_only_spread(constraint: Constraint | None) -> bool:
    if isinstance(constraint, AllOf):
        return all(_is_only_spread(part) for part in constraint.parts)
    if isinstance(constraint, Cardinality):
        return not constraint.at_least
    return constraint is None or isinstance(constraint, LabelTest)
