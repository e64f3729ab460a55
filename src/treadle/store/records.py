"""Reading and writing the records. Every method blocks; `Store` runs them on its thread."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, TypeVar

import msgspec
from msgspec.structs import replace

from treadle.model.credentials import AuditEntry
from treadle.model.environments import Environment
from treadle.model.errors import InputError, NotFound
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.model.nodes import NodeRecord
from treadle.model.notices import Notice
from treadle.model.windows import WindowRecord
from treadle.store.batch import WINDOW_FACT, Batch, Bulk, BulkRow, UsageKey
from treadle.store.database import Database, marks

T = TypeVar("T")
JOBS_PRUNED_AT_ONCE: Final = 500
ATTEMPTS_PRUNED_AT_ONCE: Final = 20_000
IN_QUEUE: Final = "SUBSTR(queue || '.', 1, LENGTH(?)) = ?"
"""Whether a job is in a queue or below it. Both parameters are the queue's path and a dot."""
_PARAMETERS_AT_ONCE: Final = 500
_REVOKED: Final = msgspec.msgpack.encode(None)


class Identity(msgspec.Struct, frozen=True):
    cluster_id: str
    epoch: int = 0
    """Raised by each manager that takes charge. Container ids carry it, and agents refuse an older one."""


class Records:
    def __init__(self, database: Database) -> None:
        self.database = database

    def commit(self, batch: Batch) -> None:
        with self.database.transaction():
            self.write(batch)
        self.database.keep_reserve()

    def write(self, batch: Batch) -> None:
        for statement, rows in batch.rows.items():
            self.database.write(statement, rows)

    def fact(self, name: str, kind: type[T]) -> T | None:
        return next(iter(self.select(kind, "facts WHERE name = ?", name)), None)

    def nodes(self) -> list[NodeRecord]:
        return self.select(NodeRecord, "nodes ORDER BY name")

    def windows(self) -> list[WindowRecord]:
        return self.select(WindowRecord, "facts WHERE name LIKE ?", f"{WINDOW_FACT}%")

    def notices(self) -> list[Notice]:
        return self.select(Notice, "outbox ORDER BY id")

    def unfinished_jobs(self) -> Iterator[tuple[Submission, Progress, list[Attempt]]]:
        """Oldest first, each with its environment and the attempts that have not ended.

        They are read a few at a time, so that their reader can make them share what they have in common.
        """
        query = self.database.query
        running: dict[int, list[Attempt]] = defaultdict(list)
        for job, body in query("SELECT job, body FROM attempts WHERE is_open = 1 ORDER BY job, serial"):
            running[job].append(self._decode(body, Attempt))
        ids = [job for (job,) in query("SELECT job FROM progress WHERE finished_at IS NULL ORDER BY job")]
        bulk: dict[str, BulkRow] = {}
        for start in range(0, len(ids), _PARAMETERS_AT_ONCE):
            some = ids[start : start + _PARAMETERS_AT_ONCE]
            rows = query(
                "SELECT job, environment, s.body, p.body FROM submissions s JOIN progress p USING (job)"
                f" WHERE job IN ({marks(some)}) ORDER BY job",
                some,
            )
            self._read_bulk({digest for _, digest, _, _ in rows}, bulk)
            for job, digest, submitted, progressed in rows:
                submission = self._decode(submitted, Submission)
                spec = _with_bulk(submission.spec, digest, bulk)
                yield replace(submission, spec=spec), self._decode(progressed, Progress), running.pop(job, [])

    def unfinished_steps(self) -> list[tuple[Submission, Progress, list[Attempt]]]:
        return [
            (step, progress, self.select(Attempt, "attempts WHERE job = ? AND is_open = 1", int(step.id)))
            for step, progress in self._steps_where("is_open = 1 ORDER BY step")
        ]

    def steps(self, job_ids: Sequence[str], after: int, limit: int) -> list[tuple[Submission, Progress]]:
        jobs = [int(job_id) for job_id in job_ids if _is_id(job_id)] or [0]
        wanted = f"job IN ({marks(jobs)}) AND step > ?"
        return self._steps_where(f"{wanted} ORDER BY step LIMIT ?", *jobs, after, limit)

    def ended_counts(self) -> list[tuple[str, JobState, int]]:
        rows = self.database.query(
            "SELECT queue, state, COUNT(*) FROM progress WHERE finished_at IS NOT NULL GROUP BY queue, state"
        )
        return [(queue, JobState(state), count) for queue, state, count in rows]

    def job(self, job_id: str) -> tuple[Submission, Progress] | None:
        """Without its environment. A step is found too."""
        if not _is_id(job_id):
            return None
        return next(iter(self.jobs_where("job = ?", int(job_id)) or self._steps_where("step = ?", int(job_id))), None)

    def job_ids(self) -> set[str]:
        """And those of steps."""
        return {str(job) for (job,) in self.database.query("SELECT job FROM progress UNION ALL SELECT step FROM steps")}

    def whole_spec(self, job_id: str) -> JobSpec:
        for digest, body in self.database.query(
            "SELECT environment, body FROM submissions WHERE job = ?", [int(job_id)]
        ):
            spec = _with_bulk(self._decode(body, Submission).spec, digest, self._read_bulk({digest}, {}))
            return replace(spec, env=dict(spec.env.items()))
        raise NotFound(f"job {job_id} is no longer kept")

    def succeeded_tasks(self, job_id: str, task: int | None = None) -> set[int]:
        """By each task's last attempt: a gang's may succeed, and be run again with the rest."""
        outcomes: dict[int, bool] = {}
        first = 0
        while page := self.attempts(job_id, first, 10_000, task):
            outcomes |= {
                attempt.turn.task: attempt.outcome is not None and attempt.outcome.is_success for attempt in page
            }
            first = page[-1].serial + 1
        return {task for task, succeeded in outcomes.items() if succeeded}

    def request_keys(self) -> Iterator[tuple[str, str]]:
        """Each after its user. They are read a few at a time."""
        for table in ("submissions", "steps"):
            last = "", ""
            statement = f"SELECT owner, request_key FROM {table} WHERE (owner, request_key) > (?, ?)"
            statement += " AND request_key IS NOT NULL"
            while some := self.database.query(f"{statement} ORDER BY owner, request_key LIMIT 10000", last):
                yield from some
                last = some[-1]

    def job_with_key(self, user: str, request_key: str) -> str | None:
        wanted = "WHERE owner = ? AND request_key = ?"
        rows = self.database.query(
            f"SELECT job FROM submissions {wanted} UNION ALL SELECT step FROM steps {wanted}", [user, request_key] * 2
        )
        return str(rows[0][0]) if rows else None

    def jobs(
        self, after: int, limit: int, user: str | None, queue: str, since: float = 0.0
    ) -> list[tuple[Submission, Progress]]:
        """Without those that ended before `since`."""
        wanted = f"job > ? AND owner = COALESCE(?, owner) AND {IN_QUEUE} AND (finished_at IS NULL OR finished_at >= ?)"
        return self.jobs_where(f"{wanted} ORDER BY job LIMIT ?", after, user, f"{queue}.", f"{queue}.", since, limit)

    def jobs_alive_since(self, since: float, first: int, limit: int) -> list[tuple[Submission, Progress]]:
        wanted = "job >= ? AND COALESCE(finished_at, ?) >= ?"
        return self.jobs_where(f"{wanted} ORDER BY job LIMIT ?", first, since, since, limit)

    def applications(self, limit: int) -> list[tuple[Submission, Progress]]:
        """The newest."""
        return self.jobs_where("is_application = 1 ORDER BY job DESC LIMIT ?", limit)

    def attempts(self, job_id: str, first: int, limit: int, task: int | None = None) -> list[Attempt]:
        source = "attempts WHERE job = ? AND serial >= ? AND task = COALESCE(?, task) ORDER BY serial LIMIT ?"
        return self.select(Attempt, source, int(job_id), first, task, limit)

    def attempts_at(self, job_id: str, serials: Sequence[int]) -> list[Attempt]:
        found = []
        for start in range(0, len(serials), _PARAMETERS_AT_ONCE):
            some = serials[start : start + _PARAMETERS_AT_ONCE]
            source = f"attempts WHERE job = ? AND serial IN ({marks(some)}) ORDER BY serial"
            found += self.select(Attempt, source, int(job_id), *some)
        return found

    def usage(self, first_day: int, last_day: int) -> list[tuple[UsageKey, float]]:
        rows = self.database.query(
            "SELECT day, owner, queue, resource, seconds FROM usage WHERE day BETWEEN ? AND ?", [first_day, last_day]
        )
        return [((day, user, queue, resource), seconds) for day, user, queue, resource, seconds in rows]

    def users(self) -> set[str]:
        """Those who have had a job. Usage is kept for longer than jobs are."""
        return {user for (user,) in self.database.query("SELECT owner FROM submissions UNION SELECT owner FROM usage")}

    def credentials(self, kind: str, record: type[T]) -> list[T]:
        return self.select(record, "credentials WHERE kind = ? AND body != ?", kind, _REVOKED)

    def audit(self, user: str | None, limit: int) -> list[AuditEntry]:
        latest = self.select(AuditEntry, "audit WHERE actor = COALESCE(?, actor) ORDER BY at DESC LIMIT ?", user, limit)
        return latest[::-1]

    def sweep(self, audit_before: float) -> None:
        with self.database.transaction():
            self.database.write("DELETE FROM audit WHERE at < ?", [(audit_before,)])
            self.database.write("DELETE FROM credentials WHERE body = ?", [(_REVOKED,)])

    def prune(self, ended_before: float, keep_count: int) -> list[str] | None:
        """Work on deleting the ended jobs that are too old or too many. Gives those now gone; `None` when done."""
        database = self.database
        with database.transaction():
            [(kept,)] = database.query("SELECT COUNT(finished_at) FROM progress")
            oldest = database.query(
                "SELECT job, finished_at, environment FROM progress JOIN submissions USING (job)"
                " WHERE finished_at IS NOT NULL ORDER BY finished_at LIMIT ?",
                [JOBS_PRUNED_AT_ONCE],
            )
            due = [row for rank, row in enumerate(oldest) if rank < kept - keep_count or row[1] < ended_before]
            if steps := self._prune_steps([job for job, _, _ in due]):
                return steps
            doomed, room = [], ATTEMPTS_PRUNED_AT_ONCE
            for row in due:
                [(attempts,)] = database.query(
                    "SELECT COALESCE(MAX(serial) + 1, 0) FROM attempts WHERE job = ?", row[:1]
                )
                if attempts > room:  # Commits wait behind this, so a large job goes a slice at a time.
                    database.write("DELETE FROM attempts WHERE job = ? AND serial >= ?", [(row[0], attempts - room)])
                    break
                doomed.append(row)
                room -= attempts
            for table in ("attempts", "progress", "submissions", "job_names"):
                database.write(f"DELETE FROM {table} WHERE job = ?", [(job,) for job, _, _ in doomed])
            self._prune_bulk({digest for _, _, digest in doomed})
        return [str(job) for job, _, _ in doomed] if due else None

    def _prune_bulk(self, digests: set[str]) -> None:
        """Those of these rows that nothing uses, and then their bases."""
        unused = (
            "NOT EXISTS (SELECT 1 FROM submissions WHERE environment = ?)"
            " AND NOT EXISTS (SELECT 1 FROM environment_bases WHERE base = ?)"
        )
        statement = f"SELECT base FROM environment_bases WHERE digest IN ({marks(digests)})"
        bases = {base for (base,) in self.database.query(statement, list(digests))} if digests else set()
        for table, some in (("environment_bases", digests), ("environments", digests | bases)):
            self.database.write(f"DELETE FROM {table} WHERE digest = ? AND {unused}", [[each] * 3 for each in some])

    def _prune_steps(self, jobs: list[int]) -> list[str]:
        """Some of them, ahead of their jobs."""
        statement = f"SELECT step FROM steps WHERE job IN ({marks(jobs)}) LIMIT ?"
        steps = self.database.query(statement, [*jobs, JOBS_PRUNED_AT_ONCE]) if jobs else []
        self.database.write("DELETE FROM attempts WHERE job = ?", steps)
        self.database.write("DELETE FROM steps WHERE step = ?", steps)
        return [str(step) for (step,) in steps]

    def _steps_where(self, clauses: str, *parameters: object) -> list[tuple[Submission, Progress]]:
        rows = self.database.query(f"SELECT submission, progress FROM steps WHERE {clauses}", parameters)
        return [(self._decode(submitted, Submission), self._decode(progress, Progress)) for submitted, progress in rows]

    def _read_bulk(self, digests: set[str], known: dict[str, BulkRow]) -> dict[str, BulkRow]:
        """Adds these rows, and their bases, to those that are known."""
        if wanted := [digest for digest in digests if digest not in known]:
            statement = f"SELECT digest, body FROM environments WHERE digest IN ({marks(wanted)})"
            known |= {digest: self._decode(body, BulkRow) for digest, body in self.database.query(statement, wanted)}
            if any(digest not in known for digest in wanted):
                raise InputError(f"the store {self.database.name} is corrupt: a job's environment is missing")
            self._read_bulk({base for digest in wanted if (base := known[digest].base)}, known)
        return known

    def jobs_where(self, clauses: str, *parameters: object) -> list[tuple[Submission, Progress]]:
        statement = f"SELECT s.body, p.body FROM submissions s JOIN progress p USING (job) WHERE {clauses}"
        rows = self.database.query(statement, parameters)
        return [(self._decode(submitted, Submission), self._decode(progress, Progress)) for submitted, progress in rows]

    def select(self, kind: type[T], source: str, *parameters: object) -> list[T]:
        """`source` is all that follows `SELECT body FROM`."""
        return [self._decode(body, kind) for (body,) in self.database.query(f"SELECT body FROM {source}", parameters)]

    def _decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(body, type=kind)
        except msgspec.DecodeError as error:
            raise InputError(
                f"the store {self.database.name} is corrupt: a {kind.__name__} is unreadable ({error})"
            ) from None


def _with_bulk(spec: JobSpec, digest: str, rows: dict[str, BulkRow]) -> JobSpec:
    row = rows[digest]
    base = rows[row.base or digest]
    parts = {name: getattr(row, name) for name in Bulk.__struct_fields__}
    parts["env"] = Environment(base.env, row.changes) if row.changes else base.env
    return replace(spec, **parts, explicit_env=base.explicit_env or spec.explicit_env)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 18 and not text.startswith("0")
