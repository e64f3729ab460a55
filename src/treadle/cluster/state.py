"""The parts of a cluster. Only its commands and views are given them."""

from dataclasses import dataclass

from treadle.cluster.jobs.registry import Jobs
from treadle.cluster.nodes import NodeRegistry
from treadle.cluster.steps.registry import Steps
from treadle.cluster.windows import WindowRegistry
from treadle.model.rules import Rules
from treadle.scheduling.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class State:
    rules: Rules
    scheduler: Scheduler
    nodes: NodeRegistry
    jobs: Jobs
    steps: Steps
    windows: WindowRegistry
