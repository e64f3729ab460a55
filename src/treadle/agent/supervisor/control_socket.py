"""The socket on which the agent asks a supervisor for a session or a signal, with one connection for each.

A session's process is started as the task was, so it has the task's limits and ends with it.
"""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Final

import msgspec

from treadle.agent.isolation import linux
from treadle.protocol.agent import SendSignal
from treadle.protocol.session import MAX_REQUEST_BYTES, AttachInput, Exec, Exited, Failed, Opened
from treadle.protocol.unix import peer_of

END_OF_INPUT: Final = b"."


class ControlSocket:
    def __init__(
        self,
        container: str,
        start_process: Callable[[Exec, list[int]], int | Failed],
        on_hang_up: Callable[[int], None],
        on_input_lost: Callable[[], None],
        send_signal: Callable[[SendSignal], Failed | None],
    ) -> None:
        """`start_process` is given standard input, output and error, and the error pipe. It numbers the process."""
        self._opened = Opened(container)
        self._start_process = start_process
        self._on_hang_up = on_hang_up
        self._on_input_lost = on_input_lost
        self._send_signal = send_signal
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._listener.bind("")  # The kernel picks a free abstract name, so nobody can have taken it first.
        self._listener.listen()
        self._processes: dict[socket.socket, int] = {}
        self._input: int | None = None
        self._feeder: socket.socket | None = None
        self.fds = {self._listener.fileno(): self._listener}
        self.address: bytes = self._listener.getsockname()

    def open_input(self) -> int:
        """The task's end of a pipe. The other stays open here, so that no crash can look like the end of the input."""
        read_end, self._input = os.pipe()
        return read_end

    def answer(self, readable: int) -> None:
        if (connection := self.fds[readable]) is not self._listener:
            self._receive(connection)
        else:
            with suppress(OSError):
                self._accept()

    def exited(self, process: int | None, code: int) -> None:
        for connection in [connection for connection, number in self._processes.items() if number == process]:
            _send(connection, Exited(code))
            self._drop(connection)

    def close(self) -> None:
        for each in self.fds.values():
            each.close()
        self._close_input()

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        if peer_of(connection).uid != os.geteuid():
            connection.close()
            return
        connection.setblocking(False)
        self.fds[connection.fileno()] = connection

    def _receive(self, connection: socket.socket) -> None:
        try:
            message, fds = linux.receive_with_fds(connection, 2 * MAX_REQUEST_BYTES, 4)
        except BlockingIOError:  # It has the number of a connection that was dropped since the poll.
            return
        except ConnectionError:
            message, fds = b"", []
        with ExitStack() as received:
            for fd in fds:
                received.callback(os.close, fd)
            if message == END_OF_INPUT and connection is self._feeder:
                self._close_input()
                _send(connection, Exited())
                self._drop(connection)
            elif not message:
                self._hung_up(connection)
            else:
                with suppress(msgspec.DecodeError):
                    self._serve(connection, msgspec.msgpack.decode(message, type=Exec | AttachInput | SendSignal), fds)

    def _serve(self, connection: socket.socket, request: Exec | AttachInput | SendSignal, fds: list[int]) -> None:
        if isinstance(request, SendSignal):
            _send(connection, self._send_signal(request) or Exited())
        elif isinstance(request, Exec):
            if isinstance(process := self._start_process(request, fds), Failed):
                _send(connection, process)
            else:
                self._processes[connection] = process
                _send(connection, self._opened)
        elif self._input is None or self._feeder:
            _send(connection, Failed("the task takes no input"))
        else:
            self._feeder = connection
            _send(connection, self._opened, self._input)

    def _hung_up(self, connection: socket.socket) -> None:
        if process := self._processes.get(connection):
            self._on_hang_up(process)
        if connection is self._feeder:
            self._on_input_lost()
        self._drop(connection)

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def _drop(self, connection: socket.socket) -> None:
        self._processes.pop(connection, None)
        del self.fds[connection.fileno()]
        connection.close()


def _send(connection: socket.socket, message: Opened | Exited | Failed, *fds: int) -> None:
    with suppress(OSError):  # If the agent has hung up, the next poll says so.
        socket.send_fds(connection, [msgspec.msgpack.encode(message)], fds)
