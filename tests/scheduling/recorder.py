"""A test cluster that writes down, for the twin, what it is told and what its effects are."""

import re

from msgspec.structs import replace

from tests.scheduling.twin.events import Lifecycle
from tests.scheduling.twin.replay import check
from tests.scheduling.twin.shares import Layout
from tests.scheduling.twin.steps import Grant
from tests.support.clusters import ADMIN, Sim, job_spec
from treadle.model.containers import Cause
from treadle.model.principal import Principal
from treadle.model.requirements import requirements_of
from treadle.scheduling.shares.pools import FINE


def needs_of(spec, time_limit_s=None):
    size = {"memory_mib": spec.memory_mib, "vcores": spec.vcores, "gpus": spec.gpus, "fpgas": spec.fpgas}
    return requirements_of(spec, size | spec.resources, time_limit_s)


def in_front_of(scheduler):
    """The asks that the last pass began with, for having been overtaken. That depends on when it looked at them."""
    asks = [entry.ask for entry in scheduler.reserver.overtaking.in_front.values()]
    return [(ask.job.id, ask.is_master, ask.priority, ask.request_id) for ask in asks]


def layouts_of(scheduler):
    """Which of many equally fair divisions the scheduler has made. No report says so."""
    if (pools := scheduler.shares._current_pools()) is None:
        return {}
    queues = [queue for queue in scheduler.tree.by_path.values() if queue.has_a_share() or not queue.parent_queue]
    return {
        name: Layout(
            [(frozenset(node.name for node in scheduler.index.nodes(pool)), card) for pool, card in supply.lots],
            {queue.path: tuple(amount / FINE for amount in pools._of_lots(queue, name)) for queue in queues},
        )
        for name, supply in pools._supplies.items()
        if supply.lots
    }


class Recorder(Sim):
    """From the views it passes on only a job's queue, priority, time limit and lifecycle, and reports to be checked."""

    def __init__(self, queue_config, rules):
        super().__init__(queue_config, rules)
        self.transcript = []
        self._at_first = queue_config, rules
        self._requests = {}
        self._granted = set()
        self._stopped = set()
        self._layouts = []
        self._watch_passes()

    def _watch_passes(self):
        schedule = self.cluster._schedule

        def watched(now, budget):
            goes_on = self.scheduler.passes.unfinished and self._layouts
            schedule(now, budget)
            if not goes_on:
                self._layouts.append((layouts_of(self.scheduler), in_front_of(self.scheduler)))

        self.cluster._schedule = watched

    def check(self):
        check(*self._at_first, self.transcript)

    def live(self):
        return [name for name, run in self.cluster.view.jobs.items() if not run.progress.state.is_final]

    def note(self, *event):
        """After a command that the cluster has accepted."""
        if event:
            self.transcript.append((self.now, *event))
        self.transcript.append((self.now, "lifecycles", self._lifecycles()))

    def note_reports(self):
        asking = [name for name in self.live() if self.run(name).is_asking and not self.run(name).progress.held]
        self.note("why", {name: self.job(name, detailed=False).why.reason for name in asking})
        self.note("shares", {path: each.fair_share for path, each in self.cluster.view.queue_reports(self.now).items()})

    def _lifecycles(self):
        return {name: self._lifecycle(name) for name in self.live()}

    def _lifecycle(self, name):
        run = self.run(name)
        progress = run.progress
        if application := run.submission.application:
            wanted = {key: 0 if progress.held else run.requested(key) for key in self._requests[name]}
            wanted[None] = int(not (run.master or progress.ending or progress.held or application.unmanaged))
        else:
            room = run.unstarted if progress.throttle is None else max(0, progress.throttle - len(run.running))
            wanted = {None: 0 if progress.held else min(run.unstarted, room)}
        return Lifecycle(wanted, progress.held, bool(progress.awaits), bool(progress.ending))

    # Nodes and queues

    def join(self, *specs):
        for spec in specs:
            super().join(spec)
            self.note("join", spec)

    def lose(self, name):
        self.cluster.nodes.lose(name, self.now)
        self.note("lose", name, self._lifecycles())

    def silence(self, name):
        self.cluster.nodes.fell_silent(name, self.now)
        self.note("silence", name)

    def drain(self, name, is_drained):
        self.cluster.nodes.set_drained(name, "disks" if is_drained else None)
        self.note("drain", name, is_drained)

    def relabel(self, name, labels):
        self.cluster.nodes.set_labels(name, labels)
        self.note("relabel", name, labels)

    def add_window(self, nodes, start_s, end_s, users):
        self.note("add_window", self.cluster.windows.add(nodes, start_s, end_s, self.now, users=users))

    def remove_window(self, window_id):
        if self.cluster.windows.remove(window_id, self.now):
            self.note("remove_window", window_id)

    def reload(self, queue_config):
        super().reload(queue_config)
        self.note("reload", queue_config)

    def restart(self):
        self.advance()  # The records are those of the last step.
        super().restart()
        self._watch_passes()
        self.note("restart")

    # Jobs

    def submit(self, name, *, user="ann", groups=(), lasts_s=None, application=None, **options):
        spec, who, jobs = job_spec(**options), Principal(user, groups), self.cluster.jobs
        self._lasts_s[name], self._requests[name] = lasts_s, set()
        if application:
            progress = jobs.submit_application(name, spec, application, who, self.now).progress
        else:
            progress = jobs.submit(name, spec, who, self.now).progress
        needs = needs_of(spec, None if application else progress.time_limit_s)
        self.note("submit", name, who, progress.queue, progress.priority, spec, needs, bool(application))

    def cancel(self, name):
        super().cancel(name)
        self.note()

    def move(self, name, queue):
        before, progress = replace(self.run(name).progress), self.run(name).progress
        super().move(name, queue)
        if progress.queue != before.queue:
            self.note("move", name, progress.queue)
            if progress.priority != before.priority:
                self.note("set_priority", name, progress.priority)
            self._note_time_limit(name)

    def change(self, name, **changes):
        self.cluster.jobs.change(name, ADMIN, self.now, **changes)
        if "priority" in changes:
            self.note("set_priority", name, changes["priority"])
        if "time_limit_s" in changes:
            self._note_time_limit(name)
        self.note()

    def _note_time_limit(self, name):
        """An application's limit is not one of its containers."""
        if not self.run(name).submission.application:
            self.note("set_time_limit", name, self.run(name).progress.time_limit_s)

    def end_container(self, container, cause, exit_code=None, message=""):
        if container in self.cluster.view.attempts:
            super().end_container(container, cause, exit_code, message)
            self.note("end", container)

    # Masters

    def register(self, name):
        self.cluster.masters.register(name, "host", -1, "", self.now)
        self.note("register", name)

    def request(self, name, key, needs, count):
        self.cluster.masters.request(name, key, needs, count, self.now)
        self._requests[name].add(key)
        self.note("request", name, key, needs)

    def withdraw(self, name, key):
        self.cluster.masters.withdraw(name, key, self.now)
        self.note("withdraw", name, key)

    def launch(self, attempt):
        self.cluster.masters.take_grants(attempt.job, [attempt.serial])
        self.cluster.masters.mark_launched(attempt.container)
        self.note("launch", attempt.container)

    def release(self, attempt):
        self.cluster.masters.stop(attempt.container, "released")

    def fail_master(self, name):
        self.cluster.masters.fail(name, "it was silent", self.now)
        self.note()

    def sign_off(self, name):
        self.cluster.masters.sign_off(name, "succeeded", "", self.now)
        self.note()

    # Steps

    def _step(self):
        """Steps that ran out of budget are one step with the next. A container's id ends in a rising number."""
        self.agenda.advance_to(self.now)
        attempts, grants, preempted, stopped = [], {}, {}, set()
        while not attempts or self.cluster.next_step() < self.now:
            effects = self.cluster.step(self.now, self.budget)
            self.carry_out(effects)
            attempts.append([*effects.updated, *(attempt for launch in effects.launches for attempt in launch)])
        attempts = [replace(attempt) for some in attempts for attempt in some]
        new = [attempt for attempt in attempts if attempt.container not in self._granted]
        for attempt in sorted(new, key=lambda attempt: int(attempt.container.rpartition("-")[2])):
            request = attempt.terms and attempt.terms.key
            grants[attempt.container] = Grant(attempt.job, request, attempt.node, attempt.assignment)
        for attempt in attempts:
            if attempt.stopping and attempt.container not in self._stopped:
                if attempt.stopping.cause is Cause.PREEMPTED:
                    preempted[attempt.container] = re.match(r"preempted for job (\S+)", attempt.stopping.message)[1]
                else:
                    stopped.add(attempt.container)
        self._granted |= grants.keys()
        self._stopped |= {*preempted, *stopped}
        layouts, self._layouts = self._layouts, []
        self.note("step", grants, preempted, stopped, layouts)
