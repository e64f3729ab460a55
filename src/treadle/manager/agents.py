"""The manager's end of its agents' connections."""

import asyncio
import logging
import time
from itertools import count
from typing import Final

from treadle.manager.manager import Manager
from treadle.model.errors import InputError, Refused, Unreachable
from treadle.model.jobs import Attempt
from treadle.protocol.agent import (
    HEARTBEAT_S,
    PROTOCOL_VERSION,
    Acknowledged,
    Ended,
    HardwareChanged,
    Heartbeat,
    Hello,
    LogChunk,
    LogsHello,
    ReadLog,
    Rejected,
    Stream,
    ToManager,
    Welcome,
)
from treadle.protocol.framing import Channel

SILENCE_S: Final = 5 * HEARTBEAT_S

log = logging.getLogger(__name__)


class Agents:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._welcome = Welcome(manager.identity.cluster_id, manager.identity.epoch)
        self._log_channels: dict[str, Channel[ToManager]] = {}
        self._log_requests: dict[tuple[Channel[ToManager], int], asyncio.Future[LogChunk]] = {}
        self._request_numbers = count()

    async def serve(self, channel: Channel[ToManager]) -> None:
        try:
            hello = await _receive(channel)
            if isinstance(hello, Hello):
                await self._serve_node(channel, hello)
            elif isinstance(hello, LogsHello):
                await self._serve_logs(channel, hello.node)
        except InputError as error:
            log.warning("refused an agent: %s", error)
            channel.send(Rejected(str(error)))
        except OSError as error:
            log.debug("an agent's connection ended: %s", error)
        finally:
            channel.close()

    async def read_log(self, attempt: Attempt, stream: Stream, offset: int) -> LogChunk:
        channel = self._log_channels.get(attempt.node)
        if channel is None:
            raise Unreachable(f"its output is on {attempt.node}, which is out of touch")
        key = channel, next(self._request_numbers)
        answer = self._log_requests[key] = asyncio.Future[LogChunk]()
        channel.send(ReadLog(key[1], attempt.job, attempt.turn.task, attempt.turn.number, stream, offset))
        try:
            return await asyncio.wait_for(answer, SILENCE_S)
        except TimeoutError:
            raise Unreachable(f"its output is on {attempt.node}, which does not answer") from None
        finally:
            del self._log_requests[key]

    def close(self) -> None:
        for channel in self._log_channels.values():
            channel.close()

    async def _serve_node(self, channel: Channel[ToManager], hello: Hello) -> None:
        manager, name = self._manager, hello.node.name
        if manager.retired:
            return
        if hello.version != PROTOCOL_VERSION:
            raise Refused(
                f"{name} speaks protocol {hello.version} and the manager {PROTOCOL_VERSION}; upgrade the older"
            )
        if hello.cluster_id not in (None, manager.identity.cluster_id):
            raise Refused(f"the directory of {name} belongs to another cluster; give the agent a new one")
        manager.cluster.node_reported(hello.node, time.time(), hello.agent_id, hello.boot_id, hello.containers)
        if earlier := manager.agents.get(name):
            earlier.close()
        manager.agents[name] = channel
        channel.send(self._welcome)
        manager.wake()
        log.info("node %s is up", name)
        try:
            while (message := await _receive(channel)) and manager.agents.get(name) is channel:
                self._handle(name, message)
        finally:
            if manager.agents.get(name) is channel and not manager.retired:
                log.warning("node %s is out of touch", name)
                del manager.agents[name]
                manager.cluster.node_silent(name, time.time())
                manager.wake()

    def _handle(self, name: str, message: ToManager) -> None:
        manager, cluster = self._manager, self._manager.cluster
        match message:
            case Ended(container, outcome):
                cluster.container_ended(name, container, outcome, time.time())
                manager.acknowledge(name, container)
            case Heartbeat(usage, idle_gpus):
                manager.usage |= {
                    container: used for container, used in usage.items() if container in cluster.jobs.attempts
                }
                cluster.roster.get(name).idle_gpus = idle_gpus
                manager.send(name, Acknowledged([]))
            case HardwareChanged(hardware):
                cluster.hardware_changed(name, hardware)
                manager.wake()

    async def _serve_logs(self, channel: Channel[ToManager], name: str) -> None:
        if earlier := self._log_channels.get(name):
            earlier.close()
        self._log_channels[name] = channel
        channel.send(self._welcome)
        try:
            while isinstance(chunk := await channel.receive(), LogChunk):
                answer = self._log_requests.get((channel, chunk.request))
                if answer is not None and not answer.done():
                    answer.set_result(chunk)
        finally:
            if self._log_channels.get(name) is channel:
                del self._log_channels[name]
            for (asked, _), answer in self._log_requests.items():
                if asked is channel and not answer.done():
                    answer.set_exception(Unreachable(f"its output is on {name}, which is out of touch"))


async def _receive(channel: Channel[ToManager]) -> ToManager:
    async with asyncio.timeout(SILENCE_S):
        return await channel.receive()
