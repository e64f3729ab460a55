"""Trials: changes that are made to the real accounts, so that the real tests see them, and then undone."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from treadle.model.hardware import Assignment
from treadle.model.resources import Resources
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import lack
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.quotas import barred_models
from treadle.scheduling.work import NOTHING_ASSIGNED, Ask, Container


def assignment_on(node: Node, ask: Ask) -> Assignment:
    shape = ask.shape
    if shape.exclusive:
        return node.machine.choose_all(shape.size, shape.wants)
    if shape.needs_devices or shape.wants.numa is not None:
        return node.machine.choose(shape.size, shape.wants, barred_models(node, ask))
    return NOTHING_ASSIGNED


class Plan:
    """Everything is undone when the `with` block ends, and nothing is woken or reordered meanwhile."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._undo: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rewind(0)

    def mark(self) -> int:
        return len(self._undo)

    def rewind(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def place(self, ask: Ask, node: Node) -> None:
        trial = Container(f"trial-{id(self)}-{self.mark()}", ask, node, 0.0, assignment_on(node, ask))
        self._enter(trial, 1)

    def place_anyway(self, ask: Ask, node: Node) -> None:
        """For room that was found earlier. If its cards or NUMA nodes have since gone, only amounts are booked."""
        if lack(node, ask) is None:
            self.place(ask, node)
        else:
            self._enter(Container.placeholder(ask, node), 1)

    def withhold(self, node: Node, room: Resources) -> None:
        node.free.add(room, -1)
        self._undo.append(partial(node.free.add, room))

    def evict(self, containers: Iterable[Container]) -> None:
        for container in containers:
            self._enter(container, -1)

    def vacate(self, container: Container) -> None:
        """Free its room, and leave its tags and its queue's usage."""
        self.ledger.enter_room(container, -1)
        self._undo.append(lambda: self.ledger.enter_room(container, 1))

    def count_tag(self, container: Container, tag: str) -> None:
        """Count the container as if it had the tag too."""
        self.ledger.enter_tags(container, (tag,), 1)
        self._undo.append(partial(self.ledger.enter_tags, container, (tag,), -1))

    def _enter(self, container: Container, sign: int) -> None:
        ledger, leaf = self.ledger, container.ask.job.leaf
        before = ledger.last_trial_in.get(leaf, 0)
        ledger.last_trial_in[leaf] = ledger.trials = ledger.trials + 1
        ledger.enter(container, sign)

        def undo() -> None:
            ledger.enter(container, -sign)
            if before:
                ledger.last_trial_in[leaf] = before
            else:
                del ledger.last_trial_in[leaf]

        self._undo.append(undo)
