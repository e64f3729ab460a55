"""The user's own cluster on this machine, started in the background when a command needs it."""

import fcntl
import os
import sys
import time
from pathlib import Path
from typing import Final

from treadle.client.connection import ANSWER_TIMEOUT_S
from treadle.client.exchange import exchange, open_unix
from treadle.config.state_dir import StateDir
from treadle.model.errors import TreadleError

START_TIMEOUT_S: Final = 120.0
HANDOVER_S: Final = 10.0


def ensure_running(directory: StateDir, *options: str) -> None:
    if _is_listening(directory):
        return
    directory.make_private()
    # Commands typed at one moment take turns here, so that they share one cluster.
    with directory.daemon_log.open("ab") as log:
        fcntl.lockf(log, fcntl.LOCK_EX)
        said_from = log.seek(0, os.SEEK_END)
        began, daemon = time.monotonic(), None
        while not _is_listening(directory):
            if daemon is None and not directory.is_claimed():
                daemon = _spawn(directory, log.fileno(), options)
            if daemon is None and time.monotonic() > began + HANDOVER_S:
                return  # One is running, and is neither starting nor stopping. The caller's request learns its trouble.
            if daemon and (os.waitpid(daemon, os.WNOHANG)[0] or time.monotonic() > began + START_TIMEOUT_S):
                said = directory.daemon_log.read_bytes()[said_from:].decode(errors="replace").strip()
                raise TreadleError(f"the cluster in {directory.path} did not start: {said.removeprefix('treadle: ')}")
            time.sleep(0.02)


def _is_listening(directory: StateDir) -> bool:
    try:
        with open_unix(directory.api_socket) as probe:
            probe.settimeout(ANSWER_TIMEOUT_S)
            return exchange(probe, "GET", "/healthz", {})[0] == 200
    except OSError:
        return False


def _spawn(directory: StateDir, log: int, options: tuple[str, ...]) -> int:
    """In a session of its own, with nothing of the terminal's, so that it outlives a logout."""
    import subprocess

    command = [sys.executable, "-P", "-m", "treadle", "up", "--dir", str(directory.path), "--background"]
    return subprocess.Popen(
        [*command, *options], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=Path("/"), start_new_session=True
    ).pid
