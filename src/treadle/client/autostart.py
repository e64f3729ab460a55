"""The user's own cluster on this machine, started in the background when a command needs it."""

import fcntl
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

from treadle.client.api import Api
from treadle.client.connection import Connection
from treadle.client.daemon_process import is_background, is_more_limited, is_running, starting_foreground_pid
from treadle.client.transport import ANSWER_TIMEOUT_S, open_unix, read_response, send_request
from treadle.config.state_dir import StateDir
from treadle.model.errors import TreadleError
from treadle.protocol.unix import peer_of

START_TIMEOUT_S: Final = 120.0
HANDOVER_S: Final = 10.0
_THREAD_LOCK: Final = threading.Lock()
"""A file lock belongs to the process, so it does not keep threads apart."""


def ensure_running(directory: StateDir, *options: str, for_a_job: bool = False) -> None:
    """Starts the daemon if need be. For a job it also waits for a starting `treadle up`, and replaces a niced one."""
    pid = _daemon_pid(directory)
    if pid is not None and not (for_a_job and is_background(pid)):
        return
    if starting := starting_foreground_pid(directory):
        _await_foreground(directory, starting)
    elif pid is not None and not is_more_limited(pid):
        return
    with _start_lock(directory) as log:
        if for_a_job and (pid := _daemon_pid(directory)) and is_more_limited(pid):
            _stop_background(directory)
        log_offset = log.seek(0, os.SEEK_END)
        began, daemon = time.monotonic(), None
        while _daemon_pid(directory) is None:
            if daemon is None and not directory.is_claimed():
                daemon = _spawn(directory, log.fileno(), options)
            if daemon is None and time.monotonic() > began + HANDOVER_S:
                return  # A daemon runs but is unhealthy. The caller's own request will report why.
            if daemon and (os.waitpid(daemon, os.WNOHANG)[0] or time.monotonic() > began + START_TIMEOUT_S):
                raise _did_not_start(directory, _log_since(directory, log_offset))
            time.sleep(0.02)


@contextmanager
def taking_over(directory: StateDir) -> Iterator[None]:
    """For `treadle up`: claim the directory, from a background daemon if one has it."""
    with ExitStack() as claim:
        with _start_lock(directory):
            _stop_background(directory)
            claim.enter_context(directory.claimed())
        yield


@contextmanager
def reporting_failure(directory: StateDir) -> Iterator[None]:
    """For `treadle up`: commands that are waiting for it must not go on without its queues."""
    try:
        yield
    except TreadleError as error:
        with suppress(OSError, TreadleError), _start_lock(directory) as log:
            log.write(f"{_failure_mark(os.getpid())}{error}\n".encode(errors="replace"))
        raise


@contextmanager
def _start_lock(directory: StateDir) -> Iterator[BinaryIO]:
    """Lets one command at a time start or stop the daemon. Yields the daemon's log, which is the locked file."""
    directory.make_private()
    with _THREAD_LOCK, directory.daemon_log.open("ab") as log:
        fcntl.lockf(log, fcntl.LOCK_EX)
        yield log


def _stop_background(directory: StateDir) -> None:
    """Stops a daemon that a command started, unless a session is open on it. Its tasks run on."""
    if (pid := _daemon_pid(directory)) and is_background(pid):
        token = directory.token.read_text().strip()
        with suppress(TreadleError):
            connection = Connection(str(directory.path), lambda: (open_unix(directory.api_socket), token))
            Api(connection).shut_down(kill=False, unless_in_use=True)
            deadline = time.monotonic() + START_TIMEOUT_S
            while directory.is_claimed() and time.monotonic() < deadline:
                time.sleep(0.02)


def _await_foreground(directory: StateDir, pid: int) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    log_offset = max(0, directory.daemon_log.stat().st_size - 4096) if directory.daemon_log.exists() else 0
    while is_running(pid) and time.monotonic() < deadline:
        if (answering := _daemon_pid(directory)) is not None and not is_background(answering):
            return
        time.sleep(0.02)
    if said := _log_since(directory, log_offset).partition(_failure_mark(pid))[2]:
        raise _did_not_start(directory, said)


def _failure_mark(pid: int) -> str:
    return f"treadle up (pid {pid}): "


def _log_since(directory: StateDir, offset: int) -> str:
    with suppress(FileNotFoundError), directory.daemon_log.open("rb") as log:
        log.seek(offset)
        return log.read().decode(errors="replace")
    return ""


def _did_not_start(directory: StateDir, said: str) -> TreadleError:
    return TreadleError(f"the cluster in {directory.path} did not start: {said.strip().removeprefix('treadle: ')}")


def _daemon_pid(directory: StateDir) -> int | None:
    """The pid of the daemon, if it answers. It is 0 for one in another namespace."""
    with suppress(OSError), open_unix(directory.api_socket) as probe:
        probe.settimeout(ANSWER_TIMEOUT_S)
        send_request(probe, "GET", "/healthz", {})
        if read_response(probe)[0] == 200:
            return peer_of(probe).pid
    return None


def _spawn(directory: StateDir, log: int, options: tuple[str, ...]) -> int:
    """In a session of its own, with nothing of the terminal's, so that it outlives a logout."""
    import subprocess

    command = [sys.executable, "-P", "-m", "treadle", "up", "--dir", str(directory.path), "--background"]
    return subprocess.Popen(
        [*command, *options], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=Path("/"), start_new_session=True
    ).pid
