"""Finding the leading manager over TLS, with a certificate obtained by means of the join file."""

import asyncio
import logging
import re
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from treadle.config.json_file import read_json
from treadle.config.state_dir import write_private
from treadle.model.errors import InputError, TreadleError
from treadle.protocol.agent import Enrol, Enrolled, Rejected, ToAgent, Trust
from treadle.protocol.files import Address, JoinFile, Version
from treadle.protocol.framing import Channel, Streams, peer_certificate, socket_of
from treadle.protocol.tls import MANAGER_NAME, client_context
from treadle.store.lookup import ask_store

CONNECT_TIMEOUT_S: Final = 8.0
REDIAL_S: Final = 0.75
STORE_LOOKUP_INTERVAL_S: Final = 5.0
"""Longer than a failover takes, so that agents do not all query the store during one."""
_BEGIN: Final = "-----BEGIN CERTIFICATE-----"

log = logging.getLogger(__name__)


class Enrolment(msgspec.Struct, kw_only=True):
    """Once this is saved, the join file is no longer needed."""

    version: Version = 1
    node: str
    authority: str
    managers: list[Address]
    generation: int = 0
    former_authorities: str = ""
    """No longer trusted. By them a join file from before is known to be this cluster's."""


class Connector:
    def __init__(self, directory: Path, join_file: Path, node: str) -> None:
        self._folder = directory / "identity"
        self._certificate = self._folder / "agent.pem"
        self._record = self._folder / "enrolment.json"
        self._join_file = join_file
        self._node = node
        self._context: ssl.SSLContext | None = None
        self._from_store: list[Address] = []
        self._reached_at: dict[bytes | None, Address] = {}
        """Where each manager, known by its certificate, was reached."""
        self._ask_store_at: float | None = None
        self._enrolment = read_json(self._record, Enrolment) if self._record.exists() else None
        self._join = read_json(join_file, JoinFile) if join_file.exists() or not self._enrolment else None
        known = self._enrolment and self._enrolment.authority + self._enrolment.former_authorities
        if known and self._join and _certificates(known).isdisjoint(_certificates(self._join.authority)):
            raise InputError(
                f"{directory.parent} belongs to another cluster than {join_file}; give the agent a new one. If the "
                f"cluster's authority was replaced while this node was away, delete {self._folder}"
            )

    async def dial(self) -> Streams:
        if self._enrolment is None or self._enrolment.node != self._node:
            self._enrolment = await self._enrol()
        self._context = self._context or client_context(self._enrolment.authority, self._certificate)
        return await self._reach_leader(self._context)

    async def is_deposed(self, channel: Channel[ToAgent]) -> bool:
        """Whether another manager finishes a handshake. The present one, which may just be busy, is not dialled."""
        others = [manager for manager in self._managers() if manager != self._reached_at.get(channel.peer_certificate)]
        if not others or self._context is None:
            return False
        try:
            _, (_, writer) = await first_to_answer(others, self._context)
        except OSError:
            return False
        certificate = peer_certificate(writer)
        writer.transport.abort()
        return certificate != channel.peer_certificate  # One manager may have two addresses.

    def learn(self, managers: list[Address]) -> None:
        if self._enrolment is not None and set(managers) != set(self._enrolment.managers):
            self._enrolment.managers = managers
            with suppress(OSError):  # On a full disk they are only forgotten at the next restart.
                write_private(self._record, msgspec.json.encode(self._enrolment))

    def trust(self, news: Trust) -> bool:
        """Returns whether it is saved. It counts from the next connection on."""
        old = self._enrolment
        if old is None or news.generation < old.generation:
            return False
        dropped = _certificates(old.authority) - _certificates(news.authority)
        former = old.former_authorities + "".join(f"{certificate}\n" for certificate in dropped)
        new = replace(old, authority=news.authority, generation=news.generation, former_authorities=former)
        try:
            if news.certificate:
                key = self._certificate.read_text().partition(_BEGIN)[0]
                write_private(self._certificate, (key + news.certificate).encode())
            if new != old:
                write_private(self._record, msgspec.json.encode(new))
        except OSError as error:
            log.error("cannot save the cluster's new authority in %s: %s", self._folder, error.strerror)
            return False
        if news.certificate or new != old:
            self._enrolment, self._context = new, client_context(new.authority, self._certificate)
        return True

    async def _enrol(self) -> Enrolment:
        from treadle.security.certificates import new_agent_key

        join = self._join or read_json(self._join_file, JoinFile)
        reader, writer = await self._reach_leader(client_context(join.authority))
        channel: Channel[ToAgent] = Channel(reader, writer, ToAgent)
        try:
            key, public_key = new_agent_key()
            channel.send(Enrol(join.token, self._node, public_key))
            answer = await channel.receive()
        finally:
            channel.abort()
        if not isinstance(answer, Enrolled):
            reason = answer.reason if isinstance(answer, Rejected) else "it gave no certificate"
            raise TreadleError(f"the manager refused this agent: {reason}")
        enrolment = Enrolment(node=self._node, authority=join.authority, managers=join.managers)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_private(self._certificate, (key + answer.certificate).encode())
        write_private(self._record, msgspec.json.encode(enrolment))
        return enrolment

    def _managers(self) -> list[Address]:
        known = [*(self._enrolment.managers if self._enrolment else ()), *(self._join.managers if self._join else ())]
        return list(dict.fromkeys([*known, *self._from_store]))

    async def _reach_leader(self, context: ssl.SSLContext) -> Streams:
        try:
            leader, streams = await first_to_answer(self._managers(), context)
        except OSError:
            await asyncio.to_thread(self._find_more_managers)
            raise
        self._ask_store_at, self._reached_at[peer_certificate(streams[1])] = None, leader
        _keep_alive(streams[1])
        return streams

    def _find_more_managers(self) -> None:
        with suppress(InputError):
            self._join = read_json(self._join_file, JoinFile)
        self._ask_store_at = self._ask_store_at or time.monotonic() + STORE_LOOKUP_INTERVAL_S
        if self._join and time.monotonic() >= self._ask_store_at:
            self._from_store = [peer.agents for peer in ask_store(self._join.store)]
            self._ask_store_at = None


async def first_to_answer(managers: list[Address], context: ssl.SSLContext) -> tuple[Address, Streams]:
    """All are dialled at once, so a frozen or vanished manager delays nobody. Only the leader finishes a handshake."""

    async def call_after(pause_s: float, manager: Address) -> Streams:
        await asyncio.sleep(pause_s)
        return await asyncio.open_connection(manager.host, manager.port, ssl=context, server_hostname=MANAGER_NAME)

    calls = {asyncio.create_task(call_after(0, manager)): manager for manager in managers}
    first_calls, pending, winner = list(calls), set(calls), None
    failures = dict.fromkeys(managers, "no answer")
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    try:
        while not pending.isdisjoint(first_calls) and time.monotonic() < deadline:
            done, pending = await asyncio.wait(
                pending, timeout=deadline - time.monotonic(), return_when=asyncio.FIRST_COMPLETED
            )
            for call in done:
                if (error := call.exception()) is None:
                    winner = call
                    return calls[call], call.result()
                # It may come to lead while we wait for one that will never answer.
                failures[calls[call]] = _describe(error)
                again = asyncio.create_task(call_after(REDIAL_S, calls[call]))
                calls[again] = calls[call]
                pending.add(again)
        raise ConnectionError("; ".join(f"{manager}: {failure}" for manager, failure in failures.items()))
    finally:
        for call in calls:
            if call is not winner and not call.cancel() and not call.exception():
                call.result()[1].transport.abort()


def _certificates(text: str) -> set[str]:
    return set(re.findall(f"{_BEGIN}.*?-----END CERTIFICATE-----", text, re.DOTALL))


def _keep_alive(writer: asyncio.StreamWriter) -> None:
    """The connection for logs has no heartbeat, and a firewall forgets one that is idle."""
    connection = socket_of(writer)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 3)):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def _describe(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "it is not a manager of this cluster"
    return "it does not lead" if isinstance(error, ssl.SSLError | ConnectionResetError) else str(error)
