"""Serving a session: connect back to the manager, and join that stream to a terminal, to pipes or to a port."""

import asyncio
import logging
import os
import socket
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Final, NoReturn

import msgspec

from treadle.agent.containers.container import Container
from treadle.agent.containers.record import MAX_MESSAGE_LENGTH
from treadle.agent.isolation.linux import receive_with_fds
from treadle.agent.link.connection import Dial
from treadle.agent.sessions import streams
from treadle.agent.sessions.port_forward import forward_port
from treadle.agent.supervisor.control_socket import END_OF_INPUT
from treadle.model.errors import TreadleError
from treadle.model.log_fields import LogFields
from treadle.protocol.agent import OpenSession, SessionHello
from treadle.protocol.framing import Channel
from treadle.protocol.session import (
    CHUNK_BYTES,
    KEEP_ALIVE_S,
    AttachInput,
    Data,
    Exec,
    Exited,
    Failed,
    ForwardPort,
    Frame,
    FromClient,
    InputWanted,
    KeepAlive,
    Opened,
    Window,
)
from treadle.protocol.tasks import first_to_end
from treadle.protocol.unix import peer_of

_POLL_S: Final = 0.01
_LAST_OUTPUT_BYTES: Final = 1 << 20
"""The most that a pipe can hold. More than that comes from what a command left behind."""
_ENDED: Final = "the task has ended"

log = logging.getLogger(__name__)


async def serve_session(request: OpenSession, node: str, dial: Dial, live: dict[str, Container]) -> None:
    try:
        reader, writer = await dial()
    except (OSError, TreadleError) as error:
        log.info("cannot dial back for a session: %s", error)
        return
    try:
        client: Channel[FromClient] = Channel(reader, writer, FromClient)
        client.send(SessionHello(node, request.session))
        try:
            client.send(await _Session(client, request, live).run())
        except (OSError, TreadleError) as error:
            client.send(Failed(str(error)))
        except Exception:  # A fault in one session must not end the agent.
            log.exception("a session in container %(container)s failed", LogFields(container=request.container))
            client.send(Failed(f"the agent of {node} met a fault; see its log"))
        with suppress(OSError):
            while await reader.read(CHUNK_BYTES):
                pass
    finally:
        writer.transport.abort()


class _Session:
    def __init__(self, client: Channel[FromClient], request: OpenSession, live: dict[str, Container]):
        self._client = client
        self._request = request
        self._live = live
        self._cleanup = ExitStack()
        self._exited = Exited()

    async def run(self) -> Exited:
        with self._cleanup:
            await first_to_end(self._serve(), self._pulse())
        return self._exited

    async def _serve(self) -> None:
        match action := self._request.action:
            case Exec():
                await self._enter(action)
            case AttachInput():
                await self._feed()
            case ForwardPort():
                forwarding = forward_port(self._client, action.port, self._container().launch, self._live.values())
                await first_to_end(forwarding, self._watch_for_end())

    async def _enter(self, action: Exec) -> None:
        with ExitStack() as theirs:
            if action.terminal:
                master, slave = self._share(*os.openpty(), theirs)
                termios.tcsetwinsize(master, msgspec.structs.astuple(action.terminal.window))
                stdin, outputs, fds = master, {master: False}, [slave] * 3
            else:
                their_stdin, stdin = os.pipe()
                self._share(stdin, their_stdin, theirs)
                (stdout, their_stdout), (stderr, their_stderr) = (self._share(*os.pipe(), theirs) for _ in range(2))
                outputs, fds = {stdout: False, stderr: True}, [their_stdin, their_stdout, their_stderr]
            errors, their_errors = self._share(*os.pipe(), theirs)
            control, _ = await self._ask_supervisor(action, [*fds, their_errors])

        def end_input() -> None:
            if not action.terminal:
                os.dup2(errors, stdin, inheritable=False)  # Closes the pipe, and keeps the number for the cleanup.

        shown = (self._send_output(fd, is_stderr) for fd, is_stderr in outputs.items())
        await first_to_end(self._await_exit(control), self._take_input(stdin, end_input), *shown)
        for fd, is_stderr in outputs.items():
            room = _LAST_OUTPUT_BYTES
            while room > 0 and (data := streams.read(fd)):
                self._client.send(Data(data, is_stderr))
                room -= len(data)
        if action.command:  # If the task itself cannot start, the reason goes to its log.
            error = (streams.read(errors) or b"")[:MAX_MESSAGE_LENGTH]
            self._exited = Exited(self._exited.code, error.decode(errors="replace"))

    async def _feed(self) -> None:
        control, (pipe,) = await self._ask_supervisor(AttachInput(), [])
        os.set_blocking(pipe, False)
        await first_to_end(self._await_exit(control), self._take_input(pipe, lambda: control.send(END_OF_INPUT)))

    async def _ask_supervisor(self, action: Exec | AttachInput, fds: list[int]) -> tuple[socket.socket, list[int]]:
        while not (started := self._container().started()):
            await asyncio.sleep(_POLL_S)
        control = self._cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        control.setblocking(False)
        try:
            control.connect(started.control_socket)
            if peer_of(control).pid != started.supervisor:
                raise TreadleError(_ENDED)
            socket.send_fds(control, [msgspec.msgpack.encode(action)], fds)
            answer, given = await self._receive(control)
        except ConnectionError:
            raise TreadleError(_ENDED) from None
        self._client.send(answer)
        return control, given

    async def _await_exit(self, control: socket.socket) -> None:
        answer, _ = await self._receive(control)
        assert isinstance(answer, Exited)
        self._exited = answer

    async def _receive(self, control: socket.socket) -> tuple[Opened | Exited, list[int]]:
        await streams.ready(control.fileno())
        message, fds = receive_with_fds(control, CHUNK_BYTES, 1)
        for fd in fds:
            self._cleanup.callback(os.close, fd)
        answer: Opened | Exited | Failed = Failed(_ENDED)
        if message:
            answer = msgspec.msgpack.decode(message, type=Opened | Exited | Failed)
        if isinstance(answer, Failed):
            raise TreadleError(answer.reason)
        return answer, fds

    async def _take_input(self, fd: int, at_end: Callable[[], object]) -> NoReturn:
        while not isinstance(frame := await self._client.receive(), Data) or await streams.write(fd, frame.data):
            if isinstance(frame, Window) and os.isatty(fd):
                termios.tcsetwinsize(fd, (frame.rows, frame.columns))
            elif isinstance(frame, Data) and frame.is_trial:
                await streams.until_read(fd, len(frame.data))
                self._client.send(InputWanted())
        with suppress(ConnectionError):
            at_end()
        await _for_ever()

    async def _send_output(self, fd: int, is_stderr: bool) -> NoReturn:
        while (data := streams.read(fd)) != b"":
            if data:
                await self._send(Data(data, is_stderr))
            await streams.ready(fd)
        await _for_ever()

    async def _pulse(self) -> NoReturn:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            await self._send(KeepAlive())

    async def _watch_for_end(self) -> None:
        while self._container():
            await asyncio.sleep(KEEP_ALIVE_S)

    async def _send(self, frame: Frame) -> None:
        self._client.send(frame)
        await self._client.drain()

    def _container(self) -> Container:
        if not (container := self._live.get(self._request.container)):
            raise TreadleError(_ENDED)
        return container

    def _share(self, our_end: int, their_end: int, theirs: ExitStack) -> tuple[int, int]:
        self._cleanup.callback(os.close, our_end)
        theirs.callback(os.close, their_end)
        os.set_blocking(our_end, False)
        return our_end, their_end


async def _for_ever() -> NoReturn:
    """The session goes on after one of its streams has ended."""
    while True:
        await asyncio.Event().wait()
