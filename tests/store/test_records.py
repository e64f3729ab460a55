"""One suite for both stores."""

import asyncio
import secrets
import sqlite3
from contextlib import ExitStack, closing
from functools import partial

import pytest
from msgspec.structs import replace

from treadle.model.containers import Cause, Outcome
from treadle.model.credentials import AgentIdentity, AuditEntry
from treadle.model.environments import Environment
from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, JobState, Progress, Submission, Turn
from treadle.model.nodes import NodeRecord, NodeSpec
from treadle.model.windows import Window, WindowRecord
from treadle.store import job_search
from treadle.store.backup import back_up, restore
from treadle.store.batch import Batch
from treadle.store.database import FORMAT_VERSION, StoreFailed, tables_of
from treadle.store.job_search import JobFilter, find_jobs
from treadle.store.postgres import Postgres
from treadle.store.records import Identity, Records
from treadle.store.sqlite import Sqlite

SIZE = {"memory_mib": 64, "vcores": 1}


@pytest.fixture(params=["sqlite", "postgres", "postgres in the C locale"])
def new_store(request, tmp_path):
    """Each call makes an empty store, and gives a way to open it."""
    with ExitStack() as opened:

        def new():
            if request.param == "sqlite":
                kind, place = Sqlite, tmp_path / secrets.token_hex(4)
            else:
                encoding = "SQL_ASCII" if "locale" in request.param else "UTF8"
                options = f"TEMPLATE template0 LOCALE 'C' ENCODING '{encoding}'"
                kind, place = Postgres, request.getfixturevalue("postgres").new_database(options)
            return lambda: Records(opened.enter_context(closing(kind(place))))

        yield new


@pytest.fixture
def records(new_store):
    return new_store()()


def commit(records, *changes):
    batch = Batch()
    for method, *arguments in changes:
        method(batch, *arguments)
    records.commit(batch)


def job(number, user="ann", queue="root.a", finished_at=None, key=None, env=None):
    submission = Submission(str(number), user, 1.5, JobSpec(["echo", "50% ?"], env=env or {}), SIZE, 1)
    progress = Progress(queue, state=JobState.SUCCEEDED if finished_at else JobState.WAITING, finished_at=finished_at)
    return (Batch.put_submission, submission, key), (Batch.put_progress, submission.id, progress)


def test_jobs_are_found_by_words_and_filters_across_slices(records, monkeypatch):
    class SameThread:
        async def call(self, method, *arguments):
            return method(records, *arguments)

    def found(beyond=None, newest_first=True, limit=10, is_awaited=lambda: True, **wanted):
        search = find_jobs(SameThread(), JobFilter(**wanted), beyond, newest_first, limit, is_awaited)
        return asyncio.run(search)

    monkeypatch.setattr(job_search, "ROWS_PER_SLICE", 2)
    commit(records, *job(1, "Zoë"), *job(2, queue="root.ab"), *job(3, queue="root.a.x", finished_at=2), *job(40, "Zoë"))
    assert (found(text="ECHO zoË"), found(text="40"), found(text="50%")) == ([40, 1], [40], [])
    assert (found(queue="root.a"), found(user="ann"), found(ended_as=JobState.SUCCEEDED)) == ([40, 3, 1], [3, 2], [3])
    assert (found(40, limit=2), found(1, newest_first=False, limit=3, text="echo")) == ([3, 2], [2, 3, 40])
    assert found(text="echo", is_awaited=lambda: False) == [40, 3]


def test_unfinished_jobs_come_back_with_their_environments_and_open_attempts(new_store):
    reopen = new_store()
    first, second = (Attempt(f"1-{n}", "2", n, Turn(n), "nöde", 2.5) for n in (0, 1))
    ended = replace(first, outcome=Outcome(Cause.EXITED, 0))
    submitted, progressed = job(2, "zoë", env={"GRÜSSE": "日本"}, key="k")
    commit(
        reopen(), *job(1, finished_at=9.0), submitted, progressed, *((Batch.put_attempt, a) for a in (first, second))
    )
    commit(reopen(), (Batch.put_attempt, ended))

    records = reopen()
    assert list(records.unfinished_jobs()) == [(submitted[1], progressed[2], [second])]
    assert records.attempts("2", 0, 10) == [ended, second]
    assert records.attempts("2", 0, 10, task=1) == records.attempts_at("2", [1, 7]) == [second]
    assert records.ended_counts() == [("root.a", JobState.SUCCEEDED, 1)]
    assert (records.job_with_key("zoë", "k"), records.job_with_key("ann", "k")) == ("2", None)
    assert list(records.request_keys()) == [("zoë", "k")]
    assert records.job("2")[0].spec.env == {}
    assert [records.job(text) for text in ("3", "02", "x", "9" * 30)] == [None] * 4


def test_jobs_are_listed_by_user_and_queue_a_page_at_a_time(records):
    commit(records, *job(1), *job(2, "bob", "root.a.é"), *job(3, queue="root.ab"), *job(10))

    def ids(after=0, limit=10, user=None, queue="root"):
        return [int(submission.id) for submission, _ in records.jobs(after, limit, user, queue)]

    assert (ids(), ids(after=2, limit=1), ids(user="bob")) == ([1, 2, 3, 10], [3], [2])
    assert (ids(queue="root.a"), ids(queue="root.a.é"), ids(queue="root.%")) == ([1, 2, 10], [2], [])


def test_a_batch_is_committed_whole_or_not_at_all(records):
    commit(records, *job(1))
    with pytest.raises(StoreFailed):
        commit(records, (Batch.put_fact, "last_job", 2), *job(2), *job(1))
    assert (records.fact("last_job", int), records.job("2")) == (None, None)


def test_a_large_job_is_pruned_a_slice_at_a_time(records, monkeypatch):
    monkeypatch.setattr("treadle.store.records.ATTEMPTS_PRUNED_AT_ONCE", 2)
    attempts = [(Batch.put_attempt, Attempt(f"c{n}", "1", n, Turn(n), "n", 0.0)) for n in range(5)]
    commit(records, *job(1, finished_at=1.0), *attempts)
    assert [records.prune(9.0, 9) for _ in range(4)] == [[], [], ["1"], None]
    assert records.attempts("1", 0, 10) == []


def test_pruning_takes_the_oldest_and_keeps_an_environment_that_is_still_used(records):
    shared = {"A": "1"}
    commit(records, *job(1, finished_at=30.0), *job(2, finished_at=10.0, env=shared), *job(3, finished_at=20.0))
    commit(records, *job(4, env=shared))
    assert [records.prune(15.0, 9), records.prune(0.0, 1), records.prune(99.0, 9)] == [["2"], ["3"], ["1"]]
    assert next(records.unfinished_jobs())[0].spec.env == shared
    assert records.database.query("SELECT COUNT(*) FROM environments") == [(1,)]


def test_jobs_that_differ_a_little_share_their_variables_until_the_last_is_pruned(records):
    base = {f"NAME{n}": "x" * 1000 for n in range(40)}
    fields = [
        {"env": base},
        {"env": base, "input": b"its own"},
        {"env": Environment(base, {"SEED": "3", "NAME0": None}), "script": b"#!/bin/sh"},
    ]
    specs = [JobSpec(["true"], explicit_env=tuple(base), **each) for each in fields]
    for number, spec in enumerate(specs, 1):
        (_, submission, _), progress = job(number)
        commit(records, (Batch.put_submission, replace(submission, spec=spec), None), progress)
    [(stored,)] = records.database.query("SELECT SUM(LENGTH(body)) FROM environments")
    restored = [submission.spec for submission, _, _ in records.unfinished_jobs()]
    assert (restored, stored < 42_000) == (specs, True)
    assert restored[0].env is restored[1].env is restored[2].env.base
    for number in (1, 2, 3):
        assert records.whole_spec("3") == specs[2]
        commit(records, job(number, finished_at=1.0)[1])
        assert records.prune(9.0, 9) == [str(number)]
    assert records.database.query("SELECT digest FROM environments UNION SELECT digest FROM environment_bases") == []


def test_usage_adds_up_even_for_the_longest_queue_path(records):
    key = (20_000, "zoë", ".".join(secrets.token_hex(127) for _ in range(32)), "vcores")
    commit(records, (Batch.add_usage, key, 1.5), (Batch.add_usage, (19_000, *key[1:]), 7.0))
    commit(records, (Batch.add_usage, key, 2.0))
    assert records.usage(20_000, 20_001) == [(key, 3.5)]


def test_nodes_credentials_and_the_audit_log(records):
    nodes = [NodeRecord(NodeSpec(name, SIZE), "agent", "boot") for name in "ab"]
    agents = [AgentIdentity(name, "print") for name in "ab"]
    entries = [AuditEntry(float(n), user, "did") for n, user in enumerate(["ann", "bob", "ann"])]
    commit(records, *((Batch.put_node, n.spec.name, n) for n in nodes), *((Batch.add_audit, e) for e in entries))
    commit(records, *((Batch.put_credential, "agent", a.node, a) for a in agents))
    commit(records, (Batch.put_node, "a", None), (Batch.put_credential, "agent", "a", None))
    assert (records.nodes(), records.credentials("agent", AgentIdentity)) == (nodes[1:], agents[1:])
    assert (records.audit(None, 2), records.audit("ann", 9)) == (entries[1:], entries[::2])
    records.sweep(audit_before=1.5)
    assert (records.audit(None, 9), records.credentials("agent", AgentIdentity)) == (entries[2:], agents[1:])


def test_a_backup_is_of_one_moment_and_a_restore_skips_ids_and_epochs(new_store, tmp_path):
    reopen, target = new_store(), new_store()()
    writer, source = reopen(), reopen().database
    commit(writer, (Batch.put_fact, "identity", Identity("c", 3)), (Batch.put_fact, "last_job", 1), *job(1))
    before, scan = list(writer.unfinished_jobs()), source.scan

    def scan_while_jobs_arrive(table):
        yield from scan(table)
        commit(writer, *job(2 + tables_of(FORMAT_VERSION).index(table)))

    source.scan = scan_while_jobs_arrive
    assert back_up(source, tmp_path / "backup") == 1
    backup = Sqlite(tmp_path / "backup", read_only=True)
    assert restore(backup, target.database, id_gap=100) == 1
    assert (list(target.unfinished_jobs()), target.fact("last_job", int)) == (before, 101)
    assert target.fact("identity", Identity).epoch > 3 + 1_000_000
    with pytest.raises(InputError, match="already holds a cluster"):
        restore(backup, target.database, id_gap=0)


def test_windows_are_in_a_backup_until_they_are_forgotten(new_store, tmp_path):
    source, target = new_store()(), new_store()()
    kept, gone = (WindowRecord(Window(number, ("n",), 10, 20, ("ann",), "a\0b"), 5, "root", 15) for number in "12")
    commit(
        source,
        (Batch.put_fact, "identity", Identity("c")),
        (Batch.put_window, "1", kept),
        (Batch.put_window, "2", gone),
    )
    commit(source, (Batch.put_window, "2", None))
    back_up(source.database, tmp_path / "backup")
    with closing(Sqlite(tmp_path / "backup", read_only=True)) as backup:
        restore(backup, target.database, id_gap=0)
    assert target.windows() == [kept]


def test_a_newer_format_is_refused_by_name(new_store):
    reopen = new_store()
    database = reopen().database
    database.query(
        "PRAGMA user_version = 99" if isinstance(database, Sqlite) else "UPDATE treadle_format SET version = 99"
    )
    with pytest.raises(InputError, match="has format 99, from a newer Treadle"):
        reopen()


def test_a_store_is_made_by_a_python_that_cannot_serialize_a_database(tmp_path, monkeypatch):
    lacking = type("Connection", (sqlite3.Connection,), {"serialize": None})
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=lacking))
    Sqlite(tmp_path / "store").close()
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("store", 0o600)]


def test_a_sqlite_too_old_for_our_statements_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(InputError, match=r"needs 3\.24"):
        Sqlite(tmp_path / "store")
