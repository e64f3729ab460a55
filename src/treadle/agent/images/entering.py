"""Moving this process into an image.

An engine that ran the task would stand between it and its supervisor: it would pass each signal on a second time,
copy the output, and hide the exit code. So the engine only starts a shell in a container. This process joins that
shell's namespaces, ends the engine, and becomes the task.
"""

import fcntl
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final

from treadle.agent.images.engine import Engine
from treadle.agent.isolation import linux
from treadle.agent.isolation.processes import ProcessTable, signal_all
from treadle.model.images import Mount

_READY: Final = b"treadle-container "
_HOLDER: Final = ["/bin/sh", "-c", f"echo; echo {_READY.decode()}$$; read -r line"]
_NS_GET_PARENT: Final = 0xB702 | (0x2000_0000 if os.uname().machine.startswith("ppc") else 0)
_NOT_THE_IMAGES: Final = frozenset(
    {"HOME", "USER", "LOGNAME", "PWD", "OLDPWD", "SHLVL", "_", "TERM", "HOSTNAME", "PS1", "PROMPT_COMMAND", "USER_PATH"}
)
_APPTAINERS: Final = ("APPTAINER_", "SINGULARITY_")


def enter(engine: Engine, root: str, mounts: Sequence[Mount], empty: str, user: tuple[str, str]) -> dict[str, str]:
    """As the user, in a process with one thread and no child. Returns the variables that the container has."""
    command = [*engine.container(root, mounts, empty, user), *_HOLDER]
    with ExitStack() as opened:

        def open_path(path: str) -> int:
            opened.callback(os.close, fd := os.open(path, os.O_RDONLY))
            return fd

        linux.adopt_orphans()
        try:
            pid = _start(engine, command, opened)
            users, files, top = (open_path(f"/proc/{pid}/{name}") for name in ("ns/user", "ns/mnt", "root"))
            entries = map(os.fsdecode, Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
        finally:
            end_descendants()
            linux.adopt_orphans(False)
        if os.geteuid() != 0:
            own = os.fstat(open_path("/proc/self/ns/user"))
            while True:  # To the outermost, in which the user has their own id.
                opened.callback(os.close, parent := fcntl.ioctl(users, _NS_GET_PARENT))
                if os.path.samestat(os.fstat(parent), own):
                    break
                users = parent
            linux.join_namespace(users)
        linux.join_namespace(files)
        os.fchdir(top)
        os.chroot(".")
        linux.gain_no_privileges()
    variables = dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
    return {name: value for name, value in variables.items() if _is_the_images(name)}


def _start(engine: Engine, command: list[str], opened: ExitStack) -> int:
    """Returns the pid of the shell."""
    pipe, env = subprocess.PIPE, {"PATH": engine.path}
    process = opened.enter_context(
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, cwd="/", env=env)
    )
    assert process.stdout
    said = b""
    for line in process.stdout:
        if line.startswith(_READY):
            return int(line.removeprefix(_READY))
        said = said[-4096:] + line
    raise engine.failure(said)


def _is_the_images(name: str) -> bool:
    """Apptainer's own would steer another Apptainer, but programs look for the one that names the container."""
    return name not in _NOT_THE_IMAGES and (not name.startswith(_APPTAINERS) or name.endswith("_CONTAINER"))


def end_descendants() -> None:
    """For a process that adopts orphans."""
    with suppress(ChildProcessError):
        while True:
            signal_all((process.pid for process in ProcessTable().below(os.getpid())), signal.SIGKILL)
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
