"""Reading a job's output from the agents that keep it. All that is remembered between reads is in the cursor."""

import asyncio
import math
import time
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from treadle.manager.agents.connections import Agents
from treadle.manager.loop import Manager
from treadle.model.containers import STREAMS, Cause, Stream
from treadle.model.errors import Unreachable
from treadle.model.jobs import Attempt
from treadle.model.nodes import NodeState
from treadle.protocol.agent import LogChunk
from treadle.protocol.api import Bookmark, Cursor, Output, OutputRequest, Piece
from treadle.protocol.tasks import within
from treadle.store.records import Records

BYTES_PER_ANSWER: Final = 4 << 20
NEW_ATTEMPTS_PER_ANSWER: Final = 256
FIRST_POLL_S: Final = 0.02
LONGEST_POLL_S: Final = 0.25
LONGEST_STREAM_BYTES: Final = 1 << 48
YOUNG_S: Final = 0.1
"""A task that ends within this time is read once, at its end, and not at all if it said nothing."""
CHECKED_ATTEMPTS: Final = 5000
CHECK_TIMEOUT_S: Final = 3.0


async def read_output(manager: Manager, agents: Agents, job_id: str, request: OutputRequest) -> Output:
    """Answers as soon as there is something to say, or when `wait_s` is up."""
    deadline, pause_s = time.monotonic() + request.wait_s, FIRST_POLL_S
    while True:
        time_is_up = time.monotonic() >= deadline
        reading = _Reading(manager, agents, job_id, request, patient=request.follow or not time_is_up)
        output = await reading.read()
        if output.pieces or output.done or time_is_up:
            return output
        if output.cursor != request.cursor:
            request, pause_s = replace(request, cursor=output.cursor), FIRST_POLL_S
        if not reading.is_behind:
            await (manager.ended(job_id, pause_s) if job_id in manager.view.jobs_and_steps else asyncio.sleep(pause_s))
            pause_s = min(2 * pause_s, LONGEST_POLL_S)


class _Reading:
    def __init__(self, manager: Manager, agents: Agents, job_id: str, request: OutputRequest, patient: bool) -> None:
        """A `patient` reading comes back for output on a node that is out of touch, as all are after a restart."""
        self.is_behind = False
        """There are more attempts than one reading takes."""
        self._patient = patient
        self._manager = manager
        self._agents = agents
        self._job_id = job_id
        self._request = request
        self._pieces: list[Piece] = []
        self._out_of_touch: dict[str, Unreachable] = {}
        self._room = BYTES_PER_ANSWER
        self._is_reader = False
        self._tail_bytes = request.tail_bytes or 0
        self._tails_found: set[tuple[int, Stream]] = set()

    async def read(self) -> Output:
        request, cursor, store = self._request, self._request.cursor, self._manager.store
        # Looked at first: a job that had left memory by now has all its attempts in the store, and ended.
        has_ended = self._job_id not in self._manager.view.jobs_and_steps
        if request.reader is not None:
            self._is_reader = request.reader == (await self._manager.job(self._job_id))[0].spec.reader
        bookmarks = {bookmark.serial: bookmark for bookmark in cursor.open}
        known = await store.call(Records.attempts_at, self._job_id, list(bookmarks)) if bookmarks else []
        new = await store.call(
            Records.attempts, self._job_id, cursor.next_serial, NEW_ATTEMPTS_PER_ANSWER, request.task
        )
        still_open = []
        for attempt in (*known, *new):
            if bookmark := await self._read_attempt(attempt, bookmarks.get(attempt.serial) or Bookmark(attempt.serial)):
                still_open.append(bookmark)
        self.is_behind = len(new) == NEW_ATTEMPTS_PER_ANSWER
        done = not still_open and not self.is_behind and (has_ended or not request.follow)
        return Output(self._pieces, Cursor(new[-1].serial + 1 if new else cursor.next_serial, still_open), done)

    async def _read_attempt(self, attempt: Attempt, bookmark: Bookmark) -> Bookmark | None:
        """Where to go on from, or `None` if there is no more to read."""
        if attempt.outcome is not None and attempt.outcome.cause is Cause.NEVER_STARTED:
            return None
        if attempt.outcome is None and self._request.follow and 0 <= time.time() - attempt.started_at < YOUNG_S:
            return bookmark
        may_go_on = self._request.follow and (attempt.outcome is None or self._manager.view.may_run(attempt))
        received, ends = bookmark, (attempt.outcome and attempt.outcome.output_bytes) or (math.inf, math.inf)
        try:
            for stream, end in zip(STREAMS, ends, strict=True):
                taken = getattr(received, stream) if self._is_reader else None
                while self._room > 0 and (offset := getattr(bookmark, stream)) < end:
                    if not (offset := await self._read_chunk(attempt, stream, offset, taken)):
                        self._note_missing(attempt, stream, end - getattr(bookmark, stream))
                        break
                    bookmark = replace(bookmark, **{stream: offset})
        except Unreachable as error:
            node = self._manager.view.nodes.get(attempt.node)
            if may_go_on or (node is not None and node.state is not NodeState.LOST and self._patient):
                return bookmark
            for stream, end in zip(STREAMS, ends, strict=True):
                if getattr(bookmark, stream) < end:
                    self._note(attempt, stream, str(error))
            return None
        return bookmark if self._room <= 0 or may_go_on else None

    def _note(self, attempt: Attempt, stream: Stream, gap: str) -> None:
        self._pieces.append(Piece(attempt.serial, attempt.turn.task, stream, notice=f"task {attempt.turn.task}: {gap}"))

    def _note_missing(self, attempt: Attempt, stream: Stream, count: float) -> None:
        if count < math.inf:
            self._note(attempt, stream, f"the last {count:,} bytes of {stream} are no longer on {attempt.node}")

    async def _read_chunk(self, attempt: Attempt, stream: Stream, offset: int, taken: int | None) -> int | None:
        """The offset after it, or `None` at the end."""
        if attempt.node in self._out_of_touch:
            raise self._out_of_touch[attempt.node]
        try:
            chunk = await fetch_chunk(self._agents, attempt, stream, offset, taken)
        except Unreachable as error:
            # With the node still connected, it took a timeout to find this out. Do not wait for it again.
            if attempt.node in self._manager.agents.channels:
                self._out_of_touch[attempt.node] = error
            raise
        if (start := await self._start_of_tail(attempt, stream, chunk)) is not None:
            self._note(attempt, stream, f"{start - offset:,} bytes of {stream} are skipped here, to show its end")
            return start
        skipped = chunk.offset - offset
        if skipped > 0:
            why = "over the limit on logs or on a full disk"
            self._note(attempt, stream, f"{skipped:,} bytes of {stream} were dropped here, {why}")
        if chunk.data:
            self._pieces.append(Piece(attempt.serial, attempt.turn.task, stream, chunk.data))
            self._room -= len(chunk.data)
        return chunk.offset + len(chunk.data) if chunk.data or skipped > 0 else None

    async def _start_of_tail(self, attempt: Attempt, stream: Stream, chunk: LogChunk) -> int | None:
        """Where to skip to, if only the end is wanted and lies beyond `chunk`. A small chunk means little is unread."""
        if not 0 < self._tail_bytes <= len(chunk.data) or (attempt.serial, stream) in self._tails_found:
            return None
        self._tails_found.add((attempt.serial, stream))  # Once a reading, or a fast writer would never be read.
        start = await _find_end(self._agents, attempt, stream, self._tail_bytes) - self._tail_bytes
        return start if start > chunk.offset + self._tail_bytes else None


async def _find_end(agents: Agents, attempt: Attempt, stream: Stream, within_bytes: int) -> int:
    """Only an outcome gives a stream's length. Until then it is found by bisection: a read past the end is empty."""
    if attempt.outcome and attempt.outcome.output_bytes:
        return attempt.outcome.output_bytes[STREAMS.index(stream)]
    low, high = 0, LONGEST_STREAM_BYTES
    while high - low > within_bytes:
        middle = (low + high) // 2
        chunk = await fetch_chunk(agents, attempt, stream, middle)
        low, high = (chunk.offset + len(chunk.data), high) if chunk.data else (low, middle)
    return low


async def why_out_of_reach(manager: Manager, agents: Agents, job_id: str) -> str | None:
    return await why_unreadable(agents, await manager.store.call(Records.attempts, job_id, 0, CHECKED_ATTEMPTS))


async def why_unreadable(agents: Agents, attempts: Iterable[Attempt]) -> str | None:
    """Asks each node about the oldest output there, which is the first that it would delete."""

    async def ask(attempt: Attempt) -> str | None:
        try:
            chunk = await within(fetch_chunk(agents, attempt, "stdout", 1 << 62), CHECK_TIMEOUT_S)
        except Unreachable as error:
            return str(error)
        except TimeoutError:
            return f"its output is on {attempt.node}, which does not answer"
        had_output = attempt.outcome and attempt.outcome.output_bytes
        return f"its output is no longer on {attempt.node}" if had_output and chunk.is_gone else None

    oldest: dict[str, Attempt] = {}
    for attempt in attempts:
        outcome = attempt.outcome
        if outcome is None or not (outcome.output_bytes == (0, 0) or outcome.cause is Cause.NEVER_STARTED):
            oldest.setdefault(attempt.node, attempt)
    return next(filter(None, await asyncio.gather(*map(ask, oldest.values()))), None)


async def fetch_chunk(
    agents: Agents, attempt: Attempt, stream: Stream, offset: int, taken: int | None = None, file: str | None = None
) -> LogChunk:
    """From the node while it has the logs, and then from the upload place."""
    uploaded = agents.uploaded_logs
    try:
        chunk = await agents.logs.read(attempt, stream, offset, file, taken)
    except Unreachable:
        if copy := await uploaded.read(attempt, stream, offset, file):
            return copy
        raise
    return (await uploaded.read(attempt, stream, offset, file) if chunk.is_gone else None) or chunk
