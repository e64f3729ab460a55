"""`salloc`: hold an allocation while a command, or a shell, runs here."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from treadle.client.api import Api
from treadle.client.environment import undo_locale_coercion
from treadle.model.errors import InputError, TreadleError, os_errors_as
from treadle.slurm.cluster import open_api
from treadle.slurm.submit import variables
from treadle.slurm.submit.allocations import Allocation, allocated, holder_for, release
from treadle.slurm.submit.options import Request

USAGE = "salloc [OPTION...] [COMMAND [ARGUMENT...]]"


def main(arguments: list[str]) -> int:
    request = Request("salloc")
    typed, command = request.command_line(USAGE, arguments)
    request.take(typed)
    if request.no_shell and command:
        raise InputError("--no-shell takes no command")
    api = open_api()
    with allocated(api, request, holder_for(api, request, "interactive")) as allocation:
        _say(request, f"Granted job allocation {allocation.job}")
        if request.no_shell:
            return 0
        code = _run(api, request, allocation, command or [os.environ.get("SHELL") or "/bin/sh"])
    _say(request, f"Relinquishing job allocation {allocation.job}")
    release(api, allocation.job, code)
    return code


def _run(api: Api, request: Request, allocation: Allocation, command: list[str]) -> int:
    undo_locale_coercion()
    for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends them to the command too.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    env = variables.outside_any_job(os.environ) | allocation.env
    with os_errors_as(f"Unable to exec command {command[0]!r}"):
        process = subprocess.Popen(command, env=env, cwd=request.chdir, close_fds=False)
    threading.Thread(target=_watch, args=(api.clone(), request, allocation.job, process), daemon=True).start()
    try:
        code = process.wait()
    except SystemExit:
        process.send_signal(signal.SIGHUP)
        raise
    return code if code >= 0 else 128 - code


def _watch(api: Api, request: Request, job_id: str, process: "subprocess.Popen[bytes]") -> None:
    with suppress(TreadleError):
        job = api.wait(job_id)
        if process.returncode is None:
            _say(request, f"Job allocation {job_id} has been revoked ({job.state})")
            if request.kill_command:
                process.send_signal(signal.Signals[f"SIG{request.kill_command}"])


def _say(request: Request, text: str) -> None:
    if not request.quiet:
        print(f"salloc: {text}", file=sys.stderr)
