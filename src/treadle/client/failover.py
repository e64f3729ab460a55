"""Reaching a manager over TLS, whichever of them leads."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from ssl import SSLSocket
from typing import Final, cast
from weakref import WeakKeyDictionary

import msgspec

from treadle.client.connection import Dialled
from treadle.client.transport import open_tcp, read_response, send_request
from treadle.config.state_dir import short_path
from treadle.model.errors import Forbidden, Unreachable
from treadle.protocol.files import Access, Address
from treadle.protocol.tls import MANAGER_NAME, client_context
from treadle.protocol.unix import peer_of

CONNECT_TIMEOUT_S: Final = 2.0
SEARCH_INTERVAL_S: Final = 2.0

Search = Callable[[str], list[Address]]
"""Finds managers through the store that they share."""


def open_tls(address: Address, authority: str, timeout_s: float) -> SSLSocket:
    context = client_context(authority)
    return context.wrap_socket(open_tcp(address.host, address.port, timeout_s), server_hostname=MANAGER_NAME)


class ManagerDialer:
    """Each dial tries the next manager. A standby refuses the request, and the caller dials again."""

    def __init__(self, access: Callable[[], Access], search: Search | None = None) -> None:
        self._access = access
        self._search = search
        self._found: list[Address] = []
        self._searched_at = time.monotonic()
        self._dials = 0
        self._known: tuple[list[Address], str] = [], ""
        self._reached: WeakKeyDictionary[socket.socket, Address] = WeakKeyDictionary()

    def dial(self) -> Dialled:
        access = self._access()
        if self._search and access.store and time.monotonic() - self._searched_at > SEARCH_INTERVAL_S:
            self._found, self._searched_at = self._search(access.store), time.monotonic()
        managers = list(dict.fromkeys([*access.managers, *self._found]))
        # Short for two rounds, to skip a frozen manager; then longer, in case the leader is only busy.
        timeout_s = CONNECT_TIMEOUT_S * (1 if self._dials < 2 * len(managers) else 2)
        address = managers[self._dials % len(managers)]
        self._dials += 1
        connection = open_tls(address, access.authority, timeout_s)
        self._known, self._reached[connection] = (managers, access.authority), address
        return connection, access.token

    def is_deposed(self, connection: socket.socket) -> bool:
        """Whether another manager leads than the one at its end, which may have two addresses."""
        managers, authority = self._known
        for place, address in enumerate(managers):
            if address != self._reached[connection]:
                with suppress(OSError), open_tls(address, authority, CONNECT_TIMEOUT_S) as other:
                    if other.getpeercert(True) == cast(SSLSocket, connection).getpeercert(True):
                        continue
                    send_request(other, "GET", "/healthz", {})
                    if read_response(other)[0] == 200:
                        self._dials = place
                        return True
        return False


def ask_agent(path: Path) -> Access:
    """The agent tells the manager who we are, and passes back a token."""
    with socket.socket(socket.AF_UNIX) as agent, short_path(path) as name:
        agent.settimeout(10)
        agent.connect(name)
        # Whoever answers is sent our commands and environment, so it must not be just any user who got there first.
        uid = peer_of(agent).uid
        if uid not in (0, os.geteuid()) and not _is_root_seen_from_an_image(uid, path):
            raise Forbidden(f"{path} is neither root's nor yours, so it cannot be trusted")
        answer = agent.makefile("rb").read()
    if not answer:
        raise Unreachable("this machine's agent has no connection to a manager")
    return msgspec.json.decode(answer, type=Access)


def _is_root_seen_from_an_image(uid: int, path: Path) -> bool:
    """There the kernel gives all other users one id, so the socket's place must tell."""
    from treadle.model.images import ROOTS_FOLDER  # Late, since few commands get here.

    in_roots_folder = str(path.resolve().parent) == os.environ.get(ROOTS_FOLDER)
    return in_roots_folder and uid == int(Path("/proc/sys/kernel/overflowuid").read_text())
