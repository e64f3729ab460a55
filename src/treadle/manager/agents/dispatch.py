"""Telling agents what the cluster has decided, once that is on disk."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from treadle.cluster.cluster import Cluster
from treadle.cluster.effects import Effects
from treadle.cluster.job_view import ApplicationView, JobView
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.agents.allocations import allocation_launches, step_launches
from treadle.manager.agents.gang_ranks import Rank, Seat, ranks
from treadle.manager.agents.launches import launches
from treadle.model.containers import Cause, Outcome
from treadle.model.jobs import Attempt
from treadle.model.log_fields import LogFields
from treadle.protocol.agent import Acknowledged, FindPort, Launch, Message, SetTimeLimit, Stop, TagPinned, ToManager
from treadle.protocol.framing import Channel

log = logging.getLogger(__name__)


class Outbox:
    """What must wait for the next commit."""

    def __init__(self) -> None:
        self.launches: list[tuple[Attempt, Launch]] = []
        """Those that masters have ordered, and those of steps that have just got their port."""
        self.acknowledged: dict[str, list[str]] = defaultdict(list)
        """The containers whose outcomes have arrived, by node."""
        self.pins: list[tuple[str, TagPinned]] = []
        """With the nodes that wait for them."""


class Dispatcher:
    def __init__(self, cluster: Cluster, settings: ManagerSettings, wake: Callable[[], None]) -> None:
        self.channels: dict[str, Channel[ToManager]] = {}
        """Of the nodes that are in touch."""
        self.outbox = Outbox()
        self.launch_master: Callable[[ApplicationView, Attempt], Launch] | None = None
        """Set by the adapter that takes applications."""
        self._cluster = cluster
        self._settings = settings
        self._wake = wake
        self._awaiting_port: dict[str, tuple[JobView, list[Attempt]]] = {}
        """Gangs, by the container of their first task."""

    def launch_gang(self, first_container: str, port: int) -> None:
        """The node of its first task has found that port free."""
        self._drop_broken_gangs()
        if (waiting := self._awaiting_port.pop(first_container, None)) is None:
            return
        run, attempts = waiting
        if run.submission.origin:
            self._cluster.steps.set_port(run.id, port)
            self.outbox.launches += self._launches(run, attempts)
            self._wake()
        else:
            self._send_launches(self._launches(run, attempts, port))

    def send(self, node: str, message: Message) -> None:
        """A node that is out of touch misses it, and is put right when it reports."""
        if channel := self.channels.get(node):
            channel.send(message)

    def carry_out(self, effects: Effects, outbox: Outbox) -> None:
        self._send_launches(outbox.launches)
        for attempts in effects.launches:
            self._launch(effects.changed[attempts[0].job], attempts)
        for attempts in effects.step_launches:
            self._launch(effects.steps[attempts[0].job], attempts)
        self._drop_broken_gangs()
        for attempt in effects.retimed:
            if (run := self._cluster.view.jobs_and_steps.get(attempt.job)) and run.progress.time_limit_s is not None:
                self.send(attempt.node, SetTimeLimit(attempt.container, run.progress.time_limit_s))
        for stop in effects.stops:
            is_preempted = stop.cause is Cause.PREEMPTED
            usual_s = self._settings.preemption_grace_s if is_preempted else self._settings.cancel_grace_s
            grace_s = self._cluster.view.grace_s(stop.container, usual_s, is_preempted)
            self.send(stop.node, Stop(stop.container, stop.cause, stop.message, grace_s))
        for node_name, pin in outbox.pins:
            self.send(node_name, pin)
        for node_name, containers in outbox.acknowledged.items():
            self.send(node_name, Acknowledged(containers))

    def _launch(self, run: JobView, attempts: list[Attempt]) -> None:
        if run.submission.spec.gang and run.progress.port is None:
            self._awaiting_port[attempts[0].container] = run, attempts
            self.send(attempts[0].node, FindPort(attempts[0].container))
        else:
            self._send_launches(self._launches(run, attempts))

    def _send_launches(self, made: Iterable[tuple[Attempt, Launch]]) -> None:
        for attempt, launch in made:
            # A node that reported during the commit did not list this attempt, so it has been written off.
            if attempt.outcome is None:
                self.send(attempt.node, launch)

    def _drop_broken_gangs(self) -> None:
        """No agent knows of a gang that awaits its port, so none would answer an order to stop it."""
        for first, (_, attempts) in list(self._awaiting_port.items()):
            if any(attempt.outcome or attempt.stopping for attempt in attempts):
                del self._awaiting_port[first]
                self._end_unlaunched(attempts, Outcome(Cause.NEVER_STARTED, message="its gang was not launched"))

    def _end_unlaunched(self, attempts: list[Attempt], outcome: Outcome) -> None:
        for attempt in attempts:
            self._cluster.nodes.container_ended(attempt.node, attempt.container, outcome, time.time())
        self._wake()

    def _launches(self, run: JobView, attempts: list[Attempt], port: int = 0) -> Iterable[tuple[Attempt, Launch]]:
        first = attempts[0]
        try:
            if run.submission.application is None:
                return zip(attempts, self._of_tasks(run, attempts, port), strict=False)
            if self.launch_master is not None:
                application = self._cluster.view.applications.get(run.id)  # It may have ended during the commit.
                return [(first, self.launch_master(application, first))] if application else []
            problem = "the manager was started without --yarn"
        except Exception as error:
            # The attempt is on disk, so a fault that ended this manager would go on to end each of its successors.
            log.exception("cannot launch job %(job)s", LogFields(job=run.id))
            problem = f"the manager could not make its launch: {type(error).__name__}"
        self._end_unlaunched(attempts, Outcome(Cause.LAUNCH_FAILED, message=problem))
        return []

    def _of_tasks(self, run: JobView, attempts: list[Attempt], port: int) -> list[Launch]:
        spec, origin, view, settings = run.submission.spec, run.submission.origin, self._cluster.view, self._settings
        if not (origin or spec.is_allocation):
            seats = [Seat(attempt.node, attempt.assignment.gpus) for attempt in attempts]
            gang = ranks(spec, seats, lambda name: view.node(name).spec, port) if spec.gang else [Rank()]
            return launches(run, attempts, settings, gang)
        head = view.attempts.get(origin.head if origin else attempts[0].container)
        if head is None or any(part.container not in view.attempts for part in head.room):  # It broke in the commit.
            self._end_unlaunched(attempts, Outcome(Cause.NEVER_STARTED, message="its allocation was not whole"))
            return []
        if origin:
            return step_launches(run, attempts, head, view, settings)
        return allocation_launches(run, attempts, view, settings)
