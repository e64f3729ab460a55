"""`/nodes`: the racks, and each node with its NUMA nodes, cards and tags."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Final, Literal

from msgspec import Struct

from treadle.cluster.reports import node_report
from treadle.cluster.roster import KnownNode
from treadle.manager.pages.visit import PageNumber, Text, Visit, sheet_of
from treadle.manager.slices import in_slices
from treadle.model.constraints import Namespace
from treadle.model.nodes import NodeState
from treadle.model.resources import MEMORY, VCORES, Resources
from treadle.security.authorize import Action

MOST_RACKS_MAPPED: Final = 400
Condition = Literal["serving", "drained", "unwell", "silent", "lost"]
_DIGITS: Final = re.compile(r"[0-9]+")


class Query(Struct):
    q: Text = ""
    state: Condition | None = None
    rack: Text = ""
    page: PageNumber = 1


@dataclass
class Rack:
    nodes: int = 0
    out_of_service: int = 0
    capacity: Resources = field(default_factory=Resources)
    free: Resources = field(default_factory=Resources)
    matches: list[tuple[str, str]] = field(default_factory=list)
    """The names that the query leaves, each after its key for sorting."""

    @property
    def load(self) -> float:
        """Of its cores or its memory, whichever is fuller."""
        whole, free = self.capacity, self.free
        return max((1 - free.get(name) / whole.get(name) for name in (VCORES, MEMORY) if whole.get(name)), default=0)


async def view(visit: Visit, query: Query) -> dict[str, Any]:
    cluster, known = visit.cluster, visit.cluster.roster.by_name
    racks, conditions = await _survey(visit, query)
    names = [name for rack in racks.values() for _, name in sorted(rack.matches)]
    sheet = sheet_of(names, query.page)
    rows = [
        (name, node_report(cluster, known[name]), condition_of(known[name]), known[name].record.drained is not None)
        async for (name,) in in_slices(sheet.items, 1)
        if name in known
    ]
    tags = cluster.scheduler.ledger.tags
    return {
        "sheet": sheet,
        "racks": racks,
        "mapped": list(racks)[:MOST_RACKS_MAPPED],
        "conditions": conditions,
        "sections": [
            (rack, tags.counts(Namespace("all"), "", "rack", rack), list(nodes))
            for rack, nodes in groupby(rows, key=lambda row: row[1].rack)
        ],
        "may_operate": visit.may(Action.OPERATE),
    }


async def _survey(visit: Visit, query: Query) -> tuple[dict[str, Rack], Counter[Condition]]:
    racks: dict[str, Rack] = defaultdict(Rack)
    conditions: Counter[Condition] = Counter()
    words, scheduled = query.q.casefold().split(), visit.cluster.scheduler.index.by_name
    async for some in in_slices(list(visit.cluster.roster.by_name.values()), 100):
        for known in some:
            spec, condition = known.record.spec, condition_of(known)
            rack = racks[spec.rack]
            rack.nodes += 1
            rack.out_of_service += condition != "serving"
            conditions[condition] += 1
            if node := scheduled.get(spec.name):
                rack.capacity.add(node.capacity)
                rack.free.add(node.free)
            if query.rack in ("", spec.rack) and query.state in (None, condition) and _has_words(known, words):
                rack.matches.append((_as_people_count(spec.name), spec.name))
    return {name: racks[name] for name in sorted(racks, key=_as_people_count)}, conditions


def condition_of(known: KnownNode) -> Condition:
    if known.state is not NodeState.UP:
        return "lost" if known.state is NodeState.LOST else "silent"
    if known.record.drained:
        return "drained"
    return "unwell" if known.problem or known.strays else "serving"


def _has_words(known: KnownNode, words: list[str]) -> bool:
    if not words:
        return True
    spec = known.spec
    text = " ".join(
        [
            *(spec.name, spec.rack),
            *(f"{key}={value}" for key, value in spec.labels.items()),
            *(f"gpu {gpu.model}" for gpu in spec.hardware.gpus),
            *(f"fpga {card.type} {card.ip_id or ''}" for card in spec.hardware.fpgas),
        ]
    ).casefold()
    return all(word in text for word in words)


def _as_people_count(name: str) -> str:
    """Sorts node9 before node10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name)
