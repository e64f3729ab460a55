"""One HTTP/1.1 request, and a manager's answer, which always states its length.

`http.client` would do, but importing it, with `email` and `ssl`, takes a fifth of a command's whole time.
"""

import re
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Final

from treadle.config.state_dir import short_path
from treadle.model.errors import InputError

SWITCHING_PROTOCOLS: Final = 101
MAX_HEAD_BYTES: Final = 1 << 16
_STATUS: Final = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_LENGTH: Final = re.compile(rb"(?i)\r\ncontent-length: *([0-9]{1,12})")


def open_unix(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with short_path(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def open_tcp(host: str, port: int, timeout_s: float) -> socket.socket:
    connection = socket.create_connection((host, port), timeout_s)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def exchange(
    connection: socket.socket,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes = b"",
    await_answer: Callable[[], bytes] = bytes,
) -> tuple[int, bytes]:
    """The status and the body. Every failure of the connection is an `OSError`.

    `await_answer` may wait in a way of its own, and gives the bytes that it has read.
    """
    lines = [f"{method} {url} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}"]
    lines += (f"{name}: {value}" for name, value in headers.items())
    if not all(line.isascii() and line.isprintable() for line in lines):
        raise InputError("the token is damaged: it has characters that no token has")
    connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    received = bytearray(await_answer())
    while (end_of_head := received.find(b"\r\n\r\n")) < 0 and len(received) < MAX_HEAD_BYTES:
        received += _some(connection)
    if end_of_head < 0 or not (status := _STATUS.match(received)):
        raise ConnectionError("it does not speak HTTP")
    code, length = int(status[1]), _LENGTH.search(received, 0, end_of_head)
    if length is None and code != SWITCHING_PROTOCOLS:
        raise ConnectionError("its answer states no length, as a manager's does")
    end = end_of_head + 4 + (int(length[1]) if length else 0)
    while len(received) < end:
        received += _some(connection)
    return code, bytes(received[end_of_head + 4 : end])


def _some(connection: socket.socket) -> bytes:
    if not (data := connection.recv(1 << 16)):
        raise ConnectionError("the connection was closed")
    return data
