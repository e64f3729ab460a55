"""Rebuilding a cluster from its records."""

import secrets
import time
from typing import NamedTuple

from msgspec import Struct

from treadle.cluster.cluster import Cluster, Snapshot
from treadle.cluster.effects import UsageRecord
from treadle.manager.notices.notifier import TROUBLES_FACT
from treadle.manager.state.ids import JobIds, ReservedId
from treadle.manager.state.request_keys import RequestKeys
from treadle.model.credentials import AgentIdentity, Authority, Grant
from treadle.model.notices import Notice
from treadle.model.queues import QueueConfig, QueueSpec
from treadle.model.rules import Rules
from treadle.security.credentials import Credentials
from treadle.store.batch import Batch
from treadle.store.job_search import index_names
from treadle.store.records import Identity, Records


class AcceptedQueues(Struct, frozen=True):
    config: QueueConfig
    file: str | None = None
    draining: dict[str, QueueSpec] = {}


class Recovered(NamedTuple):
    cluster: Cluster
    identity: Identity
    queues: AcceptedQueues
    job_ids: JobIds
    request_keys: RequestKeys
    notices: list[Notice]
    node_troubles: dict[str, list[str]]


def recover(records: Records, rules: Rules) -> Recovered:
    """Nothing is written until every record has been read, so a store that is refused stays as it was."""
    now = time.time()
    earlier = records.fact("identity", Identity) or Identity(secrets.token_hex(8))
    identity = Identity(earlier.cluster_id, earlier.epoch + 1)
    queues = records.fact("queues", AcceptedQueues) or AcceptedQueues(QueueConfig.per_user())
    cluster = Cluster(queues.config, rules, identity.epoch)
    snapshot = Snapshot(
        records.nodes(),
        records.unfinished_jobs(),
        records.ended_counts(),
        records.fact("held_queues", frozenset[str]) or frozenset(),
        queues.draining,
        records.fact("histories", dict[str, UsageRecord]) or {},
        records.windows(),
        records.fact("last_window", int) or 0,
        records.unfinished_steps(),
    )
    cluster.restore(snapshot, now)
    job_ids = JobIds(records.fact("last_job", int) or 0, records.fact("reserved_ids", dict[str, ReservedId]) or {})
    request_keys = RequestKeys(records.request_keys())
    notices, troubles = records.notices(), records.fact(TROUBLES_FACT, dict[str, list[str]]) or {}
    batch = Batch()
    batch.put_fact("identity", identity)
    index_names(records, batch)
    records.commit(batch)
    return Recovered(cluster, identity, queues, job_ids, request_keys, notices, troubles)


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
