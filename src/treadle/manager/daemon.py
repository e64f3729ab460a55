"""The manager's process: it listens for as long as it lives, and is in charge for as long as its store works."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress
from typing import Final

import msgspec

from treadle.config.settings import ManagerSettings
from treadle.config.state_dir import StateDir, short_path, write_private
from treadle.manager.http.server import HttpServer
from treadle.manager.term import Term, begin_term
from treadle.model.errors import InputError, Unreachable
from treadle.protocol.agent import ToManager
from treadle.protocol.files import Endpoints, JoinFile
from treadle.protocol.framing import Channel
from treadle.protocol.tasks import first_to_end
from treadle.security.identity import Authenticator
from treadle.store.database import StoreFailed
from treadle.store.sqlite import Sqlite

STORE_RETRY_S: Final = 1.0

log = logging.getLogger(__name__)


class ManagerDaemon:
    """The caller has claimed the directory."""

    def __init__(self, directory: StateDir, settings: ManagerSettings) -> None:
        self.stop = asyncio.Event()
        self.in_charge = asyncio.Event()
        self.url = ""
        self.open_to_callers = asyncio.Event()
        """Requests are held until this is set: `up` sets it once its own node has joined."""
        self._directory = directory
        self._settings = settings
        self._term: Term | None = None
        self._trouble = "it is starting"
        self._http = HttpServer(self.term, Authenticator(directory.token), self.stop, self.open_to_callers)

    def term(self) -> Term:
        if self._term is None:
            raise Unreachable(f"the manager cannot answer now: {self._trouble}")
        return self._term

    async def run(self) -> None:
        async with AsyncExitStack() as listeners:
            await self._listen(listeners)
            await first_to_end(self._lead(), self._stop_when_idle())

    async def _lead(self) -> None:
        while not self.stop.is_set():
            try:
                async with begin_term(lambda: Sqlite(self._directory.store), self._settings) as term:
                    self._term = term
                    self.in_charge.set()
                    await term.run(self.stop)
            except StoreFailed as error:
                if not self.in_charge.is_set():
                    raise
                if str(error) != self._trouble:
                    log.error("%s; running tasks go on, and nothing new is taken until it works", error)
                self._term, self._trouble = None, str(error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.stop.wait(), STORE_RETRY_S)
        self._term, self._trouble = None, "it is stopping"

    async def _listen(self, listeners: AsyncExitStack) -> None:
        directory, loop = self._directory, asyncio.get_running_loop()
        accept = await listeners.enter_async_context(self._http.running())
        try:
            tcp = await loop.create_server(accept, "127.0.0.1", self._settings.port)
        except OSError as error:
            raise InputError(f"cannot listen on port {self._settings.port}: {error.strerror}") from None
        listeners.callback(tcp.close)
        # A socket in the private directory cannot be taken over by another user while the manager is down; a port can.
        with short_path(directory.api_socket) as api, short_path(directory.agent_socket) as agents:
            listeners.callback((await loop.create_unix_server(accept, api)).close)
            listeners.callback((await asyncio.start_unix_server(self._serve_agent, agents)).close)
        self.url = f"http://127.0.0.1:{tcp.sockets[0].getsockname()[1]}"
        write_private(directory.endpoints, msgspec.json.encode(Endpoints(http=self.url)))
        write_private(directory.join_file, msgspec.json.encode(JoinFile(socket=str(directory.agent_socket))))
        listeners.callback(directory.endpoints.unlink, missing_ok=True)

    async def _serve_agent(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel: Channel[ToManager] = Channel(reader, writer, ToManager)
        if self._term is None:
            channel.close()
        else:
            await self._term.agents.serve(channel)

    async def _stop_when_idle(self) -> None:
        limit_s, busy_at = self._settings.idle_stop_s, time.monotonic()
        while True:
            await asyncio.sleep(min(limit_s / 4, 60) if limit_s else 3600)
            if self._term is None or self._term.manager.cluster.jobs.by_id:
                busy_at = time.monotonic()
            if limit_s and time.monotonic() - max(busy_at, self._http.last_request_at) > limit_s:
                log.info("stopping, after %g s with no job and no request", limit_s)
                self.stop.set()
