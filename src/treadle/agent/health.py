"""Whether this machine should be given work: the operator's script, the agent's disk, and launches that failed here."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Final

from treadle.agent.hardware.tools import run_tool, time_limit
from treadle.config.settings.schema import HealthSettings
from treadle.model.errors import InputError, TreadleError
from treadle.model.nodes import LAUNCH_FAULT
from treadle.model.units import format_memory
from treadle.protocol.tasks import first_to_end

DISK_INTERVAL_S: Final = 1.0
PAUSE_AFTER_FAULT_S: Final = 10.0
MAX_PROBLEM_LENGTH: Final = 300
_USUAL_MIN_FREE_MIB: Final = 256
_MIN_FREE_INODES: Final = 16

log = logging.getLogger(__name__)


class Health:
    def __init__(self, settings: HealthSettings, directories: Iterable[Path], changed: Callable[[], None]) -> None:
        if settings.script and not (settings.script.is_file() and os.access(settings.script, os.X_OK)):
            raise InputError(f"the health script {settings.script} is not a file that the agent may execute")
        self._settings = settings
        self._directories = tuple(directories)
        self._changed = changed
        self._findings: dict[str, str | None] = dict.fromkeys(("script", "disk", "fault"))
        self._fault_timer: asyncio.TimerHandle | None = None

    @property
    def problem(self) -> str | None:
        return "; ".join(filter(None, self._findings.values())) or None

    async def check(self) -> None:
        await self._check_script()
        await self._check_disks()

    async def keep_checking(self) -> None:
        async def every(interval_s: float, check: Callable[[], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(interval_s)
                await check()

        await first_to_end(
            every(self._settings.interval_s, self._check_script), every(DISK_INTERVAL_S, self._check_disks)
        )

    def note_fault(self, what: str) -> None:
        """The checks may not see what failed a launch, so the node leaves service for a while and then tries again."""
        if self._fault_timer is not None:
            self._fault_timer.cancel()
        self._fault_timer = asyncio.get_running_loop().call_later(PAUSE_AFTER_FAULT_S, self._find, "fault", None)
        self._find("fault", f"{LAUNCH_FAULT}: {what}")

    async def _check_script(self) -> None:
        if script := self._settings.script:
            self._find("script", await script_problem(script, self._settings.arguments, self._settings.timeout_s))

    async def _check_disks(self) -> None:
        problems = (disk_problem(directory, self._settings.min_free_disk_mib) for directory in self._directories)
        self._find("disk", await asyncio.to_thread(next, filter(None, problems), None))

    def _find(self, source: str, problem: str | None) -> None:
        before = self.problem
        self._findings[source] = problem and problem[:MAX_PROBLEM_LENGTH]
        if self.problem != before:
            log.warning("this node is %s", f"out of service: {self.problem!r}" if self.problem else "well again")
            self._changed()


async def script_problem(script: Path, arguments: Iterable[str], timeout_s: float) -> str | None:
    """An ERROR line or a timeout is a problem, as in YARN. Unlike in YARN, so is an exit code other than 0."""
    try:
        async with time_limit(timeout_s):
            output = await run_tool(script, *arguments)
    except TreadleError as error:
        return f"health script: {error}"
    if errors := [line.strip() for line in output.stdout.splitlines() if line.startswith("ERROR")]:
        return f"health script: {'; '.join(errors)}"
    return f"health script: {output.failure()}" if output.exit_code else None


def disk_problem(directory: Path, min_free_mib: int | None) -> str | None:
    try:
        disk = os.statvfs(directory)
    except OSError as error:
        return f"cannot use {directory}: {error.strerror}"
    if min_free_mib is None:
        min_free_mib = min(_USUAL_MIN_FREE_MIB, (disk.f_blocks * disk.f_frsize >> 20) // 20)
    if disk.f_flag & os.ST_RDONLY:
        return f"the disk of {directory} is read-only"
    if disk.f_blocks and disk.f_bavail * disk.f_frsize <= min_free_mib << 20:
        return f"the disk of {directory} is full" + f" (under {format_memory(min_free_mib)} free)" * bool(min_free_mib)
    if disk.f_files and disk.f_favail < _MIN_FREE_INODES:
        return f"the disk of {directory} is full (no inodes)"
    return None
