"""Queues, tags, usage, and stopping."""

import time

from treadle.manager.http.routing import BY_SERVICE, Call, Routes
from treadle.manager.service import operating
from treadle.manager.usage import usage_rows
from treadle.model.constraints import Namespace
from treadle.model.errors import InputError
from treadle.model.queues import lineage
from treadle.model.reports import TagReport
from treadle.protocol import api
from treadle.security.authorize import Action, Target, may_read_job

routes = Routes()


@routes.add("GET", "/queues", Action.LOOK)
async def list_queues(call: Call) -> api.QueueList:
    """The tree of queues, with shares and usage."""
    await call.manager.committed()
    file = call.term.queue_file
    users = {name: user for name, user in call.view.user_reports().items() if may_read_job(call.who, name)}
    return api.QueueList(call.view.queue_reports(time.time()), file.error, file.idle_limits(), users)


@routes.add("GET", "/queues/{name}", Action.LOOK)
async def get_queue(call: Call, name: str) -> api.QueueDetail:
    """One queue: its state, the settings that hold for it, and the queues and jobs below it."""
    await call.manager.committed()
    settings, path = call.view.queue_settings(name), call.view.queue_path(name)
    reports = call.view.queue_reports(time.time())
    inside = {each for each in reports if path in lineage(each)}
    return api.QueueDetail(
        {each: report for each, report in reports.items() if each in inside},
        settings,
        call.job_reports(
            (job.submission, job.progress)
            for job in call.view.jobs.values()
            if job.progress.queue in inside and not job.progress.state.is_final
        ),
        call.term.authorizer.allows(call.who, Action.CHANGE_JOB, Target("its jobs", "", path)),
    )


@routes.add("GET", "/leaves", Action.LOOK)
async def list_leaves(call: Call, query: api.LeavesQuery) -> api.LeafList:
    """The queues that take jobs, and the one that the caller's job would go to."""
    return api.LeafList(*call.view.leaves(call.who, query.queue))


@routes.add("POST", "/queues/{name}/update", BY_SERVICE)
async def update_queue(call: Call, name: str, body: api.QueueChange) -> api.Done:
    """Hold or release a queue: while it is held it takes jobs, and starts no task. It outlasts a restart."""
    await operating.hold_queue(call, name, body.held)
    return api.Done()


@routes.add("POST", "/reload", BY_SERVICE)
async def reload(call: Call) -> api.Reloaded:
    """Read the queue file again, and apply all of it or none."""
    return await operating.reload_queues(call)


@routes.add("GET", "/tags", Action.LOOK)
async def count_tags(call: Call, query: api.TagsQuery) -> TagReport:
    """How many containers carry each tag, by node and by rack."""
    namespace = Namespace.parse(query.namespace)
    if namespace.kind in ("self", "not-self") and query.job is None:
        raise InputError(f"the namespace {namespace.kind} needs a job")
    return call.view.tag_report(namespace, query.job or "")


@routes.add("GET", "/usage", Action.LOOK)
async def get_usage(call: Call, query: api.UsageQuery) -> api.UsageList:
    """Core, memory, GPU and FPGA hours."""
    return api.UsageList(await usage_rows(call.manager, query))


@routes.add("POST", "/shutdown", BY_SERVICE)
async def shut_down(call: Call, body: api.Shutdown) -> api.Done:
    """Stop the daemon. Running tasks go on, and waiting jobs wait for the next start."""
    await operating.prepare_to_stop(call, body.kill, body.unless_in_use)
    call.stop.set()
    return api.Done()
