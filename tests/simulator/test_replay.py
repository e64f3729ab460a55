"""A history is made by hand-driving a cluster into a real store, and is then read and replayed as a user's would be."""

import json
from contextlib import closing
from functools import partial
from random import Random
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from tests.support import clusters
from tests.support.clusters import ADMIN
from treadle.client.api import Api
from treadle.cluster.cluster import Cluster
from treadle.manager.state import past_jobs as paging
from treadle.manager.state.recording import record
from treadle.model.applications import Application, RequestKey
from treadle.model.containers import Cause, Outcome
from treadle.model.dependencies import Dependency
from treadle.model.errors import InputError
from treadle.model.hardware import Gpu, Hardware
from treadle.model.job_spec import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.principal import Principal
from treadle.model.queues import QueueConfig
from treadle.model.requirements import Requirements
from treadle.model.rules import Rules
from treadle.protocol.history import PastCluster
from treadle.simulator.comparison import Comparison
from treadle.simulator.history_file import save_history
from treadle.simulator.idle_settings import idle_settings
from treadle.simulator.nodes import Joining
from treadle.simulator.past import past_of
from treadle.simulator.workloads import Recorded, read_workload
from treadle.store.batch import Batch
from treadle.store.records import Records
from treadle.store.sqlite import Sqlite

EPOCH_S = 1_700_000_000
ANN = Principal("ann", is_admin=True)


def node(slots, gpus=0):
    cards = Hardware(gpus=tuple(Gpu(f"gpu-{number}", "T4") for number in range(gpus)))
    return NodeSpec("n", {"memory_mib": 1024 * slots, "vcores": slots}, hardware=cards)


class Original:
    """Its times are seconds from `EPOCH_S`."""

    def __init__(self, folder, database, config=None, **rules):
        self.folder, self.records, self.now = folder, Records(database), EPOCH_S
        self.node, self.preemption = node(2, gpus=1), rules.get("preemption", False)
        self.cluster = Cluster(config or QueueConfig.per_user(), Rules(watch_masters=False, **rules))
        self.grace_s = rules.get("preemption_grace_s", 0)
        self.cluster.nodes.connected(self.node, self.now)

    def at(self, time_s):
        self.step()
        self.now = EPOCH_S + time_s
        return self

    def step(self):
        batch, effects = Batch(), self.cluster.step(self.now)
        record(effects, {}, self.now, batch)
        self.records.commit(batch)
        return effects

    def submit(self, **fields):
        job_id = str(len(self.cluster.view.jobs) + 1)
        return self.cluster.jobs.submit(job_id, JobSpec(["x"], memory_mib=1024, **fields), ANN, self.now)

    def end(self, run, task=0, code=0, cause=Cause.EXITED):
        attempt = next(attempt for attempt in run.attempts() if attempt.turn.task == task)
        self.cluster.nodes.container_ended("n", attempt.container, Outcome(cause, code), self.now)

    def cancel(self, run):
        self.cluster.jobs.cancel(run.id, "cancelled", self.now)
        for attempt in run.attempts():
            self.end(run, attempt.turn.task, cause=Cause.CANCELLED)

    def history(self):
        self.step()
        config = self.cluster.view.config

        def call(method, path, answer, query=None):
            if query:
                return paging.past_jobs(self.records, query, config, lambda *job: True)
            windows = tuple(map(paging.past_window, self.records.windows()))
            rules = self.preemption, self.grace_s, 0, True, True
            return PastCluster(self.now, (self.node,), (), config, *rules, windows=windows)

        save_history(self.folder / "past.json", Api(SimpleNamespace(call=call)).history(0, self.now))
        return read_workload(self.folder / "past.json")

    def simulation(self, on=None, queues=None, since_s=0):
        work = Recorded(past_of(self.history(), EPOCH_S + since_s, self.now))
        if queues:
            (self.folder / "queues.toml").write_text(queues)
        simulation = work.set_up(queues and self.folder / "queues.toml", [Joining(0, on)] if on else work.nodes)
        simulation.run_until(None)
        return simulation

    def replay(self, **changes):
        return self.simulation(**changes).result().jobs

    def summaries(self, **changes):
        """Of the root: as it happened, and replayed."""
        simulation = self.simulation(**changes)
        recorded = past_of(self.history(), EPOCH_S, self.now).course()
        comparison = Comparison({"replayed": simulation.course(simulation.result())}, recorded)
        return [summary["root"] for summary in comparison.summaries.values()]

    def lives(self, **changes):
        return [(job.state, job.started_s, job.finished_s) for job in self.replay(**changes).values()]


@pytest.fixture
def past(tmp_path):
    with closing(Sqlite(tmp_path / "store.db")) as database:
        yield Original(tmp_path, database)


def test_an_allocation_counts_with_all_of_its_room(past):
    run = past.submit(ranks=2)
    past.at(10).end(run)
    happened, replayed = past.summaries()
    assert happened == replayed


def test_each_task_and_each_retry_lasts_as_it_did(past):
    sweep = past.submit(array="10-30:10", retries=1)
    past.submit(after=("1",))
    past.at(5).end(sweep, 10, code=1)
    past.at(12).end(sweep, 10)
    past.at(20).end(sweep, 20)
    past.at(42).end(sweep, 30)
    past.at(50).end(past.cluster.view.jobs["2"], code=3)
    assert past.lives() == [("succeeded", 0, 42), ("failed", 42, 50)]
    assert past.lives(on=node(1)) == [("succeeded", 0, 62), ("failed", 62, 70)]
    assert past.lives(on=node(3)) == [("succeeded", 0, 30), ("failed", 30, 38)]


def test_paired_tasks_cancelled_tasks_requeues_and_begin_times_are_replayed(past):
    first, commands = past.submit(array="10-40:10"), past.cluster.jobs
    second = past.submit(array="30,10", depends=((Dependency("1", "each_task"),),))
    late = past.submit(begin_s=EPOCH_S + 100)
    commands.cancel_tasks("1", "20,40", "ann", past.at(5).now)
    past.end(first, 20, cause=Cause.CANCELLED)
    commands.requeue("1", ANN, past.at(10).now, "10")
    past.end(first, 10)
    past.at(20).end(first, 30)
    past.at(30).end(second, 30)
    past.at(40).end(first, 10)
    past.at(45).end(second, 10)
    past.at(100).at(101).end(late)
    assert past.lives() == [("cancelled", 0, 40), ("succeeded", 20, 45), ("succeeded", 100, 101)]
    assert past.lives(on=node(3)) == [("cancelled", 0, 40), ("succeeded", 15, 45), ("succeeded", 100, 101)]


def test_usage_and_history_have_the_size_that_each_attempt_had(past):
    job = past.submit(count=2, throttle=1)
    past.cluster.jobs.change("1", ANN, past.at(5).now, vcores=2)
    past.at(10).end(job, 0)
    past.at(20).end(job, 1)
    [recorded] = past.history().jobs
    assert [(attempt.size or {}).get("vcores", recorded.spec.vcores) for attempt in recorded.attempts] == [1, 2]
    assert sum(seconds for (*_, name), seconds in past.records.usage(0, 1 << 30) if name == "vcores") == 30


def test_a_window_binds_from_its_adding_until_its_end_or_its_removal(past):
    windows, first = past.cluster.windows, past.submit()
    windows.add(["n"], EPOCH_S + 100, EPOCH_S + 200, past.at(5).now)
    second = past.at(10).submit()
    windows.remove("1", past.at(20).now)  # It never began, but it has kept a job waiting.
    past.at(30).end(first)
    past.end(second)
    windows.add(["n"], past.now, EPOCH_S + 50, past.now)
    third = past.at(40).submit()
    past.at(50).at(60).end(third)
    windows.add(["n"], EPOCH_S + 5000, EPOCH_S + 6000, past.at(70).now)
    assert past.lives() == [("succeeded", 0, 30), ("succeeded", 20, 30), ("succeeded", 50, 60)]
    assert past.lives(since_s=45) == [("succeeded", 5, 15)]
    recorded, replayed = past.summaries()
    assert replayed.utilisation == recorded.utilisation, "a window after the last job does not lengthen the run"


def test_a_gang_starts_again_whole_and_a_lost_go_is_not_repeated(past):
    gang = past.submit(count=2, gang=True, retries=1)
    for at_s, cause in ((10, Cause.LOST), (15, Cause.OUT_OF_MEMORY)):
        past.at(at_s).end(gang, 1, cause=cause)
        past.at(at_s + 1).end(gang, 0, cause=Cause.CANCELLED)
    past.at(30).end(gang, 0)
    past.at(36).end(gang, 1)
    assert past.lives() == [("succeeded", 0, 4 + 20)]
    assert past.lives(on=node(1)) == [("waiting", None, None)]


def test_a_job_is_cancelled_as_far_into_its_work_or_else_at_the_same_time(past):
    first, ran, waited = (past.submit(vcores=2) for _ in range(3))
    past.at(10).end(first)
    past.at(15).cancel(waited)
    past.at(17).cancel(ran)
    assert past.lives() == [("succeeded", 0, 10), ("cancelled", 10, 17), ("cancelled", None, 15)]
    assert past.lives(on=node(6)) == [("succeeded", 0, 10), ("cancelled", 0, 7), ("cancelled", 0, 15)]


def test_tasks_that_have_not_begun_last_as_long_as_the_running_ones_have(past):
    past.submit(count=4)
    past.at(0).at(100)
    assert past.lives() == [("succeeded", 0, 200)]


def test_jobs_wait_for_cards_as_they_did(past):
    first, second = past.submit(gpus=1), past.submit(gpus=1)
    past.at(10).end(first)
    past.at(30).end(second)
    assert past.lives()[1] == ("succeeded", 10, 30)
    assert past.lives(on=node(2, gpus=2))[1] == ("succeeded", 0, 20)


def test_work_under_way_enters_a_window_with_what_was_left(past):
    over, sweep = past.submit(), past.submit(count=3)
    past.at(5).end(over)
    past.at(8).end(sweep, 0)
    past.at(20).submit(after=("1",))
    past.at(30).end(sweep, 1)
    past.at(45).end(sweep, 2)
    past.at(100)
    jobs = past.replay(since_s=10)
    assert [(job.id, job.tasks.total, job.started_s, job.finished_s) for job in jobs.values()] == [
        ("2", 2, 0, 35),
        ("3", 1, 20, 90),
    ]


def test_another_queue_file_brings_its_own_limits_and_rules(past):
    run = past.submit(queue="etl")
    past.at(100).end(run)
    assert past.lives(queues="[queues.etl]\ndefault_run_time = 60\n") == [("failed", 0, 60)]
    assert past.lives(queues="[queues.etl.queues.below]\n") == [("rejected", None, 0)]
    assert past.replay(queues='[[placement]]\nrule = "user"\n')["1"].queue == "root.ann"


def test_a_job_stays_where_it_was_moved(past):
    run = past.submit(queue="etl")
    past.at(1).cluster.jobs.move(run.id, "other", ANN, past.now)
    assert past.replay(queues="[queues.etl]\n")["1"].queue == "root.other"


def run_an_application(past):
    """A master from 0 to 40 s. It has one container from 5 to 15 s, and another from 20 to 30 s."""
    cluster = past.cluster
    run = cluster.jobs.submit_application("1", JobSpec(["x"], memory_mib=1024), Application("SPARK"), ANN, past.now)
    past.at(1).cluster.masters.register(run.id, "n", 1, "", past.now)
    for task, from_s in ((1, 5), (2, 20)):
        needs = Requirements({"memory_mib": 1024 // task, "vcores": 1})
        past.at(from_s).cluster.masters.request(run.id, RequestKey(request_id=task), needs, 1, past.now)
        past.at(from_s + 10).end(run, task)
    past.at(40).cluster.masters.sign_off(run.id, "failed", "", past.now)
    past.end(run, 0)


def test_an_application_asks_for_its_containers_when_it_got_them(past):
    run_an_application(past)
    assert past.lives() == [("failed", 0, 40)]
    assert past.replay()["1"].tasks.succeeded == 2
    assert past.lives(on=node(1)) == [("running", 0, None)]


def test_an_application_waits_only_for_what_it_has_asked_for(past):
    run_an_application(past)
    recorded, replayed = past.summaries()
    assert recorded == replayed
    assert (replayed.mean_wait_s, replayed.mean_slowdown, replayed.mean_time_to_finish_s) == (0, 1, 40)
    _, starved = past.summaries(on=node(1))
    assert (starved.unfinished, starved.mean_wait_s) == (1, (0 + 15 + 0) / 3)


def test_a_history_counts_tasks_and_cards_as_its_replay_does(past):
    sweep = past.submit(count=2, gpus=1)
    past.at(10).end(sweep, 0)
    past.at(30).end(sweep, 1)
    recorded, replayed = past.summaries()
    assert recorded == replayed
    assert (recorded.mean_wait_s, recorded.mean_slowdown, recorded.gpu_utilisation) == (5, 1.5, 1)


def test_a_history_cannot_try_acls_or_placement_by_group(past):
    run = past.submit(queue="etl")
    past.at(10).end(run)
    closed = past.simulation(queues='[queues.root]\nsubmit_acl = ["bob"]\n[[placement]]\nrule = "primaryGroup"\n')
    acl, rule = idle_settings(past.simulation(), closed)[-2:]
    assert acl.startswith("submit_acl of root can have no effect here: a replay checks no ACL")
    assert rule.startswith("placement by group can have no effect")


def test_an_application_asks_again_for_what_is_preempted(past):
    run_an_application(past)
    past.now = EPOCH_S + 8
    run = past.submit(queue="urgent")
    past.at(108).end(run)
    past.preemption = True
    jobs = past.replay(queues="[queues.urgent]\nmin = { memory = '1G', vcores = 1 }\nmin_share_timeout = 0\n")
    assert (jobs["2"].started_s, jobs["1"].preempted, jobs["1"].finished_s) == (8, 1, 108 + 10 + 10 + 10)


def test_victims_end_as_soon_as_they_did(tmp_path):
    queues = clusters.config(clusters.queue("spare", reclaimable=True), clusters.queue("a"))
    with closing(Sqlite(tmp_path / "store.db")) as database:
        past = Original(tmp_path, database, queues, preemption=True, preemption_grace_s=15)
        spare = past.submit(queue="spare", vcores=2)
        for at_s, took_s in ((10, 1), (40, 5)):
            urgent = past.at(at_s).submit(queue="a")
            past.at(at_s + took_s).end(spare, cause=Cause.PREEMPTED)
            past.at(at_s + 20).end(urgent)
        past.at(160).end(spare)
        assert past.lives() == [("succeeded", 0, 160), ("succeeded", 11, 30), ("succeeded", 45, 60)]
        past.at(200).submit(queue="spare", vcores=1, gpus=1)
        last = past.at(210).submit(queue="a")
        past.at(220).end(last)
        past.at(300).end(past.cluster.view.jobs["4"])
        narrower = replace(node(2, gpus=1), size={"memory_mib": 1024, "vcores": 2})
        assert past.lives(on=narrower)[4] == ("succeeded", 213, 223), "a new victim takes the median"


def live_at_random(past, random):
    cluster, agenda = past.cluster, []

    def within(most_s, action):
        agenda.append((past.now + random.uniform(0.1, most_s), action))

    def submit():
        gang, earlier = random.random() < 0.3, list(cluster.view.jobs)
        run = past.submit(
            gang=gang,
            throttle=None if gang else random.choice([None, 1]),
            after=(random.choice(earlier),) if earlier and random.random() < 0.25 else (),
            hold=random.random() < 0.1,
            start_within_s=random.choice([None, None, 7.3]),
            **{name: random.randint(1, 2) for name in ("count", "vcores", "retries", "priority", "max_failures")},
            time_limit_s=random.choice([None, 30]),
            queue=random.choice("ab"),
        )
        if random.random() < 0.2:
            cluster.jobs.submit_follower(str(int(run.id) + 1), run.id, past.now)
        within(20, lambda: run.progress.ending or cluster.jobs.change(run.id, ADMIN, past.now, held=False))
        if random.random() < 0.3:
            within(30, lambda: past.cancel(run))

    def end(attempt, code):
        cluster.nodes.container_ended("n", attempt.container, Outcome(Cause.EXITED, code), past.now)

    agenda.append((past.now, submit))
    for _ in range(12):
        within(60, submit)
    while agenda:
        agenda.sort(key=lambda entry: -entry[0])
        past.now = min(agenda[-1][0], cluster.next_step())
        if agenda[-1][0] == past.now:
            agenda.pop()[1]()
        for stop in list(cluster.take_stops()):
            cluster.nodes.container_ended("n", stop.container, Outcome(stop.cause), past.now)
        for attempt in (attempt for attempts in past.step().launches for attempt in attempts):
            within(15, partial(end, attempt, int(random.random() < 0.3)))


@pytest.mark.parametrize("seed", range(30))
def test_with_nothing_changed_and_no_delays_a_replay_is_exact(past, seed):
    past.node = node(5)
    past.cluster.nodes.connected(past.node, past.now)
    live_at_random(past, Random(seed))
    for run, (state, *times) in zip(past.cluster.view.jobs.values(), past.lives(), strict=True):
        real = [at_s and at_s - EPOCH_S for at_s in (run.progress.started_at, run.progress.finished_at)]
        assert (state, times) == (run.progress.state, pytest.approx(real, abs=0.001))


def test_pages_of_any_size_give_the_same_history(past, monkeypatch):
    for count in (5, 1, 2, 1, 1):
        run = past.submit(count=count)
        for task in range(count):
            past.at(past.now - EPOCH_S + 1).end(run, task)
    whole = past.history()
    monkeypatch.setattr(paging, "JOBS_PER_PAGE", 2)
    monkeypatch.setattr(paging, "ATTEMPTS_PER_PAGE", 3)
    assert past.history() == whole
    assert [len(job.attempts) for job in whole.jobs] == [5, 1, 2, 1, 1]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.update(history_version=9, jobs="changed"), "format 9; this Treadle reads up to 2"),
        (lambda file: file["jobs"].append(file["jobs"][0]), "two jobs named 1"),
        (lambda file: file["jobs"][0]["attempts"][0].update(ended_s=0), "job 1: .* ends before it starts"),
        (lambda file: file["jobs"][0].update(submitted_s=float("nan")), "submitted_s"),
        (lambda file: file["jobs"][0].update(id="\ud800"), "surrogates"),
        (lambda file: file["cluster"]["queues"]["queues"].pop("root"), "no root"),
        (lambda file: file["cluster"]["queues"]["queues"]["root"].update(weight=-1), "impossible weight"),
    ],
)
def test_a_damaged_history_is_refused(past, damage, cause):
    past.submit()
    file = json.loads(msgspec.json.encode(past.history()))
    damage(file)
    (past.folder / "past.json").write_text(json.dumps(file))
    with pytest.raises(InputError, match=cause):
        read_workload(past.folder / "past.json")


def test_a_replay_places_jobs_by_their_users_groups(past):
    run = past.cluster.jobs.submit("1", JobSpec(["x"], memory_mib=1024), Principal("bob", ("vision",)), past.now)
    past.at(10).end(run)
    other = past.simulation(queues='placement = ["primaryGroup"]\n[users."@audio"]\nmax_running_jobs = 0\n')
    assert other.result().jobs["1"].queue == "root.vision"
    assert idle_settings(past.simulation(), other) == [
        "the limits of each member of audio can have no effect here: no member runs a job"
    ]


def test_a_masters_requests_keep_their_labels(past):
    labelled = msgspec.structs.replace(past.node, labels={"partition": "gpu"})
    past.cluster.nodes.connected(labelled, past.now)
    application = Application("x", unmanaged=True)
    run = past.cluster.jobs.submit_application("1", JobSpec(["x"], memory_mib=1), application, ANN, past.now)
    past.cluster.masters.register("1", "here", -1, "", past.now)
    past.cluster.masters.request("1", RequestKey(), Requirements({"vcores": 1}, labelled.labels), 1, past.now)
    past.at(10).end(run)
    past.cluster.masters.sign_off("1", "succeeded", "", past.now)
    assert [past.replay(on=on)["1"].tasks.succeeded for on in (labelled, past.node)] == [1, 0]
