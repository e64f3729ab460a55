"""A batch script, and the directives at its top."""

import codecs
import os
import re
import shlex
from collections.abc import Iterator
from typing import Final, NamedTuple

from treadle.model.errors import InputError, os_errors_as
from treadle.model.job_spec import MAX_SCRIPT_BYTES
from treadle.slurm.errors import UsageError

MARK: Final = "#SBATCH"
MAX_DIRECTIVE_LENGTH: Final = 100_000
"""`shlex` takes time by the square of a word's length."""
_LIKE_A_DIRECTIVE: Final = re.compile(r"\s*#([\s!]*)([A-Za-z]{5,7}):?\s+-")
_FOREIGN: Final = re.compile(r"#(PBS|BSUB)\s+-")


class Script(NamedTuple):
    name: str
    """As a message calls it."""
    content: bytes

    def directives(self) -> Iterator[tuple[list[str], str]]:
        """The words of each, and its place."""
        for place, line, is_at_top in self._lines():
            if is_at_top and line.startswith(MARK):
                if len(line) > MAX_DIRECTIVE_LENGTH:
                    raise UsageError(f"{place}: a directive may have at most {MAX_DIRECTIVE_LENGTH:,} characters")
                words = shlex.shlex(line.removeprefix(MARK).replace("\N{NO-BREAK SPACE}", " "), posix=True)
                words.whitespace_split = True
                try:
                    yield list(words), place
                except ValueError:
                    raise UsageError(f"{place}: a quote is not closed, or the line ends in a backslash") from None

    def warnings(self) -> Iterator[str]:
        """Slurm passes over these lines in silence. A second `#` is how people turn a directive off."""
        for place, line, is_at_top in self._lines():
            if not is_at_top and line.startswith(MARK):
                yield f"{place}: this {MARK} line and any below it are ignored, since a command comes before them"
                return
            if line.startswith("SBATCH ") or (is_at_top and not line.startswith(MARK) and _is_mistyped(line)):
                yield f"{place}: this is no directive, since it does not begin with exactly {MARK}"

    def refuse_other_schedulers(self) -> None:
        """Slurm would obey their lines."""
        for place, line, is_at_top in self._lines():
            if is_at_top and (found := _FOREIGN.match(line)):
                raise UsageError(f"{place}: #{found[1]} lines are not read; write {MARK} lines, and give --ignore-pbs")

    def _lines(self) -> Iterator[tuple[str, str, bool]]:
        is_at_top = True
        for number, line in enumerate(os.fsdecode(self.content).split("\n"), 1):
            is_at_top = is_at_top and line.lstrip()[:1] in ("", "#")
            yield f"{self.name}, line {number}", line, is_at_top


def _is_mistyped(line: str) -> bool:
    found = _LIKE_A_DIRECTIVE.match(line)
    # `# sbatch -N 2 job.sh` tells the reader how to submit it.
    if not found or (found[1].isspace() and not found[2].isupper()):
        return False
    return found[2].upper() == "SLURM" or len(set(found[2].upper()) & set("SBATCH")) >= 5


def wrapped(command: str) -> Script:
    return Script("--wrap", os.fsencode(f"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{command}\n"))


def read_script(path: str | None) -> Script:
    """With no path, from standard input."""
    name = path or "standard input"
    with os_errors_as(f"Unable to open file {name}"), open(path or 0, "rb") as file:  # noqa: PTH123
        return Script(name, _as_unix_text(name, file.read(MAX_SCRIPT_BYTES + 1)))


def _as_unix_text(name: str, content: bytes) -> bytes:
    """What an editor on Windows adds is taken out of the copy."""
    if len(content) > MAX_SCRIPT_BYTES:
        raise InputError(f"{name} is over the {MAX_SCRIPT_BYTES >> 20} MiB that a batch script may have")
    if b"\0" in content:
        raise InputError(f"{name} holds a NUL: save a script as UTF-8 and not UTF-16, and run a program with --wrap")
    content = re.sub(rb"\r\r?\n", b"\n", content.removeprefix(codecs.BOM_UTF8))
    if not content.strip():
        raise InputError("Batch script is empty!")
    if not content.startswith(b"#!"):
        raise InputError(f"{name} does not look like a batch script: its first line must be like #!/bin/sh")
    if b"\r" in content.partition(b"\n")[0]:
        raise InputError(f"{name}, line 1: it ends in a bare carriage return; save it with Unix line breaks")
    return content.removesuffix(b"\r")
