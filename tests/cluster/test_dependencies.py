"""Jobs that wait for other jobs, or for a time."""

from itertools import chain
from random import Random

import msgspec
import pytest

from tests.support.clusters import ADMIN, cluster, job_spec, queue
from treadle.client.spec_builder import build_spec
from treadle.model.containers import Cause
from treadle.model.errors import InputError
from treadle.model.jobs import Progress


def on(*texts):
    return build_spec(["true"], {"depends": texts}).depends


def started(sim, name):
    return [attempt.turn.task for attempt in sim.launched if attempt.job == name]


def waiting(sim, name):
    run = sim.run(name)
    return {why: list(chain(*run.array.indexes_of(tasks))) for why, tasks in run.waiting.by_hindrance().items()}


@pytest.mark.parametrize("when", ["before", "across a restart", "after"])
@pytest.mark.parametrize(
    ("depends", "state"),
    [
        (["success:good"], "running"),
        (["success:bad"], "failed"),
        (["failure:good"], "cancelled"),
        (["failure:bad", "failure:gone"], "running"),
        (["end:good,bad,gone"], "running"),
        (["success:good,bad"], "failed"),
        (["success:bad or success:good"], "running"),
        (["success:bad or success:gone"], "failed"),
        (["start:good,gone"], "running"),
    ],
)
def test_a_dependency_follows_how_its_job_ends(depends, state, when):
    sim = cluster()
    for name in ("good", "bad", "gone"):
        sim.submit(name, hold=name == "gone")
    if when != "after":
        sim.submit("job", depends=on(*depends))
    sim.advance()
    assert not started(sim, "job")
    if when == "across a restart":
        sim.restart_and_rejoin()
    sim.end("bad", exit_code=1)
    sim.end("good")
    sim.cancel("gone")
    if when == "after":
        sim.submit("job", depends=on(*depends))
    sim.advance()
    assert sim.job("job").state == state


def test_a_job_that_can_never_start_may_be_kept_and_holds_up_those_behind_it():
    sim = cluster()
    sim.submit("first")
    sim.submit("kept", after=("first",), keep_if_unsatisfiable=True)
    sim.submit("behind", depends=on("end:kept"))
    sim.submit("either", depends=on("end:kept or start:first+1h"))
    sim.advance()
    sim.end("first", exit_code=1)
    sim.restart_and_rejoin()
    assert (sim.why("kept").reason, sim.why("kept").waiting_helps) == ("dependency_never_satisfied", False)
    assert (sim.why("behind").waiting_helps, sim.why("either").waiting_helps) == (False, True)
    assert sim.why("either").message == "it waits until job kept ends or 1h after job first starts"
    sim.cancel("kept")
    sim.advance()
    assert sim.running() == {"behind": 1, "either": 1}


def test_a_start_counts_once_every_task_has_started_and_the_delay_has_passed():
    sim = cluster()
    sim.submit("array", tasks=2, throttle=1, lasts_s=100)
    for name, text in {"all": "start:array", "later": "start:array+30s", "one": "start:array/0"}.items():
        sim.submit(name, depends=on(text))
    sim.advance(110)
    sim.restart_and_rejoin()
    sim.advance(100)
    assert [sim.job(name).started_s for name in ("one", "all", "later")] == [0, 100, 130]


def test_one_task_is_waited_for_and_not_its_job():
    sim = cluster()
    sim.submit("array", array="5,7,9")
    sim.submit("early", depends=on("success:array/5"))
    sim.advance()
    sim.end("array")
    sim.end("array", exit_code=1)
    for name, text in {"late": "success:array/5", "rescue": "failure:array/7", "no": "success:array/7"}.items():
        sim.submit(name, depends=on(text))
    sim.submit("last", depends=on("end:array/9"))
    sim.advance()
    assert sim.running() == {"array": 1, "early": 1, "late": 1, "rescue": 1}
    assert sim.job("no").message == "its dependency, task 7 of job array, did not succeed"
    with pytest.raises(InputError, match="has no task 6"):
        sim.submit("typo", depends=on("end:array/6"))


@pytest.mark.parametrize("keep", [False, True])
def test_each_task_waits_for_its_counterpart_or_else_for_the_whole_job(keep):
    sim = cluster()
    sim.submit("first", tasks=3)
    sim.submit("second", tasks=4, depends=on("each_task:first"), keep_if_unsatisfiable=keep)
    sim.advance()
    assert sim.why("second").reason == "dependency"
    sim.end("first")
    sim.end("first", exit_code=1)
    sim.restart_and_rejoin()
    assert started(sim, "second") == [0]
    assert waiting(sim, "second") == {"dependency": [2, 3]} | ({"dependency_never_satisfied": [1]} if keep else {})
    sim.end("first")
    sim.advance()
    sim.end("second", 2)
    job = sim.job("second")
    assert started(sim, "second") == [0, 2]
    if keep:
        assert (job.state, job.tasks.waiting, job.why.reason) == ("waiting", 2, "dependency_never_satisfied")
    else:
        assert (job.state, job.tasks.cancelled) == ("failed", 2)


@pytest.mark.parametrize("seed", range(15))
def test_a_task_runs_exactly_if_both_its_counterparts_succeed(seed):
    random, sim, succeeded = Random(seed), cluster(1, 6), {"a": set(), "b": set(), "c": set()}
    sim.submit("a", array="0-11", throttle=3, retries=1)
    sim.submit("b", array="6-11,0-5", throttle=3)
    submit_at, steps = random.randrange(20), 0
    while steps <= submit_at or not sim.job("c").state.is_final:
        if steps == submit_at:
            sim.submit("c", array="1-11:2,0,2", depends=on("each_task:a,b"))
        sim.advance(1)
        steps += 1
        assert set(started(sim, "c")) <= succeeded["a"] & succeeded["b"]
        if random.random() < 0.1:
            sim.cluster.jobs.cancel_tasks("a", str(random.randrange(12)), "ann", sim.now)
        elif attempts := list(sim.cluster.view.attempts.values()):
            attempt, code = random.choice(attempts), int(random.random() < 0.2)
            sim.end_container(attempt.container, Cause.EXITED, code)
            succeeded[attempt.job] |= set() if code else {attempt.turn.task}
    assert sorted(started(sim, "c")) == sorted({0, 1, 2, 3, 5, 7, 9, 11} & succeeded["a"] & succeeded["b"])


def test_paired_arrays_of_a_million_keep_small_records():
    sim = cluster(1, 8)
    sim.submit("first", array="0-1999999:2", lasts_s=1, throttle=4)
    sim.submit("second", array="0-1999999:2", lasts_s=1, depends=on("each_task:first"))
    sim.advance(25)
    sim.cluster.jobs.cancel_tasks("first", "1000000-1999999", "ann", sim.now)
    assert (sim.job("second").tasks.succeeded, sim.job("second").tasks.cancelled) == (96, 500_000)
    assert len(msgspec.msgpack.encode(sim.run("second").progress)) < 1000


def test_a_job_whose_tasks_all_wait_for_others_takes_no_place_among_the_running():
    sim = cluster(1, 8, [queue("one", max_running_jobs=1)])
    sim.submit("first", "one", 2, hold=True, lasts_s=1)
    sim.submit("second", "one", 2, depends=on("each_task:first"), lasts_s=1)
    sim.advance()
    sim.cluster.jobs.change("first", ADMIN, sim.now, held=False)
    sim.advance(5)
    assert sim.job("second").state == "succeeded"


def test_a_singleton_waits_for_its_users_earlier_jobs_of_that_name():
    sim = cluster()
    sim.submit("plain")
    for name in ("one", "two", "three"):
        sim.submit(name, singleton=True)
    sim.submit("bobs", user="bob", singleton=True)
    sim.cancel("one")
    sim.restart_and_rejoin()
    assert sim.running() == {"plain": 1, "bobs": 1}
    assert sim.why("two").message == "it runs after job plain, of the same name"
    sim.end("plain")
    sim.advance()
    assert sim.running() == {"two": 1, "bobs": 1}


def test_a_job_begins_at_its_time_and_its_deadline_counts_from_then():
    sim = cluster()
    sim.submit("job", begin_s=600, start_within_s=60)
    sim.advance(300)
    sim.restart_and_rejoin()
    assert (sim.why("job").reason, sim.why("job").estimated_start_s) == ("begin", 600)
    sim.advance(1000)
    assert sim.job("job").started_s == 600


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"depends": on("start:first")}, None),
        ({"depends": on("each_task:first")}, "dependency"),
        ({"singleton": True}, "dependency"),
        ({"begin_s": 5}, "begin"),
    ],
)
def test_a_dry_run_tells_the_same_and_leaves_no_trace(options, reason):
    sim = cluster()
    sim.submit("first", user=ADMIN.user)
    sim.advance()
    why = sim.cluster.view.dry_run(job_spec(**options), ADMIN, sim.now)[2]
    assert (why and why.reason) == reason
    sim.end("first")
    sim.advance(10)
    assert len(sim.launched) == 1


@pytest.mark.parametrize(
    "text",
    ["7", "afterok:7", "end:", "end:7/x", "start:7+10", "end:7,8 or end:9", "each_task:a/1", "each_task:a or end:a"],
)
def test_a_dependency_that_could_be_misread_is_refused(text):
    sim = cluster()
    sim.submit("a", tasks=2)
    with pytest.raises(InputError, match=r"dependency|alternative"):
        sim.submit("job", depends=on(text))


@pytest.mark.parametrize(("more", "kind"), [({}, "success"), ({"followed": "running"}, "end")])
def test_the_first_stored_formats_list_of_jobs_is_still_waited_for(more, kind):
    [[condition]] = msgspec.convert({"queue": "root.a", "waiting_for": ["7"], **more}, Progress).awaits.groups
    assert (condition.dependency.job, condition.dependency.on) == ("7", kind)
