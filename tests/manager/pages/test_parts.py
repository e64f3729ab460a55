"""The parts of the pages that need no server."""

import msgspec
import pytest

from treadle.cluster.cluster import Cluster
from treadle.manager.pages import wording
from treadle.manager.pages.charts import chart_of
from treadle.manager.pages.timeseries import MAX_QUEUES, POINTS, Point, StoredSeries, TimeSeries
from treadle.model.hardware import Gpu, Hardware, IdleGpus, Idleness
from treadle.model.job_spec import JobSpec
from treadle.model.node_wording import card_uses
from treadle.model.nodes import NodeSpec
from treadle.model.principal import Principal
from treadle.model.queues import QueueConfig
from treadle.model.rules import Rules
from treadle.security.page_sessions import MAX_PER_USER, SESSION_LIFE_S, TICKET_LIFE_S, PageSessions


@pytest.fixture
def core():
    core = Cluster(QueueConfig.per_user(), Rules())
    core.nodes.connected(NodeSpec("n", {"memory_mib": 1 << 20, "vcores": 1000}), 0)
    core.step(0)
    return core


def start(core, user):
    run = core.jobs.submit(user, JobSpec(["true"], memory_mib=1), Principal(user), 0)
    core.step(0)
    return run


def test_history_averages_each_step_marks_gaps_and_forgets_what_is_too_old(core):
    history = TimeSeries()
    history.sample(core.view, 0)
    start(core, "ann")
    for now in (2, 6):
        history.sample(core.view, now)
    idle, busy = Point(0, 1_000_000), Point(1000, 1_000_000)
    assert history.points("root", "vcores", "5m") == [*[None] * (POINTS - 4), idle, busy, None, busy]
    assert history.points("root", "vcores", "1h")[-1].used == pytest.approx(2000 / 3)
    history.sample(core.view, 1000)
    assert history.points("root", "vcores", "5m") == [*[None] * (POINTS - 1), busy]


def test_history_is_kept_for_a_bounded_number_of_queues_and_the_idle_give_way(core):
    history, users = TimeSeries(), [f"user{number}" for number in range(MAX_QUEUES + 20)]

    def recorded():
        history.sample(core.view, 0)
        return [user for user in users if history.points(f"root.{user}", "vcores", "5m")[-1]]

    runs = [start(core, user) for user in users]
    assert recorded() == users[: MAX_QUEUES - 1]
    core._state.scheduler.withdraw(runs[3].job)
    assert recorded() == [*users[:3], *users[4:MAX_QUEUES]]


def test_a_restored_history_marks_the_time_between_and_drops_what_lies_in_the_future(core):
    history, later, earlier = TimeSeries(), TimeSeries(), TimeSeries()
    history.sample(core.view, 100)
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(history.stored()), type=StoredSeries)
    start(core, "ann")
    for restored, now in ((later, 104), (earlier, 50)):
        restored.restore(stored, now)
        restored.sample(core.view, now)
    idle, busy = Point(0, 1_000_000), Point(1000, 1_000_000)
    assert later.points("root", "vcores", "5m")[-3:] == [idle, None, busy]
    assert earlier.points("root", "vcores", "5m")[-3:] == [None, None, busy]


def test_the_jobs_and_tasks_that_a_message_names_are_found():
    message = "task 7: it runs after job 3, 14 and 2 more; subtask 9"
    pieces = list(wording.mentions(message))
    assert "".join(text for text, _, _ in pieces) == message
    assert [p for p in pieces if p[1] or p[2]] == [("task 7", None, "7"), ("job 3", "3", None), ("14", "14", None)]


def test_a_chart_breaks_where_nothing_was_recorded():
    chart = chart_of([None, Point(1, 4), Point(1, 4), Point(2, 4), None, Point(4, 2)])
    assert (chart.top, chart.line) == (4, "M1 75H2.5L3.5 50H3.5h0.5M5 0H5.5h0.5")


def test_a_ticket_works_once_and_both_it_and_a_session_run_out():
    sessions = PageSessions()
    ticket, late = (sessions.ticket("token", "ann", 0) for _ in range(2))
    assert sessions.find(ticket, 0) is None
    assert [sessions.redeem(ticket, 1), sessions.redeem(ticket, 1)] == ["token", None]
    assert sessions.redeem(late, TICKET_LIFE_S) is None
    cookie, _ = sessions.begin("token", "ann", 0)
    assert sessions.find(cookie, SESSION_LIFE_S - 1) and not sessions.find(cookie, SESSION_LIFE_S)


def test_a_user_with_too_many_sessions_loses_their_own_oldest():
    sessions = PageSessions()
    cookies = [sessions.begin("token", user, 0)[0] for user in ["bo", *["ann"] * (MAX_PER_USER + 1)]]
    assert [cookie for cookie in cookies if not sessions.find(cookie, 0)] == [cookies[1]]


def test_amounts_and_times_are_rounded_for_reading():
    size = {"memory_mib": 1536, "vcores": 1, "gpus": 0.25, "fpgas": 0, "licences": 1200}
    assert wording.size(size) == "1 core · 1.5 GiB · 0.25 GPUs · 1,200 licences"
    assert [wording.duration(each) for each in (-1, 0.26, 60, 3661, 86460)] == ["0s", "0.3s", "1m", "1h 1m", "1d"]


def test_a_gpu_that_a_job_holds_and_does_not_use_is_not_taken_for_free(core):
    gpu = Gpu(uuid="GPU-0", model="A100", memory_mib=1024)
    core.nodes.connected(NodeSpec("g", {"memory_mib": 1024, "vcores": 1, "gpus": 1}, hardware=Hardware(gpus=(gpu,))), 0)
    run = core.jobs.submit("ann", JobSpec(["true"], memory_mib=1, gpus=1), Principal("ann"), 0)
    core.step(0)
    core.idle_gpus.report("g", IdleGpus({"GPU-0": 90}, dict.fromkeys(run.running, Idleness(90))), 100)
    assert card_uses(core.view.node_report("g")) == {"GPU-0": ([run.id], ["held but idle for 1m30s"])}
