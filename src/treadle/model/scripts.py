"""Which program runs a script, and which word of a command names one."""

import re
from collections.abc import Sequence
from typing import Final, Literal

from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec

Language = Literal["shell", "python"]

_INTERPRETERS: Final[dict[Language, tuple[str, str]]] = {
    "shell": (r"(a|ba|da)?sh", r"[-+][aefluvxE]*o?|pipefail|errexit|nounset|xtrace|--(login|norc|noprofile|posix)"),
    "python": (r"(python|pypy)[0-9.]*", r"-[bBEIOPqsSu]+"),
}
"""Their names, and the switches that leave the next word to be the script."""


def shebang(script: bytes) -> list[str]:
    """The program that its first line names, and the rest of that line as one argument, as Linux reads it."""
    line = script[:4096].partition(b"\n")[0].decode(errors="replace")
    return re.split(r"[ \t]+", words, maxsplit=1) if line[:2] == "#!" and (words := line[2:].strip(" \t")) else []


def language_of(interpreter: Sequence[str]) -> Language | None:
    """Of the words before a script's name, if they are only a known interpreter and its switches."""
    program, *switches = (interpreter[1:] if interpreter[0].endswith("/env") else interpreter) or [""]
    for language, (names, harmless) in _INTERPRETERS.items():
        if re.fullmatch(names, program.rpartition("/")[2]):
            return language if all(re.fullmatch(harmless, each) and each != "-" for each in switches) else None
    return None


def script_word(command: Sequence[str]) -> int:
    """1 for `bash job.sh`, and 2 for `python -u train.py`. Else 0, since the program may itself be a script."""
    word = 0
    while word + 1 < len(command) and language_of(command[: word + 1]):
        word += 1
    return 0 if command[word].startswith("-") or (word and language_of(command[: word + 1])) else word


def check_script(spec: JobSpec) -> None:
    if spec.script_word is not None and not (spec.script and spec.script_word < len(spec.command)):
        raise InputError("script_word needs a script, and must be the position of a word of the command")
    if spec.script and not spec.script_word:
        line = "".join(shebang(spec.script))
        if line.endswith("\r"):
            raise InputError("the script has Windows line endings, so its #! line names no program")
        if "\0" in line:
            raise InputError("the script's #! line holds a NUL")
        if spec.script.startswith(b"\xef\xbb\xbf#!"):
            raise InputError("the script has a byte order mark before its #! line; save it as plain UTF-8")
