"""Between the cluster and its records: what a step must store, and how a cluster is rebuilt from that."""

import secrets
import time
from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct

from treadle.cluster.cluster import Cluster, Rules
from treadle.cluster.effects import Effects
from treadle.manager.job_ids import JobIds, Reservation
from treadle.manager.request_keys import RequestKeys
from treadle.model.containers import Cause
from treadle.model.credentials import AgentIdentity, Authority, Grant
from treadle.model.queues import QueueConfig, QueueSpec
from treadle.scheduling.history import History
from treadle.security.credentials import Credentials
from treadle.store.batch import Batch, UsageKey, usage_by_day
from treadle.store.records import Identity, Records


class AcceptedQueues(Struct, frozen=True):
    config: QueueConfig
    file: str | None = None
    draining: dict[str, QueueSpec] = {}


class SavedHistory(Struct, frozen=True):
    half_life_s: float
    as_of: float
    average: dict[str, float]


class Recovered(NamedTuple):
    cluster: Cluster
    identity: Identity
    queues: AcceptedQueues
    job_ids: JobIds
    request_keys: RequestKeys


def recover(records: Records, rules: Rules) -> Recovered:
    """Nothing is written until every record has been read, so a store that is refused stays as it was."""
    now = time.time()
    earlier = records.fact("identity", Identity) or Identity(secrets.token_hex(8))
    identity = Identity(earlier.cluster_id, earlier.epoch + 1)
    queues = records.fact("queues", AcceptedQueues) or AcceptedQueues(QueueConfig.per_user())
    cluster = Cluster(queues.config, rules, identity.epoch)
    for name, saved in (records.fact("histories", dict[str, SavedHistory]) or {}).items():
        history = cluster.scheduler.histories.by_name[name] = History(saved.half_life_s, saved.as_of)
        history.average = saved.average
    for node in records.nodes():
        cluster.restore_node(node, now)
    for queue, state, count in records.ended_counts():
        cluster.jobs.ended_in[queue][state] = count
    cluster.jobs.held_queues = records.fact("held_queues", frozenset[str]) or frozenset()
    cluster.jobs.restore(records.unfinished_jobs(), now)
    cluster.scheduler.tree.resume_draining(queues.draining)
    job_ids = JobIds(records.fact("last_job", int) or 0, records.fact("reserved_ids", dict[str, Reservation]) or {})
    batch = Batch()
    batch.put_fact("identity", identity)
    records.commit(batch)
    return Recovered(cluster, identity, queues, job_ids, RequestKeys(records.request_keys()))


def recover_credentials(records: Records, admins: tuple[str, ...], networked: bool) -> Credentials:
    """The first manager that others can reach makes the cluster's authority."""
    authority = records.fact("authority", Authority)
    if authority is None and networked:
        from treadle.security.certificates import new_authority

        batch = Batch()
        batch.put_fact("authority", authority := new_authority())
        records.commit(batch)
    return Credentials(
        authority, records.credentials("grant", Grant), records.credentials("agent", AgentIdentity), admins
    )


def record(effects: Effects, request_keys: dict[str, str], now: float, batch: Batch) -> None:
    for name, node in effects.nodes.items():
        batch.put_node(name, node)
    for run in effects.submitted:
        batch.put_submission(run.submission, request_keys.get(run.id))
    for run in effects.changed.values():
        batch.put_progress(run.id, run.progress)
    for attempts in (*effects.launches, effects.updated, effects.ended):
        for attempt in attempts:
            batch.put_attempt(attempt)
    usage: dict[UsageKey, float] = defaultdict(float)
    for attempt in effects.ended:
        run, outcome = effects.changed[attempt.job], attempt.outcome
        if outcome is not None and outcome.cause is not Cause.NEVER_STARTED:
            size, ended_at = run.size_of(attempt), min(outcome.ended_at or now, now)
            for key, seconds in usage_by_day(
                run.submission.user, run.progress.queue, size, attempt.started_at, ended_at
            ):
                usage[key] += seconds
    for key, seconds in usage.items():
        batch.add_usage(key, seconds)


def record_histories(cluster: Cluster, now: float, batch: Batch) -> None:
    histories = cluster.scheduler.histories.by_name
    for history in histories.values():
        history.advance(now)
    if histories:
        batch.put_fact(
            "histories", {name: SavedHistory(h.half_life_s, h.as_of, h.average) for name, h in histories.items()}
        )
