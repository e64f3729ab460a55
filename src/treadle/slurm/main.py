"""The entry point of the programs that `treadle slurm-bin` writes. Each imports only its own module."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Mapping
from io import TextIOWrapper
from typing import Final, NoReturn

from treadle.model.errors import TreadleError, Unreachable
from treadle.slurm import cluster
from treadle.slurm.errors import UNREACHABLE, UsageError, complain
from treadle.slurm.getopt import VERSION

SUBMITTING: Final = ("sbatch", "srun", "salloc")
COMMANDS: Final = (*SUBMITTING, "squeue", "scancel", "sacct", "sinfo", "scontrol", "sacctmgr", "sshare")


def main(command: str, owner: int, variables: Mapping[str, str]) -> NoReturn:
    """`variables` led to the cluster when the user `owner` wrote the program."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if owner == os.geteuid():
        cluster.remembered.update(variables)
    if isinstance(sys.stdout, TextIOWrapper):  # Another user's job may have a name that this locale cannot print.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = run(command, sys.argv[1:])
        print(end="", flush=True)
    except BrokenPipeError:
        _die_of(signal.SIGPIPE)
    except KeyboardInterrupt:
        _die_of(signal.SIGINT)
    sys.exit(code)


def run(command: str, arguments: list[str]) -> int:
    if arguments in (["--version"], ["-V"]):
        print(VERSION)
        return 0
    module = importlib.import_module(f"treadle.slurm.{'submit.' * (command in SUBMITTING)}{command}")
    try:
        return int(module.main(arguments))
    except Unreachable as error:
        complain(command, f"{UNREACHABLE}: {error}")
    except TreadleError as error:
        complain(command, error)
        if isinstance(error, UsageError) and command in SUBMITTING:
            return 255
    return 1


def _die_of(number: int) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
