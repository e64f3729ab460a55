"""Records that are committed together. They are encoded as they are added, so the writer thread shares no state."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from msgspec import Struct
from msgspec.msgpack import encode
from msgspec.structs import asdict, replace

from treadle.model.credentials import AgentIdentity, AuditEntry, Grant, HeldToken
from treadle.model.environments import Changes, layers_of
from treadle.model.job_spec import JobSpec, job_name
from treadle.model.jobs import Attempt, Progress, Submission
from treadle.model.nodes import NodeRecord
from treadle.model.notices import Notice
from treadle.model.resources import Size
from treadle.model.windows import WindowRecord

DAY_S: Final = 86400
FEW_EXPLICIT: Final = 32
WINDOW_FACT: Final = "window/"

UsageKey = tuple[int, str, str, str]
"""A UTC day since 1970, a user, a queue and a resource."""


def usage_by_day(user: str, queue: str, size: Size, start: float, end: float) -> Iterator[tuple[UsageKey, float]]:
    for day in range(int(start // DAY_S), int(end // DAY_S) + 1):
        seconds = min(end, (day + 1) * DAY_S) - max(start, day * DAY_S)
        if seconds > 0:
            yield from (((day, user, queue, resource), amount * seconds) for resource, amount in size.items())


class Bulk(Struct, omit_defaults=True):
    """The large parts of a job. Listings do without them, and jobs that have the same share one copy."""

    env: dict[str, str] = {}
    grid: dict[str, list[str]] = {}
    input: bytes = b""
    binary_env: list[bytes] = []
    script: bytes = b""


class BulkRow(Bulk, omit_defaults=True):
    """A job's variables have a row of their own, its base, which jobs share though they differ in all the rest."""

    base: str | None = None
    changes: Changes = {}
    """To the variables of its base."""
    explicit_env: tuple[str, ...] = ()
    """With the variables, if they are many: the API's callers give all of theirs on purpose."""


class Batch:
    def __init__(self) -> None:
        self.rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        """By statement."""
        self._bulk_rows: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.rows)

    def put_fact(self, name: str, value: object) -> None:
        self._add(
            "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body", name, encode(value)
        )

    def put_node(self, name: str, record: NodeRecord | None) -> None:
        if record is None:
            self._add("DELETE FROM nodes WHERE name = ?", name)
        else:
            self._add(
                "INSERT INTO nodes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body",
                name,
                encode(record),
            )

    def put_window(self, window_id: str, record: WindowRecord | None) -> None:
        """Each is a fact of its own, so that a change writes one and not all."""
        if record is None:
            self._add("DELETE FROM facts WHERE name = ?", WINDOW_FACT + window_id)
        else:
            self.put_fact(WINDOW_FACT + window_id, record)

    def put_submission(self, submission: Submission, request_key: str | None) -> None:
        spec = submission.spec
        variables, changes = layers_of(spec.env)
        digest = self._put_bulk(BulkRow(dict(variables), explicit_env=_many_explicit(spec)))
        rest = BulkRow({}, spec.grid, spec.input, spec.binary_env, spec.script, digest, changes)
        if rest != BulkRow(base=digest):
            digest = self._put_bulk(rest)
        self._add(
            "INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?)",
            int(submission.id),
            submission.user,
            request_key,
            digest,
            _body_of(submission),
            int(submission.application is not None),
        )
        self.put_name(int(submission.id), job_name(spec.name, spec.command))

    def put_name(self, job: int, name: str) -> None:
        self._add("INSERT INTO job_names VALUES (?, ?)", job, name.replace("\0", "")[:255])

    def amend_submission(self, submission: Submission) -> None:
        """Its large parts are as they were."""
        self._add("UPDATE submissions SET body = ? WHERE job = ?", _body_of(submission), int(submission.id))

    def put_progress(self, job_id: str, progress: Progress) -> None:
        self._add(
            "INSERT INTO progress VALUES (?, ?, ?, ?, ?) ON CONFLICT (job) DO UPDATE SET queue = excluded.queue,"
            " state = excluded.state, finished_at = excluded.finished_at, body = excluded.body",
            *(int(job_id), progress.queue, progress.state.value, progress.finished_at, encode(progress)),
        )

    def amend_progress(self, job_id: str, progress: Progress) -> None:
        """Of an ended job, which may just have been pruned."""
        self._add("UPDATE progress SET body = ? WHERE job = ?", encode(progress), int(job_id))

    def add_step(self, submission: Submission, request_key: str | None) -> None:
        """Steps have a table of their own, so that nothing which lists, counts or replays jobs meets them."""
        assert submission.origin
        self._add(
            "INSERT INTO steps VALUES (?, ?, ?, ?, 1, ?, NULL)",
            *(int(submission.id), int(submission.origin.job), submission.user, request_key, encode(submission)),
        )

    def put_step(self, submission: Submission, progress: Progress) -> None:
        """One that has ended is never run again, and so loses its environment."""
        self._add("UPDATE steps SET progress = ? WHERE step = ?", encode(progress), int(submission.id))
        if progress.state.is_final:
            lean = replace(submission, spec=replace(submission.spec, env_templates={}, **asdict(Bulk())))
            self._add("UPDATE steps SET is_open = 0, submission = ? WHERE step = ?", encode(lean), int(submission.id))

    def put_attempt(self, attempt: Attempt) -> None:
        self._add(
            "INSERT INTO attempts VALUES (?, ?, ?, ?, ?) ON CONFLICT (job, serial) DO UPDATE SET"
            " is_open = excluded.is_open, body = excluded.body",
            *(int(attempt.job), attempt.serial, attempt.turn.task, int(attempt.outcome is None), encode(attempt)),
        )

    def put_credential(self, kind: str, name: str, credential: Grant | AgentIdentity | HeldToken | None) -> None:
        # One statement for both, so that a change and its undoing keep their order.
        self._add(
            "INSERT INTO credentials VALUES (?, ?, ?) ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body",
            *(kind, name, encode(credential)),
        )

    def put_notice(self, notice: Notice) -> None:
        self._add(
            "INSERT INTO outbox VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
            notice.id,
            encode(notice),
        )

    def remove_notice(self, notice: Notice) -> None:
        self._add("DELETE FROM outbox WHERE id = ?", notice.id)

    def add_audit(self, entry: AuditEntry) -> None:
        self._add("INSERT INTO audit VALUES (?, ?, ?)", entry.at_s, entry.user, encode(entry))

    def add_usage(self, key: UsageKey, seconds: float) -> None:
        """Found by a digest, since a queue's path may be longer than PostgreSQL can index."""
        day, *names = key
        self._add(
            "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (day, digest) DO UPDATE SET"
            " seconds = usage.seconds + excluded.seconds",
            *(day, hashlib.sha256(encode(names)).hexdigest(), *names, seconds),
        )

    def _put_bulk(self, row: BulkRow) -> str:
        if (digest := hashlib.sha256(body := encode(row)).hexdigest()) not in self._bulk_rows:
            self._bulk_rows.add(digest)
            self._add("INSERT INTO environments VALUES (?, ?) ON CONFLICT DO NOTHING", digest, body)
            if row.base is not None:
                self._add("INSERT INTO environment_bases VALUES (?, ?) ON CONFLICT DO NOTHING", digest, row.base)
        return digest

    def _add(self, statement: str, *row: object) -> None:
        self.rows[statement].append(row)


def _body_of(submission: Submission) -> bytes:
    spec = replace(submission.spec, **asdict(Bulk()))
    return encode(replace(submission, spec=replace(spec, explicit_env=()) if _many_explicit(spec) else spec))


def _many_explicit(spec: JobSpec) -> tuple[str, ...]:
    return spec.explicit_env if len(spec.explicit_env) > FEW_EXPLICIT else ()
