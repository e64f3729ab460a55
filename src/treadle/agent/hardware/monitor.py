"""Scanning the hardware again and again, and telling the manager what has changed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import chain

from msgspec.structs import replace

from treadle.agent.hardware.inventory import Inventory
from treadle.model.hardware import Hardware
from treadle.protocol.agent import HardwareChanged, Launch

log = logging.getLogger(__name__)


class HardwareMonitor:
    def __init__(
        self,
        inventory: Inventory,
        live: Callable[[], list[Launch]],
        is_ours: Callable[[int], bool],
        send: Callable[[HardwareChanged], bool],
        after_scan: Callable[[], Awaitable[None]],
    ) -> None:
        """`is_ours` tells a container's process by its pid. `send` returns whether a manager is connected."""
        self._inventory = inventory
        self._live = live
        self._is_ours = is_ours
        self._send = send
        self._after_scan = after_scan
        self._reported: Hardware | None = None
        self._missing_cards: dict[str, list[str]] = {}
        """Warnings, by container."""

    def for_hello(self) -> Hardware:
        self._reported = self._hardware()
        return self._reported

    def report(self) -> None:
        if (hardware := self._hardware()) != self._reported and self._send(HardwareChanged(hardware)):
            self._reported = hardware

    def ended(self, launch: Launch) -> None:
        if launch.assignment.fpgas:  # The manager assumed that they would be programmed, so it is told in any case.
            self._reported = None
        if self._missing_cards.pop(launch.container, None) or launch.assignment.fpgas:
            self.report()

    async def scan(self) -> None:
        await self._inventory.scan(self._is_ours)
        self._find_missing_cards()
        self.report()
        await self._after_scan()

    async def keep_scanning(self, interval_s: float) -> None:
        while True:
            await asyncio.sleep(interval_s)
            await self.scan()

    def _hardware(self) -> Hardware:
        found = self._inventory.hardware
        return replace(found, warnings=(*found.warnings, *chain.from_iterable(self._missing_cards.values())))

    def _find_missing_cards(self) -> None:
        hardware, known, self._missing_cards = self._inventory.hardware, self._missing_cards, {}
        unclaimed = {card.key for card in hardware.fpgas}
        gpus = {card.uuid for card in hardware.gpus}
        for launch in self._live():
            name, assignment = launch.container, launch.assignment
            for card in sorted(set(assignment.fpgas) - unclaimed | assignment.gpus.keys() - gpus):
                warning = f"container {name} runs on, but its card {card} is gone, not allowed or held by another"
                self._missing_cards.setdefault(name, []).append(f"job {launch.job}: {warning}")
                if name not in known:
                    log.warning("%s", warning)
            unclaimed -= set(assignment.fpgas)
