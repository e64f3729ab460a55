"""One HTTP connection to a manager, which rides out a restart."""

import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Final, TypeVar, cast
from urllib.parse import urlencode

import msgspec

from treadle.client.transport import ANSWER_TIMEOUT_S, read_response, send_request
from treadle.model.errors import Forbidden, InputError, TreadleError, Unreachable
from treadle.protocol.api import MAX_BODY_BYTES, PREFIX, STATUS_OF_ERROR, Problem

T = TypeVar("T")
ERROR_OF_STATUS: Final = {401: Forbidden} | {status: kind for kind, status in STATUS_OF_ERROR.items()}

LATE_S: Final = 1.0

Dialled = tuple[socket.socket, str]
"""A connection, and the token to send on it."""


class Connection:
    """A call that gets no answer is retried. That is safe on every route, though a spare token may be issued."""

    def __init__(self, name: str, dial: Callable[[], Dialled], advice: str = "") -> None:
        self.patience_s = 3.0
        """How long a manager may be away before a call fails."""
        self.on_outage: Callable[[str], None] = lambda problem: None
        self.is_deposed: Callable[[socket.socket], bool] = lambda connection: False
        """Asked while an answer is late: a manager that is frozen or has lost its power closes no connection."""
        self.chosen: str | None = None
        """The cluster's name, if its caller gave one that the environment does not hold."""
        self._name = name
        self._dial = dial
        self._advice = advice
        self._open: Dialled | None = None
        self._pid = os.getpid()

    def call(
        self,
        method: str,
        path: str,
        answer: type[T],
        body: object = None,
        query: msgspec.Struct | None = None,
        headers: Mapping[str, str] | None = None,
        long_poll_s: float = 0.0,
    ) -> T:
        """`long_poll_s` is how long the manager is allowed to delay its answer."""
        try:
            content = b"" if body is None else msgspec.json.encode(body)
            url = PREFIX + path + (f"?{urlencode(msgspec.to_builtins(query))}" if query else "")
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object[:200]!r} is not valid UTF-8") from None
        if len(content) > MAX_BODY_BYTES:
            raise InputError(f"the request is {len(content):,} bytes, and the limit is {MAX_BODY_BYTES:,}")
        away_since, pause_s, problem, explained = None, 0.02, "", False
        while True:
            try:
                return self._exchange(method, url, content, headers or {}, answer, long_poll_s)
            except (OSError, Unreachable) as error:
                self.close()
                # Prefer a manager's own error, such as a lost store, to another manager's timeout.
                if isinstance(error, Unreachable) or not explained:
                    problem, explained = self._describe(error), isinstance(error, Unreachable)
            away_since = away_since or time.monotonic()
            if time.monotonic() - away_since >= self.patience_s:
                raise Unreachable(problem)
            if pause_s < 0.5 <= 2 * pause_s:
                self.on_outage(problem)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.5)

    def open(self) -> None:
        """Ahead of a call that must not be interrupted: the first dial may wait for a cluster to start."""
        with suppress(OSError, Unreachable):
            self._open = self._open or self._dial()

    def clone(self) -> "Connection":
        """A new connection to the same cluster, for another thread."""
        clone = Connection(self._name, self._dial, self._advice)
        clone.patience_s, clone.is_deposed = self.patience_s, self.is_deposed
        return clone

    def close(self) -> None:
        if self._open is not None:
            self._open[0].close()
            self._open = None

    def __del__(self) -> None:
        """A `Client` has one for each thread, and nobody is asked to close those."""
        self.close()

    def _exchange(
        self, method: str, url: str, content: bytes, headers: Mapping[str, str], answer: type[T], long_poll_s: float
    ) -> T:
        if self._pid != os.getpid():  # After a fork the socket is the parent's too, and each would get others' answers.
            self._pid = os.getpid()
            self.close()
        was_open = self._open is not None
        connection, token = self._open = self._open or self._dial()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **headers}
        deadline = time.monotonic() + long_poll_s + ANSWER_TIMEOUT_S

        def keep_waiting() -> bool:
            connection.settimeout(LATE_S / 2)
            return time.monotonic() < deadline and not self.is_deposed(connection)

        try:
            connection.settimeout(ANSWER_TIMEOUT_S)
            send_request(connection, method, url, headers, content)
            connection.settimeout(long_poll_s + LATE_S)
            status, received = read_response(connection, keep_waiting)
        except BaseException:
            self.close()  # After Ctrl-C too, or the next call would take this one's answer.
            raise
        if status == HTTPStatus.SWITCHING_PROTOCOLS and answer is socket.socket:
            self._open = None
            return cast(T, connection)
        if status == 401 and was_open:
            raise Unreachable("the token has run out")  # The next dial may bring a fresh one.
        try:
            if status < 300:
                return msgspec.json.decode(received, type=answer)
            message = msgspec.json.decode(received, type=Problem).error
        except msgspec.DecodeError:
            raise TreadleError(f"{self._name} gave an answer that is not Treadle's (HTTP {status})") from None
        raise ERROR_OF_STATUS.get(status, InputError)(message)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, Unreachable):
            return str(error)
        if isinstance(error, ConnectionRefusedError | FileNotFoundError):
            return f"the cluster at {self._name} is not running{self._advice}"
        advice = "; if its authority was replaced, log in again" * hasattr(error, "verify_code")
        return f"the cluster at {self._name} does not answer: {error}{advice}"
