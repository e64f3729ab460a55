"""Who is at the other end of a Unix socket, as the kernel vouches."""

import socket
import struct
from typing import NamedTuple


class PeerProcess(NamedTuple):
    pid: int
    """0 for one in another namespace."""
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> PeerProcess:
    return PeerProcess(*struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)))
