"""Starting a task's process without copying an interpreter.

`fork` in Python costs three times what running a short program does, and `posix_spawn` almost nothing. But no code of
ours runs in its child. So the shim takes on all that the process must inherit, spawns it, and undoes each change:
first the confinement, then the user, and only then anything that touches the user's files.
"""

import errno
import grp
import os
import resource
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final, NoReturn

import msgspec

from treadle.agent.containers.record import MAX_MESSAGE_LENGTH, Accepted
from treadle.agent.images.task import Image, enter_image
from treadle.agent.isolation import linux
from treadle.agent.isolation.cgroup_root import own_counterpart
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.out_of_memory import OWN_SCORE, counted_mib, score_adjustment
from treadle.agent.isolation.processes import MARKER
from treadle.agent.supervisor.script import script_command
from treadle.agent.supervisor.shell_context import adapt_to_node, limits_to_set, primary_group
from treadle.agent.supervisor.spec import ContainerSpec
from treadle.agent.supervisor.stream_files import redirect_streams
from treadle.model.errors import TreadleError
from treadle.protocol.session import Exec

DEFAULT_PATH: Final = "/usr/local/bin:/usr/bin:/bin"
CANNOT_RUN: Final = 126
NOT_FOUND: Final = 127
NO_ROOM_FOR_A_PROCESS: Final = (errno.EAGAIN, errno.ENOMEM)

Execute = Callable[[str, list[str], dict[str, str]], int]


class _ProgramNotFound(TreadleError):
    pass


def report_failure(error: Exception, error_pipe: int) -> int:
    """Write why the process could not start, and return the exit code that stands for it."""
    message = str(error) if isinstance(error, TreadleError) else f"cannot start the task: {error}"
    if isinstance(error, OSError) and error.errno in NO_ROOM_FOR_A_PROCESS:
        message += "; the node is full, or the task's `ulimit -u`, `-v` or `-d` is too low"
    with suppress(OSError):
        os.write(error_pipe, message[:MAX_MESSAGE_LENGTH].encode(errors="replace"))
    return NOT_FOUND if isinstance(error, _ProgramNotFound) else CANNOT_RUN


class Spawn:
    """A task's first process, or that of a `session` in it. `undo` collects what restores the calling process."""

    def __init__(self, accepted: Accepted, spec: ContainerSpec, session: Exec | None, undo: ExitStack) -> None:
        self._arguments = accepted, spec, session
        self._launch = launch = accepted.launch
        self._spec = spec
        self._undo = undo
        self._session = session
        self._cwd = spec.program.cwd or launch.cwd
        self._folder = accepted.folder
        self._input = b"" if session else launch.input
        self._has_terminal = bool(session and session.terminal)
        self._env = _environment(accepted, spec)
        if session and session.terminal:
            self._env["TERM"] = session.terminal.kind

    def start(self, cgroup: Cgroup | None, error_pipe: int) -> int:
        """Returns the pid. The process inherits the caller's standard streams, which this may redirect."""
        credentials = self._spec.account.credentials
        gid = primary_group(self._launch.shell, self._spec.account)
        self._confine(cgroup)
        if gid is None and credentials:
            gid = credentials.gid
        if gid is not None and gid != os.getegid():
            if os.geteuid() != 0:
                return self._spawn_through_sg(gid, error_pipe)
            self._undo.callback(os.setgid, os.getegid())
            os.setgid(gid)
        if credentials:
            os.setgroups(credentials.groups)  # Not undone, since a shim serves only this account.
            linux.become_user(credentials.uid)
            self._undo.callback(linux.become_root)
        if self._spec.program.image:
            return self._fork(error_pipe)
        linux.die_with_parent()  # The user's files may hang, and then nothing else would notice the supervisor's end.
        self._undo.callback(linux.die_with_parent, 0)
        return self.run_as_user(self._spawn)

    def run_as_user(self, execute: Execute) -> int:
        os.umask(self._launch.shell.umask if self._launch.shell else 0o022)
        self._open_input()
        image = self._spec.program.image
        # Files for its streams are the node's, unless it starts in a directory that only the image has.
        if image and self._cwd and not os.access(self._cwd, os.F_OK):
            self._enter_image(image)
            image = None
        self._enter_directory()
        # Before the streams are redirected: a note about its script is for the log.
        command = (self._session and self._session.command) or self._spec.program.command or self._own_command()
        if self._session is None:
            redirect_streams(self._launch)
        if image:
            self._enter_image(image)
        self._adapt_environment()
        for kind, limit in limits_to_set(self._launch.shell).items():  # Last, since they may leave Python no room.
            self._undo.callback(resource.setrlimit, kind, resource.prlimit(0, kind, limit))
        return _search_path(command, self._env, execute)

    def _confine(self, cgroup: Cgroup | None) -> None:
        limits = self._spec.limits
        # Now, since the size of the machine is read from the cgroup that this process is in.
        score = None if limits.memory_mib else score_adjustment(counted_mib(self._launch))
        if limits.cpus:  # Leaving a cpuset resets the affinity, so it is restored after that.
            self._undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        if cgroup:
            self._undo.callback(own_counterpart(cgroup).join)
            cgroup.join()
        if limits.cpus:  # These need no privilege, and work where there is no cpuset.
            with suppress(OSError):
                os.sched_setaffinity(0, limits.cpus)
                linux.bind_memory(limits.mems)
                self._undo.callback(linux.bind_memory, ())
        if score is not None:
            with suppress(OSError):
                own_score = linux.read_setting(OWN_SCORE)
                linux.write_setting(OWN_SCORE, score)
                self._undo.callback(linux.write_setting, OWN_SCORE, own_score)

    def _open_input(self) -> None:
        """A file in memory, which the task reads at its own pace and which counts against its own limit."""
        if self._input:
            with os.fdopen(linux.memory_file("input"), "w+b") as file:
                file.write(self._input)
                file.seek(0)
                os.dup2(file.fileno(), 0)

    def _enter_directory(self) -> None:
        cwd = self._cwd
        self._undo.callback(os.chdir, "/")
        try:
            os.chdir(cwd or self._spec.account.home)
        except OSError as error:
            if cwd:
                raise TreadleError(f"cannot enter the directory {cwd!r}: {error.strerror}") from None
            # Like login, carry on in / for a user who has no home here.

    def _own_command(self) -> list[str]:
        launch = self._launch
        return script_command(launch, Path(self._folder)) if self._folder and launch.script else launch.command

    def _adapt_environment(self) -> None:
        if self._spec.program.adapts_env:
            self._env = adapt_to_node(self._env, self._launch.explicit_env, self._spec.account)

    def _enter_image(self, image: Image) -> None:
        accepted, spec, _ = self._arguments
        self._adapt_environment()
        folders = [*spec.program.folders, accepted.folder or ""]
        own = {*spec.device_env, *["TMPDIR"] * bool(accepted.tmpdir)}
        user = spec.account.name, spec.account.home
        self._env = enter_image(image, self._launch, user, folders, self._env, spec.program.env.keys(), own)

    def _fork(self, error_pipe: int) -> int:
        """Entering an image cannot be undone, so a copy of the shim does it, and becomes the task."""
        if pid := os.fork():
            return pid
        try:
            linux.begin_as_spawned(self._has_terminal)
            self.run_as_user(os.execve)
        except Exception as error:
            os._exit(report_failure(error, error_pipe))
        finally:
            os._exit(CANNOT_RUN)

    def _spawn(self, path: str, command: list[str], env: dict[str, str]) -> int:
        return linux.spawn(path, command, env, self._has_terminal)

    def _spawn_through_sg(self, gid: int, error_pipe: int) -> int:
        """Without root, only `sg` can change the group. It alters the environment and limits, so those come later."""
        file = self._undo.enter_context(os.fdopen(linux.memory_file("launch"), "wb"))
        file.write(msgspec.msgpack.encode(self._arguments))
        file.flush()
        for fd in (file.fileno(), error_pipe):
            os.set_inheritable(fd, True)
        resume = [sys.executable, "-P", "-X", "utf8", "-m", __name__, str(file.fileno()), str(error_pipe)]
        command = ["sg", grp.getgrgid(gid).gr_name, "-c", f"exec {shlex.join(resume)}"]
        return _search_path(command, {"PATH": DEFAULT_PATH, **os.environ}, self._spawn)


def _environment(accepted: Accepted, spec: ContainerSpec) -> dict[str, str]:
    account = spec.account
    defaults = {"PATH": DEFAULT_PATH, "HOME": account.home, "USER": account.name, "LOGNAME": account.name}
    binary = dict(os.fsdecode(entry).split("=", 1) for entry in accepted.launch.binary_env)
    scratch = {"TMPDIR": accepted.tmpdir} if accepted.tmpdir and "TMPDIR" not in accepted.launch.explicit_env else {}
    return (
        defaults
        | spec.program.env
        | binary
        | accepted.launch.env
        | scratch
        | spec.device_env
        | {MARKER: accepted.marker}
    )


def _search_path(command: list[str], env: dict[str, str], execute: Execute) -> int:
    """Find and run the program as a shell does."""
    name = command[0] if command else ""
    on_path = (f"{place or '.'}/{name}" for place in env["PATH"].split(":"))
    problem: TreadleError = _ProgramNotFound(f"cannot run {name!r}: no such program")
    for path in [name] if "/" in name else filter(os.path.isfile, on_path):
        try:
            return execute(path, command, env)
        except OSError as error:
            if error.errno in NO_ROOM_FOR_A_PROCESS:
                raise
            if error.errno == errno.ENOEXEC and b"\0" not in _first_line(path):
                return execute("/bin/sh", ["sh", path, *command[1:]], env)
            if error.errno != errno.ENOENT:
                problem = TreadleError(f"cannot run {path!r}: {error.strerror}")
            elif Path(path).exists():
                problem = _ProgramNotFound(f"cannot run {path!r}: {_missing_interpreter(path)}")
    raise problem


def _first_line(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(256).partition(b"\n")[0]


def _missing_interpreter(path: str) -> str:
    line = _first_line(path)
    if not line.startswith(b"#!"):
        return "the loader that it was built for is missing"
    if line.endswith(b"\r"):
        return "it has Windows line endings, so its #! line names no program"
    return f"its interpreter {line[2:].strip().decode(errors='replace')!r} is missing"


def _resume_after_sg(launch_file: int, error_pipe: int) -> NoReturn:
    try:
        os.set_inheritable(error_pipe, False)
        for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python has just changed these.
            signal.signal(number, signal.SIG_DFL)
        with os.fdopen(launch_file, "rb") as file:
            file.seek(0)
            arguments = msgspec.msgpack.decode(file.read(), type=tuple[Accepted, ContainerSpec, Exec | None])
        os._exit(Spawn(*arguments, ExitStack()).run_as_user(os.execve))
    except Exception as error:
        os._exit(report_failure(error, error_pipe))


if __name__ == "__main__":
    _resume_after_sg(*map(int, sys.argv[1:]))
