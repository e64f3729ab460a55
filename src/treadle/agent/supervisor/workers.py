"""The processes that a stop spares for now, since the program above them may need them while it saves.

A shell is no such program: it runs its trap only once its command has ended, so that command must get the signal.
"""

import os
import re
import signal
from typing import Final

from treadle.agent.isolation.linux import read_setting
from treadle.agent.isolation.processes import Process

_SHELL: Final = re.compile(r"((a|ba|da|z|m?k|t?c|fi)?sh|ksh93|busybox)( \(deleted\))?")


def workers_in(tree: list[Process]) -> set[int]:
    """Those below a process that handles SIGTERM. Parents come first in `tree`."""
    parents = {process.parent for process in tree}
    handlers = {process.pid for process in tree if process.pid in parents and _handles_sigterm(process.pid)}
    workers: set[int] = set()
    for process in tree:
        if process.parent in handlers or process.parent in workers:
            workers.add(process.pid)
    return workers


def _handles_sigterm(pid: int) -> bool:
    try:
        caught = int(read_setting(f"/proc/{pid}/status").partition("SigCgt:")[2].split()[0], 16)
        program = os.readlink(f"/proc/{pid}/exe").rpartition("/")[2]  # noqa: PTH115
    except (OSError, IndexError):
        return False
    return bool(caught >> (signal.SIGTERM - 1) & 1) and not _SHELL.fullmatch(program)
