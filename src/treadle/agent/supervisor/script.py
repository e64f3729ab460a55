"""Running a job's copy of its script.

A copy that stands in for a file must find what lies beside that file. So the file itself is run where that is the same
as running the copy, and otherwise the interpreter is given the copy's text under the file's name.
"""

import os
import re
from pathlib import Path
from typing import Final

from treadle.model.scripts import Language, language_of, shebang
from treadle.protocol.agent import Launch

_STAND_IN: Final = "treadle_script"
_OWN_PATH: Final = re.compile(rb"(?<=\$\{)BASH_SOURCE(\[0\])?(?![\w[])|(?<=\$)BASH_SOURCE\b")
_CALL_STACK: Final = re.compile(rb"BASH_SOURCE|BASH_LINENO|FUNCNAME|\bcaller\b")
_SHELL_LOADER: Final = (
    'treadle_script=$(command -p cat "$1") || exit 126; shift; eval "unset treadle_script; $treadle_script"'
)
_PYTHON_LOADER: Final = """\
def _load(name, copy):
    import os, sys
    from importlib.machinery import ModuleSpec

    global __file__, __spec__
    folder = os.path.dirname(__file__)
    __file__ = os.path.join({cwd!r}, name)
    if __name__ == "__main__":
        sys.argv[0] = name
        if sys.path[0] == os.path.realpath(folder):
            sys.path[0] = os.path.dirname(os.path.realpath(__file__))
        # The processes that multiprocessing spawns then load this module, and not the edited file.
        sys.path.append(folder)
        __spec__ = ModuleSpec({module!r}, None)
    with open(copy, "rb") as file:
        return compile(file.read(), copy, "exec", dont_inherit=True)


exec(globals().pop("_load")({name!r}, {copy!r}))
"""


def script_files(launch: Launch, folder: Path) -> dict[Path, bytes]:
    """What `script_command` needs to find in the task's folder."""
    copy, language = _copy(launch, folder), _language(launch)
    if language == "shell":
        return {copy: _OWN_PATH.sub(b"0", launch.script)}
    if language == "python":
        name = launch.command[launch.script_word or 0]
        loader = _PYTHON_LOADER.format(cwd=launch.cwd or "", module=_STAND_IN, name=name, copy=str(copy))
        return {copy: launch.script, folder / f"{_STAND_IN}.py": loader.encode()}
    return {copy: launch.script}


def script_command(launch: Launch, folder: Path) -> list[str]:
    """Call it as the user, in the task's directory. The copy is not executed, since its disk may forbid that."""
    interpreter, language, copy = _interpreter(launch), _language(launch), str(_copy(launch, folder))
    name, *arguments = launch.command[launch.script_word or 0 :]
    if launch.script_word is not None:
        # A shell reads its script as it goes, so even an edit that comes later would change the task.
        can_use_copy = language == "shell" and not _would_see_the_loader(interpreter, launch.script)
        if not _is_unchanged(name, launch.script):
            note = f"{name[-200:]!r} has changed or gone since the job was submitted; running it as it was then"
            os.write(2, f"treadle: {note}\n".encode())
        elif not can_use_copy:
            return launch.command if launch.script_word or os.access(name, os.X_OK) else [*interpreter, *launch.command]
    if language == "shell":
        return [*interpreter, "-c", _SHELL_LOADER, name, copy, *arguments]
    return [*interpreter, str(folder / f"{_STAND_IN}.py") if language else copy, *arguments]


def _would_see_the_loader(shell: list[str], script: bytes) -> bool:
    """By looking at its call stack, or by tracing from the start."""
    return bool(_CALL_STACK.search(script)) or any(re.fullmatch(r"-[a-zE]*[vx][a-zE]*|xtrace", word) for word in shell)


def _interpreter(launch: Launch) -> list[str]:
    return launch.command[: launch.script_word or 0] or shebang(launch.script) or ["/bin/sh"]


def _language(launch: Launch) -> Language | None:
    """Only of a copy that stands in for a file."""
    return None if launch.script_word is None else language_of(_interpreter(launch))


def _copy(launch: Launch, folder: Path) -> Path:
    """Its name keeps the script's ending, which some interpreters go by."""
    ending = re.search(r"\.[A-Za-z0-9]{1,10}\Z", launch.command[launch.script_word or 0])
    return folder / f"job-script{ending[0] if ending else ''}"


def _is_unchanged(name: str, script: bytes) -> bool:
    try:
        with os.fdopen(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(len(script) + 1) == script
    except OSError:
        return False
