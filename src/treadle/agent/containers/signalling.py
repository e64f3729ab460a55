"""Having the supervisors send a signal to their tasks."""

import asyncio
import socket
from collections.abc import Mapping
from typing import Final

import msgspec
from msgspec.structs import replace

from treadle.agent.containers.container import Container
from treadle.model.errors import TreadleError
from treadle.protocol.agent import SendSignal, SignalSent
from treadle.protocol.session import CHUNK_BYTES, Exited, Failed
from treadle.protocol.unix import peer_of

PATIENCE_S: Final = 5.0
"""For a task that is just starting. The manager waits longer."""
_POLL_S: Final = 0.01
_NOT_STARTED: Final = "it has not started"


async def send_signal(order: SendSignal, live: Mapping[str, Container]) -> SignalSent:
    missed: dict[str, str] = {}

    async def send_to(name: str) -> bool:
        why = _NOT_STARTED
        try:
            async with asyncio.timeout(PATIENCE_S):
                while (container := live.get(name)) and not (container.started() or container.has_ended):
                    await asyncio.sleep(_POLL_S)
                if container is None:
                    raise TreadleError(_NOT_STARTED)
                why = "its supervisor does not answer"
                return await _ask_supervisor(container, replace(order, containers=[name]))
        except (OSError, TreadleError) as error:
            missed[name] = why if isinstance(error, TimeoutError) else str(error)
            return False

    return SignalSent(order.request, sum(await asyncio.gather(*map(send_to, order.containers))), missed)


async def _ask_supervisor(container: Container, order: SendSignal) -> bool:
    """Returns False if the task has ended."""
    started = container.started()
    if started is None or container.has_ended:
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as control:
        try:
            control.connect(started.control_socket)
            if peer_of(control).pid != started.supervisor:
                return False
            control.send(msgspec.msgpack.encode(order))
            reply = await asyncio.get_running_loop().sock_recv(control, CHUNK_BYTES)
        except ConnectionError:
            return False
    if reply and isinstance(answer := msgspec.msgpack.decode(reply, type=Exited | Failed), Failed):
        raise TreadleError(answer.reason)
    return bool(reply)
