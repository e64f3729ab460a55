"""The agent: it keeps a connection to the manager, and does on this machine what the manager decides."""

import asyncio
import hashlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from treadle.agent import machine
from treadle.agent.cgroup_home import CgroupHome
from treadle.agent.containers import Containers
from treadle.agent.hardware.inventory import Inventory
from treadle.agent.log_store import LogStore
from treadle.agent.membership import Membership
from treadle.agent.preparation import Preparer
from treadle.agent.processes import descends_from
from treadle.agent.supervisor_pool import SupervisorPool
from treadle.agent.vouching import Voucher
from treadle.config.settings import AgentSettings
from treadle.model.errors import TreadleError
from treadle.model.hardware import Hardware
from treadle.model.nodes import NodeSpec
from treadle.protocol.agent import (
    HEARTBEAT_S,
    PROTOCOL_VERSION,
    Acknowledged,
    DropLogs,
    Ended,
    HardwareChanged,
    Heartbeat,
    Hello,
    Launch,
    LogsHello,
    Managers,
    ReadLog,
    Rejected,
    Stop,
    ToAgent,
    Vouched,
    Welcome,
)
from treadle.protocol.files import Address
from treadle.protocol.framing import Channel

Dial = Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]

SILENT_HEARTBEATS: Final = 5
_FIRST_BACKOFF_S: Final = 0.05
_LONGEST_BACKOFF_S: Final = 0.75

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, directory: Path, settings: AgentSettings, dial: Dial, owner_only: bool) -> None:
        self.on_managers: Callable[[list[Address]], None] = lambda addresses: None
        self._voucher = Voucher()
        self.joined = asyncio.Event()
        self._directory = directory.absolute()
        self._membership_file = self._directory / "agent.json"
        self._settings = settings
        self._dial = dial
        self._owner_only = owner_only
        self._name = machine.node_name(settings)
        self._cgroups = CgroupHome()
        self._pool = SupervisorPool(self._directory / "supervisors.log")
        self._logs = LogStore(self._directory / "logs", settings.total_logs_mib)
        self._manager: Channel[ToAgent] | None = None
        """Set from the welcome until the connection ends."""
        self._reported_hardware = Hardware()
        self._unanswered_heartbeats = 0

    async def run(self) -> None:
        """Until cancelled. Tasks go on running, and the next agent on this directory takes them back."""
        with ExitStack() as cleanup:
            for part in (self._cgroups, self._pool, self._logs):
                cleanup.callback(part.close)
            async with _first_failure() as tasks:
                try:
                    self._open(tasks)
                except OSError as error:
                    raise TreadleError(f"cannot start an agent in {self._directory}: {error}") from None
                await self._scan()
                self._report_missing_cards()
                if self._settings.user_socket:
                    tasks.create_task(self._voucher.serve(self._settings.user_socket))
                tasks.create_task(self._keep_scanning())
                tasks.create_task(self._retire_idle_supervisors())
                await self._keep_dialling(self._serve_manager)

    def _open(self, tasks: asyncio.TaskGroup) -> None:
        directory, settings = self._directory, self._settings
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._membership = Membership.load(self._membership_file)
        # A copied directory keeps its agent id, and a path may be used again by another agent.
        identity = hashlib.sha256(self._membership.agent_id.encode() + os.fsencode(directory.resolve()))
        prefix = f"treadle-{identity.hexdigest()[:12]}"
        if settings.cgroups:
            self._cgroups.set_up(prefix, machine.usable_cpus(), machine.usable_mems())
        self._pool.start()
        self._size = machine.node_size(settings)
        self._inventory = Inventory(settings.hardware, directory)
        preparer = Preparer(
            directory / "bitstreams", settings, self._inventory, self._owner_only, self._report_hardware
        )
        self._containers = Containers(
            directory / "containers", prefix, preparer, self._pool, self._cgroups, self._logs, tasks, self._report_end
        )
        self._containers.recover()

    async def _keep_dialling(self, serve: Callable[[Channel[ToAgent]], Awaitable[None]]) -> None:
        clock, backoff_s = asyncio.get_running_loop().time, _FIRST_BACKOFF_S
        while True:
            try:
                async with asyncio.timeout(SILENT_HEARTBEATS * HEARTBEAT_S):
                    reader, writer = await self._dial()
                connected_at = clock()
                try:
                    await serve(Channel(reader, writer, ToAgent))
                finally:
                    writer.transport.abort()  # Closing would wait on a peer that may never read again.
                    if clock() - connected_at > _LONGEST_BACKOFF_S:
                        backoff_s = _FIRST_BACKOFF_S
            except OSError as error:
                level = logging.INFO if backoff_s == _FIRST_BACKOFF_S else logging.DEBUG
                log.log(level, "no connection to the manager: %s", str(error) or "it does not answer")
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S)

    async def _serve_manager(self, channel: Channel[ToAgent]) -> None:
        settings, containers, membership = self._settings, self._containers, self._membership
        self._reported_hardware = hardware = self._inventory.hardware
        node = NodeSpec(
            self._name, self._size, settings.rack, settings.labels, hardware, enforced=self._cgroups.enforced
        )
        known = [*containers.live, *containers.ended]
        hello = Hello(PROTOCOL_VERSION, node, membership.agent_id, machine.boot_id(), membership.cluster_id, known)
        answer = await _greet(channel, hello)
        if isinstance(answer, Rejected):
            raise TreadleError(f"the manager refused this agent: {answer.reason}")
        await self._accept(answer)
        self._manager, self._unanswered_heartbeats = channel, 0
        try:
            for name, outcome in containers.ended.items():
                self._report_end(Ended(name, outcome))
            self._report_hardware()
            self.joined.set()
            async with _first_failure() as session:
                session.create_task(self._beat(channel))
                session.create_task(self._keep_dialling(self._serve_logs))
                while True:
                    self._obey(await channel.receive())
        finally:
            self._manager = None

    async def _accept(self, welcome: Welcome) -> None:
        known = self._membership
        if known.cluster_id == welcome.cluster_id and welcome.epoch < known.epoch:
            log.warning("refusing a manager of epoch %d: this agent has obeyed epoch %d", welcome.epoch, known.epoch)
            raise ConnectionError("it has been replaced")
        if known.cluster_id not in (None, welcome.cluster_id):
            if self._containers.live:
                raise TreadleError(f"{self._directory} still has running tasks of another cluster, {known.cluster_id}")
            # The new cluster will issue the same ids again.
            self._containers.forget_all()
            await self._logs.drop_all()
        joined = replace(known, cluster_id=welcome.cluster_id, epoch=welcome.epoch)
        if joined != known:
            try:
                await asyncio.to_thread(joined.save, self._membership_file)
            except OSError as error:
                raise TreadleError(f"cannot write {self._membership_file}: {error.strerror}") from None
            self._membership = joined

    def _obey(self, message: ToAgent) -> None:
        self._unanswered_heartbeats = 0
        match message:
            case Launch():
                self._containers.launch(message)
            case Stop():
                self._containers.stop(message)
            case Acknowledged():
                self._containers.acknowledge(message.containers)
            case DropLogs():
                self._logs.drop_jobs(message.jobs)
            case Managers():
                self.on_managers(message.addresses)
            case Rejected():
                raise TreadleError(f"the manager dismissed this agent: {message.reason}")

    async def _beat(self, channel: Channel[ToAgent]) -> None:
        """Silence is counted in heartbeats and not by the clock, so a pause of this process is not held against it."""
        while self._unanswered_heartbeats < SILENT_HEARTBEATS:
            usage = await self._containers.usage()
            held = {uuid for container in self._containers.live.values() for uuid in container.launch.assignment.gpus}
            channel.send(Heartbeat(usage, sorted(held - self._inventory.busy_gpus)))
            self._unanswered_heartbeats += 1
            await asyncio.sleep(HEARTBEAT_S)
        raise ConnectionError(f"it has not answered {SILENT_HEARTBEATS} heartbeats")

    async def _serve_logs(self, channel: Channel[ToAgent]) -> None:
        if isinstance(answer := await _greet(channel, LogsHello(self._name)), Rejected):
            raise ConnectionError(answer.reason)  # The other connection says whether the agent itself is wanted.
        self._voucher.manager = channel
        while True:
            match message := await channel.receive():
                case Vouched():
                    self._voucher.deliver(message)
                case ReadLog():
                    channel.send(await self._logs.read(message))
                case DropLogs():
                    self._logs.drop_jobs(message.jobs)

    def _report_end(self, ended: Ended) -> None:
        if self._manager:
            self._report_hardware()  # So that the freed cards are offered with what they now hold.
            self._manager.send(ended)

    def _report_hardware(self) -> None:
        if self._manager and (hardware := self._inventory.hardware) != self._reported_hardware:
            self._reported_hardware = hardware
            self._manager.send(HardwareChanged(hardware))

    async def _scan(self) -> None:
        await self._inventory.scan(lambda pid: descends_from(pid, self._containers.supervisors()))
        self._report_hardware()

    async def _keep_scanning(self) -> None:
        while True:
            await asyncio.sleep(self._settings.hardware.scan_interval_s)
            await self._scan()

    async def _retire_idle_supervisors(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self._pool.retire_idle()

    def _report_missing_cards(self) -> None:
        hardware = self._inventory.hardware
        unclaimed = {card.key for card in hardware.fpgas}
        gpus = {card.uuid for card in hardware.gpus}
        for name, container in self._containers.live.items():
            assignment = container.launch.assignment
            for card in sorted(set(assignment.fpgas) - unclaimed | assignment.gpus.keys() - gpus):
                log.warning("container %s runs on, but its card %s is gone, not allowed or held by another", name, card)
            unclaimed -= set(assignment.fpgas)


async def _greet(channel: Channel[ToAgent], hello: Hello | LogsHello) -> Welcome | Rejected:
    channel.send(hello)
    async with asyncio.timeout(SILENT_HEARTBEATS * HEARTBEAT_S):
        answer = await channel.receive()
    if not isinstance(answer, Welcome | Rejected):
        raise ConnectionError(f"it sent {type(answer).__name__} before a welcome")
    return answer


@asynccontextmanager
async def _first_failure() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises what went wrong first as itself, and not inside a group."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
