"""Which of a step's effects people are told of. The notices go into the same commit."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Final

import msgspec
from msgspec.structs import replace

from treadle.cluster.effects import Effects
from treadle.cluster.job_view import JobView
from treadle.cluster.nodes import KnownNode
from treadle.cluster.views.cluster import ClusterView
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.notices import wording
from treadle.manager.notices.outbox import Outbox
from treadle.manager.notices.wording import Quote, for_chat
from treadle.model.containers import Usage
from treadle.model.hardware import USED_BY_STRANGERS, Fpga, Gpu
from treadle.model.jobs import JobState
from treadle.model.nodes import LAUNCH_FAULT, NodeState
from treadle.model.notices import Lane, Notice, Topic
from treadle.model.reports import JobReport
from treadle.store.batch import Batch

TROUBLES_FACT: Final = "node_troubles"
_HARMLESS_EVENTS: Final = ("submitted", "started", "held", "released", "moved", "idle", "ended")
Words = Callable[[JobReport, Quote], str]


class Notifier:
    def __init__(
        self,
        view: ClusterView,
        settings: ManagerSettings,
        usage: Mapping[str, Usage],
        stored: Iterable[Notice],
        troubles: dict[str, list[str]],
    ) -> None:
        self.outbox = Outbox(stored)
        self._view = view
        self._settings = settings
        self._usage = usage
        self._troubles = troubles
        """By node, the kinds that have been told of. They are stored, so that a new manager repeats none."""

    def record(self, effects: Effects, finished: Iterable[JobView], now: float, batch: Batch) -> None:
        if self._settings.webhook or self._settings.mail:
            self._tell_of_jobs(effects, finished, now)
        if self._settings.webhook:
            changes = [self._tell_of_node(name, now) for name in sorted(effects.node_states.union(effects.nodes))]
            if any(changes):
                batch.put_fact(TROUBLES_FACT, self._troubles)
        self.outbox.record(batch)

    def tell_of_drain(self, node: str, reason: str, now: float) -> None:
        """For one that no operator asked for."""
        if self._settings.webhook:
            self._post_of_node(node, "node_trouble", f"was drained: {for_chat(reason)}", now)

    def _tell_of_jobs(self, effects: Effects, finished: Iterable[JobView], now: float) -> None:
        for first, *_ in effects.launches:
            if first.serial == 0 and "start" in (run := effects.changed[first.job]).submission.spec.notify:
                self._mail(run, "jobs", "job_started", wording.of_start, now)
        for idle in effects.idle_notices:
            run, words = effects.changed[idle.job], partial(wording.of_idleness, idle=idle)
            self._post(run, "gpus", "gpu_idle", words, now)
            if idle.stop_in_s is not None:  # Nobody would think to ask for a warning.
                self._mail(run, "gpus", "gpu_idle", words, now)
        for run in finished:
            self._post(run, "jobs", "job_ended", wording.of_end, now)
            wanted = run.submission.spec.notify
            if "end" in wanted or ("failure" in wanted and run.progress.state is JobState.FAILED):
                self._mail(run, "jobs", "job_ended", wording.of_end, now)

    def _post(self, run: JobView, topic: Topic, event: str, words: Words, now: float) -> None:
        def content() -> tuple[str, bytes]:
            job = self._report(run, now)
            return words(job, for_chat), msgspec.json.encode(job)

        if self._settings.webhook:
            self.outbox.add(Lane("webhook", topic, run.submission.user), event, now, content)

    def _mail(self, run: JobView, topic: Topic, event: str, words: Words, now: float) -> None:
        def content() -> tuple[str, bytes]:
            job = self._report(run, now)
            return words(job, wording.for_mail) + wording.details(job), b"null"

        if self._settings.mail and self._settings.mail.address_of(run.submission.user):
            self.outbox.add(Lane("mail", topic, run.submission.user), event, now, content)

    def _report(self, run: JobView, now: float) -> JobReport:
        """Less than other users may read. A setback may quote a command or its output, and a master says anything."""
        job = self._view.job_reports(now, self._usage).of(run.submission, run.progress)
        if run.submission.application:
            return replace(job, message="", timeline=[], why=None)
        return replace(job, timeline=[event for event in job.timeline if event.kind in _HARMLESS_EVENTS], why=None)

    def _tell_of_node(self, name: str, now: float) -> bool:
        """Returns whether its troubles have changed. Of a silent node nothing is known yet."""
        node, told = self._view.nodes.get(name), self._troubles.get(name, [])
        if node is None:
            return self._troubles.pop(name, None) is not None
        if node.state is NodeState.SILENT or sorted(troubles := _troubles_of(node)) == told:
            return False
        if not troubles:
            del self._troubles[name]
            self._post_of_node(name, "node_well", "is well again" + ", and drained" * bool(node.record.drained), now)
        else:
            self._troubles[name] = sorted(troubles)
            self._post_of_node(name, "node_trouble", "; ".join(list(troubles.values())[:8]), now)
        return True

    def _post_of_node(self, name: str, event: str, what: str, now: float) -> None:
        self.outbox.add(Lane("webhook", "nodes", name), event, now, lambda: (f"Node {for_chat(name)} {what}", b"null"))


def _troubles_of(node: KnownNode) -> dict[str, str]:
    """By kind, since a text may change at every check."""
    if node.state is NodeState.LOST:
        return {"lost": "is lost"}
    troubles, hardware = {}, node.record.spec.hardware
    if node.problem:
        safe, fault, _ = node.problem.partition(LAUNCH_FAULT)
        troubles["unwell"] = f"is out of service: {for_chat(safe + fault)}"
    cards: dict[str, Gpu | Fpga] = {gpu.uuid: gpu for gpu in hardware.gpus}
    for key, card in (cards | {fpga.key: fpga for fpga in hardware.fpgas}).items():
        if card.problem and not card.excluded and not card.problem.startswith(USED_BY_STRANGERS):
            troubles[f"card {key}"] = f"withholds the card {for_chat(key)}: {for_chat(card.problem)}"
    return troubles
