"""The agent's side of the fetcher: running it, and letting tasks that need the same thing share one."""

import asyncio
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Final, Generic, TypeVar

import msgspec

from treadle.agent.images.files import Folder
from treadle.agent.images.requests import Failed, Request, Unpacked, Version
from treadle.agent.isolation.processes import signal_all
from treadle.model.errors import TreadleError
from treadle.model.units import format_duration
from treadle.protocol.tasks import within

T = TypeVar("T")
Answer = Version | Folder | Unpacked | None

_GRACE_S: Final = 5.0


class FetchFailed(TreadleError):
    def __init__(self, problem: str, is_final: bool = False) -> None:
        super().__init__(problem)
        self.is_final = is_final


async def ask_fetcher(request: Request, timeout_s: float) -> Answer:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-X", "utf8", "-m", "treadle.agent.images.fetcher"),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd="/",
        env={name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_")) or name == "PATH"},
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(timeout_s):
            said, stderr = await process.communicate(msgspec.msgpack.encode(request))
    except TimeoutError:
        raise FetchFailed(f"it took over {format_duration(timeout_s)}") from None
    finally:
        await _end(process)
    if process.returncode:
        raise FetchFailed(stderr.decode(errors="replace").strip().rpartition("\n")[2][:300] or "its fetcher was killed")
    answer: Answer | Failed = msgspec.msgpack.decode(said, type=Answer | Failed)
    if isinstance(answer, Failed):
        raise FetchFailed(answer.problem, answer.is_final)
    return answer


async def _end(process: asyncio.subprocess.Process) -> None:
    """Told to end, it first ends all that it has started."""
    if process.returncode is None:
        signal_all([process.pid], signal.SIGTERM)
        try:
            await within(process.wait(), _GRACE_S)
        except TimeoutError:
            signal_all([-process.pid], signal.SIGKILL)


class SharedWork(Generic[T]):
    """Callers with the same key await one piece of work, which is cancelled only when the last of them is."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}
        self._waiting: Counter[asyncio.Task[T]] = Counter()

    async def result(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._tasks or self._tasks[key].done():
            self._tasks[key] = asyncio.create_task(work())
        task = self._tasks[key]
        self._waiting[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._waiting[task] -= 1
            if not self._waiting[task]:
                del self._waiting[task]
                if self._tasks.get(key) is task:
                    del self._tasks[key]
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
