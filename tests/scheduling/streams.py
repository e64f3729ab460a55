"""Seeded streams of random queues, nodes, jobs, masters and mishaps."""

import math
import os
from contextlib import suppress
from random import Random

import pytest
from msgspec.structs import replace

from tests.scheduling.recorder import Recorder, needs_of
from tests.scheduling.twin.steps import ALWAYS_COMPARED
from tests.support.clusters import bound, config, job_spec, node, queue
from treadle.model.applications import Application, RequestKey
from treadle.model.containers import Cause
from treadle.model.errors import InputError
from treadle.model.jobs import JobState
from treadle.model.principal import Principal
from treadle.model.queues import Bound, Options, UserSpec
from treadle.model.rules import Rules

LEAVES = ["a", "b", "c", "p.x", "p.y", "p.q.z"]
CONSTRAINTS = [
    "NOTIN,NODE,web",
    "NOTIN,NODE,*",
    "NOTIN,NODE,all/web",
    "NOTIN,NODE,not-self/web",
    "NOTIN,NODE,not-self/db",
    "NOTIN,RACK,not-self/db",
    "IN,NODE,all/db",
    "IN,RACK,not-self/web",
    "IN,RACK,app-tag/team/web",
    "CARDINALITY,NODE,all/web,all/db,0,1",
    "CARDINALITY,RACK,web,0,2",
    "OR(IN,NODE,all/db:IN,RACK,web)",
    "OR(IN,NODE,app-id/j1/*:disk=ssd)",
    "AND(disk!=ssd:NOTIN,NODE,app-id/j1/db)",
]
# The odds of each option, and the weight of some events. A stream with one theme meets its rare orders of events.
# `mixed` draws its own odds.
THEMES = {
    "tags": {"tags": 0.8, "constraint": 0.7, "job_tags": 0.5, "rack": 0.7, "gang": 0.2, "lasts_s": 0.7, "labels": 0.1},
    "locality": {"prefer_nodes": 0.7, "prefer_racks": 0.7, "rack": 0.9, "application": 0.2, "lasts_s": 0.9}
    | {"avoid_nodes": 0.2, "only_user": 0.2, "user": 0.3, "slots": 0.2},
    "backfill": {"slots": 0.5, "time_limit_s": 0.9, "lasts_s": 0.5, "gang": 0.2, "application": 0.1, "weight": 0.3},
    "limits": {"maximum": 0.4, "max_job_share": 0.4, "user": 0.7, "user_maximum": 0.9, "slots": 0.2, "lasts_s": 0.7}
    | {"gang": 0.5, "minimum": 0.2},
    "admission": {"max_running_jobs": 0.6, "user": 0.6, "lasts_s": 0.4, "after": 0.4, "start_within_s": 0.2}
    | {"reload": 4, "move": 2, "change": 3},
    "cards": {"cards": 0.9, "gpus": 0.6, "vcores": 0.5, "slots": 0.2, "lasts_s": 0.8, "gpu_model": 0.1, "gang": 0.1},
    "devices": {"cards": 0.8, "gpus": 0.2, "fpgas": 0.4, "numa": 0.5, "licences": 0.4, "resources": 0.3, "slots": 0.3}
    | {"lasts_s": 0.5, "minimum": 0.2, "gang": 0.1},
    "masters": {"application": 0.8, "slots": 0.3, "lasts_s": 0.6, "max_master_share": 0.6, "time_limit_s": 0.2}
    | {"tags": 0.2, "constraint": 0.15, "maximum": 0.2, "lose_master": 8},
    "order": {"weight": 0.5, "minimum": 0.7, "policy": 0.6, "slots": 0.2, "lasts_s": 0.9, "priority": 0.2},
    "shares": {"weight": 0.4, "minimum": 0.2, "policy": 0.2, "vcores": 0.4, "slots": 0.6, "lasts_s": 0.2, "user": 0.4}
    | {"usage_half_life_s": 0.25, "preemptable": 0.1, "maximum": 0.15, "gang": 0.15},
    "pools": {"cards": 0.8, "gpus": 0.5, "gpu_model": 0.5, "two_models": 0.3, "labels": 0.3, "dedicated": 0.2}
    | {"queue_labels": 0.15, "weight": 0.3, "minimum": 0.25, "policy": 0.3, "slots": 0.3, "lasts_s": 0.2}
    | {"only_user": 0.1, "user": 0.3, "share_among": 0.2, "application": 0.15, "reload": 1, "relabel": 1},
    "models": {"cards": 1, "gpus": 0.7, "gpu_model": 0.3, "two_models": 0.5, "quota": 0.4, "user": 0.4, "gang": 0.4}
    | {"same": 0.4, "rack": 0.7, "labels": 0.1, "keep_per_gpu": 0.6, "slots": 0.2, "lasts_s": 0.6, "move": 2}
    | {"reclaimable": 0.1, "restart": 0.6},
    "policies": {"share_among": 0.5, "user": 0.6, "priority": 0.5, "preempt_by_priority": 0.5, "reclaimable": 0.2}
    | {"protected_for_s": 0.2, "minimum": 0.2, "maximum": 0.15, "user_maximum": 0.3, "policy": 0.3, "slots": 0.4}
    | {"vcores": 0.3, "lasts_s": 0.1, "gang": 0.1, "cards": 0.4, "gpus": 0.2, "usage_half_life_s": 0.1}
    | {"change": 3, "reload": 1, "move": 1},
    "spare": {"reclaimable": 0.35, "protected_for_s": 0.3, "slots": 0.6, "time_limit_s": 0.3, "lasts_s": 0.4}
    | {"application": 0.25, "gang": 0.15, "maximum": 0.2, "weight": 0.2, "max_reservations": 0.3}
    | {"reload": 1.5, "move": 2, "restart": 0.6},
    "windows": {"add_window": 5, "remove_window": 1, "time_limit_s": 0.7, "short_task_s": 0.7, "slots": 0.6}
    | {"lasts_s": 0.6, "user": 0.4, "gang": 0.2, "application": 0.1, "max_reservations": 0.3, "restart": 0.6},
    "caps": {"max_per_user": 0.7, "memory_only": 0.4, "user": 0.5, "application": 0.3, "max_master_share": 0.5}
    | {"slots": 0.4, "vcores": 0.4, "gang": 0.1, "lasts_s": 0.5, "minimum": 0.3, "maximum": 0.2, "priority": 0.3}
    | {"preempt_by_priority": 0.3, "share_among": 0.2, "reclaimable": 0.1, "reload": 1.5, "move": 2, "restart": 0.6},
    "mixed": {},
}


def seeds(quick, slow):
    if chosen := os.environ.get("TREADLE_SEEDS"):
        return range(*map(int, chosen.split("-")))
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(quick + slow)]


class Stream:
    def __init__(self, seed, theme, nodes, preemption, reserves=True, **odds):
        self.random = Random(f"{seed} {theme} {nodes}")
        self.theme, self.odds = THEMES[theme], THEMES[theme] | odds
        self.leaves = self.random.sample(LEAVES, self.random.choice([2, 3, 3, 6]))
        """With few, jobs often share a leaf."""
        self.names = [f"n{number}" for number in range(nodes)]
        self.scale = math.ceil(nodes / 4)
        """Larger clusters get larger jobs and limits, so that they fill too."""
        self.submitted, self.last_job = 0, None
        grace_s = self.random.choice([0, 5, 5])
        rules = Rules(preemption, grace_s, node_timeout_s=math.inf, refuse_oversized=False, watch_masters=False)
        keep_per_gpu = [{"vcores": 1}, {"vcores": 0.5, "memory_mib": 1024}]
        rules = replace(rules, **self.some(keep_per_gpu=keep_per_gpu, max_reservations=[0, 1, 2], short_task_s=[0, 10]))
        # Among many nodes the twin could not tell what room is withheld from a preemptor.
        if not reserves or (preemption and nodes > ALWAYS_COMPARED):
            rules = replace(rules, max_reservations=0)
        self.sim = Recorder(self.queues(), rules)
        self.sim.join(*map(self.node, self.names[self.random.randint(0, min(2, nodes - 1)) :]))

    def some(self, **choices):
        """Some of the options, each with one of its values."""
        for name in choices:
            self.odds.setdefault(name, 0 if self.theme else self.random.choice([0, 0, 0.15, 0.5]))
        picked = (name for name in choices if self.random.random() < self.odds[name])
        return {name: self.random.choice(choices[name]) for name in picked}

    def if_in_theme(self, **choices):
        """As `some`, for options that only their own theme has."""
        return self.some(**{name: values for name, values in choices.items() if name in self.theme})

    def bound(self, slots=None, **amounts):
        return bound(slots and slots * self.scale, **{name: amount * self.scale for name, amount in amounts.items()})

    def queues(self):
        paths = [path for path in [*LEAVES, "p", "p.q"] if self.random.random() < 0.85]
        queues = [queue(path, **self.queue_settings(path)) for path in paths]
        defaults = {"policy": self.random.choice(["fair", "drf"]), "min_share_timeout_s": 3, "fair_share_timeout_s": 6}
        defaults["fair_share_threshold"] = self.random.choice([0.5, 1.0])
        defaults["max_priority"] = self.random.choice([None, 2, 2, 2])
        users = {name: self.user_settings() for name in ("bob", "cy", "@staff")}
        options = Options(paired_minimums=self.random.random() < 0.2, **self.if_in_theme(memory_only=[True]))
        return config(*queues, defaults=defaults, users=users, options=options)

    def with_quota(self, maximum):
        quota = self.some(quota=[{"a100": 1000}, {"t100": 2000}, {"a100": 2000, "t100": 0}]).get("quota")
        return replace(maximum or Bound(), gpu_models=quota) if quota else maximum

    def user_settings(self):
        limits = self.some(max_running_jobs=[1, 3], user_maximum=[self.bound(5), self.bound(4), self.bound(gpus=1)])
        return UserSpec(limits.get("max_running_jobs"), self.with_quota(limits.get("user_maximum")))

    def queue_settings(self, path):
        bound = self.bound
        settings = self.some(
            weight=[0, 0.5, 2, 3],
            policy=["fair", "drf", "fifo"] if path in LEAVES else ["fair", "drf"],
            minimum=[bound(2), bound(5), bound(vcores=3), bound(gpus=1), Bound(percents={"*": 25})],
            maximum=[bound(3), bound(7), bound(vcores=4), bound(gpus=2), Bound(percents={"*": 50})],
            max_container=[Bound({"memory_mib": 3072})],
            max_running_jobs=[1, 2, 4],
            max_master_share=[-1, 0.25, 1],
            preemptable=[False],
            usage_half_life_s=[30],
            max_job_share=[0.25, 0.5],
            default_run_time_s=[40],
            share_among=["users"],
            preempt_by_priority=[True],
            reclaimable=[True],
            protected_for_s=[4, 20],
        )
        caps = [bound(1), bound(4), bound(memory_mib=6144), bound(gpus=1), Bound(percents={"*": 30})]
        settings |= self.if_in_theme(max_per_user=caps)
        labels = self.some(queue_labels=[{"disk": "ssd"}]).get("queue_labels", {})
        return settings | {"labels": labels, "maximum": self.with_quota(settings.get("maximum"))}

    def node(self, name):
        slots = self.random.choice([4, 8])
        extras = self.some(rack=["/r1", "/r2"], labels=[{"disk": "ssd"}], numa=[(slots // 2,) * 2], licences=[2])
        cards = {"gpus": self.random.choice([0, 2, 4]), "fpgas": self.random.choice([(), ("aa", None), ("bb", "aa")])}
        extras |= self.some(only_user=["ann", "bob"])
        spec = node(name, slots, **extras, **(cards if self.some(cards=[True]) else {}))
        models = self.some(two_models=["ATTT", "TTAA"]).get("two_models") or self.random.choice("AT") * 4
        gpus = tuple(replace(gpu, model=f"{model}100") for gpu, model in zip(spec.hardware.gpus, models, strict=False))
        spec = replace(spec, hardware=replace(spec.hardware, gpus=gpus))
        return replace(spec, labels={"disk": "ssd"}, dedicated=("disk",)) if self.some(dedicated=[True]) else spec

    def task(self):
        options = self.some(slots=[2, 3, 4, 8], vcores=[0.5, 3], resources=[{"licences": 1}], gang=[True])
        options |= self.some(tags=[("web",), ("db",), ("web", "db")], constraint=CONSTRAINTS, time_limit_s=[8, 12, 20])
        options |= self.some(labels=[{"disk": "ssd"}], avoid_nodes=[(self.any_node(),)])
        options |= self.some(prefer_nodes=[(self.any_node(),)], prefer_racks=[("/r1",)])
        options |= self.some(gpus=[0.25, 0.5, 0.7, 1, 2], numa=["single", "any"], fpgas=[1, 2])
        options |= self.some(gpu_model=["a100", "t100"]) if "gpus" in options else {}
        options |= self.some(same=["rack", "rack", "disk"]) if "gang" in options else {}
        return options | ({"bitstream": self.random.choice(["aa", "bb", "cc", None])} if "fpgas" in options else {})

    def count(self):
        return self.random.choice([1, 1, 2, 3, 9]) * self.random.choice([1, self.scale])

    def job(self):
        options = {"queue": self.random.choice(self.leaves)}
        options |= self.some(user=["bob", "cy"], priority=[1, 2], job_tags=[("team",)], start_within_s=[15])
        options["groups"] = ("staff",) * (options.get("user") == "cy")
        if not self.some(application=[True]):
            return options | self.task() | {"tasks": self.count()} | self.some(lasts_s=[5, 12, 30], retries=[1])
        unmanaged, keeps = self.random.random() < 0.15, self.random.random() < 0.5
        application = Application("test", 3, unmanaged, keeps, bitstreams_at_launch=False)
        return options | {"application": application, "slots": self.random.choice([1, 1, 2])}

    def any_node(self):
        return self.random.choice(self.names)

    def any_of(self, things):
        if not (things := list(things)):
            raise InputError("there is none")
        return self.random.choice(things)

    def live_job(self):
        return self.any_of(self.live())

    def live(self):
        return self.sim.live()

    def known(self):
        return dict(self.sim.cluster.view.nodes)

    # Events of jobs

    def submit(self):
        self.submitted += 1
        self.last_job = self.last_job if self.last_job and self.random.random() < 0.35 else self.job()
        batch_jobs = [(name,) for name in self.live() if name not in self.sim.cluster.view.applications]
        after = self.some(after=batch_jobs or [()]) if self.random.random() < 0.3 else {}
        self.sim.submit(f"j{self.submitted}", **self.last_job, **after)

    def end(self):
        cause, exit_code = self.random.choice([(Cause.EXITED, 0)] * 4 + [(Cause.EXITED, 1), (Cause.LOST, None)])
        launched = [attempt for attempt in self.sim.run(self.live_job()).running.values() if attempt.launched]
        for attempt in self.random.sample(launched, min(len(launched), self.random.randint(1, 3 * self.scale))):
            self.sim.end_container(attempt.container, cause, exit_code)

    def cancel(self):
        self.sim.cancel(self.live_job())

    def move(self):
        self.sim.move(self.live_job(), self.random.choice(LEAVES))

    def change(self):
        changes = {"held": [True, False, False], "priority": [-1, 2], "time_limit_s": [5, 500], "throttle": [0, 1]}
        what = self.random.choice(list(changes))
        self.sim.change(self.live_job(), **{what: self.random.choice(changes[what])})

    def dry_run(self):
        self.sim.cluster.view.dry_run(self.sim.run(self.live_job()).submission.spec, Principal("ann"), self.sim.now)

    # Events of masters

    def master(self):
        """One that runs. It registers before it does anything else."""
        runs = self.sim.cluster.view.applications.values()
        runs = [run for run in runs if not (run.progress.ending or run.progress.awaits)]
        run = self.any_of(run for run in runs if run.master or run.application.unmanaged)
        if not run.state.master.registered:
            self.sim.register(run.id)
        return run

    def request_key(self):
        """Requests of one priority have no order, and the twin could not tell which of them a preemption was for."""
        return RequestKey(
            self.random.randrange(3), 0 if self.sim.cluster.rules.preemption else self.random.randrange(2)
        )

    def request(self):
        name, spec = self.master().id, job_spec(**self.task())
        needs = replace(needs_of(spec, spec.time_limit_s), only_preferred=bool(spec.prefer_racks and spec.prefer_nodes))
        self.sim.request(name, self.request_key(), needs, self.random.choice([0, *[self.count()] * 5]))

    def withdraw(self):
        self.sim.withdraw(self.master().id, self.request_key())

    def launch(self):
        for attempt in self.master().running.values():
            if not (attempt.launched or attempt.stopping) and self.random.random() < 0.8:
                self.sim.launch(attempt)

    def release(self):
        self.sim.release(self.any_of(self.master().running.values()))

    def lose_master(self):
        run = self.master()
        self.random.choice([self.sim.fail_master, self.sim.fail_master, self.sim.sign_off])(run.id)
        if run.master:
            self.sim.end_container(run.master.container, Cause.EXITED, 0)

    # Events of nodes and queues

    def reload(self):
        self.sim.reload(self.queues())

    def join(self):
        name = self.any_node()
        known = self.sim.cluster.view.nodes.get(name)
        self.sim.join(replace(known.record.spec, rack=self.node(name).rack) if known else self.node(name))

    def known_node(self):
        return self.any_of(self.known())

    def lose(self):
        self.sim.lose(self.known_node())

    def silence(self):
        self.sim.silence(self.known_node())

    def drain(self):
        self.sim.drain(self.known_node(), self.random.random() < 0.5)

    def relabel(self):
        self.sim.relabel(self.known_node(), {"disk": self.random.choice(["ssd", None])})

    def add_window(self):
        start_s = self.sim.now + self.random.choice([0, 10, 15, 40])
        nodes, users = [self.known_node(), self.known_node()], self.random.choice([(), (), ("ann",), ("bob",)])
        self.sim.add_window(nodes, start_s, start_s + self.random.choice([5, 20]), users)

    def remove_window(self):
        self.sim.remove_window(self.any_of(self.sim.cluster.view.open_windows))

    def restart(self):
        self.sim.restart()
        self.sim.join(*(known.record.spec for known in self.known().values() if self.random.random() < 0.9))

    def play(self, events):
        self.some(application=[True])
        weights = {"submit": 16, "end": 8, "cancel": 3, "dry_run": 1, "change": 1, "move": 0.4}
        of_masters = {"request": 30, "launch": 12, "withdraw": 4, "release": 6, "lose_master": 4}
        weights |= {event: weight * self.odds["application"] for event, weight in of_masters.items()}
        # A change to nodes or queues wakes every job, and would hide a lost wake-up.
        upheavals = ["reload", "restart", "join", "lose", "silence", "drain", "relabel", "add_window", "remove_window"]
        weights |= dict.fromkeys(upheavals, 0.1 if self.theme else 1.2) | {"join": 0.2 if self.theme else 2.4}
        weights = {event: self.theme.get(event, weight) for event, weight in weights.items()}
        for event in self.random.choices(list(weights), list(weights.values()), k=events):
            with suppress(InputError):
                getattr(self, event)()
            if self.random.random() < 0.6:
                # A pass that is cut short gives preemptors an extra turn, which the twin could not foresee.
                budgets = [math.inf] if self.sim.cluster.rules.preemption else [math.inf, math.inf, math.inf, 1, 3]
                self.sim.budget = self.random.choice(budgets)
                self.sim.advance(self.random.choice([0, 0, 1, 4, 11]))
                self.check_jobs()
        self.sim.advance()

    def check_jobs(self):
        sim = self.sim
        sim.advance()
        sim.note_reports()
        for run in map(sim.run, sim.live()):
            progress = run.progress
            if run.submission.application or progress.ending:
                continue
            if run.submission.spec.gang and not progress.restarting:
                assert len(run.running) + progress.succeeded in (0, run.submission.tasks)
            assert progress.state is not JobState.WAITING or sim.job(run.id, detailed=False).why
            if run.attempts() or progress.again:
                assert (progress.state is JobState.RUNNING) == bool(run.attempts())
