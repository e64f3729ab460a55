"""`/api/v1/nodes`."""

import asyncio
import time
from typing import Final

from treadle.cluster.reports import node_report
from treadle.manager.http.routing import Call, Routes
from treadle.model.errors import Refused
from treadle.model.nodes import NodeState
from treadle.model.reports import NodeReport
from treadle.protocol import api
from treadle.security.authorize import Action

NODES_PER_TURN: Final = 200

routes = Routes()


@routes.add("GET", "/nodes", Action.LOOK)
async def list_nodes(call: Call) -> api.NodeList:
    """Every known node, those that are down included."""
    known, reports = call.cluster.roster.by_name, {}
    for number, name in enumerate(sorted(known), 1):
        if name in known:
            reports[name] = node_report(call.cluster, known[name])
        if number % NODES_PER_TURN == 0:
            await asyncio.sleep(0)  # Thousands in one go would hold up every other request.
    return api.NodeList(reports)


@routes.add("POST", "/nodes/{name}/labels", Action.OPERATE)
async def label_node(call: Call, name: str, body: api.LabelChange) -> NodeReport:
    """Set or remove labels. The change outlasts restarts of the agent and the manager."""
    call.cluster.set_labels(name, body.labels)
    return await _changed(call, name, f"changed the labels of {name}: {body.labels}")


@routes.add("POST", "/nodes/{name}/drain", Action.OPERATE)
async def drain_node(call: Call, name: str, body: api.Drain) -> NodeReport:
    """Start nothing more on a node. What it runs goes on."""
    call.cluster.set_drained(name, body.reason or f"by {call.who.user}")
    return await _changed(call, name, f"drained {name}" + f": {body.reason}" * bool(body.reason))


@routes.add("POST", "/nodes/{name}/resume", Action.OPERATE)
async def resume_node(call: Call, name: str) -> NodeReport:
    """Undo a drain."""
    call.cluster.set_drained(name, None)
    return await _changed(call, name, f"resumed {name}")


@routes.add("POST", "/nodes/{name}/remove", Action.OPERATE)
async def remove_node(call: Call, name: str) -> api.Done:
    """Forget a node that is down, or that runs nothing. Its agent is dismissed."""
    running = len(call.cluster.jobs.attempts_on(name))
    if call.cluster.roster.get(name).state is NodeState.UP and running:
        raise Refused(f"{name} still runs {running} tasks; drain it, and remove it when they have ended")
    await _forget(call, name, "removed")
    return api.Done()


@routes.add("POST", "/nodes/{name}/revoke", Action.OPERATE)
async def revoke_node(call: Call, name: str) -> api.Done:
    """Shut a node out at once, with the users that it vouched for. The join file changes, as the node had the old."""
    if name not in call.term.credentials.agents:
        call.cluster.roster.get(name)
    await _forget(call, name, "revoked")
    return api.Done()


async def _changed(call: Call, name: str, what: str) -> NodeReport:
    await call.commit(what)
    return node_report(call.cluster, call.cluster.roster.get(name))


async def _forget(call: Call, name: str, how: str) -> None:
    term, credentials = call.term, call.term.credentials
    if term.presence is None:
        raise Refused("`treadle up` has one node, its own; `treadle down` stops it")
    if how == "revoked":
        call.manager.batch.put_fact("authority", credentials.change_join_token())
    credentials.agents.pop(name, None)
    call.manager.batch.put_credential("agent", name, None)
    term.agents.dismiss(name, f"{name} was {how} by {call.who.user}")
    if name in call.cluster.roster.by_name:
        call.cluster.forget_node(name, time.time())
    await call.commit(f"{how} the node {name}")
    await term.presence.publish(credentials.authority)
