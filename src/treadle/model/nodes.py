"""A machine as its agent describes it."""

from enum import StrEnum

from msgspec import Struct

from treadle.model.hardware import Hardware
from treadle.model.resources import Size

DEFAULT_RACK = "/default-rack"
RACK_LABEL = "rack"
LAUNCH_FAULT = "a launch failed"
"""In a node's problem. What follows it may quote a job's command."""


def labelled_rack(labels: dict[str, str]) -> str:
    return f"/{name.removeprefix('/')}" if (name := labels.get(RACK_LABEL)) else DEFAULT_RACK


class NodeSpec(Struct, frozen=True):
    name: str
    size: Size
    """Memory, vcores and named resources. GPUs and FPGAs are counted from `hardware`."""
    rack: str = DEFAULT_RACK
    labels: dict[str, str] = {}
    hardware: Hardware = Hardware()
    address: str = "127.0.0.1"
    """Where the tasks of a gang reach a task on this node."""
    enforced: tuple[str, ...] = ()
    """Which of memory, cpu, cpuset, pids and devices the kernel enforces. The rest are only counted."""
    only_user: str | None = None
    """An agent without root can run the jobs of its owner alone."""
    numa_aware: bool = False
    """It binds each container of a YARN application to NUMA nodes. Such containers cannot ask for that themselves."""
    dedicated: tuple[str, ...] = ()
    """Label keys that a task must ask for to run here."""


class YarnPorts(Struct, frozen=True):
    """Where YARN's clients reach a node. With its address, the first is its id."""

    rpc: int
    http: int
    shuffle: int
    spark_shuffle: int = 0
    """0 where the node does not run that service."""


class NodeRecord(Struct, omit_defaults=True):
    spec: NodeSpec
    agent_id: str = ""
    boot_id: str = ""
    labels: dict[str, str | None] = {}
    """An operator's changes to the agent's own labels; `None` takes one away."""
    drained: str | None = None
    """The operator's reason."""
    yarn_ports: YarnPorts | None = None


class NodeState(StrEnum):
    UP = "up"
    SILENT = "silent"
    """Its agent is out of touch. It gets nothing new, and what it runs still counts."""
    LOST = "lost"
