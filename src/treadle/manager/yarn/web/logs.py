"""Containers' logs, as plain text: the links in Spark's pages, and what `yarn logs` prints.

They are the files in a container's <LOG_DIR>. Where its node has none, or is gone, they are the container's two
streams, which hold a copy of its stdout and stderr files and are what `upload_logs` keeps.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

from aiohttp import web
from msgspec import Struct

from treadle.hadoop.ids import container_text, parse_container
from treadle.manager.agents import Agents
from treadle.manager.output import STREAMS, fetch_chunk
from treadle.manager.yarn.web.call import PREFIX, Call, Routes, listed
from treadle.manager.yarn.web.cluster import node_text
from treadle.manager.yarn.web.submission import Long
from treadle.model.containers import Cause
from treadle.model.errors import InputError, NotFound, Unreachable
from treadle.model.jobs import Attempt
from treadle.protocol.agent import LogChunk
from treadle.store.records import Records

ATTEMPTS_PER_READ: Final = 256
_AS_TEXT: Final = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}

routes = Routes()


class Log(NamedTuple):
    attempt: Attempt
    name: str
    size: int | None
    """A stream's is not known."""


class Part(Struct):
    start: Long = 0
    """Below 0, it counts from the end."""
    end: Long | None = None


class Choice(Struct):
    container: str = ""
    masters: str = ""
    """The numbers of attempts, with -1 for the latest, or ALL."""
    files: str = "ALL"
    size: Long | None = None
    """The first so many bytes of each, or below 0 the last."""
    names_only: bool = False


@routes.add("GET", "/node/containerlogs/{container}/{user}")
@routes.add("GET", "/node/containerlogs/{container}/{user}/")
@routes.add("GET", "/node/containerlogs/{container}/{user}/{file}")
@routes.add("GET", "/node/containerlogs/{container}/{user}/{file}/")
async def container_logs(call: Call) -> web.StreamResponse:
    part, agents = call.query(Part), call.gateway.term.agents
    attempt = await _container(call, call.request.match_info["container"])
    if (name := call.request.match_info.get("file")) is None:
        return await call.stream(_section(call, attempt, Choice(), part), _AS_TEXT)
    logs = {log.name: log for log in (*_streams(attempt), *await _logs(agents, attempt))}
    if name not in logs:
        raise NotFound(f"the container has no log {name[:100]!r}; it has {', '.join(logs)}")
    return await call.stream(_content(agents, logs[name], part), _AS_TEXT)


@routes.add("GET", PREFIX + "/apps/{application}/logs")
async def application_logs(call: Call) -> web.StreamResponse:
    """Treadle's own route. Hadoop's command can neither sign in over HTTP, nor read ended logs from a node."""
    choice = call.query(Choice)
    submission, progress = await call.readable(call.application_id)
    assert progress.application is not None
    await call.gateway.manager.committed()
    serials = None
    if choice.container:
        attempt = await _container(call, choice.container)
        if attempt.job != submission.id:
            raise InputError(f"{choice.container} is not a container of that application")
        serials = {attempt.serial}
    elif choice.masters:
        masters = {str(master.number): master for master in progress.application.masters}
        numbers = list(masters) if choice.masters == "ALL" else listed(choice.masters)
        masters["-1"] = progress.application.master
        if unknown := [number for number in numbers if number not in masters]:
            raise NotFound(f"the application has no attempt {unknown[0][:20]!r}")
        serials = {serial for number in numbers if (serial := masters[number].serial) is not None}
    part = Part() if choice.size is None else Part(choice.size) if choice.size < 0 else Part(end=choice.size)

    async def sections() -> AsyncIterator[bytes]:
        store, first = call.gateway.manager.store, 0
        while attempts := await store.call(Records.attempts, submission.id, first, ATTEMPTS_PER_READ):
            first = attempts[-1].serial + 1
            for attempt in attempts:
                if _has_run(attempt) and (serials is None or attempt.serial in serials):
                    async for piece in _section(call, attempt, choice, part):
                        yield piece

    return await call.stream(sections(), _AS_TEXT)


async def _container(call: Call, text: str) -> Attempt:
    container_id = parse_container(text)
    await call.readable(container_id.app_attempt_id.application_id)
    attempt = await call.gateway.attempt(container_id)
    if attempt is None or call.gateway.container_id(attempt) != container_id:
        raise NotFound(f"there is no {text}")
    return attempt


def _has_run(attempt: Attempt) -> bool:
    return attempt.launched and not (attempt.outcome and attempt.outcome.cause is Cause.NEVER_STARTED)


def _streams(attempt: Attempt) -> list[Log]:
    return [Log(attempt, stream, None) for stream in STREAMS]


async def _logs(agents: Agents, attempt: Attempt) -> list[Log]:
    with suppress(Unreachable):
        if files := await agents.logs.files(attempt):
            return [Log(attempt, file.name, file.size) for file in files]
    return _streams(attempt)


async def _section(call: Call, attempt: Attempt, choice: Choice, part: Part) -> AsyncIterator[bytes]:
    """Under Hadoop's headings, which people's scripts look for."""
    gateway, agents = call.gateway, call.gateway.term.agents
    title = f"Container: {container_text(gateway.container_id(attempt))} on {node_text(gateway.node_id(attempt.node))}"
    yield f"{title}\n{'=' * len(title)}\n".encode()
    for log in await _logs(agents, attempt):
        if any(wanted == "ALL" or fnmatchcase(log.name, wanted) for wanted in listed(choice.files)):
            yield f"LogType:{log.name}\n".encode() + (b"" if log.size is None else b"LogLength:%d\n" % log.size)
            if not choice.names_only:
                yield b"LogContents:\n"
                async for piece in _content(agents, log, part):
                    yield piece
                yield f"\nEnd of LogType:{log.name}\n\n".encode()


async def _content(agents: Agents, log: Log, part: Part) -> AsyncIterator[bytes]:
    """Up to the size that a file had when it was listed, so that one that grows is not followed for ever."""
    offset = part.start if part.start >= 0 else max(0, (log.size or 0) + part.start)
    end = min(limit for limit in (log.size, part.end, 1 << 62) if limit is not None)
    while offset < end:
        try:
            chunk = await _chunk(agents, log, offset)
        except Unreachable as error:
            yield f"treadle: {error}\n".encode()
            return
        if chunk.offset > offset:
            yield f"\ntreadle: {chunk.offset - offset:,} bytes were dropped here, over the limit on logs\n".encode()
        elif not chunk.data:
            yield b"treadle: this log is no longer kept\n" if chunk.is_gone else b""
            return
        yield chunk.data[: max(0, end - chunk.offset)]
        offset = chunk.offset + len(chunk.data)


async def _chunk(agents: Agents, log: Log, offset: int) -> LogChunk:
    if log.size is None:
        return await fetch_chunk(agents, log.attempt, "stdout" if log.name == "stdout" else "stderr", offset)
    return await agents.logs.read(log.attempt, "stdout", offset, file=log.name)
