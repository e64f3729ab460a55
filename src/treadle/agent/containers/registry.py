"""Every container that the agent has accepted, until the manager has stored its outcome."""

import asyncio
import logging
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from treadle.agent import capacity
from treadle.agent.containers import rooms
from treadle.agent.containers.container import Container
from treadle.agent.containers.preparation import Preparer
from treadle.agent.containers.record import Accepted, Record
from treadle.agent.hardware.gpu_meter import GpuMeter, Holder
from treadle.agent.hardware.gpu_scan import Offer
from treadle.agent.isolation.cgroup_root import CgroupRoot
from treadle.agent.isolation.cgroups import AnyCgroup, Limits
from treadle.agent.isolation.out_of_memory import counted_mib, rescore
from treadle.agent.isolation.processes import ProcessTable, descends_from, uptime_s
from treadle.agent.logs import segments
from treadle.agent.logs.store import LogStore, is_plain_name
from treadle.agent.logs.unread import UnreadOutput
from treadle.agent.supervisor.pool import SupervisorPool
from treadle.agent.supervisor.spec import ContainerSpec
from treadle.model.containers import Cause, Outcome, Usage
from treadle.model.errors import TreadleError
from treadle.model.log_fields import LogFields
from treadle.protocol.agent import Launch, SetTimeLimit, Stop

_REMEMBER_ACKNOWLEDGED: Final = 10_000

log = logging.getLogger(__name__)


class Containers:
    def __init__(
        self,
        records: Path,
        prefix: str,
        preparer: Preparer,
        pool: SupervisorPool,
        cgroups: CgroupRoot,
        logs: LogStore,
        unread: UnreadOutput,
        tasks: asyncio.TaskGroup,
        report: Callable[[Launch, Outcome], None],
        gpu_meter: GpuMeter,
    ) -> None:
        """`prefix` sets this agent's containers apart from all others on the machine."""
        self.live: dict[str, Container] = {}
        self.ended: dict[str, Outcome] = {}
        self._acknowledged: OrderedDict[str, None] = OrderedDict()
        self._peaks_mib: dict[str, int] = {}
        self._meter = ThreadPoolExecutor(1, "treadle-usage")
        """Its own thread, so that heartbeats never queue behind a hung call in the shared pool."""
        self._records = records
        self._prefix = prefix
        self._preparer = preparer
        self._pool = pool
        self._cgroups = cgroups
        self._logs = logs
        self._unread = unread
        self._tasks = tasks
        self._report = report
        self._gpu_meter = gpu_meter
        self._boot_id = capacity.boot_id()

    def recover(self) -> None:
        self._records.mkdir(exist_ok=True)
        found = [(path, accepted) for path in sorted(self._records.iterdir()) if (accepted := _read_or_discard(path))]
        for path, accepted in found:
            container = Container(path, accepted, self._logs.directory(accepted.launch))
            self._follow(container, lambda taken: taken.take_back(self._boot_id), is_taken_back=True)
        self._preparer.folders.sweep(accepted for _, accepted in found)
        self._logs.take_stock({container.log_directory for container in self.live.values()})

    def launch(self, launch: Launch) -> None:
        name = launch.container
        if name in self.live or name in self.ended or name in self._acknowledged:
            return
        if not (is_plain_name(name) and is_plain_name(launch.job)):
            self._end(launch, _refusal(f"{name[:200]!r} or {launch.job[:200]!r} is not a valid id"))
            return
        path, marker, log_directory = self._records / name, f"{self._prefix}-{name}", self._logs.directory(launch)
        try:
            host = rooms.host_of(launch, self.live) if launch.within else None
            limits, cgroup = self._confinement(launch, marker, host)
            accepted = Accepted(launch, self._boot_id, marker, cgroup, uptime_s())
            accepted = self._preparer.folders.named_for(accepted, host.accepted if host else None)
            record = Record.create(path, accepted)
        except OSError as error:
            reason = f"cannot record a launch in {self._records}: {error.strerror}"
            self._end(launch, Outcome(Cause.NEVER_STARTED, message=reason))
            return
        except TreadleError as error:
            segments.append_note(log_directory, str(error))
            self._logs.finished(log_directory)
            self._end(launch, _refusal(str(error)))
            return

        async def prepare() -> ContainerSpec:
            await self._unread.wait_for_reader(launch)
            if host:
                await rooms.until_ready(host)
            return await self._preparer.prepare(container, limits)

        container = Container(path, accepted, log_directory)
        if launch.is_room:
            rooms.open_room(container, limits)
        task = self._follow(container, lambda new: new.run(record, prepare, self._pool))
        task.add_done_callback(lambda _: record.close())  # It may be cancelled before its first step.

    def order(self, order: Stop | SetTimeLimit) -> None:
        if container := self.live.get(order.container):
            try:
                container.order(order)
            except OSError as error:
                what = "stop" if isinstance(order, Stop) else "change the time limit of"
                fields = LogFields(container=order.container, detail=error)
                log.error(f"cannot {what} container %(container)s: %(detail)s", fields)

    def acknowledge(self, names: Iterable[str]) -> None:
        for name in names:
            if self.ended.pop(name, None):
                self._preparer.hooks.failures.pop(name, None)
                self._acknowledged[name] = None
                if len(self._acknowledged) > _REMEMBER_ACKNOWLEDGED:
                    self._acknowledged.popitem(last=False)
                if is_plain_name(name):
                    with suppress(OSError):
                        (self._records / name).unlink()

    def forget_all(self) -> None:
        self.acknowledge(list(self.ended))
        self._acknowledged.clear()

    def launches(self) -> list[Launch]:
        return [container.launch for container in self.live.values()]

    def parent_pids(self) -> set[int]:
        return {pid for container in self.live.values() if (pid := container.parent_pid())}

    async def usage(self) -> dict[str, Usage]:
        running = [(container, pid) for container in self.live.values() if (pid := container.parent_pid())]
        measured = await asyncio.wrap_future(self._meter.submit(_measure, running)) if running else {}
        usage = {}
        for name in measured.keys() & self.live.keys():
            now = measured[name]
            self._peaks_mib[name] = max(self._peaks_mib.get(name, 0), now.peak_memory_mib, now.memory_mib)
            usage[name] = self._gpu_meter.added_to(replace(now, peak_memory_mib=self._peaks_mib[name]), name)
        return usage

    async def meter_gpus(self, readings: Mapping[str, Offer]) -> None:
        """A step's processes count as its allocation's."""
        parents: dict[str, set[int]] = defaultdict(set)
        for name, container in self.live.items():
            if pid := container.parent_pid():
                parents[container.launch.within or name].add(pid)
        holders = {
            name: Holder(cards, container.accepted.age_s() or 0.0, partial(descends_from, ancestors=parents[name]))
            for name, container in self.live.items()
            if name in parents and (cards := container.launch.assignment.gpus)
        }
        self._gpu_meter.sample(readings, holders, uptime_s())
        await self._gpu_meter.save(lambda name: name in self.live or name in self.ended)

    def _confinement(self, launch: Launch, marker: str, host: Container | None) -> tuple[Limits, AnyCgroup | None]:
        limits = self._preparer.limits(launch)
        if host:
            hosts, room = self._preparer.limits(host.launch), rooms.room_of(host)
            return replace(limits, cpus=hosts.cpus, mems=hosts.mems), room and room.child(launch.container)
        self._check_cards_are_free(launch)
        cgroup = self._cgroups.cgroup(marker, limits, launch.is_room)
        return limits, cgroup.child(rooms.HOSTS_OWN) if cgroup and launch.is_room else cgroup

    def _check_cards_are_free(self, launch: Launch) -> None:
        for card in launch.assignment.fpgas:
            for name, container in self.live.items():
                if card in container.launch.assignment.fpgas:
                    raise TreadleError(f"the FPGA {card} is still held by container {name}")

    def _follow(
        self, container: Container, life: Callable[[Container], Awaitable[Outcome]], is_taken_back: bool = False
    ) -> asyncio.Task[None]:
        launch, name = container.launch, container.launch.container

        async def follow() -> None:
            try:
                outcome = await life(container)
            except FileNotFoundError:
                outcome = Outcome(Cause.LOST, message="its record on the node was deleted")
            if launch.is_room:
                outcome = await rooms.close_room(container, outcome, self.live, self.order)
            elif launch.within and (host := self.live.get(launch.within)):
                host.used_by_guests = rooms.added(host.used_by_guests, outcome.usage)
            await self._preparer.clear_up(container, outcome, is_taken_back)
            del self.live[name]
            outcome = self._preparer.runtime(launch).finish(launch, outcome, container.log_directory)
            peak_mib = max(outcome.usage.peak_memory_mib, self._peaks_mib.pop(name, 0))
            self._unread.ended(launch, outcome)
            usage = self._gpu_meter.added_to(replace(outcome.usage, peak_memory_mib=peak_mib), name)
            node_lived = outcome.cause is Cause.LOST and container.accepted.boot_id == self._boot_id
            self._end(launch, replace(outcome, usage=usage, node_lived=node_lived))

        self.live[name] = container
        self._unread.began(launch)
        return self._tasks.create_task(follow())

    def _end(self, launch: Launch, outcome: Outcome) -> None:
        self.ended[launch.container] = outcome
        self._report(launch, outcome)


def _refusal(reason: str) -> Outcome:
    return Outcome(Cause.LAUNCH_FAILED, message=reason)


def _read_or_discard(path: Path) -> Accepted | None:
    """A crash can cut a record short only before its task starts, or by taking the whole machine down."""
    try:
        with Record.open(path) as record:
            accepted = record.accepted()
            if accepted is None and record.is_held():
                raise TreadleError("it is damaged, and its task is still running")
    except (TreadleError, OSError) as error:
        raise TreadleError(f"cannot read the container record {path}: {error}") from None
    if accepted is None:
        log.warning("discarding the incomplete container record %s", path)
        path.unlink()
    return accepted


def _measure(running: list[tuple[Container, int]]) -> dict[str, Usage]:
    table = cache(ProcessTable)
    usage, uncounted = {}, []
    for container, parent in running:
        launch = container.launch
        cgroup = rooms.room_of(container) if launch.is_room else container.accepted.cgroup
        counted = cgroup.usage() if cgroup and "memory" in cgroup.directories else None
        if not counted and (launch.is_room or launch.within):
            uncounted.append(container)
        used = usage[launch.container] = counted if counted and counted != Usage() else table().usage_below(parent)
        was_over, container.is_over_its_memory = container.is_over_its_memory, used.memory_mib > counted_mib(launch)
        if not launch.memory_is_limit and (was_over or container.is_over_its_memory):
            rescore(table().below(parent), launch, used.memory_mib)
    for container in uncounted:
        name, host = container.launch.container, container.launch.within or container.launch.container
        if host in usage:
            usage[host] = rooms.added(usage[host], container.used_by_guests if name == host else usage[name])
    return usage
