"""This process's own output, for the commands that show a job's."""

import os
import select
import sys

from treadle.model.errors import TreadleError
from treadle.model.text import printable


def note(text: str) -> None:
    """Prints a message of Treadle's to standard error, apart from what scripts read."""
    if sys.stderr:
        print(f"treadle: {printable(text)}", file=sys.stderr, flush=True)


def write_bytes(data: bytes, is_stderr: bool = False) -> None:
    """A job's output. Python's own streams lose what a non-blocking pipe has no room for, if they are unbuffered."""
    fd, rest = 2 if is_stderr else 1, memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TreadleError(f"cannot write the job's output: {error.strerror}") from None
