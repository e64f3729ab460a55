"""A supervisor's handle on its task's processes, and on the shim that is their parent."""

import os
import signal
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple, NoReturn

import msgspec

from treadle.agent.isolation.cgroups import AnyCgroup
from treadle.agent.isolation.processes import Process, ProcessTable, signal_all
from treadle.agent.supervisor.shim import (
    MAX_REPORTS_BYTES,
    Empty,
    NotSpawned,
    Reaped,
    Report,
    Request,
    Shim,
    Spawned,
    reap,
)
from treadle.agent.supervisor.spec import Account, ContainerSpec
from treadle.protocol.session import Exec

_HUNG_AFTER_S: Final = 1.0
_DECODER: Final = msgspec.msgpack.Decoder(list[Report])


class Exit(NamedTuple):
    request: int | None
    """What `spawn` returned for this process. `None` for one that the task started."""
    code: int
    cpu_s: float = 0.0
    peak_kib: int = 0
    is_nodes_fault: bool = False


class ProcessTree:
    """It is kept from one task to the next. If the shim dies, the supervisor inherits its processes and reaps them."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.connection, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self.shim = os.fork() or _become_shim(theirs)
        self.connection.setblocking(False)
        self.shim_exit_code: int | None = None
        self.is_empty = True
        self._last_request, self._requested_at = 0, 0.0
        self._requests: dict[int, int] = {}
        """By pid."""
        self._starting: dict[int, list[Callable[[int], object]]] = {}
        """For each request that has no process yet, what to do with its pid."""

    def close(self) -> None:
        self.connection.close()
        if self.shim_exit_code is None:
            os.kill(self.shim, signal.SIGKILL)
            os.waitpid(self.shim, 0)

    def spawn(self, spec: ContainerSpec, cgroup: AnyCgroup | None, session: Exec | None, fds: list[int]) -> int:
        """Returns the request's number, without waiting for the process."""
        number = self._last_request + 1
        socket.send_fds(self.connection, [msgspec.msgpack.encode(Request(number, spec, cgroup, session))], fds)
        self._last_request, self._requested_at = number, time.monotonic()
        self._starting[number], self.is_empty = [], False
        return number

    def with_pid(self, request: int, action: Callable[[int], object]) -> None:
        """Act on a request's process now, or as soon as it exists."""
        if request in self._starting:
            self._starting[request].append(action)
        for pid in [pid for pid, number in self._requests.items() if number == request]:
            action(pid)

    def processes(self) -> list[Process]:
        return [process for process in ProcessTable().below(os.getpid()) if process.pid != self.shim]

    def hang_up(self, request: int) -> None:
        self.with_pid(request, lambda pid: signal_all([-pid], signal.SIGHUP))

    def signal_one(self, request: int, number: int) -> None:
        self.with_pid(request, lambda pid: signal_all([pid], number))

    def signal_all(self, number: int) -> None:
        pids = [process.pid for process in self.processes()]
        signal_all(pids, number)
        self._signal_latecomers(pids, number)

    def terminate(self, to_spare: Callable[[list[Process]], set[int]]) -> set[int]:
        """Returns the pids that were spared."""
        tree = self.processes()
        pids, spared = [process.pid for process in tree], to_spare(tree)
        signal_all((pid for pid in pids if pid not in spared), signal.SIGTERM)
        signal_all(pids, signal.SIGCONT)
        self._signal_latecomers(pids, signal.SIGTERM)
        return spared

    def _signal_latecomers(self, listed: list[int], number: int) -> None:
        """One that was too late for the list is signalled with its group."""
        for actions in self._starting.values():
            actions.append(lambda pid: signal_all([] if pid in listed else [-pid], number))

    def kill(self) -> None:
        if self._starting and time.monotonic() > self._requested_at + _HUNG_AFTER_S:
            self._signal_shim(signal.SIGKILL)  # It hangs on one of the user's files.
        signal_all((process.pid for process in self.processes()), signal.SIGKILL)

    def _signal_shim(self, number: int) -> None:
        if self.shim_exit_code is None:
            os.kill(self.shim, number)

    def exits(self, on_sigchld: bool) -> list[Exit]:
        """When `connection` is readable, or a child of the supervisor has changed its state."""
        own: list[Report] = []
        if on_sigchld and not reap(own):
            own.append(Empty(self._last_request))
        exits = [exit for report in self._receive() + own if (exit := self._apply(report))]
        if on_sigchld:
            self._signal_shim(signal.SIGCONT)  # Its user may have stopped it.
        return exits

    def _receive(self) -> list[Report]:
        reports = []
        with suppress(BlockingIOError, ConnectionError):
            while message := self.connection.recv(MAX_REPORTS_BYTES):
                reports += _DECODER.decode(message)
        return reports

    def _apply(self, report: Report) -> Exit | None:
        match report:
            case Spawned():
                self._requests[report.pid] = report.request
                for action in self._starting.pop(report.request):
                    action(report.pid)
            case NotSpawned():
                del self._starting[report.request]
                return Exit(report.request, report.code, is_nodes_fault=report.is_nodes_fault)
            case Reaped() if report.pid == self.shim:
                self.shim_exit_code = report.code
            case Reaped():
                return Exit(self._requests.pop(report.pid, None), report.code, report.cpu_s, report.peak_kib)
            case Empty() if report.request == self._last_request:
                self.is_empty = True
                self._starting.clear()  # Whoever was to spawn them has been killed.
        return None


def _become_shim(supervisor: socket.socket) -> NoReturn:
    try:
        Shim(supervisor).serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
