"""Changes to queues and nodes, and stopping the cluster."""

import time
from collections.abc import Mapping, Sequence

from treadle.manager.service.caller import Caller
from treadle.model.errors import Refused
from treadle.model.nodes import NodeState
from treadle.protocol.api import Reloaded
from treadle.security.authorize import Action, Target


async def hold_queue(caller: Caller, name: str, held: bool) -> None:
    path = caller.manager.view.queue_path(name)
    caller.authorize(Action.CHANGE_QUEUE, Target(f"the queue {path}", "", path))
    caller.manager.cluster.hold_queue(path, held, time.time())
    await caller.commit(f"{'held' if held else 'released'} the queue {path}")


async def reload_queues(caller: Caller) -> Reloaded:
    caller.authorize(Action.OPERATE)
    reloaded = await caller.term.queue_file.reload(by=caller.who.user)
    await caller.manager.committed()
    return reloaded


async def label_node(caller: Caller, name: str, labels: Mapping[str, str | None]) -> None:
    caller.authorize(Action.OPERATE)
    caller.manager.cluster.nodes.set_labels(name, labels)
    await caller.commit(f"changed the labels of {name}: {labels}")


async def drain_nodes(caller: Caller, names: Sequence[str], reason: str) -> None:
    _set_drained(caller, names, reason or f"by {caller.who.user}")
    for name in dict.fromkeys(names):
        caller.manager.audit(caller.who.user, f"drained {name}" + f": {reason}" * bool(reason))
    await caller.manager.committed()


async def resume_nodes(caller: Caller, names: Sequence[str]) -> None:
    _set_drained(caller, names, None)
    for name in dict.fromkeys(names):
        caller.manager.audit(caller.who.user, f"resumed {name}")
    await caller.manager.committed()


def _set_drained(caller: Caller, names: Sequence[str], reason: str | None) -> None:
    """All of them or none."""
    caller.authorize(Action.OPERATE)
    for name in names:
        caller.view.node(name)
    for name in names:
        caller.manager.cluster.nodes.set_drained(name, reason)


async def remove_node(caller: Caller, name: str) -> None:
    caller.authorize(Action.OPERATE)
    if caller.view.node(name).state is NodeState.UP and (running := len(caller.view.attempts_on(name))):
        raise Refused(f"{name} still runs {running} tasks; drain it, and remove it when they have ended")
    await _forget_node(caller, name, is_revoked=False)


async def revoke_node(caller: Caller, name: str) -> None:
    caller.authorize(Action.OPERATE)
    if name not in caller.term.credentials.agents:
        caller.view.node(name)
    await _forget_node(caller, name, is_revoked=True)


async def prepare_to_stop(caller: Caller, kill: bool, unless_in_use: bool) -> None:
    """With `kill`, this returns once the running jobs have been cancelled and have ended."""
    caller.authorize(Action.OPERATE)
    manager, user = caller.manager, caller.who.user
    if unless_in_use and caller.term.agents.sessions.is_in_use:
        raise Refused("a terminal, an input or a forwarded connection is open")
    manager.audit(user, "stopped the manager" + ", and cancelled the running jobs" * kill)
    if kill:
        manager.paused = True
        running = [job.id for job in caller.view.jobs.values() if job.attempts()]
        graces_s = [caller.view.jobs[job_id].grace_s(manager.settings.cancel_grace_s) for job_id in running]
        for job_id in running:
            manager.cluster.jobs.cancel(job_id, f"cancelled by {user}, with `treadle down --kill`", time.time(), user)
        await manager.committed()
        deadline = time.monotonic() + max([manager.settings.preemption_grace_s, *graces_s]) + 5
        for job_id in running:
            await manager.ended(job_id, deadline - time.monotonic())


async def _forget_node(caller: Caller, name: str, is_revoked: bool) -> None:
    term, manager, how = caller.term, caller.manager, "revoked" if is_revoked else "removed"
    if term.network is None:
        raise Refused("`treadle up` has one node, its own; `treadle down` stops it")
    if is_revoked:
        manager.batch.put_fact("authority", term.credentials.change_join_token())
    term.credentials.agents.pop(name, None)
    manager.batch.put_credential("agent", name, None)
    term.agents.dismiss(name, f"{name} was {how} by {caller.who.user}")
    if name in caller.view.nodes:
        manager.cluster.nodes.forget(name, time.time())
    await caller.commit(f"{how} the node {name}")
    await term.network.publish(term.credentials.authority)
