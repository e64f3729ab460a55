"""The operator's prolog and epilog, which the agent runs as itself before and after each task."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from treadle.agent.containers.container import Container
from treadle.agent.containers.launch_errors import NodeFault
from treadle.agent.containers.record import Accepted, Concluded, Record, Started
from treadle.agent.hardware.tools import Output, time_limit
from treadle.agent.isolation.linux import memory_file
from treadle.agent.isolation.processes import MARKER, ProcessTable, signal_all
from treadle.config.settings.schema import AgentSettings
from treadle.model.containers import Outcome
from treadle.model.errors import InputError, TreadleError
from treadle.model.hardware import Assignment
from treadle.protocol.tasks import within

_HOOK_MARKER: Final = "TREADLE_HOOK"
_TAIL_BYTES: Final = 200
_KILL_WAIT_S: Final = 2.0


class Hooks:
    def __init__(self, settings: AgentSettings, node: str, cards: Callable[[Assignment], dict[str, str]]) -> None:
        """`cards` gives the variables that name a task's cards, once `knows_cards` is set."""
        self.knows_cards = asyncio.Event()
        self.failures: dict[str, str] = {}
        """By container, until the manager has drained the node for it."""
        self._programs = {name: path for name in ("prolog", "epilog") if (path := getattr(settings, name))}
        self._timeout_s = settings.hook_timeout_s
        self._node = node
        self._cards = cards
        self._begun: set[str] = set()
        for name, path in self._programs.items():
            if not (path.is_file() and os.access(path, os.X_OK)):
                raise InputError(f"the {name} {path} is not a file that the agent may execute")

    async def before(self, container: Container) -> None:
        if not self._programs or container.launch.within:
            return
        name = container.launch.container
        if self.failures:  # It was sent before the manager knew. The node's reason is known, so this gives none.
            raise NodeFault
        self._begun.add(name)
        if "epilog" in self._programs:
            await asyncio.to_thread(_sync, container.path)  # Or a power cut could make the agent forget the epilog.
        if failure := await self._run("prolog", container.accepted, {}):
            self.failures[name] = failure
            raise NodeFault(failure)

    async def after(self, container: Container, outcome: Outcome, is_taken_back: bool) -> None:
        """A container that is taken back may have got anywhere, so it has the epilog unless its record says so."""
        name = container.launch.container
        if not self._programs or container.launch.within or not (is_taken_back or name in self._begun):
            return
        self._begun.discard(name)
        if is_taken_back:
            started, concluded = _progress(container.path)
            if concluded:
                self.failures |= {name: concluded.hook_failure} if concluded.hook_failure else {}
                return
            await _kill_interrupted(container.accepted, ["epilog"] if started else ["prolog", "epilog"])
        ending = {} if outcome.exit_code is None else {"TREADLE_EXIT_CODE": str(outcome.exit_code)}
        if failure := await self._run("epilog", container.accepted, ending):
            self.failures.setdefault(name, failure)
        with suppress(OSError), Record.open(container.path) as record:
            record.conclude(Concluded(self.failures.get(name)))

    async def _run(self, hook: str, accepted: Accepted, more: dict[str, str]) -> str | None:
        """Returns why it failed."""
        if program := self._programs.get(hook):
            await self.knows_cards.wait()
            own = {name: value for name, value in os.environ.items() if not name.startswith("TREADLE_")}
            env = own | self._variables(accepted) | more | {_HOOK_MARKER: f"{hook} {accepted.marker}"}
            try:
                async with time_limit(self._timeout_s):
                    (await _run_program(program, env)).checked()
            except (TreadleError, OSError) as error:
                why = f"cannot run {program}: {error.strerror}" if isinstance(error, OSError) else str(error)
                return f"the {hook} of job {accepted.launch.job} failed: {why}"
        return None

    def _variables(self, accepted: Accepted) -> dict[str, str]:
        """None comes from the task's environment as text, since its user can put anything there."""
        launch, count = accepted.launch, accepted.launch.env.get("TREADLE_TASK_COUNT", "")
        return {
            "TREADLE_JOB_ID": launch.job,
            "TREADLE_TASK_INDEX": str(launch.task),
            "TREADLE_ATTEMPT": str(launch.attempt),
            "TREADLE_NODE": self._node,
            "TREADLE_USER": launch.user,
            "TREADLE_VCORES": f"{launch.size.get('vcores', 0):.12g}",
            MARKER: accepted.marker,
            **({"TREADLE_TASK_COUNT": count} if count.isascii() and count.isdigit() else {}),
            **({"TREADLE_TMPDIR": accepted.tmpdir} if accepted.tmpdir else {}),
            **self._cards(launch.assignment),
        }


async def _run_program(program: Path, env: dict[str, str]) -> Output:
    """It writes to a file, since a monitor that it leaves running would keep a pipe open."""
    with os.fdopen(memory_file("hook"), "rb") as file:
        process = await asyncio.create_subprocess_exec(
            program,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=env,
            cwd="/",
            start_new_session=True,
        )
        try:
            code = await process.wait()
        except asyncio.CancelledError:
            signal_all([-process.pid], signal.SIGKILL)
            with suppress(TimeoutError):  # A process that is stuck in a driver never dies.
                await within(process.wait(), _KILL_WAIT_S)
            raise
        tail = os.pread(file.fileno(), _TAIL_BYTES, max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
    text = "".join(each if each.isprintable() else " " for each in tail.decode(errors="replace"))
    return Output(program.name, code if code >= 0 else 128 - code, text, "")


async def _kill_interrupted(accepted: Accepted, hooks: list[str]) -> None:
    """An agent that was killed has left them with no time limit."""
    table = await asyncio.to_thread(ProcessTable)
    for hook in hooks:
        pids = await asyncio.to_thread(table.marked, f"{hook} {accepted.marker}", None, _HOOK_MARKER)
        signal_all(pids, signal.SIGKILL)


def _progress(path: Path) -> tuple[Started | None, Concluded | None]:
    with suppress(OSError), Record.open(path) as record:
        return record.get(Started), record.concluded()
    return None, None


def _sync(record: Path) -> None:
    for path in (record, record.parent):
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
