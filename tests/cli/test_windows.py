"""`treadle window`, and draining several nodes."""

import json
import time
from datetime import UTC, datetime

import pytest

from tests.support.live import eventually, until_exists
from treadle.client.times import parse_date_and_time, parse_start, zoned_time
from treadle.model.errors import InputError
from treadle.protocol.api import IDEMPOTENCY_HEADER, AddedWindow, NewWindow

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", BERLIN)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "hour_in_utc", "shown"),
    [
        ("2030-10-27T09:00", 8, "09:00:00 CET"),
        ("2030-10-27 09:00:00", 8, "09:00:00 CET"),
        ("2030-10-27t09:00z", 9, "10:00:00 CET"),
        ("2030-10-27 02:00 +02:00", 0, "02:00:00 CEST"),
        ("2030-10-27T02:00+0100", 1, "02:00:00 CET"),
    ],
)
def test_a_time_is_local_unless_it_has_an_offset(in_berlin, typed, hour_in_utc, shown):
    assert parse_start(typed) == datetime(2030, 10, 27, hour_in_utc, tzinfo=UTC).timestamp()
    assert zoned_time(parse_date_and_time(typed)) == f"2030-10-27 {shown}"


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("2030-10-27T02:30", r"comes twice.*02:30:00\+02:00 or .*02:30:00\+01:00"),
        ("2030-03-31T02:30", "the clocks skip it"),
        ("9999-01-01T09:00", "outside the years"),
        *((typed, "not a date and time") for typed in ("2030-02-30T09:00", "2030-03-01", "2030-03-01T09.30")),
        *((typed, "not a start") for typed in ("09:00", "9:00:00", "9", "9am", "3-1", "-2h", "tomorrow", "")),
    ],
)
def test_a_time_that_could_be_misread_is_refused(in_berlin, typed, said):
    with pytest.raises(InputError, match=said):
        parse_start(typed)


def test_a_start_may_be_now_or_a_delay():
    before = time.time()
    assert before + 5400 <= parse_start("+1h30m") <= time.time() + 5400
    assert parse_start("Now") is None


@pytest.mark.slow
def test_a_window_from_its_adding_to_its_replay(site):
    site.env["TZ"] = BERLIN
    site.up()
    endless = site.start(f"echo > runs; {until_exists('go')}")
    site.written("runs")
    added = site("window", "add", "n0", "--start", "2060-07-01T09:00", "--duration", "2h", "--reason", "new\x1bdisks")
    assert "2060-07-01 09:00:00 CEST  2060-07-01 11:00:00 CEST  maintenance  n0     new\\x1bdisks" in added.stdout
    assert added.stdout.splitlines()[-1].split()[::2] == [endless, "1", "no", "limit"]
    assert "default_run_time" in added.stderr
    assert "window 1" in site("nodes").stdout
    assert [each["id"] for each in site.json("nodes")["nodes"]["n0"]["windows"]] == ["1"]

    kept_out = site.start("true")
    assert site.ended(site.start("true", time_limit_s=600)).state == "succeeded"
    assert site.json("why", kept_out)["reason"] == "window"
    removed = site.json("window", "remove", "1")
    assert site.ended(kept_out).state == "succeeded"
    assert site.json("window", "list") == {"windows": {}}
    assert site.json("window", "list", "--all") == {"windows": {"1": removed}}
    site.release("go")
    site.ended(endless)

    replayed = site.json("simulate", "--save", "past.json")
    started_s = replayed["began_at_s"] + replayed["jobs"][kept_out]["started_s"]
    assert started_s == pytest.approx(removed["removed_s"], abs=0.001)
    assert len(json.loads((site.folder / "past.json").read_text())["cluster"]["windows"]) == 1
    audited = [entry["action"] for entry in site.json("audit")["entries"] if "window" in entry["action"]]
    assert audited == [
        "added window 1 from 2060-07-01 07:00:00 UTC to 2060-07-01 09:00:00 UTC for maintenance on n0: new\x1bdisks",
        "removed window 1",
    ]


@pytest.mark.slow
def test_several_nodes_are_taken_all_or_none(site):
    site.manager()
    site.agent("n1")
    site.agent("n2")

    def drained():
        return [name for name, node in site.api.nodes().nodes.items() if node.out_of_service]

    assert "no node n3" in site("node", "drain", "n1", "n3", code=2).stderr
    assert "spaces, not commas" in site("node", "drain", "n1,n2", code=2).stderr
    assert drained() == []
    site("node", "drain", "n1", "n2")
    site("node", "resume", "n1", "n3", code=2)
    assert drained() == ["n1", "n2"]
    for wrong, said in (
        ("n3 --duration 1h", "no node n3"),
        ("n1,n2 --duration 1h", "spaces, not commas"),
        ("", "one of --end and --duration"),
        ("--duration 60", "needs a unit"),
        ("--start 2001-01-01T09:00 --end 2060-01-01T09:00", "ago"),
        ("--start 2060-01-01T09:00 --end 2060-01-01T08:00", "end after it starts"),
        ("--duration 1h --user @staff", "no groups"),
    ):
        assert said in site("window", "add", "n1", *wrong.split(), code=2).stderr
    window = site.json("window", "add", "n1", "n2", "--duration", "1d", "--user", "ann,bob")["window"]
    assert (window["id"], window["state"], window["nodes"], window["users"]) == (
        "1",
        "active",
        ["n1", "n2"],
        ["ann", "bob"],
    )
    assert site("node", "resume", "n1", "n2").stderr.count("is still in window 1, for ann, bob") == 2
    assert drained() == []


def test_a_repeated_request_adds_one_window_which_goes_by_itself(cluster):
    [name], key = cluster.api.nodes().nodes, {IDEMPOTENCY_HEADER: "once"}
    asked = NewWindow((name,), duration_s=0.2)
    first, again = (cluster.api.connection.call("POST", "/windows", AddedWindow, asked, headers=key) for _ in range(2))
    assert first.window.id == again.window.id
    eventually(lambda: not cluster.api.nodes().nodes[name].windows)
    assert cluster.api.remove_window(first.window.id).state == "ended"


def test_a_window_for_a_user_who_was_never_seen_is_warned_of(cluster):
    [name], user = cluster.api.nodes().nodes, cluster.ended(cluster.start("true")).user
    added = cluster.api.add_window(NewWindow((name,), duration_s=0.2, users=(user, f"{user}x")))
    cluster.api.remove_window(added.window.id)
    assert added.warnings == [f"the cluster has never seen a job of the user '{user}x'; did you mean '{user}'?"]
