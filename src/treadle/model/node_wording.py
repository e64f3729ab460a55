"""What the command line and the pages say of a node and its cards."""

from collections.abc import Sequence
from typing import NamedTuple

from treadle.model.hardware import Fpga
from treadle.model.nodes import NodeState
from treadle.model.reports import NodeReport, NodeWindow
from treadle.model.units import format_duration


class CardUse(NamedTuple):
    jobs: list[str]
    remarks: list[str]


def card_uses(node: NodeReport) -> dict[str, CardUse]:
    """By GPU UUID or FPGA key."""
    uses = {card.key: _use(node, card.key, card.problem) for card in node.hardware.fpgas}
    for gpu in node.hardware.gpus:
        use = uses[gpu.uuid] = _use(node, gpu.uuid, gpu.problem)
        if 0 < (part := node.gpus_allocated.get(gpu.uuid, 1)) < 1:
            is_offered = _takes_work(node) and not (gpu.problem or gpu.exclusive)
            use.remarks.insert(0, f"{part:g} used" + f", {1 - part:g} free" * is_offered)
    return uses


def unheld(node: NodeReport) -> str:
    """Of a part that no task holds."""
    return "free" if _takes_work(node) else "unavailable"


def fpga_contents(card: Fpga) -> str:
    """Treadle knows only what it has loaded itself, so it cannot tell that a card is blank."""
    return card.ip_id or (card.sha256 and f"sha256 {card.sha256[:12]}") or "contents unknown"


def outlook_undrained(state: NodeState, problem: str | None, windows: Sequence[NodeWindow]) -> str:
    """`problem` is what keeps the node out of service, apart from a drain."""
    reasons = [*([f"it is {state.value}"] if state is not NodeState.UP else []), *([problem] if problem else [])]
    if reasons:
        return f"is still out of service: {'; '.join(reasons)}"
    kept = (f"is still in window {window.id}, for {kept_for(window.users)}" for window in windows if window.active)
    return next(kept, "takes new tasks again")


def kept_for(users: Sequence[str]) -> str:
    """Whom or what a window is for."""
    return ", ".join(users) or "maintenance"


def _takes_work(node: NodeReport) -> bool:
    in_maintenance = any(window.active and not window.users for window in node.windows)
    return node.state is NodeState.UP and not (node.out_of_service or in_maintenance)


def _use(node: NodeReport, card: str, problem: str | None) -> CardUse:
    use = CardUse(list(dict.fromkeys(node.card_holders.get(card, ()))), [])
    if (idle_s := node.gpu_idle_s.get(card)) is not None:
        use.remarks.append("held but idle" + f" for {format_duration(round(idle_s))}" * (idle_s >= 1))
    if problem:
        use.remarks.append(f"withheld: {problem}")
    elif not use.jobs:
        use.remarks.append(unheld(node))
    return use
