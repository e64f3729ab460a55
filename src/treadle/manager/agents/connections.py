"""The manager's end of its agents' connections."""

import asyncio
import ipaddress
import logging
import time
from typing import Final

from msgspec.structs import replace

from treadle.manager.agents.heartbeats import AgentLink, drop_silent_agents, pace_for
from treadle.manager.agents.launches import live_applications
from treadle.manager.agents.session_relay import SessionRelay
from treadle.manager.agents.signal_relay import SignalRelay
from treadle.manager.agents.trust import TrustUpdates
from treadle.manager.leadership.endpoints import NetworkEndpoints
from treadle.manager.logs.readers import Readers
from treadle.manager.logs.relay import LogRelay
from treadle.manager.logs.uploaded import UploadedLogs
from treadle.manager.loop import Manager
from treadle.model.containers import Cause
from treadle.model.errors import InputError, Refused, Unreachable
from treadle.model.log_fields import LogFields
from treadle.model.nodes import NodeState
from treadle.model.version import __version__
from treadle.protocol import agent as messages
from treadle.protocol.agent import PROTOCOL_VERSION, ToManager
from treadle.protocol.framing import MAX_FRAME_BYTES, Channel, Unreadable
from treadle.protocol.tasks import first_to_end
from treadle.protocol.yarn import YarnService
from treadle.security.authenticator import Authenticator
from treadle.security.credentials import Credentials

MAX_REASON_LENGTH: Final = 1000
GREETING_S: Final = 10.0
UNAUTHENTICATED_FRAME_BYTES: Final = 8192

log = logging.getLogger(__name__)


class Agents:
    def __init__(
        self, manager: Manager, credentials: Credentials, authenticator: Authenticator, network: NetworkEndpoints | None
    ) -> None:
        """With no `network` the only way in is a socket in the private directory, and no certificate is asked for."""
        self.logs = LogRelay(self._ask_for_logs)
        self.readers = Readers()
        self.sessions = SessionRelay()
        self.signals = SignalRelay(manager.agents.channels)
        self.uploaded_logs = UploadedLogs(manager)
        self._trust = TrustUpdates(manager, credentials)
        self._manager = manager
        self._credentials = credentials
        self._authenticator = authenticator
        self._network = network
        self._links: dict[str, AgentLink] = {}
        self._greeted_at: dict[tuple[str, str], float] = {}
        self._welcome = messages.Welcome(
            manager.identity.cluster_id,
            manager.identity.epoch,
            self.uploaded_logs.place,
            keep_logs_s=manager.settings.keep_jobs_s,
        )

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel: Channel[ToManager] = Channel(reader, writer, ToManager)
        certificate = channel.peer_certificate
        is_stranger = self._network is not None and certificate is None
        try:
            match await _greeting(channel, UNAUTHENTICATED_FRAME_BYTES if is_stranger else MAX_FRAME_BYTES):
                case messages.Enrol() as request:
                    await self._enrol(channel, request)
                case messages.Hello() as hello:
                    self._check_identity(hello.node.name, certificate)
                    await self._serve_node(
                        channel, replace(hello, node=replace(hello.node, address=self._address(writer)))
                    )
                case messages.LogsHello(name):
                    self._check_identity(name, certificate)
                    await self._serve_logs(channel, name)
                case messages.SessionHello(name, session):
                    self._check_identity(name, certificate)
                    await self.sessions.dialled_back(name, session, (reader, writer))
        except InputError as error:
            log.warning("refused an agent: %r", str(error))
            channel.send(messages.Rejected(str(error)))
        except (OSError, Unreachable) as error:
            log.debug("an agent's connection ended: %s", error)
        finally:
            channel.close()

    async def run(self) -> None:
        await first_to_end(drop_silent_agents(self._links), self._trust.run())

    def offer_yarn(self, service: YarnService) -> None:
        self._welcome = replace(self._welcome, yarn=service)

    def dismiss(self, name: str, reason: str) -> None:
        self.logs.disconnect(name)
        self.sessions.hang_up(name)
        if channel := self._manager.agents.channels.pop(name, None):
            for attempt in self._manager.view.attempts_on(name):
                channel.send(messages.Stop(attempt.container, Cause.LOST, reason, grace_s=0))
            channel.send(messages.Rejected(reason))
            channel.close()

    def tell_of_managers(self, *names: str) -> None:
        """Where they are, and how to know them. It tells those agents, or all."""
        if self._network is not None:
            news = messages.Managers(self._network.agent_addresses())
            for name in names or self._manager.agents.channels:
                self._manager.agents.send(name, news)
            self._trust.tell(names or self._manager.agents.channels)

    def close(self) -> None:
        self.sessions.hang_up()
        for name in list(self.logs.channels):
            self.logs.disconnect(name)

    def _check_identity(self, name: str, certificate: bytes | None) -> None:
        if self._manager.retired:
            raise Unreachable("this manager no longer leads")
        if self._network is not None:
            self._authenticator.check_node(name, certificate)

    def _address(self, writer: asyncio.StreamWriter) -> str:
        """An agent on the manager's own machine is reached by others where they reach the manager."""
        if self._network is None:
            return "127.0.0.1"
        host: str = (writer.get_extra_info("peername") or ["127.0.0.1"])[0]
        return self._network.me.agents.host if ipaddress.ip_address(host).is_loopback else host

    async def _enrol(self, channel: Channel[ToManager], request: messages.Enrol) -> None:
        manager, name = self._manager, request.node
        self._credentials.check_join_token(request.token)
        if not (0 < len(name) < 256 and name.isprintable()):
            raise Refused("a node's name is 1 to 255 printable characters")
        if (known := manager.view.nodes.get(name)) and known.state is NodeState.UP:
            raise Refused(f"another agent is connected as {name}; give this one another --name")
        certificate, identity = self._credentials.enrol(name, request.public_key)
        self.logs.disconnect(name)
        manager.batch.put_credential("agent", name, identity)
        manager.audit("(join file)", f"enrolled the node {name}")
        await manager.committed()
        channel.send(messages.Enrolled(certificate))

    async def _serve_node(self, channel: Channel[ToManager], hello: messages.Hello) -> None:
        manager, name = self._manager, hello.node.name
        if hello.version != PROTOCOL_VERSION:
            older = "manager" if hello.version > PROTOCOL_VERSION else "agent"
            raise Refused(
                f"{name} speaks protocol {hello.version}, and the manager (Treadle {__version__}) speaks "
                f"{PROTOCOL_VERSION}. Its tasks run on meanwhile; upgrade the {older}"
            )
        if hello.cluster_id not in (None, manager.identity.cluster_id):
            raise Refused(f"the directory of {name} belongs to another cluster; give the agent a new one")
        # A greeting that arrives after a newer one lacks the latest containers, which would be launched twice.
        if hello.sent_at < self._greeted_at.get((hello.agent_id, hello.boot_id), 0.0):
            raise Unreachable(f"{name} has connected again since this greeting")
        self._greeted_at[hello.agent_id, hello.boot_id] = hello.sent_at
        manager.cluster.nodes.connected(hello.node, time.time(), hello.agent_id, hello.boot_id, hello.containers)
        manager.cluster.nodes.set_health(name, hello.problem)
        if earlier := manager.agents.channels.get(name):
            earlier.abort()
            self.logs.disconnect(name)
        manager.agents.channels[name] = channel
        link = self._links[name] = AgentLink(channel)
        channel.send(self._welcome)
        self.tell_of_managers(name)
        manager.wake_soon()
        log.info("node %(node)s is up", LogFields(node=name))
        try:
            while (message := await channel.receive()) and manager.agents.channels.get(name) is channel:
                link.silent_s = 0
                self._handle(name, message)
        finally:
            if self._links.get(name) is link:
                del self._links[name]
            if manager.agents.channels.get(name) is channel and not manager.retired:
                log.warning("node %(node)s is out of touch", LogFields(node=name))
                del manager.agents.channels[name]
                self.logs.disconnect(name)
                manager.cluster.nodes.fell_silent(name, time.time())
                manager.wake_soon()

    def _handle(self, name: str, message: ToManager) -> None:
        manager, cluster, nodes = self._manager, self._manager.view, self._manager.cluster.nodes
        if name not in cluster.nodes:
            raise Refused(f"its directory, or a copy of it, has joined under another name than {name}")
        match message:
            case messages.Ended(container, outcome, hook_failure):
                if hook_failure:
                    self._drain(name, hook_failure[:MAX_REASON_LENGTH])
                nodes.container_ended(name, container, outcome, time.time())
                manager.acknowledge(name, container)
            case messages.Heartbeat(usage, idle_gpus, problem):
                known = (each for each in usage if each in cluster.attempts or each in cluster.ranks)
                manager.usage |= {container: usage[container] for container in known}
                if nodes.set_health(name, problem):
                    news = f"out of service: {problem!r}" if problem else "well again"
                    log.warning("node %(node)s is %(detail)s", LogFields(node=name, detail=news))
                    manager.wake()
                if manager.cluster.idle_gpus.report(name, idle_gpus, time.time(), manager.settings.idle_gpu_notice_s):
                    manager.wake()
                manager.agents.send(name, messages.Acknowledged([]))
                self.readers.set_long_outputs(name, message.long_outputs)
                if gone := self.readers.gone(message.readers):
                    manager.agents.send(name, messages.ReadersGone(gone))
                self._links[name].set_pace(pace_for(len(cluster.nodes), manager.settings.node_timeout_s))
            case messages.SignalSent():
                self.signals.deliver(name, message)
            case messages.FreePort(container, port):
                manager.agents.launch_gang(container, port)
            case messages.TagResolved(container, reference, digest):
                if first := manager.cluster.images.pin(name, container, reference, digest, time.time()):
                    manager.agents.outbox.pins.append((name, messages.TagPinned(container, first)))
                    manager.wake()
            case messages.FetchingImages(containers):
                manager.cluster.images.set_fetching(name, containers, time.time())
                manager.wake()
            case messages.ServingYarn(ports):
                nodes.set_yarn_ports(name, ports)
                manager.agents.send(name, live_applications(cluster))
                manager.wake()
            case messages.Certified(generation):
                self._trust.certified(name, generation)
            case messages.HardwareChanged(hardware):
                nodes.set_hardware(name, hardware)
                manager.wake()

    def _drain(self, name: str, reason: str) -> None:
        """An earlier reason stands."""
        log.warning("node %(node)s is drained: %(detail)r", LogFields(node=name, detail=reason))
        if self._manager.view.node(name).record.drained is None:
            self._manager.cluster.nodes.set_drained(name, reason)
            self._manager.notifier.tell_of_drain(name, reason, time.time())
            self._manager.audit("(agent)", f"drained {name}: {reason}")

    def _ask_for_logs(self, name: str) -> bool:
        """Whether its second connection may be expected."""
        link = self._links.get(name)
        if link is not None:
            link.channel.send(messages.OpenLogs())
        return link is not None

    async def _serve_logs(self, channel: Channel[ToManager], name: str) -> None:
        credentials = self._credentials
        with self.logs.connected(name, channel):
            channel.send(self._welcome)
            while (message := await channel.receive()) and self.logs.channels.get(name) is channel:
                if isinstance(message, messages.LogChunk | messages.LogListing):
                    self.logs.deliver(channel, message)
                elif isinstance(message, messages.IssueUserToken) and self._network is not None:
                    token = credentials.vouch(credentials.agents[name], message.user, message.groups, time.time())
                    channel.send(
                        messages.UserTokenIssued(message.request, self._network.access(credentials.authority, token))
                    )


async def _greeting(channel: Channel[ToManager], limit_bytes: int) -> ToManager:
    try:
        return await channel.receive(GREETING_S, limit_bytes)
    except Unreadable as error:
        raise Refused(
            f"the manager (Treadle {__version__}) cannot read its greeting; upgrade managers first. {error}"
        ) from None
