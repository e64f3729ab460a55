"""Standard input for a job that cannot be fed while it runs: one that is submitted, or has several tasks.

It is read now and stored with the job, unless it may be someone else's: see `client/shared_input.py`.
"""

import os
import select
import stat
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.client.attach import STDIN, has_input
from treadle.client.console import note
from treadle.client.shared_input import caller_pid, is_shared, peek
from treadle.model.errors import InputError
from treadle.model.interpreters import reads_script_from_input
from treadle.model.job_spec import MAX_INPUT_BYTES, JobSpec


def with_stored_input(spec: JobSpec) -> JobSpec:
    if spec.attach or spec.input or spec.input_file or not has_input():
        return spec
    return replace(spec, input=_read_input(reads_script_from_input(spec)))


def _read_input(is_needed: bool) -> bytes:
    if is_needed or _was_redirected_for_us():
        with os.fdopen(STDIN, "rb", closefd=False) as given:
            content = given.read(MAX_INPUT_BYTES + 1)
        if len(content) > MAX_INPUT_BYTES:
            raise InputError(
                f"standard input is over the {MAX_INPUT_BYTES >> 20} MiB that are stored with a job; have the task "
                "open the file, or add `< /dev/null` if it needs none"
            )
        return content
    status = os.fstat(STDIN)
    if stat.S_ISREG(status.st_mode):
        if os.lseek(STDIN, 0, os.SEEK_CUR):  # Someone else has begun to read it.
            return b""
        if status.st_size <= MAX_INPUT_BYTES:
            return os.pread(STDIN, status.st_size, 0)
    if select.select([STDIN], [], [], 0)[0] and peek(STDIN):
        note(
            "the job gets no input: this command shares its own with its caller, which may be reading it. "
            "To send it, write `cat | treadle ...`; to send none, add `< /dev/null`"
        )
    return b""


def _was_redirected_for_us() -> bool:
    """As by `x | treadle` or `treadle < f`: the parent has another input, and is not keeping a silent pipe open."""
    ours, parents_files = os.fstat(STDIN), Path(f"/proc/{caller_pid()}/fd")
    try:
        if stat.S_ISSOCK(ours.st_mode) or is_shared(STDIN):
            return False
        if select.select([STDIN], [], [], 0)[0]:
            return True
        for file in parents_files.iterdir():
            with suppress(FileNotFoundError):
                if os.path.samestat(ours, file.stat()):
                    return False
    except OSError:
        return False
    return True
