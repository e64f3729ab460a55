"""The one gang planner. Placement, reservations and preemption differ only in how they choose each next node."""

from collections.abc import Iterable, Iterator
from heapq import nlargest

from treadle.model.resources import Resources
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.work import Ask


def plan_gang(ask: Ask, tasks: int, choices: Iterator[Node], plan: Plan) -> list[Node]:
    """A node for each of `tasks` containers, or none at all. The plan is left as it was.

    Each choice is drawn with the containers before it in the plan, so it sees their room, cards and tags. To make room
    for its node, `choices` may change the plan too. The search is greedy: no choice is revisited.
    """
    start, planned = plan.mark(), ask.planned
    nodes: list[Node] = []
    try:
        for node in choices:
            nodes.append(node)
            if len(nodes) == tasks:
                return nodes
            plan.place(ask, node)
            ask.planned += 1
        return []
    finally:
        plan.rewind(start)
        ask.planned = planned


def has_places(ask: Ask, rooms: Iterable[tuple[Node, Resources]]) -> bool:
    """Whether the rooms are enough for all that start together, by amounts alone. That is far cheaper than a plan."""
    missing = ask.batch
    for node, room in rooms:
        missing -= places_in(room, node, ask)
        if missing <= 0:
            return True
    return False


def places_in(room: Resources, node: Node, ask: Ask) -> int:
    """By amounts alone, and up to as many as start together."""
    places = ask.batch
    for name, amount in ask.shape.size_on(node).amounts().items():
        if amount:
            places = min(places, max(0, room.get(name)) // amount)
    return places


def most_compact(places: dict[Node, int], tasks: int) -> list[Node]:
    """The fewest nodes that hold so many tasks, in few racks. Of equals it takes those that come first in `places`.

    One rack is found if one will do. Beyond that racks are added greedily, the roomiest first.
    """
    fewest = len(_largest_first(places, tasks))
    if not fewest:
        return []
    racks: dict[str, dict[Node, int]] = {}
    for node, count in places.items():
        racks.setdefault(node.rack, {})[node] = count
    among: dict[Node, int] = {}
    for rack in sorted(racks.values(), key=lambda rack: -min(tasks, sum(nlargest(fewest, rack.values())))):
        among |= rack
        if sum(nlargest(fewest, among.values())) >= tasks:
            break
    return _largest_first(among, tasks)


def _largest_first(places: dict[Node, int], tasks: int) -> list[Node]:
    """The last node is the smallest that holds the rest, so that a larger one stays whole."""
    chosen: dict[Node, None] = {}
    for node in sorted(places, key=lambda node: -places[node]):
        if places[node] >= tasks:
            enough = [last for last in places if last not in chosen and places[last] >= tasks]
            return [*chosen, min(enough, key=lambda last: places[last])]
        chosen[node] = None
        tasks -= places[node]
    return []
