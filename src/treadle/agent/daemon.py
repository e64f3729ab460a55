"""The agent: it keeps a connection to the manager, and does on this machine what the manager decides."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from treadle.agent import capacity
from treadle.agent.containers.accounts import Accounts
from treadle.agent.containers.gang_ports import GangPorts
from treadle.agent.containers.hooks import Hooks
from treadle.agent.containers.preparation import Preparer
from treadle.agent.containers.registry import Containers
from treadle.agent.containers.signalling import send_signal
from treadle.agent.containers.task_folders import TaskFolders
from treadle.agent.hardware.gpu_meter import GpuMeter
from treadle.agent.hardware.inventory import Inventory
from treadle.agent.hardware.monitor import HardwareMonitor
from treadle.agent.health import Health
from treadle.agent.isolation.cgroup_root import CgroupRoot
from treadle.agent.isolation.processes import descends_from
from treadle.agent.link.connection import Link
from treadle.agent.link.membership import Membership
from treadle.agent.link.peer_auth import UserSocket, roots_folder
from treadle.agent.logs.store import LogStore, is_plain_name
from treadle.agent.logs.unread import UnreadOutput
from treadle.agent.logs.uploads import Uploads
from treadle.agent.runtimes.image import ImageRuntime
from treadle.agent.runtimes.process import ProcessRuntime
from treadle.agent.runtimes.yarn import YarnRuntime
from treadle.agent.sessions.serve import serve_session
from treadle.agent.supervisor.pool import SupervisorPool
from treadle.config.settings.schema import AgentSettings
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import TreadleError
from treadle.model.nodes import NodeSpec
from treadle.protocol.agent import (
    PROTOCOL_VERSION,
    Acknowledged,
    Certified,
    DropLogs,
    Ended,
    FindPort,
    FreePort,
    Heartbeat,
    Hello,
    Launch,
    ListLogs,
    LiveApplications,
    Managers,
    OpenSession,
    ReadersGone,
    ReadLog,
    SendSignal,
    ServingYarn,
    SetTimeLimit,
    Stop,
    TagPinned,
    ToAgent,
    ToManager,
    Trust,
    UserTokenIssued,
    Welcome,
)
from treadle.protocol.files import Address
from treadle.protocol.framing import Channel
from treadle.protocol.tasks import first_to_end

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, directory: Path, settings: AgentSettings, link: Link, owner_only: bool) -> None:
        self.on_managers: Callable[[list[Address]], None] = lambda addresses: None
        self.on_trust: Callable[[Trust], bool] = lambda trust: False
        """Returns whether it was saved."""
        self._user_socket = UserSocket(link.logs_wanted.set)
        self.joined = asyncio.Event()
        self._directory = directory.absolute()
        self._membership_file = self._directory / "agent.json"
        self._settings = settings
        self._link = link
        self._accounts = Accounts(owner_only)
        self._name = capacity.node_name(settings)
        self._rack: str | None = None
        self._cleanup = ExitStack()
        self._cgroups = CgroupRoot()
        self._pool = SupervisorPool(self._directory / "supervisors.log")
        self._logs = LogStore(self._directory / "logs", settings.total_logs_mib)
        self._unread = UnreadOutput(self._logs, settings.task_log_mib)
        self._gang_ports = GangPorts()
        self._hooks = Hooks(settings, self._name, lambda cards: self._inventory.own_variables(cards))
        self._uploads = Uploads(self._directory / "logs", settings.task_log_mib)
        disks = (self._directory / name for name in ("", "containers", "logs"))
        self._health = Health(settings.health, disks, self._report_health)
        self._manager: Channel[ToAgent] | None = None
        """Set from the welcome until the connection ends."""
        self._heartbeat = Heartbeat()

    async def run(self) -> None:
        """Until cancelled. Tasks go on running, and the next agent on this directory takes them back."""
        with self._cleanup as cleanup:
            for part in (self._cgroups, self._pool, self._logs):
                cleanup.callback(part.close)
            async with _first_failure() as tasks:
                try:
                    self._open(tasks)
                except OSError as error:
                    raise TreadleError(f"cannot start an agent in {self._directory}: {error}") from None
                await self._hardware.scan()
                self._hooks.knows_cards.set()
                user_socket = self._settings.user_socket
                await self._images.open(user_socket and roots_folder(user_socket))
                self._size = capacity.node_size(self._settings, self._inventory.hardware.numa)
                await self._health.check()
                tasks.create_task(self._health.keep_checking())
                tasks.create_task(self._uploads.run())
                if user_socket:
                    tasks.create_task(self._user_socket.serve(user_socket))
                tasks.create_task(self._hardware.keep_scanning(self._settings.hardware.scan_interval_s))
                tasks.create_task(self._pool.keep_retiring())
                await self._link.keep(self._serve_manager)

    def _open(self, tasks: asyncio.TaskGroup) -> None:
        directory, settings, self._tasks = self._directory, self._settings, tasks
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / "logs").mkdir(exist_ok=True)
        self._membership = self._saved_membership = Membership.load(self._membership_file)
        # A copied directory keeps its agent id, and a path may be used again by another agent.
        identity = hashlib.sha256(self._membership.agent_id.encode() + os.fsencode(directory.resolve()))
        prefix = f"treadle-{identity.hexdigest()[:12]}"
        if settings.cgroups:
            self._cgroups.set_up(prefix, capacity.usable_cpus(), capacity.usable_mems())
        self._pool.start()
        self._inventory = Inventory(
            settings.hardware, directory, held=lambda: (each.assignment for each in self._live())
        )
        self._hardware = HardwareMonitor(
            self._inventory,
            self._live,
            lambda pid: descends_from(pid, self._containers.parent_pids()),
            self._send,
            lambda: self._containers.meter_gpus(self._inventory.gpu_readings),
        )
        self._gpu_meter = GpuMeter(directory / "gpu-usage.json", settings.hardware.scan_interval_s)
        self._yarn = YarnRuntime(directory / "yarn", prefix, settings, self._live, self._accounts.only_user is not None)
        self._cleanup.callback(self._yarn.close)
        runtimes = [self._yarn, ProcessRuntime()]
        own_cache = directory / "images" if self._accounts.only_user else None
        self._images = ImageRuntime(runtimes, settings.images, own_cache, prefix, self._live, self._send)
        self._cleanup.callback(self._images.close)
        preparer = Preparer(
            directory / "bitstreams",
            settings,
            self._inventory,
            self._accounts,
            [self._images, *runtimes],
            "devices" in self._cgroups.enforced,
            self._hardware.report,
            TaskFolders(settings.scratch, prefix),
            self._hooks,
        )
        self._containers = Containers(
            directory / "containers",
            prefix,
            preparer,
            self._pool,
            self._cgroups,
            self._logs,
            self._unread,
            tasks,
            self._on_end,
            self._gpu_meter,
        )
        self._containers.recover()

    async def _serve_manager(self, channel: Channel[ToAgent]) -> None:
        settings, containers, membership = self._settings, self._containers, self._membership
        self._rack = self._rack or await capacity.rack(settings, channel.own_host)
        labels = settings.labels | self._images.labels
        node = NodeSpec(self._name, self._size, self._rack, labels, self._hardware.for_hello())
        node = replace(node, enforced=self._cgroups.enforced, only_user=self._accounts.only_user)
        node = replace(node, numa_aware=settings.yarn.numa_aware, dedicated=settings.dedicated)
        known = [*containers.live, *containers.ended]
        hello = Hello(
            PROTOCOL_VERSION,
            node,
            membership.agent_id,
            capacity.boot_id(),
            membership.cluster_id,
            known,
            self._health.problem,
            time.monotonic(),
        )
        answer = await self._link.greet(channel, hello)
        await self._accept(answer)
        if answer.yarn:
            channel.send(ServingYarn(await self._yarn.open_node().serve(answer.yarn, channel.own_host)))
        self._manager = channel
        try:
            self._report_health()
            self._hardware.report()
            self._images.progress.repeat()
            for name, outcome in containers.ended.items():
                channel.send(Ended(name, outcome, self._hooks.failures.get(name)))
            self.joined.set()
            await first_to_end(
                self._link.listen(channel, self._handle),
                self._link.beat(channel, self._measure),
                self._link.keep_logs(self._name, self._serve_logs),
            )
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
        self._membership = replace(known, cluster_id=welcome.cluster_id, epoch=welcome.epoch)
        await self._save_membership()
        self._uploads.follow(welcome)
        self._unread.forget_progress()
        if welcome.keep_logs_s is not None:
            running = {launch.job for launch in self._live()}
            self._logs.drop_older(time.time() - welcome.keep_logs_s, running)

    async def _save_membership(self) -> None:
        """On a full disk the agent still serves what it runs, but takes nothing new until the epoch is saved."""
        membership = self._membership
        if membership != self._saved_membership:
            try:
                await asyncio.to_thread(membership.save, self._membership_file)
                self._saved_membership = membership
            except OSError as error:
                problem = f"cannot write {self._membership_file}: {error.strerror}"
                if membership.cluster_id != self._saved_membership.cluster_id:
                    raise TreadleError(problem) from None
                self._health.note_fault(problem)

    def _handle(self, message: ToAgent) -> None:
        match message:
            case Launch():
                self._containers.launch(message)
            case FindPort():
                self._send(FreePort(message.container, self._gang_ports.find(self._live())))
            case Stop() | SetTimeLimit():
                self._containers.order(message)
            case SendSignal() if self._manager:
                self._tasks.create_task(self._signal(message, self._manager))
            case TagPinned():
                self._images.progress.pinned(message)
            case OpenSession():
                self._tasks.create_task(serve_session(message, self._name, self._link.dial, self._containers.live))
            case Acknowledged():
                self._containers.acknowledge(message.containers)
            case ReadersGone():
                self._unread.give_up_on(message.readers)
            case DropLogs():
                self._logs.drop_jobs(message.jobs)
            case LiveApplications() if self._yarn.node:
                self._yarn.node.launcher.keep_only(message.jobs)
            case Managers():
                self.on_managers(message.addresses)
            case Trust():
                if self.on_trust(message) and message.certificate:
                    self._send(Certified(message.generation))

    async def _signal(self, order: SendSignal, asker: Channel[ToAgent]) -> None:
        answer = await send_signal(order, self._containers.live)
        if self._manager is asker:
            asker.send(answer)

    async def _measure(self) -> Heartbeat:
        await self._save_membership()
        usage = await self._containers.usage()
        idle, unread = self._gpu_meter.idle, self._unread
        self._heartbeat = Heartbeat(usage, idle, self._health.problem, unread.readers(), unread.long_outputs())
        return self._heartbeat

    async def _serve_logs(self, channel: Channel[ToAgent]) -> None:
        with self._user_socket.connected(channel):
            while True:
                match message := await channel.receive():
                    case UserTokenIssued():
                        self._user_socket.deliver(message)
                    case ReadLog():
                        channel.send(await self._unread.read(message))
                    case ListLogs():
                        channel.send(await self._logs.list_files(message))

    def _on_end(self, launch: Launch, outcome: Outcome) -> None:
        """The outcome goes last, so that the manager knows the state of the node when it gives the room away."""
        hook_failure = self._hooks.failures.get(launch.container)
        if outcome.cause is Cause.NEVER_STARTED:
            if outcome.message and not hook_failure:
                self._health.note_fault(outcome.message)
        elif self._uploads.may_be_wanted and is_plain_name(launch.job) and is_plain_name(launch.container):
            self._uploads.add(self._logs.directory(launch), launch.container)
        self._hardware.ended(launch)
        self._send(Ended(launch.container, outcome, hook_failure))

    def _report_health(self) -> None:
        self._send(replace(self._heartbeat, problem=self._health.problem))

    def _send(self, message: ToManager) -> bool:
        """Returns whether a manager is connected."""
        if self._manager:
            self._manager.send(message)
        return self._manager is not None

    def _live(self) -> list[Launch]:
        return self._containers.launches()


@asynccontextmanager
async def _first_failure() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises what went wrong first as itself, and not inside a group."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
