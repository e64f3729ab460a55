"""Sockets to a manager, and one HTTP request on such a socket."""

import socket
from collections.abc import Callable, Mapping
from http.client import HTTPException, HTTPResponse, IncompleteRead, RemoteDisconnected
from pathlib import Path
from typing import Final

from treadle.config.state_dir import short_path
from treadle.model.errors import InputError

ANSWER_TIMEOUT_S: Final = 20.0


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


def send_request(
    connection: socket.socket, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
) -> None:
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise InputError("the token is damaged: it has characters that no token has")
    # `http.client` would send the body apart, and so wake the manager twice.
    fields = {"Host": "localhost", "Content-Length": len(body), **headers}
    head = f"{method} {url} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    connection.sendall(f"{head}\r\n".encode() + body)


def read_response(connection: socket.socket, keep_waiting: Callable[[], bool] = lambda: False) -> tuple[int, bytes]:
    """Returns the status and the body, and leaves the socket open. Every failure of the connection is an `OSError`.

    `keep_waiting` is asked whenever the socket times out before the answer has begun.
    """
    try:
        with _await_response(connection, keep_waiting) as response:
            connection.settimeout(ANSWER_TIMEOUT_S)
            response.begin()
            return response.status, response.read()
    except (RemoteDisconnected, IncompleteRead):
        raise ConnectionError("the connection was closed") from None
    except HTTPException:
        raise ConnectionError("it does not speak HTTP") from None


def _await_response(connection: socket.socket, keep_waiting: Callable[[], bool]) -> HTTPResponse:
    while True:
        response = HTTPResponse(connection)  # One that has timed out cannot be read again.
        try:
            response.fp.peek(1)
            return response
        except BaseException as error:
            response.close()
            if not (isinstance(error, TimeoutError) and keep_waiting()):
                raise
