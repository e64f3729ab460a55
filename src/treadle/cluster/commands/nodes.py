"""What agents report of their nodes, and what operators do to them."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from treadle.cluster.commands.windows import WindowCommands
from treadle.cluster.effects import StopOrder
from treadle.cluster.nodes import KnownNode
from treadle.cluster.state import State
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import Refused
from treadle.model.hardware import Hardware, IdleGpus
from treadle.model.nodes import NodeRecord, NodeSpec, NodeState, YarnPorts
from treadle.model.units import MAX_MEMORY_MIB


class NodeCommands:
    def __init__(self, state: State, windows: WindowCommands) -> None:
        self._windows = windows
        self._nodes = state.nodes
        self._jobs = state.jobs
        self._steps = state.steps
        self._scheduler = state.scheduler
        self._timeout_s = state.rules.node_timeout_s

    def restore(self, record: NodeRecord, now: float) -> None:
        """After a restart. It may still run what the store says, so it is silent, not lost."""
        self._scheduler.put_node(self._nodes.put(record).spec)
        self.fell_silent(record.spec.name, now)

    def connected(
        self, spec: NodeSpec, now: float, agent_id: str = "", boot_id: str = "", containers: Iterable[str] = ()
    ) -> None:
        """`containers` are all that its agent has a record of."""
        name, nodes, jobs = spec.name, self._nodes, self._jobs
        if not all(0 <= amount <= MAX_MEMORY_MIB for amount in spec.size.values()):
            raise Refused(f"{name} offers an impossible amount: {spec.size}")
        namesake = nodes.by_name.get(name)
        if namesake and namesake.state is NodeState.UP and namesake.record.agent_id != agent_id:
            raise Refused(f"another agent is connected as {name}; give this one another --name")
        former = nodes.of_agent(agent_id) if agent_id else namesake
        same_boot = former is not None and former.record.boot_id == boot_id
        of_another_agent = set() if former is namesake else {attempt.container for attempt in jobs.attempts_on(name)}
        earlier = former or namesake
        record = replace(earlier.record if earlier else NodeRecord(spec), spec=spec, agent_id=agent_id, boot_id=boot_id)
        self._describe(record)
        if former is not None and former.record.spec.name != name:
            for attempt in jobs.attempts_on(former.record.spec.name):
                jobs.rehome(attempt, name, now)
            self._windows.rename_node(former.record.spec.name, name, now)
            self.forget(former.record.spec.name, now)
            nodes.put(record)
        listed = set(containers)
        if former is not None and listed:  # A node that was removed or revoked is not believed.
            jobs.take_back_listed(name, listed, now)
        for attempt in jobs.attempts_on(name):
            if attempt.container in listed or not attempt.launched:
                jobs.repeat_stop(attempt)
                # Its limit may have changed while the node was away, even back to what it first was.
                run = jobs.by_id[attempt.job]
                if run.progress.time_limit_s is not None and not run.submission.application:
                    jobs.effects.retimed.append(attempt)
            elif same_boot and attempt.container not in of_another_agent:
                jobs.end_attempt(attempt, Outcome(Cause.NEVER_STARTED, message="its launch did not arrive"), now)
            else:
                jobs.end_attempt(attempt, Outcome(Cause.LOST, message=f"{name} was restarted"), now)
        self._steps.node_connected(name, listed, now)
        strays = frozenset(each for each in listed if each not in jobs.attempts and each not in self._steps.attempts)
        message = "this attempt was given up while its node was out of touch"
        jobs.effects.stops += (StopOrder(container, name, Cause.LOST, message) for container in strays)
        nodes.lost_at.pop(name, None)
        jobs.fetching.pop(name, None)
        self._update(name, state=NodeState.UP, strays=strays, idle_gpus=IdleGpus())

    def container_ended(self, name: str, container: str, outcome: Outcome, now: float) -> None:
        """A repeated outcome changes nothing, and nor does that of an attempt that was given up."""
        attempt = self._jobs.attempts.get(container)
        if attempt is not None and attempt.node == name:
            self._jobs.end_attempt(attempt, outcome, now)
        elif (rank := self._steps.attempts.get(container)) and rank.node == name:
            self._steps.end_attempt(rank, outcome, now)
        elif (node := self._nodes.by_name.get(name)) and container in node.strays:
            self._update(name, strays=node.strays - {container})

    def set_health(self, name: str, problem: str | None) -> bool:
        """Returns whether the problem has changed."""
        before = self._nodes.get(name).problem
        if problem != before:
            self._update(name, problem=problem)
        if before and not problem:
            self._steps.node_is_well(name)
        return problem != before

    def set_hardware(self, name: str, hardware: Hardware) -> None:
        record = self._nodes.get(name).record
        self._describe(replace(record, spec=replace(record.spec, hardware=hardware)))

    def set_yarn_ports(self, name: str, ports: YarnPorts) -> None:
        self._store(replace(self._nodes.get(name).record, yarn_ports=ports))

    def set_labels(self, name: str, labels: Mapping[str, str | None]) -> None:
        record = self._nodes.get(name).record
        if removed := [key for key in record.spec.dedicated if labels.get(key, "") is None]:
            raise Refused(f"{name} is dedicated by its label {removed[0]}; change `dedicated` in its agent's settings")
        node = self._store(replace(record, labels={**record.labels, **labels}))
        if node.state is not NodeState.LOST:
            self._scheduler.put_node(node.spec)

    def set_drained(self, name: str, reason: str | None) -> None:
        self._store(replace(self._nodes.get(name).record, drained=reason))
        self._update(name)

    def fell_silent(self, name: str, now: float) -> None:
        node = self._nodes.by_name.get(name)
        if node is not None and node.state is not NodeState.LOST:
            self._nodes.lost_at.setdefault(name, now + self._timeout_s)
            self._update(name, state=NodeState.SILENT, idle_gpus=IdleGpus())

    def lose(self, name: str, now: float) -> None:
        self._nodes.update(name, state=NodeState.LOST, idle_gpus=IdleGpus())
        self._jobs.effects.node_states.add(name)
        self._nodes.lost_at.pop(name, None)
        self._jobs.give_up(self._jobs.attempts_on(name), Outcome(Cause.LOST, message=f"the node {name} was lost"), now)
        if node := self._scheduler.index.by_name.get(name):
            self._scheduler.remove_node(node)

    def forget(self, name: str, now: float) -> None:
        self.lose(name, now)
        self._nodes.remove(name)
        self._jobs.effects.nodes[name] = None

    def _describe(self, record: NodeRecord) -> None:
        # The scheduler first, so that a record which it cannot take is never stored, to fail every later start.
        self._scheduler.put_node(KnownNode(record).spec)
        self._store(record)

    def _store(self, record: NodeRecord) -> KnownNode:
        known = self._nodes.by_name.get(record.spec.name)
        node = self._nodes.put(record)
        if known is None or known.record != record:
            self._jobs.effects.nodes[record.spec.name] = record
        return node

    def _update(self, name: str, **changes: Any) -> None:
        """And tell the scheduler whether the node is in service."""
        node, scheduler = self._nodes.update(name, **changes), self._scheduler
        self._jobs.effects.node_states.add(name)
        if (scheduled := scheduler.index.by_name.get(name)) is None:
            return
        if scheduled.usable != node.in_service:
            scheduler.set_usable(scheduled, node.in_service)
        if (scheduled in scheduler.index.leaving) != node.is_leaving:
            scheduler.set_leaving(scheduled, node.is_leaving)
