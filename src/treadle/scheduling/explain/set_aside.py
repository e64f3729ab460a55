"""Why an ask waits although a node has room: it is set aside for a window, a reservation, GPUs or dedicated work."""

import math

from treadle.model.reports import Why
from treadle.model.resources import describe_amount
from treadle.model.units import format_duration
from treadle.scheduling.backfill.reservation import Reserved
from treadle.scheduling.explain.outlook import room_beside_gpus
from treadle.scheduling.explain.shortfall import scarcest, shortfall
from treadle.scheduling.explain.wording import some_of
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.calendar import Calendar
from treadle.scheduling.work import Ask


def by_window(ask: Ask, nodes: list[Node], calendar: Calendar) -> Why:
    """Each of the nodes is closed to the ask. It names the window on the one that opens first."""
    now = calendar.now
    first = min(nodes, key=lambda node: calendar.opening(node, ask, now))
    window = calendar.closing(first, ask)
    assert window is not None
    where = some_of(node.name for node in nodes if node.name in window.nodes)
    purpose = f"for {some_of(window.users)}" if window.users else "for maintenance"
    message = f"window {window.id} keeps {where} {purpose}"
    if window.start_s <= now:
        message += f", for another {format_duration(window.end_s - now)}"
    else:
        within = format_duration(window.start_s - now)
        message += f", beginning in {within}; a time limit under {within} would let it in before"
    return Why("window", message, True)


def by_reservation(ask: Ask, nodes: list[Node], reserved: Reserved) -> Why:
    """It would start on `nodes`, but for the reservations."""
    reservation = next(reserved.by_node[node] for node in (*nodes, *reserved.by_node) if node in reserved.by_node)
    names = some_of(node.name for node in reservation.containers_on)
    message = f"the free room on {names} is reserved for job {reservation.ask.job.id}, which comes first"
    if reservation.start == math.inf and reserved.short_task_s and not ask.is_master:
        message += f"; a time limit of at most {format_duration(reserved.short_task_s)} would let it in"
    elif reserved.now < reservation.start < math.inf:
        message += f"; a time limit under {format_duration(reservation.start - reserved.now)} would let it in"
    wanted = ask.size.times(ask.batch)
    rooms = (node.free.plus(reservation.room_on(node), -1) for node in reservation.containers_on)
    return Why("no_room", message, True, short_of=scarcest(shortfall(wanted, room) for room in rooms))


def by_keep_per_gpu(ask: Ask, nodes: list[Node]) -> Why:
    """Each of the nodes is large enough, but not beside what its idle GPUs keep."""
    if ask.shape.exclusive:
        where = some_of(node.name for node in nodes)
        return Why("no_room", f"with `keep_per_gpu`, only a task that asks for a GPU may take all of {where}", False)
    missing = {node: shortfall(ask.shape.size, room_beside_gpus(node)) for node in nodes}
    best = min(nodes, key=lambda node: sum(missing[node].values()))
    room = room_beside_gpus(best)
    most = " and ".join(describe_amount(name, max(0, room.get(name))) for name in missing[best])
    message = (
        f"`keep_per_gpu` keeps too much for the GPUs on {some_of(node.name for node in nodes)}: "
        f"a task without GPUs would fit on {best.name} with at most {most}"
    )
    return Why("no_room", message, False, short_of=scarcest(missing.values()))


def by_dedication(nodes: list[Node]) -> Why:
    return Why("label", f"only dedicated nodes could hold it: {way_onto(nodes)}", False)


def way_onto(nodes: list[Node]) -> str:
    """The nodes are dedicated."""
    first = nodes[0]
    where = some_of(node.name for node in nodes if node.dedicated == first.dedicated)
    labels = " and ".join(f"{key}={first.labels[key]}" if key in first.labels else key for key in first.dedicated)
    return f"to run on {where}, it must ask for the label {labels}"
