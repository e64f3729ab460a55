"""Joining this process's terminal or standard input to a task."""

import os
import select
import signal
import stat
import sys
import termios
import threading
import tty
from contextlib import ExitStack, suppress
from typing import Final

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.client.console import note, write_bytes
from treadle.model.errors import InputError, TreadleError
from treadle.model.job_spec import JobSpec
from treadle.protocol.session import AttachInput, Data, Exec, Exited, Terminal, Window

STDIN: Final = 0
_FIRST_PAUSE_S: Final = 0.02
_LONGEST_PAUSE_S: Final = 0.5


def with_attachment(spec: JobSpec, pty: bool) -> JobSpec:
    """Attaches the terminal, or standard input if there is some. It never blocks on that input."""
    if pty:
        own_terminal()
        return replace(spec, attach="terminal")
    is_single = (spec.count or 1) == 1 and spec.array is None and not spec.grid
    return replace(spec, attach="input") if is_single and not (spec.input or spec.input_file) and has_input() else spec


def has_input() -> bool:
    """Whether standard input is a file or a pipe that may still give something."""
    if sys.stdin is None:
        return False
    status = os.fstat(STDIN)
    if stat.S_ISCHR(status.st_mode) or stat.S_ISDIR(status.st_mode):
        return False
    poll = select.poll()
    poll.register(STDIN, select.POLLIN)
    return poll.poll(0) != [(STDIN, select.POLLHUP)]


def own_terminal() -> Terminal:
    if not os.isatty(STDIN):
        raise InputError("--pty needs a terminal as standard input; leave it out to send a file or a pipe")
    return Terminal(os.environ.get("TERM", "dumb"), _window())


def show(frame: Data) -> None:
    write_bytes(frame.data, frame.is_stderr)


def send_input(api: Api, job_id: str, data: bytes) -> None:
    """All of the standard input of a job's one task, which was submitted to wait for it."""
    session = api.session(job_id, None, AttachInput())
    session.send(Data(data))
    session.relay(None, show)


def attach_terminal(api: Api, job_id: str, task: int | None, command: list[str]) -> Exited:
    """Every key goes to the task, Ctrl-C too. The terminal is put back however this ends, so signals must raise."""
    session = api.session(job_id, task, Exec(command, own_terminal()))
    with ExitStack() as cleanup:
        resized = os.eventfd(1)  # Set at first: the window may have changed while the session opened.
        cleanup.callback(os.close, resized)
        handler = signal.signal(signal.SIGWINCH, lambda *_: os.eventfd_write(resized, 1))
        cleanup.callback(signal.signal, signal.SIGWINCH, handler)
        cleanup.callback(_restore, termios.tcgetattr(STDIN))
        tty.setraw(STDIN, termios.TCSADRAIN)

        def resize() -> None:
            os.eventfd_read(resized)
            session.send(_window())

        return session.relay(STDIN, show, {resized: resize})


def attach_or_cancel(api: Api, job_id: str) -> None:
    """Attaches this terminal to a job's one task, and cancels the job if the terminal is lost."""
    if (container := _next_container(api, job_id, None)) is None:
        return
    try:
        attach_terminal(api, job_id, None, [])
    except TreadleError as error:
        if _running_container(api, job_id) is not None:
            note(str(error))
            api.cancel(job_id)
        return
    if _next_container(api, job_id, container):
        note(f"job {job_id} would start again, without its terminal; cancelling it")
        api.cancel(job_id)


def start_sending_input(api: Api, job_id: str) -> None:
    threading.Thread(target=_send_input, args=(api.clone(), job_id), daemon=True).start()


def _send_input(api: Api, job_id: str) -> None:
    """A session opens only once there is input. If the session breaks, the task's supervisor stops the task."""
    select.select([STDIN], [], [])
    session = None
    try:
        while _next_container(api, job_id, session.container if session else None):
            if session and session.bytes_taken:
                note(f"job {job_id} would start again, but its input has been used up; cancelling it")
                api.cancel(job_id)
                return
            try:
                session = api.session(job_id, None, AttachInput())
            except TreadleError:
                api.job(job_id, _LONGEST_PAUSE_S)
                continue
            with suppress(TreadleError):
                session.relay(STDIN, show)
    except (TreadleError, OSError) as error:
        note(f"cannot send standard input: {error}")


def _next_container(api: Api, job_id: str, after: str | None) -> str | None:
    """Waits until the task runs in another container than `after`. `None` if the job ends first."""
    pause_s = _FIRST_PAUSE_S
    while (container := _running_container(api, job_id)) in (None, after):
        if api.job(job_id, pause_s).state.is_final:
            return None
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    return container


def _running_container(api: Api, job_id: str) -> str | None:
    return next((attempt.container for attempt in api.attempts(job_id) if attempt.outcome is None), None)


def _window() -> Window:
    return Window(*termios.tcgetwinsize(STDIN))


def _restore(settings: list[int]) -> None:
    with suppress(termios.error):  # The terminal may have been closed.
        termios.tcsetattr(STDIN, termios.TCSADRAIN, settings)  # type: ignore[arg-type]
