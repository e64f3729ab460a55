"""A socket on which any user of this machine gets a token. The kernel, not the caller, says who is calling."""

import asyncio
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Final

import msgspec

from treadle.config.state_dir import short_path
from treadle.model.errors import InputError
from treadle.protocol.agent import IssueUserToken, ToAgent, UserTokenIssued
from treadle.protocol.framing import Channel, socket_of
from treadle.protocol.unix import peer_of
from treadle.security.identity import unix_user

ANSWER_TIMEOUT_S: Final = 3.0
MAX_CALLS_PER_USER: Final = 64


class UserSocket:
    def __init__(self, connect: Callable[[], None]) -> None:
        self._connect = connect
        self._manager = asyncio.Future[Channel[ToAgent]]()
        self._answers: dict[int, asyncio.Future[UserTokenIssued]] = {}
        self._calls: Counter[int] = Counter()
        self._numbers = count()

    async def serve(self, path: Path) -> None:
        try:
            _make_folder(path.parent)
            with short_path(path) as name:
                server = await asyncio.start_unix_server(self._answer, name)
            path.chmod(0o666)
        except OSError as error:
            raise InputError(f"cannot listen on {path}: {error.strerror}") from None
        try:
            await asyncio.Future()
        finally:
            server.close()

    @contextmanager
    def connected(self, manager: Channel[ToAgent]) -> Iterator[None]:
        self._manager.set_result(manager)
        try:
            yield
        finally:
            self._manager = asyncio.Future()

    def deliver(self, reply: UserTokenIssued) -> None:
        answer = self._answers.get(reply.request)
        if answer is not None and not answer.done():
            answer.set_result(reply)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Nothing is read from the caller. One that gets no answer tries again."""
        try:
            uid = peer_of(socket_of(writer)).uid
        except OSError:
            writer.close()
            return
        number = next(self._numbers)
        self._answers[number] = asyncio.Future()
        self._calls[uid] += 1
        try:
            if self._calls[uid] <= MAX_CALLS_PER_USER:
                who = await asyncio.to_thread(unix_user, uid)
                self._connect()
                with suppress(TimeoutError):
                    async with asyncio.timeout(ANSWER_TIMEOUT_S):
                        (await asyncio.shield(self._manager)).send(IssueUserToken(number, who.user, who.groups))
                        reply = await self._answers[number]
                    if not writer.is_closing():
                        writer.write(msgspec.json.encode(reply.access))
        finally:
            del self._answers[number]
            self._calls[uid] -= 1
            writer.close()


def roots_folder(socket: Path) -> Path | None:
    """The socket's folder, if no other user can put a socket there, or another folder in its place."""
    try:
        _make_folder(socket.parent)
        folder = socket.parent.resolve()
        own, *above = (path.stat() for path in (folder, *folder.parents))
    except OSError:
        return None  # `serve` says why.
    modes = [own.st_mode, *(each.st_mode for each in above if not each.st_mode & stat.S_ISVTX)]
    is_roots = all(each.st_uid == 0 for each in (own, *above))
    return folder if is_roots and not any(mode & (stat.S_IWGRP | stat.S_IWOTH) for mode in modes) else None


def _make_folder(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        folder.chmod(0o755)
