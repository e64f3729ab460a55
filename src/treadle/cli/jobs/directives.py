"""A script that was written for Slurm says what it needs in lines that `run` and `submit` do not read."""

import re
import select
import shlex
import stat
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

import click

from treadle.client.attach import STDIN
from treadle.client.console import note
from treadle.client.shared_input import peek
from treadle.model.errors import InputError
from treadle.model.interpreters import reads_script_from_input
from treadle.model.job_spec import JobSpec

WORDS_LOOKED_AT: Final = 16
BYTES_LOOKED_AT: Final = 64 << 10


_HEADER: Final = re.compile(rb"(?:[ \t]*+(?:#.*)?\r?\n)*?#SBATCH\s")
"""Slurm reads them up to the first command."""
_ADVICE: Final = "submit it with the sbatch that `treadle slurm-bin DIR` writes"

ignore_sbatch_option = click.option("--ignore-sbatch", is_flag=True, help="Run a script without what #SBATCH asks for.")


def check_directives(spec: JobSpec) -> None:
    """The job's own script is refused. Of any other file it is not known whether the command runs it."""
    if _HEADER.match(spec.script[:BYTES_LOOKED_AT].removeprefix(BOM_UTF8)):
        raise InputError(
            f"{spec.command[spec.script_word or 0]} has #SBATCH lines, which are not read here: {_ADVICE}, "
            "or give the same as options and add --ignore-sbatch"
        )
    for name, text in _scripts(spec):
        if b"\n#SBATCH" in b"\n" + text[:BYTES_LOOKED_AT]:
            note(f"the #SBATCH lines in {name} are not read here; for the job to get what they ask for, {_ADVICE}")
            return


def _scripts(spec: JobSpec) -> Iterator[tuple[str, bytes]]:
    """Whatever the command may run: its words, the files that they name, and its input."""
    folders = [Path(spec.cwd or ".")]
    on_path = [Path(folder) for folder in spec.env.get("PATH", "").split(":")]
    for position, word in enumerate(_words(spec.command)):
        if word.rpartition("/")[2] == "sbatch":
            return
        yield "the command", word.encode(errors="replace")
        places = on_path if position == 0 and "/" not in word else folders
        yield word, next(filter(None, (_start_of(folder / word) for folder in places)), b"")
    if reads_script_from_input(spec):
        yield "standard input", spec.input
        if spec.attach == "input" and select.select([STDIN], [], [], 1)[0]:
            with suppress(OSError):
                yield "standard input", peek(STDIN)


def _words(command: list[str]) -> list[str]:
    """With those of a shell's `-c`."""
    words = command[:WORDS_LOOKED_AT]
    if "-c" in words[:-1] or "-lc" in words[:-1]:
        with suppress(ValueError):
            line = words[next(at for at, word in enumerate(words) if word in ("-c", "-lc")) + 1]
            words += shlex.split(line[:4096].replace(";", " "), comments=True)[:WORDS_LOOKED_AT]
    return words


def _start_of(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := path.stat()).st_mode) and status.st_size:  # To read a pipe would empty it.
            with path.open("rb") as file:
                return file.read(BYTES_LOOKED_AT)
    return b""
