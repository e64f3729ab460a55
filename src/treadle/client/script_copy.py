"""Taking a copy of the script that a command runs, so that later edits do not change the job."""

import os
import stat

from msgspec.structs import replace

from treadle.model.job_spec import MAX_SCRIPT_BYTES, JobSpec, job_name
from treadle.model.scripts import script_word, shebang


def with_script_copy(spec: JobSpec) -> JobSpec:
    """Any other command stays as it is, and the node says so if it cannot be run."""
    word = script_word(spec.command)
    name = spec.command[word]
    path = os.path.join(spec.cwd or "", name)  # noqa: PTH118
    script = _own_text(path)
    if not script or not (word or _has_usable_shebang(script)):
        return spec
    if word or ("/" in name and os.access(path, os.X_OK)):
        return replace(spec, script=script, script_word=word)
    if "/" in name or _is_on_path(name, spec):
        return spec
    # A rerun has no copy, so the command must work as it stands.
    interpreter = [] if os.access(path, os.X_OK) else shebang(script)
    spec = replace(spec, name=job_name(spec.name, spec.command)) if interpreter else spec
    command = [*interpreter, f"./{name}", *spec.command[1:]]
    return replace(spec, command=command, script=script, script_word=len(interpreter))


def _has_usable_shebang(script: bytes) -> bool:
    words = shebang(script)
    return bool(words) and not words[-1].endswith("\r")


def _own_text(path: str) -> bytes:
    """What the user cannot edit is installed software, of which each node may have its own."""
    try:
        status = os.stat(path)  # noqa: PTH116
        is_own = status.st_uid == os.geteuid() or os.access(path, os.W_OK)
        if not (is_own and stat.S_ISREG(status.st_mode)) or path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            return b""
        with open(path, "rb") as file:  # noqa: PTH123
            content = file.read(MAX_SCRIPT_BYTES + 1) if status.st_size <= MAX_SCRIPT_BYTES else b""
    except (OSError, ValueError):
        return b""
    return b"" if b"\0" in content or len(content) > MAX_SCRIPT_BYTES else content


def _is_on_path(name: str, spec: JobSpec) -> bool:
    places = spec.env.get("PATH", os.defpath).split(":")
    return any(os.access(os.path.join(spec.cwd or "", place, name), os.X_OK) for place in places)  # noqa: PTH118
