"""From an accepted launch to a spec that a supervisor can run: the runtime, the user, the limits and the cards."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from treadle.agent.containers.accounts import Accounts
from treadle.agent.containers.container import Container
from treadle.agent.containers.hooks import Hooks
from treadle.agent.containers.task_folders import TaskFolders
from treadle.agent.hardware.bitstreams import BitstreamFile, copy_bitstream
from treadle.agent.hardware.inventory import Inventory
from treadle.agent.isolation.cgroups import Limits
from treadle.agent.runtimes.runtime import Runtime
from treadle.agent.supervisor.spec import Account, ContainerSpec
from treadle.config.settings.schema import AgentSettings
from treadle.model.containers import Outcome
from treadle.model.resources import Resources
from treadle.protocol.agent import Launch


class Preparer:
    def __init__(
        self,
        scratch: Path,
        settings: AgentSettings,
        inventory: Inventory,
        accounts: Accounts,
        runtimes: list[Runtime],
        filters_devices: bool,
        cards_changed: Callable[[], None],
        folders: TaskFolders,
        hooks: Hooks,
    ) -> None:
        self.folders = folders
        self.hooks = hooks
        self._runtimes = runtimes
        self._cards_changed = cards_changed
        self._scratch = scratch
        self._settings = settings
        self._inventory = inventory
        self._accounts = accounts
        self._filters_devices = filters_devices
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()

    def runtime(self, launch: Launch) -> Runtime:
        return next(runtime for runtime in self._runtimes if runtime.handles(launch))

    def limits(self, launch: Launch) -> Limits:
        size = Resources.from_size(launch.size)
        cpus, mems = self._inventory.cpus_and_mems(launch.assignment, launch.gang_gpus)
        usual = Limits(
            memory_mib=size.memory if launch.memory_is_limit else 0,
            millicores=size.millicores,
            pids=self._settings.max_pids,
            cpus=tuple(cpus),
            mems=tuple(mems),
            denied_devices=tuple(self._inventory.denied_devices(launch.assignment, launch.gang_gpus)),
        )
        return self.runtime(launch).limits(launch, usual)

    async def prepare(self, container: Container, limits: Limits) -> ContainerSpec:
        """Raises `TreadleError` with the reason why the task cannot start here."""
        launch, logs = container.launch, container.log_directory
        account, runtime = await self._accounts.find(launch.user, launch.may_be_root), self.runtime(launch)
        await self.folders.make(container.accepted, account)
        await self.hooks.before(container)
        program = await runtime.prepare(launch, account, logs)  # First, since it may fetch the bitstream.
        if launch.assignment.fpgas and not launch.within:
            await self._load(runtime.bitstream(launch, account, program), launch, account)
            self._cards_changed()
        device_env = self._inventory.environment(
            launch.assignment, launch.gang_gpus, launch.gpu_numbers, self._filters_devices, not launch.lists_gang_gpus
        )
        return ContainerSpec(account, program, device_env, limits, str(logs), self._settings.task_log_mib << 20)

    async def clear_up(self, container: Container, outcome: Outcome, is_taken_back: bool) -> None:
        """Once its last process has gone, and before its room is given away."""
        container.has_ended = True
        await self.hooks.after(container, outcome, is_taken_back)
        await self.folders.remove(container.accepted)

    async def _load(self, bitstream: BitstreamFile | None, launch: Launch, account: Account) -> None:
        inventory, cards = self._inventory, launch.assignment
        if bitstream is None:
            await inventory.prepare(cards, None, None, None)
        elif bitstream.sha256 and not inventory.needs_programming(cards, bitstream.sha256):
            await inventory.prepare(cards, None, bitstream.sha256, bitstream.ip_id)
        else:
            with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as private:
                timeout_s = self._settings.hardware.fpga_program_timeout_s
                copy, sha256 = await copy_bitstream(bitstream, account, Path(private), timeout_s)
                await inventory.prepare(cards, copy, sha256, bitstream.ip_id)
