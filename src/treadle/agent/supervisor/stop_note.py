"""Saying why a task was stopped in its own file, for those who read that and never the log."""

import os
import select
import signal
from contextlib import suppress
from typing import Final, NoReturn

from treadle.agent.isolation import linux
from treadle.agent.supervisor.shell_context import primary_group
from treadle.agent.supervisor.spec import Account
from treadle.protocol.agent import Launch

_PATIENCE_MS: Final = 5000


def note_stop(launch: Launch, account: Account, message: str) -> None:
    """From a child, which becomes the user and may hang on the user's files. A failure is not reported."""
    if not (launch.notes_stop and message and (path := launch.error or launch.output)):
        return
    with suppress(OSError):
        exited, held = os.pipe()
        with os.fdopen(exited, "rb"):
            with os.fdopen(held, "wb"):
                child = os.fork() or _append(launch, account, path, f"treadle: {message}\n", held)
            poll = select.poll()
            poll.register(exited, select.POLLIN)
            if poll.poll(_PATIENCE_MS):
                os.waitpid(child, 0)
            else:
                os.kill(child, signal.SIGKILL)


def _append(launch: Launch, account: Account, path: str, line: str, kept_fd: int) -> NoReturn:
    try:
        for fd in {*map(int, os.listdir("/proc/self/fd"))} - {kept_fd}:  # noqa: PTH208
            with suppress(OSError):  # Or a path such as /dev/stderr would name one of the supervisor's files.
                os.close(fd)
        if credentials := account.credentials:
            gid = primary_group(launch.shell, account)
            os.setgid(credentials.gid if gid is None else gid)
            os.setgroups(credentials.groups)
            linux.become_user(credentials.uid)
        os.chdir(launch.cwd or account.home)
        os.write(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY), line.encode(errors="replace"))
    finally:
        os._exit(0)
