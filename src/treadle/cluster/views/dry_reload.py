"""What a reload would do to the shares, found by doing it to a copy of the scheduler."""

from treadle.cluster.views.queues import queue_share
from treadle.model.queues import QueueConfig
from treadle.model.reports import QueueShare, ShareChange
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.work import Ask


def shares_before_and_after(scheduler: Scheduler, config: QueueConfig, now: float) -> dict[str, ShareChange]:
    """It is refused where the real reload would be."""
    copy = _without_tasks(scheduler, now)
    copy.reload(config, now)
    copy.schedule(now, budget=0)  # Admits the jobs that the new limits let in, which makes their queues count.
    before, after = _shares(scheduler), _shares(copy)
    paths = sorted(before | after, key=lambda path: path.split("."))
    return {path: ShareChange(before.get(path), after.get(path)) for path in paths}


def _without_tasks(scheduler: Scheduler, now: float) -> Scheduler:
    """Shares follow from the nodes and from what admitted jobs run or want, and not from where that runs."""
    copy = Scheduler(scheduler.tree.config)
    for node in scheduler.index.by_name.values():
        copy.set_leaving(copy.put_node(node.spec), node in scheduler.index.leaving)
    for job in scheduler.jobs.values():
        copied = copy.add_job(job.id, job.leaf.path, job.user.name, now, groups=job.user.groups)
        asks = {
            ask: Ask(copied, ask.shape_as_asked, constraint=ask.constraint, on_nodes=ask.on_nodes) for ask in job.asks
        }
        # A leaving node counts for what it runs.
        kept = [container for container in job.containers.values() if container.node in scheduler.index.leaving]
        for container in kept:
            node = copy.index.by_name[container.node.name]
            whole_node = container.size.to_size() if container.ask.shape.exclusive else None
            copy.restore(container.id, asks[container.ask], node, now, container.assignment, whole_node)
        for ask, its_copy in asks.items():
            copy.set_count(its_copy, ask.count + ask.running - its_copy.running, now)
        if job.admitted:
            copy.admit(copied, now)
        elif job.offered:
            copy.offer(copied)
    copy.resume_draining(scheduler.tree.draining(), now)
    return copy


def _shares(scheduler: Scheduler) -> dict[str, QueueShare]:
    return {path: queue_share(queue, scheduler) for path, queue in scheduler.tree.by_path.items()}
