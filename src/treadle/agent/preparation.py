"""From an accepted launch to a plan that a supervisor can follow: the user, the limits and the cards."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.agent.accounts import Accounts
from treadle.agent.bitstreams import copy_bitstream
from treadle.agent.cgroups import Limits
from treadle.agent.hardware.inventory import Inventory
from treadle.agent.plan import Account, Plan
from treadle.config.settings import AgentSettings
from treadle.model.errors import TreadleError
from treadle.model.resources import Resources
from treadle.protocol.agent import Launch

if TYPE_CHECKING:
    from treadle.agent.yarn.node import YarnNode


class Preparer:
    def __init__(
        self,
        scratch: Path,
        settings: AgentSettings,
        inventory: Inventory,
        accounts: Accounts,
        cards_changed: Callable[[], None],
    ) -> None:
        self.yarn: YarnNode | None = None
        self._cards_changed = cards_changed
        self._scratch = scratch
        self._settings = settings
        self._inventory = inventory
        self._accounts = accounts
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()

    def limits(self, launch: Launch) -> Limits:
        size = Resources.from_size(launch.size)
        cpus, mems = self._inventory.cpus_and_mems(launch.assignment)
        return Limits(
            memory_mib=size.memory if launch.memory_is_limit else 0,
            millicores=size.millicores,
            pids=self._settings.max_pids,
            cpus=tuple(cpus),
            mems=tuple(mems),
            denied_devices=tuple(self._inventory.denied_devices(launch.assignment)),
        )

    async def prepare(self, launch: Launch, limits: Limits, log_directory: Path) -> Plan:
        """Raises `TreadleError` with the reason why the task cannot start here."""
        account = await self._accounts.find(launch.user, launch.may_be_root)
        if launch.assignment.fpgas:
            await self._prepare_cards(launch, account)
            self._cards_changed()
        device_env = self._inventory.environment(launch.assignment)
        program = None
        if launch.yarn:
            if self.yarn is None:
                raise TreadleError("this node was not asked to serve YARN")
            program = await self.yarn.prepare(launch, account, device_env, log_directory)
        return Plan(account, device_env, limits, str(log_directory), self._settings.task_log_mib << 20, program)

    async def _prepare_cards(self, launch: Launch, account: Account) -> None:
        assignment, bitstream = launch.assignment, launch.bitstream
        if bitstream is None:
            await self._inventory.prepare(assignment, None, None, None)
            return
        source = Path(launch.cwd or account.home, bitstream.path)
        ip_id = launch.env.get("REQUESTED_FPGA_IP_ID") or source.name
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as private:
            copy = None
            if self._inventory.needs_programming(assignment, bitstream.sha256):
                timeout_s = self._settings.hardware.fpga_program_timeout_s
                copy = await copy_bitstream(source, bitstream.sha256, account, Path(private), timeout_s)
            await self._inventory.prepare(assignment, copy, bitstream.sha256, ip_id)
