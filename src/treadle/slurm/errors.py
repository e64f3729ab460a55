"""Failures, in Slurm's words and with its exit codes. Any other `TreadleError` exits with 1."""

import sys
from typing import Final

from treadle.model.errors import InputError
from treadle.model.text import printable

UNREACHABLE: Final = "Unable to contact slurm controller (connect failure)"


class UsageError(InputError):
    """A bad option. The commands that submit then exit with 255, and the others with 1."""


def complain(command: str, message: object, level: str = "error") -> None:
    for line in str(message).split("\n"):
        print(f"{command}: {level}: {printable(line)}", file=sys.stderr)
