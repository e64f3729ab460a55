"""The listing of tasks, from a real cluster's records in either store."""

import pytest
from msgspec.structs import replace

from tests.store.test_records import commit, job
from tests.store.test_records import new_store as new_store
from tests.store.test_records import records as records
from treadle.cluster.cluster import Cluster
from treadle.manager.state.recording import record
from treadle.manager.task_listing import TaskListing
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, JobState, Progress, Submission, Turn
from treadle.model.nodes import NodeSpec
from treadle.model.principal import Principal
from treadle.model.queues import QueueConfig
from treadle.model.rules import Rules
from treadle.protocol.api import SomeTasks, TasksQuery
from treadle.store import task_search
from treadle.store.batch import Batch
from treadle.store.job_search import index_names
from treadle.store.task_search import find_tasks

LIVE = (JobState.WAITING, JobState.RUNNING)
SIZE = {"memory_mib": 1, "vcores": 1}


class Recorded:
    """A cluster of three cores, whose steps are stored."""

    def __init__(self, records):
        self.records, self.now = records, 100.0
        self.cluster = Cluster(QueueConfig.per_user(), Rules())
        self.cluster.nodes.connected(NodeSpec("n1", {"memory_mib": 3072, "vcores": 3}), self.now)

    def step(self):
        self.now += 1
        record(self.cluster.step(self.now), {}, self.now, batch := Batch())
        self.records.commit(batch)

    def submit(self, job_id, user="ann", **fields):
        self.cluster.jobs.submit(job_id, JobSpec(["run", "secret"], cwd="/secret", **fields), Principal(user), self.now)
        self.step()

    def end(self, job_id, task, exit_code=0, cause=Cause.EXITED):
        [attempt] = [each for each in self.cluster.view.jobs[job_id].running.values() if each.turn.task == task]
        self.cluster.nodes.container_ended(attempt.node, attempt.container, Outcome(cause, exit_code), self.now)
        self.step()


def pages(records, query):
    while True:
        yield (page := find_tasks(records, query))
        if page.next is None:
            return
        query = replace(query, start=page.next)


def listed(records, *ids, **filters):
    query = TasksQuery(tuple(SomeTasks(*each.split("/")) for each in ids), **filters)
    found = (found for page in pages(records, query) for found in page.jobs)
    jobs = filter(None, (TaskListing(each, None, {}).report(query, False) for each in found))
    return sorted(f"{job.id}/{task.tasks} {task.state}" for job in jobs for task in job.tasks)


@pytest.fixture
def site(records):
    site = Recorded(records)
    site.submit("1", array="1-9999999:2", retries=1)
    site.end("1", 1)
    site.end("1", 3, exit_code=4)
    site.end("1", 3, exit_code=4)
    site.cluster.jobs.cancel_tasks("1", "5,11-15", "root", site.now)
    site.step()
    site.end("1", 5, 143, Cause.CANCELLED)
    return site


@pytest.mark.parametrize("per_page", [1, 2, 100])
def test_each_task_of_an_array_is_listed_once(site, records, monkeypatch, per_page):
    monkeypatch.setattr(task_search, "TASKS_PER_PAGE", per_page)
    live = ["1/17 running", "1/19-9999999:2 waiting", "1/7 running", "1/9 running"]
    ended = ["1/1 succeeded", "1/11-15:2 cancelled", "1/3 failed", "1/5 cancelled"]
    assert (listed(records), listed(records, states=LIVE)) == (sorted(live + ended), live)
    assert listed(records, "1/2-3", "1/13", "1/101-104") == ["1/101-103:2 waiting", "1/13 cancelled", "1/3 failed"]
    assert listed(records, states=(JobState.FAILED, JobState.SUCCEEDED), since_s=103) == ["1/3 failed"]


def test_waiting_tasks_are_listed_once_when_a_page_fills_just_before_their_array(records, monkeypatch):
    monkeypatch.setattr(task_search, "TASKS_PER_PAGE", 2)
    site = Recorded(records)
    site.submit("1", array="0-1")
    site.submit("2", array="0-9")
    assert listed(records) == ["1/0 running", "1/1 running", "2/0 running", "2/1-9 waiting"]


def test_a_cancelled_array_keeps_the_ends_of_its_tasks(site, records):
    site.cluster.jobs.cancel("1", "", site.now, "ann")
    for task in (7, 9, 17):
        site.end("1", task, 143, Cause.CANCELLED)
    assert listed(records, "1/1-3,7,21-99") == ["1/1 succeeded", "1/21-99:2 cancelled", "1/3 failed", "1/7 cancelled"]


def test_only_the_owner_reads_a_command_and_a_directory(site, records):
    listing = TaskListing(find_tasks(records, TasksQuery()).jobs[0], None, {})
    assert [repr(listing.report(TasksQuery(), in_full)).count("secret") for in_full in (False, True)] == [0, 2]


@pytest.mark.parametrize("selective", [(1,), (1, 1000)], ids=["walking", "by an index"])
def test_filters_hold_across_pages(records, monkeypatch, selective):
    monkeypatch.setattr(task_search, "JOBS_PER_PAGE", 2)
    monkeypatch.setattr(task_search, "SELECTIVE", selective)
    commit(
        records, *job(1, finished_at=5), *job(2, "bob", "root.ab"), *job(3, queue="root.a.x", finished_at=9), *job(4)
    )

    def ids(*named, **filters):
        return "".join(line[0] for line in listed(records, *named, **filters))

    assert (ids(), ids(states=LIVE), ids(since_s=6), ids(until_s=1), ids("4", "9", "1", "3")) == (
        "1234",
        "24",
        "234",
        "",
        "134",
    )
    assert (ids(users=("ann",), since_s=6), ids(queues=("root.a",)), ids(names=("ech",))) == ("34", "134", "")
    assert ids(names=("echo", "x"), users=("bob",)) == "2"


def test_a_task_is_found_by_its_own_id(records, monkeypatch):
    monkeypatch.setattr(task_search, "JOBS_PER_PAGE", 1)
    array = Submission("2", "ann", 1, JobSpec(["x"], array="5-7", nodes=1), SIZE, 3)
    commit(
        records, *job(1), (Batch.put_submission, array, None), (Batch.put_progress, "2", Progress("root.a")), *job(7)
    )
    named = ("5", "3", "1", "6", "7", "8", "x")
    assert listed(records, *named) == ["1/0 waiting", "2/5,7 waiting", "7/0 waiting"]
    unknown = [each for page in pages(records, TasksQuery(tuple(map(SomeTasks, named)))) for each in page.unknown]
    assert unknown == ["x", "6", "8"]


def test_heavy_requests_are_paged_or_refused(site, records, monkeypatch):
    monkeypatch.setattr(task_search, "WEIGHT_PER_PAGE", 1)
    site.submit("2", array="0,2", hold=True)
    assert [len(page.jobs) for page in pages(records, TasksQuery())] == [1, 1]
    assert listed(records, "2/0", *(f"1/{n}" for n in range(100, 200)))[-2:] == ["1/101-199:2 waiting", "2/0 waiting"]
    with pytest.raises(InputError, match="lists of tasks"):
        listed(records, *(f"1/0-{n}" for n in range(20)))


def test_names_from_an_older_format_are_indexed(records):
    commit(records, *job(1))
    with records.database.transaction():
        records.database.write("DELETE FROM job_names", [()])
    for _ in range(2):
        index_names(records, batch := Batch())
        records.commit(batch)
    assert listed(records, names=("echo",)) == ["1/0 waiting"]


@pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)
def test_the_cost_does_not_follow_what_is_kept(records):
    def steps_taken():
        counted = []
        records.database._connection.set_progress_handler(lambda: counted.append(1), 100)
        assert listed(records, "2/5") == ["2/5 succeeded"]
        assert listed(records, names=("x",), users=("ann",), since_s=1, states=LIVE) == ["2/9000-9999 waiting"]
        assert listed(records, "20") == ["20/0 succeeded"] == listed(records, since_s=50, queues=("root.late",))
        return len(counted)

    def grow(numbers):
        done = Outcome(Cause.EXITED, 0, ended_at=2)
        commit(records, *((Batch.put_attempt, Attempt("c", "2", n, Turn(n), "n1", 1, outcome=done)) for n in numbers))
        commit(records, *(change for n in numbers for change in job(100 + n, finished_at=2)))

    array = Submission("2", "ann", 1, JobSpec(["x"], count=10_000), SIZE, 10_000)
    progress = Progress("root.a", begun=9000, attempts=9000)
    commit(records, (Batch.put_submission, array, None), (Batch.put_progress, "2", progress))
    commit(records, *job(20, queue="root.late", finished_at=99))
    grow(range(10))
    few = steps_taken()
    grow(range(10, 9000))
    assert steps_taken() < few + 10
