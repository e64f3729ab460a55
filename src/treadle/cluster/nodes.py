"""Every node that the cluster knows, those that are down included."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.errors import NotFound, suggestion
from treadle.model.hardware import IdleGpus
from treadle.model.nodes import DEFAULT_RACK, NodeRecord, NodeSpec, NodeState, labelled_rack
from treadle.model.queues import NO_PARTITION, PARTITION_LABEL
from treadle.model.resources import Resources
from treadle.scheduling.nodes.node import Node


class KnownNode(Struct, frozen=True):
    record: NodeRecord
    state: NodeState = NodeState.SILENT
    strays: frozenset[str] = frozenset()
    """Containers that it runs and that no longer count. They hold room, so it gets nothing until they are gone."""
    problem: str | None = None
    """What its agent finds wrong with the machine."""
    idle_gpus: IdleGpus = IdleGpus()
    """There are none while it is out of touch."""

    @property
    def spec(self) -> NodeSpec:
        """The agent's description, with the operator's labels. Without a rack of its own, its label gives one."""
        own = self.record.spec
        labels = {key: value for key, value in {**own.labels, **self.record.labels}.items() if value is not None}
        return replace(own, labels=labels, rack=labelled_rack(labels) if own.rack == DEFAULT_RACK else own.rack)

    @property
    def trouble(self) -> str:
        """What would keep it out of service even if it were not drained."""
        is_ending = self.strays and self.state is NodeState.UP
        ending = f"it is ending {len(self.strays)} attempts that were given up" if is_ending else None
        return "; ".join(filter(None, [self.problem, ending]))

    @property
    def out_of_service(self) -> str | None:
        return (
            "; ".join(filter(None, [self.record.drained and f"drained: {self.record.drained}", self.trouble])) or None
        )

    @property
    def is_leaving(self) -> bool:
        """Out of service for more than a moment. Silence does not count, since after a restart every node is silent."""
        return bool(self.record.drained or self.problem)

    @property
    def in_service(self) -> bool:
        return self.state is NodeState.UP and self.out_of_service is None


class _Kind:
    def __init__(self, empty: Node) -> None:
        self.empty = empty
        self.key = empty.kind(), empty.only_user
        self.count = 0


class NodeRegistry:
    def __init__(self) -> None:
        self.by_name: dict[str, KnownNode] = {}
        self.lost_at: dict[str, float] = {}
        """When each silent node is given up, soonest first."""
        self._name_of_agent: dict[str, str] = {}
        self._kinds: dict[object, _Kind] = {}
        self._kind_of: dict[str, _Kind] = {}
        self._at_best: dict[str | None, tuple[list[Node], Resources]] = {}
        self._partitions: dict[str, Resources] = {}

    def get(self, name: str) -> KnownNode:
        if name not in self.by_name:
            hint = "; separate nodes with spaces, not commas" if "," in name else suggestion(name, self.by_name)
            raise NotFound(f"there is no node {name}{hint}")
        return self.by_name[name]

    def of_agent(self, agent_id: str) -> KnownNode | None:
        return self.by_name.get(self._name_of_agent.get(agent_id, ""))

    def put(self, record: NodeRecord) -> KnownNode:
        name = record.spec.name
        self._partitions.clear()
        node = self.by_name.get(name) or KnownNode(record)
        if name not in self._kind_of or record.spec != node.record.spec:
            self._uncount(name)
            self._count(record.spec)
        self._name_of_agent.pop(node.record.agent_id, None)
        self._name_of_agent[record.agent_id] = name
        node = self.by_name[name] = replace(node, record=record)
        return node

    def update(self, name: str, **changes: Any) -> KnownNode:
        """For the fields that are not stored."""
        node = self.by_name[name] = replace(self.get(name), **changes)
        return node

    def remove(self, name: str) -> None:
        self._name_of_agent.pop(self.by_name.pop(name).record.agent_id, None)
        self.lost_at.pop(name, None)
        self._partitions.clear()
        self._uncount(name)

    def next_loss(self) -> float:
        return next(iter(self.lost_at.values()), math.inf)

    def at_best(self, user: str | None = None) -> tuple[list[Node], Resources]:
        """One empty node of each kind, and the size of the whole, with every node up and every faulty card well.

        With a `user`, only the nodes that would run that user's jobs.
        """
        if user not in self._at_best:
            kinds = [kind for kind in self._kinds.values() if user is None or kind.empty.only_user in (None, user)]
            total = Resources.total(kind.empty.capacity.times(kind.count) for kind in kinds)
            self._at_best[user] = [kind.empty for kind in kinds], total
        return self._at_best[user]

    def kinds_among(self, user: str, names: Collection[str]) -> dict[Node, int]:
        """As `at_best`, with how many there are of each kind. If any nodes are named, only those count."""
        named = Counter(self._kind_of[name] for name in set(names))
        kinds = named or {kind: kind.count for kind in self._kinds.values()}
        return {kind.empty: count for kind, count in kinds.items() if kind.empty.only_user in (None, user)}

    def partition_at_best(self, partition: str) -> Resources:
        if not self._partitions:
            for name, node in self.by_name.items():
                spec = node.spec
                own = {spec.labels.get(PARTITION_LABEL, NO_PARTITION)}
                for each in own if PARTITION_LABEL in spec.dedicated else own | {NO_PARTITION}:
                    self._partitions.setdefault(each, Resources()).add(self._kind_of[name].empty.capacity)
        return self._partitions.get(partition, Resources())

    def _count(self, spec: NodeSpec) -> None:
        kind = _Kind(Node(replace(spec, hardware=spec.hardware.mended())))
        kind = self._kind_of[spec.name] = self._kinds.setdefault(kind.key, kind)
        kind.count += 1
        self._at_best.clear()

    def _uncount(self, name: str) -> None:
        if kind := self._kind_of.pop(name, None):
            kind.count -= 1
            if not kind.count:
                del self._kinds[kind.key]
            self._at_best.clear()
