"""A loopback port on this machine that leads to one on a task's node."""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from treadle.cli.options import Parsed
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.errors import InputError, TreadleError
from treadle.protocol.session import Data, ForwardPort


class Ports(NamedTuple):
    local: int
    """0 is any free one."""
    remote: int


def _ports(text: str) -> Ports:
    parts = text.strip().split(":")
    if len(parts) <= 2 and all(part.isascii() and part.isdigit() and len(part) < 6 for part in parts):
        ports = Ports(int(parts[0]), int(parts[-1]))
        if ports.remote and max(ports) <= 0xFFFF:
            return ports
    raise InputError(f"{text!r} is not PORT or LOCAL:REMOTE, with ports from 1 to 65535")


PORTS = Parsed("[local:]port", _ports)


class Forwarder:
    def __init__(self, ports: Ports) -> None:
        """The port is taken now, so that a busy one is found before any job is submitted."""
        self._remote = ports.remote
        try:
            self._listener = socket.create_server(("127.0.0.1", ports.local))
        except OSError as error:
            advice = f"choose another, as in 0:{ports.remote} for any free one"
            raise InputError(
                f"cannot listen on port {ports.local}: {os.strerror(error.errno or 0)}; {advice}"
            ) from None

    def start(self, api: Api, job_id: str, task: int | None) -> None:
        note(f"127.0.0.1:{self._listener.getsockname()[1]} leads to port {self._remote} of job {job_id}")
        threading.Thread(target=self._accept, args=(api, job_id, task), daemon=True).start()

    def _accept(self, api: Api, job_id: str, task: int | None) -> None:
        while True:
            try:
                caller, address = self._listener.accept()
            except OSError:  # Out of descriptors, until some connection ends.
                time.sleep(0.1)
                continue
            arguments = caller, address, api.clone(), job_id, task
            threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, caller: socket.socket, address: tuple[str, int], api: Api, job_id: str, task: int | None) -> None:
        from treadle.security.sockets import caller_uid

        def show(frame: Data) -> None:
            caller.sendall(frame.data) if frame.data else caller.shutdown(socket.SHUT_WR)

        api.connection.patience_s = 10
        with caller, suppress(OSError):
            if (uid := caller_uid(address, caller.getsockname())) != os.geteuid():
                if uid is not None:
                    note(f"refused a connection from the uid {uid}: the forwarded port is for you alone")
                return
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                api.session(job_id, task, ForwardPort(self._remote)).relay(caller.fileno(), show)
            except TreadleError as error:
                note(str(error))
            finally:
                api.connection.close()
