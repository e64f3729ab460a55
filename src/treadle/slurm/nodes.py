"""A node as Slurm's commands see it, and the partitions that it is in."""

import math
from collections import Counter
from typing import NamedTuple

from treadle.client.api import Api
from treadle.model.nodes import NodeState
from treadle.model.reports import LeafReport, NodeReport
from treadle.model.resources import MEMORY, VCORES
from treadle.slurm.amounts import cpus_in, gpu_gres
from treadle.slurm.columns import NULL, natural_key
from treadle.slurm.partitions import Partitions


class Node(NamedTuple):
    name: str
    report: NodeReport
    queues: list[str]
    """The paths of its partitions."""

    @property
    def cpus(self) -> int:
        return math.floor(self.report.capacity[VCORES])

    @property
    def used_cpus(self) -> int:
        return min(self.cpus, cpus_in(self.report.allocated))

    @property
    def memory_mib(self) -> int:
        return int(self.report.capacity[MEMORY])

    @property
    def used_memory_mib(self) -> int:
        return int(self.report.allocated.get(MEMORY, 0))

    @property
    def base_state(self) -> str:
        if self.report.state is NodeState.LOST:
            return "down"
        return "idle" if not self.report.containers else "allocated" if self.used_cpus == self.cpus else "mixed"

    @property
    def flags(self) -> list[str]:
        report = self.report
        windows = {"reserved" if window.users else "maint" for window in report.windows if window.active}
        silence = ["no_respond"] * (report.state is not NodeState.UP)
        return ["drain"] * (report.out_of_service is not None) + sorted(windows) + silence

    @property
    def state(self) -> str:
        """The one word that `sinfo` has for it. A `*` marks a node that does not answer."""
        word, flags = self.base_state, self.flags
        if "drain" in flags:
            word = "draining" if self.report.containers else "drained"
        elif word == "idle":
            word = next((flag for flag in flags if flag != "no_respond"), word)
        return word + "*" * ("no_respond" in flags)

    @property
    def is_usable(self) -> bool:
        return {"drain", "maint", "no_respond"}.isdisjoint(self.flags)

    @property
    def reason(self) -> str | None:
        if problem := self.report.out_of_service:
            return problem.removeprefix("drained: ")
        return "Not responding" if self.report.state is NodeState.LOST else None

    @property
    def features(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.report.labels.items()) or NULL

    def gres(self, used: bool = False) -> str:
        cards: Counter[str] = Counter()
        for gpu in self.report.hardware.gpus:
            if gpu.problem is None:
                cards[gpu.model] += gpu.uuid in self.report.gpus_allocated or not used
        return ",".join(gpu_gres(model, count) for model, count in cards.items()) or NULL


def nodes_of(api: Api, partitions: Partitions) -> list[Node]:
    reports = api.nodes().nodes
    return [
        Node(name, reports[name], _queues_on(reports[name], partitions.leaves))
        for name in sorted(reports, key=natural_key)
    ]


def _queues_on(node: NodeReport, leaves: dict[str, LeafReport]) -> list[str]:
    """Those whose labels it has. A dedicated node belongs only to the queues that ask for it, if any do."""
    fitting = [path for path, leaf in leaves.items() if leaf.labels.items() <= node.labels.items()]
    return [path for path in fitting if all(key in leaves[path].labels for key in node.dedicated)] or fitting


def availability(leaf: LeafReport) -> str:
    return ("inactive" if leaf.closed else "down") if leaf.held else "drain" if leaf.closed else "up"
