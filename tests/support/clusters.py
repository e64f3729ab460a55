"""A cluster on a clock that the test turns by hand. Sizes are in slots: one slot is 1 GiB and one vcore."""

import math
from collections import Counter
from functools import partial

import msgspec

from tests.support.recount import check_cluster
from treadle.cluster.cluster import Cluster, Snapshot
from treadle.model.containers import Cause, Outcome
from treadle.model.hardware import Fpga, Gpu, Hardware, NumaNode
from treadle.model.job_spec import Bitstream, JobSpec
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.principal import Principal
from treadle.model.queues import Bound, Defaults, QueueConfig, QueueSpec, full_path, lineage
from treadle.model.resources import Resources
from treadle.model.rules import Rules
from treadle.simulator.agenda import Agenda, Phase
from treadle.simulator.stand_in_master import submit_with_master, tell_masters

MOST_STEPS_AT_ONE_INSTANT = 1000
ADMIN = Principal("admin", is_admin=True)


def size(slots, **others):
    return {"memory_mib": 1024 * slots, "vcores": slots, **others}


def bound(slots=None, **amounts):
    named = {**({} if slots is None else size(slots)), **amounts}
    return Bound({name: Resources.from_size(named).get(name) for name in named})


def queue(name, **settings):
    return full_path(name), QueueSpec(**settings)


def config(*queues, defaults=None, **rest):
    specs = {step: QueueSpec() for path, _ in [("root.default", None), *queues] for step in lineage(path)}
    specs |= dict(queues)
    for path in {step for below in specs for step in lineage(below)[:-1]}:
        specs[path] = msgspec.structs.replace(specs[path], is_parent=True)
    return QueueConfig(specs, Defaults(**{"policy": "drf", **(defaults or {})}), **rest)


def node(
    name, slots=8, *, rack=DEFAULT_RACK, labels=None, gpus=0, fpgas=(), numa=(), only_user=None, dedicated=(), **amounts
):
    """`gpus` is a number of A100s or a list of models, `numa` each NUMA node's slots, `fpgas` what each card holds."""
    parts = (NumaNode(n, tuple(range(sum(numa[:n]), sum(numa[: n + 1]))), 1024 * part) for n, part in enumerate(numa))
    hardware = Hardware(
        tuple(parts),
        tuple(Gpu(f"gpu-{n}", model) for n, model in enumerate(["A100"] * gpus if isinstance(gpus, int) else gpus)),
        tuple(Fpga("intel", f"acl{n}", sha256=held) for n, held in enumerate(fpgas)),
    )
    return NodeSpec(
        name, size(slots, **amounts), rack, labels or {}, hardware, only_user=only_user, dedicated=dedicated
    )


def cluster(nodes=1, slots=8, queues=(), *, defaults=None, users=None, **rules):
    """`nodes` is a list, or how many of `slots` each. Jobs that fit nowhere wait unless `refuse_oversized` is set."""
    rules = Rules(**{"preemption_grace_s": 0, "refuse_oversized": False, "watch_masters": False, **rules})
    sim = Sim(config(*queues, defaults=defaults, users=users or {}), rules)
    sim.join(*([node(f"n{n}", slots) for n in range(nodes)] if isinstance(nodes, int) else nodes))
    return sim


def preempting(nodes=1, slots=8, queues=(), *, threshold=1.0, grace_s=0, **rest):
    """Every leaf preempts after ten seconds below `threshold` of its share."""
    defaults = {"fair_share_timeout_s": 10, "fair_share_threshold": threshold}
    return cluster(nodes, slots, queues, defaults=defaults, preemption=True, preemption_grace_s=grace_s, **rest)


def fill(sim, *arguments, **options):
    sim.submit(*arguments, **options)
    sim.advance()


def job_spec(queue=None, tasks=None, slots=1, bitstream=None, **options):
    bitstream = bitstream and Bitstream(f"/{bitstream}.aocx", bitstream)
    return JobSpec(["true"], queue=queue, count=tasks, bitstream=bitstream, **{**size(slots), **options})


class Sim:
    """Events take effect at once. The scheduler runs at `advance`, and all cached totals are checked at each step."""

    def __init__(self, queue_config, rules):
        self.config = queue_config
        self.cluster = Cluster(queue_config, rules)
        self.agenda = Agenda()
        self.budget = math.inf
        self.launched = []
        self.stops = []
        self._epoch = 0
        self._lasts_s = {}
        self._masters = {}

    @property
    def now(self):
        return self.agenda.now

    @now.setter
    def now(self, now):
        self.agenda.now = now

    @property
    def jobs(self):
        return self.cluster._state.jobs

    @property
    def scheduler(self):
        return self.cluster._state.scheduler

    def join(self, *specs):
        for spec in specs:
            running = [attempt.container for attempt in self.cluster.view.attempts_on(spec.name)]
            running += (rank.container for rank in self.cluster.view.ranks.values() if rank.node == spec.name)
            self.cluster.nodes.connected(spec, self.now, containers=running)

    def submit(
        self, name, queue=None, tasks=None, slots=1, *, user="ann", groups=(), lasts_s=None, master=None, **more
    ):
        """With no `lasts_s` its tasks run until the test ends them, or their time limit does."""
        self._lasts_s[name] = lasts_s
        spec, who = job_spec(queue, tasks, slots, **more), Principal(user, groups)
        if master is None:
            return self.cluster.jobs.submit(name, spec, who, self.now)
        lasts_s = math.inf if lasts_s is None else lasts_s
        self._masters[name] = submit_with_master(self.cluster, self.agenda, name, spec, size(master), lasts_s, who, {})
        return self.run(name)

    def cancel(self, name):
        self.cluster.jobs.cancel(name, "cancelled", self.now)

    def move(self, name, queue):
        self.cluster.jobs.move(name, queue, Principal(self.run(name).submission.user), self.now)

    def reload(self, queue_config):
        self.cluster.reload(queue_config, self.now)
        self.config = queue_config

    def end(self, name, tasks=1, exit_code=0, cause=Cause.EXITED):
        for attempt in list(self.run(name).running.values())[:tasks]:
            self.end_container(attempt.container, cause, exit_code)

    def end_container(self, container, cause, exit_code=None, message=""):
        if attempt := self.cluster.view.attempts.get(container) or self.cluster.view.ranks.get(container):
            self.cluster.nodes.container_ended(attempt.node, container, Outcome(cause, exit_code, message), self.now)

    def restart(self):
        """A new cluster from the stored records alone. Its nodes are silent until they join again."""
        old, self._epoch = self.cluster, self._epoch + 1
        self.cluster = Cluster(self.config, old.rules, self._epoch)
        nodes = [_stored(known.record) for known in old.view.nodes.values()]
        unfinished = [run for run in old.view.jobs.values() if not run.progress.state.is_final]
        jobs = [(run.submission, _stored(run.progress), list(map(_stored, run.attempts()))) for run in unfinished]
        windows = list(map(_stored, old.view.windows.values()))
        draining, last_window = old.view.draining_queues(), old._state.windows.last_id
        live_steps = [run for run in old.view.steps.values() if not run.progress.state.is_final]
        steps = [(run.submission, _stored(run.progress), list(map(_stored, run.attempts()))) for run in live_steps]
        self.cluster.restore(
            Snapshot(nodes, jobs, draining=draining, windows=windows, last_window=last_window, steps=steps), self.now
        )
        for name in self._masters.keys() & self.cluster.view.applications.keys():
            _reconnect(self._masters[name], self.cluster, name)

    def restart_and_rejoin(self):
        self.restart()
        self.join(*(known.record.spec for known in list(self.cluster.view.nodes.values())))
        self.advance()

    def advance(self, seconds=0):
        until_s, steps = self.now + seconds, 0
        while True:
            self._step()
            next_s = max(self.now, min(self.agenda.next_s(), self.cluster.next_step()))
            if self.jobs.effects.changed or self.jobs.effects.stops:  # A master has acted on what it heard.
                next_s = self.now
            if next_s > until_s:
                break
            steps = steps + 1 if next_s == self.now else 0
            assert steps < MOST_STEPS_AT_ONE_INSTANT, "the cluster does not come to rest"
            self.now = next_s
        self.now = until_s

    def run(self, name):
        return self.cluster.view.jobs[name]

    def job(self, name, detailed=True):
        return self.cluster.view.job_reports(self.now, detailed=detailed).of(
            self.run(name).submission, self.run(name).progress
        )

    def why(self, name):
        return self.job(name).why

    def queue(self, name):
        return self.cluster.view.queue_reports(self.now)[full_path(name)]

    def running(self):
        """Tasks by job, for the jobs that run any."""
        return {name: len(run.running) for name, run in self.cluster.view.jobs.items() if run.running}

    def preempted(self):
        return Counter({name: run.progress.preempted for name, run in self.cluster.view.jobs.items()}) + Counter()

    def _step(self):
        self.agenda.advance_to(self.now)
        self.carry_out(self.cluster.step(self.now, self.budget))

    def carry_out(self, effects):
        check_cluster(self.cluster._state)
        for attempt in (attempt for attempts in effects.launches for attempt in attempts):
            self.launched.append(attempt)
            lasts_s, limit_s = self._lasts_s[attempt.job], self.run(attempt.job).progress.time_limit_s
            if not (attempt.is_master or attempt.head):
                self._end_later(lasts_s, attempt.container, Outcome(Cause.EXITED, 0))
                self._end_later(limit_s, attempt.container, Outcome(Cause.TIME_LIMIT, message="out of time"))
        for stop in sorted(effects.stops, key=lambda stop: stop.container not in self.cluster.view.ranks):
            self.stops.append(stop)
            grace_s = self.cluster.rules.preemption_grace_s if stop.cause is Cause.PREEMPTED else 0
            self._end_later(grace_s, stop.container, Outcome(stop.cause, message=stop.message))
        if self._masters:
            tell_masters(self._masters, effects)

    def _end_later(self, seconds, container, outcome):
        if seconds is not None:
            end = partial(self.end_container, container, outcome.cause, outcome.exit_code, outcome.message)
            self.agenda.add(self.now + seconds, Phase.TASK_ENDS, end)


def _reconnect(master, cluster, name):
    """As a real master does after a failover, it makes its open requests again."""
    master._cluster, master._job = cluster, cluster.view.applications[name]
    for waiting in filter(None, master._waiting.values()):
        master._ask(waiting[0], 0)


def _stored(record):
    return msgspec.json.decode(msgspec.json.encode(record), type=type(record))
