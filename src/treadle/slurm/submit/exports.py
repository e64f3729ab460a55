"""Which of this process's variables a job or a step gets: `--export` and `--get-user-env`."""

import os
import pwd
import re
import sys
from pathlib import Path
from typing import Final, NamedTuple

from treadle.client.environment import as_utf8, current_environment, undo_locale_coercion
from treadle.model.errors import InputError
from treadle.slurm.cluster import LOCATING

LOGIN_TIMEOUT_S: Final = 60
USUAL_PATH: Final = "/usr/local/bin:/usr/bin:/bin"
_SHELLS: Final = ("sh", "bash", "dash", "ksh", "zsh", "fish")
"""Those that take -l together with -c."""


class Exported(NamedTuple):
    inherited: dict[str, str]
    binary: list[bytes]
    given: dict[str, str]
    """With a value in the option."""


def exported(export: str | None, *, with_login: bool, login_if_cleared: bool) -> Exported:
    undo_locale_coercion()
    own, binary = current_environment()
    entries = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export or "ALL")
    modes = {entry.upper() for entry in entries} & {"ALL", "NONE", "NIL"}
    if modes - {"ALL"} and len(entries) > 1:
        raise InputError(f"--export={export}: NONE and NIL stand alone; without ALL, only what is named is exported")
    if any(entry.startswith("=") for entry in entries):
        raise InputError(f"--export={export}: write NAME or NAME=VALUE, with commas between")
    given = {name: as_utf8(value) for name, equals, value in (entry.partition("=") for entry in entries) if equals}
    if "ALL" in modes:
        return Exported((_login_environment() if with_login else {}) | own, binary, given)
    base = _login_environment() if with_login or (login_if_cleared and "NIL" not in modes) else {}
    # Slurm's own commands are on any login's PATH.
    base["PATH"] = f"{Path(sys.argv[0]).absolute().parent}:{base.get('PATH', USUAL_PATH)}"

    def is_kept(name: str) -> bool:
        return name in entries or name in LOCATING or name.startswith("SLURM_")

    binary = [entry for entry in binary if is_kept(os.fsdecode(entry.partition(b"=")[0]))]
    return Exported(base | {name: value for name, value in own.items() if is_kept(name)}, binary, given)


def _login_environment() -> dict[str, str]:
    """As a login here sets it up. Slurm asks on the job's node."""
    import subprocess

    shell, start = _login()
    try:
        # The first NUL ends whatever the profile prints.
        command = [shell, "-l", "-c", r"printf '\0'; exec /usr/bin/env -0"]
        listing = subprocess.run(
            command, env=start, stdin=subprocess.DEVNULL, capture_output=True, timeout=LOGIN_TIMEOUT_S, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        raise InputError(f"`{shell} -l` fails or hangs, so it gives no variables; --export=NIL needs none") from None
    pairs = (entry.partition("=") for entry in listing.decode(errors="replace").split("\0")[1:])
    return {name: value for name, _, value in pairs if name and name not in ("_", "PWD", "SHLVL")}


def _login() -> tuple[str, dict[str, str]]:
    """Under `sudo -E`, HOME is still the caller's."""
    home = Path(os.environ.get("HOME", "/nonexistent"))
    try:
        account = pwd.getpwuid(os.geteuid())
    except KeyError:
        return "/bin/sh", {"HOME": str(home), "PATH": USUAL_PATH}
    is_own = os.access(home, os.X_OK) and home.stat().st_uid == account.pw_uid
    start = {"HOME": str(home) if is_own else account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    shell = account.pw_shell if Path(account.pw_shell).name in _SHELLS else "/bin/sh"
    return shell, start | {"SHELL": account.pw_shell, "PATH": USUAL_PATH}
