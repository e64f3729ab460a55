"""The queues that take jobs, as one who is about to submit sees them."""

from treadle.cluster.state import State
from treadle.model.errors import InputError
from treadle.model.principal import Principal
from treadle.model.queues import QueueSpec, lineage
from treadle.model.reports import LeafReport
from treadle.scheduling.queues.routing import route


def leaf_reports(state: State, who: Principal, asked: str | None) -> tuple[dict[str, LeafReport], str | None]:
    tree = state.scheduler.tree
    paths = {path for path, queue in tree.by_path.items() if queue.is_leaf}
    try:
        paths.add(chosen := route(tree, who, asked))
    except InputError:
        return {path: _leaf_report(state, path) for path in sorted(paths)}, None
    return {path: _leaf_report(state, path) for path in sorted(paths)}, chosen


def _leaf_report(state: State, path: str) -> LeafReport:
    tree, steps = state.scheduler.tree, lineage(path)
    queue = tree.by_path.get(path)
    settings = tree.config.settings(path) if queue is None else queue.settings
    return LeafReport(
        configured=tree.config.queues.get(path, QueueSpec()) != QueueSpec(),
        closed=any(above.draining or above.settings.stopped for above in map(tree.by_path.get, steps) if above),
        held=not state.jobs.held_queues.isdisjoint(steps),
        jobs=0 if queue is None else len(queue.job_ids),
        default_run_time_s=settings.default_run_time_s,
        max_run_time_s=settings.max_run_time_s,
        labels=settings.labels,
    )
