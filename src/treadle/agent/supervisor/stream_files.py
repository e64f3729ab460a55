"""The files that a job names for its standard streams. They are opened as its user, in its directory."""

import errno
import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Final

from treadle.model.errors import TreadleError
from treadle.protocol.agent import Launch

_MARK: Final = "user.treadle.emptied"
_JOBS_REMEMBERED: Final = 16


def redirect_streams(launch: Launch) -> None:
    """Output is always appended, so a file that streams or tasks share loses none of their lines."""
    if launch.input_file is not None:
        _move(_open_input(launch.input_file), 0)
    if launch.output is not None:
        _move(_open_output(launch.output, launch.truncate.get(launch.output)), 1)
    if launch.error is not None:
        _move(_open_output(launch.error, launch.truncate.get(launch.error)), 2)
    elif launch.output is not None:
        os.dup2(1, 2)


def _move(file: int, number: int) -> None:
    os.dup2(file, number)
    os.close(file)


def _open_input(path: str) -> int:
    try:
        with Path(path).open("rb") as file:  # Unlike `os.open`, this refuses a folder.
            return os.dup(file.fileno())
    except OSError as error:
        raise TreadleError(f"cannot read the input from {path!r}: {error.strerror}") from None


def _open_output(path: str, empty_for: str | None) -> int:
    file = None
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        if empty_for is not None and stat.S_ISREG(os.fstat(file).st_mode):
            _empty_once(file, Path(path), empty_for.encode()) if empty_for else os.ftruncate(file, 0)
    except OSError as error:
        if file is not None:
            os.close(file)
        raise TreadleError(f"cannot write the output to {path!r}: {error.strerror}") from None
    return file


def _empty_once(file: int, path: Path, job: bytes) -> None:
    """The job's tasks start on any node and in any order, so the file itself records that one has emptied it."""
    try:
        if job not in _marks(file, path):
            fcntl.flock(file, fcntl.LOCK_EX)
            if job not in (marks := _marks(file, path)):
                _mark(file, path, b"\n".join(marks[-_JOBS_REMEMBERED:]))  # First see that it can be marked.
                os.ftruncate(file, 0)
                _mark(file, path, b"\n".join([*marks[-_JOBS_REMEMBERED:], job]))
    except OSError as error:
        if os.fstat(file).st_size:
            why = f"other tasks may be writing it, and it cannot be locked and marked: {error.strerror}"
            os.write(2, f"treadle: {str(path)[-200:]!r} is not emptied, as {why}\n".encode())
    finally:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def _marks(file: int, path: Path) -> list[bytes]:
    try:
        return os.getxattr(file, _MARK).split()
    except OSError as error:
        if error.errno == errno.ENODATA:
            return []
    with suppress(FileNotFoundError):
        return _mark_file(path).read_bytes().split()
    return []


def _mark(file: int, path: Path, marks: bytes) -> None:
    try:
        os.setxattr(file, _MARK, marks)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        _mark_file(path).write_bytes(marks)


def _mark_file(path: Path) -> Path:
    """For a file system without extended attributes, such as NFS before 4.2."""
    return path.with_name(f".{path.name[:200]}.treadle")
