"""The cluster in Prometheus's terms. Nothing is counted on the side: each scrape reads the state that the API reads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Final

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from treadle.manager.leadership.term import Term
from treadle.model.nodes import NodeState
from treadle.model.reports import QueueReport
from treadle.model.resources import MEMORY, VCORES

SIZES: Final = {
    "allocated": "What its containers hold",
    "pending": "What its jobs wait for",
    "reserved": "What is kept for its jobs",
    "fair_share": "Its instantaneous fair share",
    "steady_fair_share": "Its share if every queue were busy",
    "min": "Its minimum",
    "max": "Its maximum",
}
Labels = tuple[str, ...]
Amounts = Mapping[str, float | None]


class ClusterMetrics(Collector):
    """Labels name queues and resources, never jobs, users or nodes, so the series stay few."""

    def __init__(self, term: Term, now: float) -> None:
        self._term = term
        self._now = now

    def collect(self) -> Iterator[Metric]:
        cluster = self._term.manager.view
        yield from _sizes("cluster", "What the nodes in service offer", [], {(): cluster.capacity().to_size()})
        yield from _of_queues(cluster.queue_reports(self._now))
        nodes = cluster.nodes.values()
        states = Counter("out_of_service" if n.state is NodeState.UP and not n.in_service else n.state for n in nodes)
        yield _gauge("nodes", "Nodes", ["state"], {(state,): states[state] for state in (*NodeState, "out_of_service")})
        waiting = (run for run in cluster.jobs.values() if run.progress.started_at is None)
        oldest = min(
            (run.submission.submitted_at for run in waiting if run.is_asking),
            default=self._now,
        )
        what = "The age of the oldest job that has not started, holds and dependencies aside"
        yield _gauge("longest_wait_seconds", what, [], {(): self._now - oldest})
        idle_times = cluster.gpu_idle_times()
        yield _gauge("idle_gpus", "Cards that are held and idle", [], {(): len(idle_times)})
        what = "The longest that a card which is held has been idle"
        yield _gauge("longest_gpu_idle_seconds", what, [], {(): max(idle_times, default=0)})
        is_refused = self._term.queue_file.error is not None
        yield _gauge("queue_file_refused", "1 while the queue file's last change is refused", [], {(): is_refused})


def _of_queues(queues: Mapping[str, QueueReport]) -> Iterator[Metric]:
    names, rows = ["queue", "leaf"], {(path, str(queue.leaf).lower()): queue for path, queue in queues.items()}
    for field, what in SIZES.items():
        yield from _sizes(f"queue_{field}", what, names, {key: getattr(q, field) or {} for key, q in rows.items()})
    jobs: dict[Labels, float] = {}
    ended = CounterMetricFamily("treadle_queue_jobs_ended", "Jobs that have ended", labels=[*names, "state"])
    for key, queue in rows.items():
        counts = queue.jobs
        jobs |= {(*key, "waiting"): counts.pending, (*key, "running"): counts.running}
        for state, count in (("succeeded", counts.completed), ("failed", counts.failed), ("cancelled", counts.killed)):
            ended.add_metric([*key, state], count)
    yield _gauge("queue_jobs", "Jobs that have not ended", [*names, "state"], jobs)
    yield ended


def _sizes(prefix: str, what: str, names: list[str], sizes: Mapping[Labels, Amounts]) -> Iterator[Metric]:
    """Memory and cores have a metric each, in base units; named resources share a third."""
    by_resource: dict[str, dict[Labels, float]] = defaultdict(dict)
    for key, size in sizes.items():
        for resource, amount in size.items():
            if amount is not None:
                by_resource[resource][key] = amount
    memory = {key: mib * (1 << 20) for key, mib in by_resource.pop(MEMORY, {}).items()}
    yield _gauge(f"{prefix}_memory_bytes", what, names, memory)
    yield _gauge(f"{prefix}_vcores", what, names, by_resource.pop(VCORES, {}))
    named = {(*key, resource): amount for resource, amounts in by_resource.items() for key, amount in amounts.items()}
    yield _gauge(f"{prefix}_resources", what, [*names, "resource"], named)


def _gauge(name: str, what: str, names: list[str], values: Mapping[Labels, float]) -> Metric:
    gauge = GaugeMetricFamily(f"treadle_{name}", what, labels=names)
    for labels, value in values.items():
        gauge.add_metric(labels, value)
    return gauge
