"""Writing `sbatch` and the rest into a folder."""

import os
import pwd
import re
import sys
from pathlib import Path
from typing import Final

import msgspec

from treadle.model import errors
from treadle.model.errors import InputError, os_errors_as
from treadle.slurm.main import COMMANDS

MARK: Final = "# Written by `treadle slurm-bin`."
MAX_FIRST_LINE: Final = 255
"""The kernel reads no more of it."""


def write_programs(folder: Path, cluster: str | None) -> None:
    """They are Python scripts, since a shell would drop exported functions, such as `module`, from the environment."""
    # -I hides PYTHONPATH and the user's own packages, where Treadle itself may lie.
    homes = dict.fromkeys([str(Path(errors.__file__).parents[2]), str(Path(msgspec.__file__).parents[1])])
    head = f"{_first_line()}\n{MARK}\nimport sys\n\nsys.path += {list(homes)!a}\nfrom treadle.slurm.main import main\n"
    with os_errors_as(f"cannot write {folder}"):
        if foreign := [name for name in COMMANDS if _is_foreign(folder / name)]:
            raise InputError(f"{folder} holds {', '.join(foreign)}, which Treadle did not write; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name in COMMANDS:
            draft = folder / f".{name}.{os.getpid()}"
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777), "wb") as file:
                file.write(os.fsencode(f"{head}\nmain({name!a}, {os.geteuid()}, {_variables(cluster)!a})\n"))
            draft.replace(folder / name)


def _first_line() -> str:
    python = sys.executable
    quoted = re.sub(r"['\\]", r"\\\g<0>", python)
    line = f"#!/usr/bin/env -S '{quoted}' -I" if re.search(r"\s", python) else f"#!{python} -I"
    if len(os.fsencode(line)) > MAX_FIRST_LINE:
        raise InputError(f"the path of Python, {python}, is too long for a script's first line")
    return line


def _is_foreign(path: Path) -> bool:
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        return MARK.encode() not in file.read(1024).split(b"\n")[1:2]


def _variables(cluster: str | None) -> dict[str, str]:
    """What leads to the cluster now, and would not be found with no environment. Never a token."""
    paths = {name: os.environ.get(name) for name in ("TREADLE_SITE", "TREADLE_AUTHORITY")}
    for name, usual in (("XDG_CONFIG_HOME", ".config"), ("XDG_STATE_HOME", ".local/state")):
        paths[name] = os.environ.get(name) or (None if _is_at_home() else str(Path.home() / usual))
    found = {name: str(Path(path).absolute()) for name, path in paths.items() if path}
    if cluster:
        found["TREADLE_CLUSTER"] = cluster if "://" in cluster else str(Path(cluster).expanduser().absolute())
    return found


def _is_at_home() -> bool:
    try:
        return Path.home() == Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return False
