"""One epoch in charge: a manager, and all that works for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Final

from treadle.config.hadoop.conf_folder import HadoopConf
from treadle.config.settings.schema import ManagerSettings
from treadle.manager.abandoned import cancel_abandoned
from treadle.manager.agents.connections import Agents
from treadle.manager.leadership.endpoints import NetworkEndpoints
from treadle.manager.loop import Manager
from treadle.manager.notices.delivery import deliver_notices
from treadle.manager.queue_file import QueueFileWatch
from treadle.manager.state.recovery import recover, recover_credentials
from treadle.manager.state.retention import apply_retention
from treadle.model.rules import Rules, scheduling_rules
from treadle.protocol.tasks import first_to_end
from treadle.security.authenticator import Authenticator
from treadle.security.authorize import Authorizer
from treadle.security.credentials import Credentials
from treadle.security.page_sessions import PageSessions
from treadle.store.database import Database
from treadle.store.store import open_store

PREEMPTION_INTERVAL_S: Final = 0.5


class Term:
    def __init__(
        self, manager: Manager, credentials: Credentials, authenticator: Authenticator, network: NetworkEndpoints | None
    ) -> None:
        self.manager = manager
        self.credentials = credentials
        self.network = network
        self.page_sessions = PageSessions()
        self.loopback_url = ""
        self.authenticator = authenticator
        self.agents = Agents(manager, credentials, authenticator, network)
        self.hadoop_conf: Callable[[str, str, float], HadoopConf] | None = None
        """Where YARN is served: the client files for a user, the digest of their token and its expiry."""
        self.shared_hadoop_conf: Callable[[], HadoopConf] | None = None
        """Where it is served under Kerberos: the client files with no token."""
        self.queue_file = QueueFileWatch(manager)

    @property
    def authorizer(self) -> Authorizer:
        settings = self.manager.settings
        owners = self.authenticator.owner_names()
        return Authorizer(self.manager.view.config, settings.allow_root, settings.act_for, owners)

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set, or the store fails."""
        retention = apply_retention(self.manager, self.credentials)
        uploads = self.agents.uploaded_logs.run()
        chores = self.queue_file.run(), retention, uploads, cancel_abandoned(self.manager, self.agents.readers)
        await first_to_end(
            self.manager.run(), self.agents.run(), *chores, deliver_notices(self.manager), self._finish(stop)
        )

    async def _finish(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self.manager.paused = True
        self.manager.cluster.save_decayed_usage(time.time())
        await self.manager.committed()


@asynccontextmanager
async def begin_term(
    connect: Callable[[], Database],
    settings: ManagerSettings,
    network: NetworkEndpoints | None,
    authenticator: Authenticator,
    is_first_start: bool,
) -> AsyncIterator[Term]:
    rules = Rules(
        **scheduling_rules(settings),
        preemption_interval_s=PREEMPTION_INTERVAL_S,
        node_timeout_s=settings.node_timeout_s,
        max_jobs_per_user=settings.max_jobs_per_user,
        master_timeout_s=settings.yarn.master_timeout_s,
        grant_timeout_s=settings.yarn.grant_timeout_s,
    )
    async with open_store(connect) as store:
        manager = Manager(store, await store.call(recover, rules), settings)
        credentials = await store.call(recover_credentials, settings.admins, networked=network is not None)
        term = Term(manager, credentials, authenticator, network)
        await term.queue_file.start(strict=is_first_start)
        if network is not None:
            network.on_new_peers = term.agents.tell_of_managers
            await network.publish(credentials.authority)
        try:
            yield term
        finally:
            term.agents.close()
