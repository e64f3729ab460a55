"""Running vendors' programs, and reading what they print or once printed."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from treadle.model.errors import InputError, TreadleError
from treadle.model.units import format_duration

MAX_LISTING_BYTES = 8 << 20
_KILL_WAIT_S = 2.0

T = TypeVar("T")


class Output(NamedTuple):
    program: str
    exit_code: int
    stdout: str
    stderr: str

    def failure(self) -> TreadleError:
        last_words = " ".join(f"{self.stdout[-300:]} {self.stderr[-300:]}".split())
        return TreadleError(f"{self.program} exited with {self.exit_code}: {last_words or 'it printed nothing'}")

    def checked(self) -> str:
        if self.exit_code:
            raise self.failure()
        return self.stdout

    def parsed(self, parse: Callable[[str], T]) -> T:
        """A tool may exit with an error because of one card, and still list the others."""
        try:
            return parse(self.stdout)
        except InputError as error:
            raise (self.failure() if self.exit_code else TreadleError(f"{self.program}: {error}")) from None


async def run_tool(*command: str | Path) -> Output:
    """Run a program with no shell. If the caller is cancelled or times out, its whole process group is killed."""
    program = Path(command[0]).name
    try:
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise TreadleError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        stdout, stderr = await asyncio.gather(_read_all(process.stdout, program), _read_all(process.stderr, program))
        return Output(program, await process.wait(), stdout, stderr)
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process that is stuck in a driver never dies.
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _KILL_WAIT_S)
        raise


async def _read_all(stream: asyncio.StreamReader | None, program: str) -> str:
    assert stream is not None
    try:
        await stream.readexactly(MAX_LISTING_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return _text(ended.partial)
    raise TreadleError(f"{program} printed more than {MAX_LISTING_BYTES >> 20} MiB")


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TreadleError(f"it timed out after {format_duration(seconds)}") from None


def read_listing(path: Path, parse: Callable[[str], T]) -> T:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_LISTING_BYTES + 1)
        if len(content) > MAX_LISTING_BYTES:
            raise InputError(f"it is larger than {MAX_LISTING_BYTES >> 20} MiB")
        return parse(_text(content))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def lines_of(listing: str) -> list[str]:
    """Each line with single spaces between its words, since tools pad their columns and editors change that."""
    return [" ".join(line[:65536].split()) for line in listing.splitlines()]


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")
