"""The routes that keep their connection: a session, which is the one way into a running task, and a reader's."""

import asyncio
import shlex
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from aiohttp import web

from treadle.manager.http.routing import Call, Routes, bearer_token
from treadle.model.errors import InputError, Refused, Unreachable
from treadle.model.jobs import Attempt
from treadle.protocol import api
from treadle.protocol.agent import OpenSession
from treadle.protocol.framing import Channel, Streams, socket_of
from treadle.protocol.session import MAX_REQUEST_BYTES, UPGRADE, Exec, Failed, ForwardPort, SessionAction
from treadle.protocol.tasks import first_to_end
from treadle.security.authorize import Action

PATIENCE_S: Final = 10.0
TOKEN_CHECK_S: Final = 1.0
KEEPALIVE_S: Final = 20
_SWITCHING: Final = f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {UPGRADE}\r\n\r\n".encode()

routes = Routes()


@routes.add("GET", "/jobs/{job}/session", Action.ENTER_JOB, status=101)
async def open_session(call: Call, job: str, query: api.SessionQuery) -> api.Done:
    """Upgrade the connection to a stream into a running task: a terminal, its input, a command or a port."""
    _check_upgrade(call)
    attempt = _running_attempt(call, job, query.task)
    if attempt.node not in call.manager.agents.channels:
        raise Unreachable(f"the task is on {attempt.node}, which is out of touch")
    sessions = call.term.agents.sessions
    with sessions.place_for(call.who.user), suppress(OSError), _upgraded(call.request) as streams:
        client: Channel[SessionAction] = Channel(*streams, SessionAction)
        action = await client.receive(PATIENCE_S, MAX_REQUEST_BYTES)
        try:
            # The task's launch has been sent by the time that this returns.
            await call.commit(f"entered task {attempt.turn.task} of job {job}: {_in_words(action)}")
            connected = sessions.connect(
                streams,
                attempt.node,
                lambda name: call.manager.agents.send(attempt.node, OpenSession(name, attempt.container, action)),
            )
            await first_to_end(connected, _until_token_ends(call))
        except Unreachable as error:
            client.send(Failed(str(error)))
    return api.Done()


@routes.add("GET", "/readers/{reader}", Action.LOOK, status=101)
async def attend(call: Call, reader: str) -> api.Done:
    """Upgrade to a silent connection. While it is open, the jobs that name this reader wait for it to read."""
    _check_upgrade(call)
    with call.term.agents.readers.connected(reader), suppress(OSError), _upgraded(call.request) as (incoming, outgoing):
        connection = socket_of(outgoing)
        if connection.family != socket.AF_UNIX:  # A laptop that has left the network closes nothing.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                connection.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE_S)
        await incoming.read(1)
    return api.Done()


def _check_upgrade(call: Call) -> None:
    if call.headers.get("Upgrade") != UPGRADE:
        raise InputError(f"this route needs the header `Upgrade: {UPGRADE}`")


async def _until_token_ends(call: Call) -> None:
    """Only an issued token is followed. One that an agent vouched for is renewed every few minutes."""
    while call.who.proof != "token" or call.term.authenticator.bearer(bearer_token(call.request)):
        await asyncio.sleep(TOKEN_CHECK_S)


def _running_attempt(call: Call, job: str, task: int | None) -> Attempt:
    if not (run := call.view.jobs_and_steps.get(job)):
        raise Refused(f"job {job} has ended")
    tasks = (attempt for attempt in run.attempts() if attempt.launched and attempt.head is None)
    running = [attempt for attempt in tasks if task in (None, attempt.turn.task)]
    if not running:
        which = "no task" if task is None else f"no task with the index {task}"
        raise Refused(f"job {job} runs {which} now; see `treadle status {job}`")
    return min(running, key=lambda attempt: attempt.turn.task)


def _in_words(action: SessionAction) -> str:
    if isinstance(action, Exec):
        return f"to run {shlex.quote(action.command[0])}" if action.command else "as its terminal"
    return f"to reach port {action.port}" if isinstance(action, ForwardPort) else "as its input"


@contextmanager
def _upgraded(request: web.BaseRequest) -> Iterator[Streams]:
    """Takes the connection from the HTTP server, which hears only of its end."""
    http, transport, reader = request.protocol, request.transport, asyncio.StreamReader()
    if transport is None:
        raise ConnectionError

    class Protocol(asyncio.StreamReaderProtocol):
        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            http.connection_lost(exc)

    protocol = Protocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    transport.write(_SWITCHING)
    writer = asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
    try:
        yield reader, writer
    finally:
        writer.close()
