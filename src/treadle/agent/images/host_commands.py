"""The node's `treadle` and `srun`, for an allocation's command that runs in an image.

They need the node's Python, settings and sockets. So the node's root is mounted in the image, and each command is a
script that runs the real one under that root. The image's C library may be any, so the node's own loader starts it.
"""

import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from treadle.model.images import HOSTS_PATH, ROOTS_FOLDER, Mount

_NAMES: Final = ("treadle", "srun", "sbatch", "scancel", "scontrol", "squeue", "sacct", "sinfo")
_HOST: Final = "/.treadle/host"
_PLACE: Final = "/.treadle/bin"
_FIND: Final = (
    f'found=$(PATH=${HOSTS_PATH}; command -v "$0") || {{ echo "$0: not on the PATH that the job came with" >&2; '
    'exit 127; }; exec "$found" "$@"'
)


def write_scripts(folder: Path, roots_folder: Path | None) -> None:
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    loader = re.search(r" (/\S*)/(ld(64|-[^/]*)?\.so[\d.]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    if not (loader and (unshare := shutil.which("unshare", path="/usr/bin:/bin"))):
        return
    start = [
        f"{_HOST}{loader[1]}/{loader[2]}",
        "--library-path",
        _HOST + loader[1],
        f"{_HOST}{Path(unshare).resolve()}",
    ]
    start += ["--map-current-user", f"--root={_HOST}"]
    script = f"#!/bin/sh\nexport {ROOTS_FOLDER}={shlex.quote(str(roots_folder or ''))}\n"
    script += f'exec {shlex.join(start)} --wd="$(pwd -P)" /bin/sh -c {shlex.quote(_FIND)} "${{0##*/}}" "$@"\n'
    for name in _NAMES:  # Tasks of an earlier agent may be reading them.
        (draft := folder / ".draft").write_text(script)
        draft.chmod(0o755)
        draft.replace(folder / name)


def mounts(scripts: str) -> list[Mount]:
    return [Mount("/", _HOST), Mount(scripts, _PLACE, read_only=True)]


def variables(env: Mapping[str, str], hosts_path: str) -> dict[str, str]:
    """They come first on the PATH: an image's own `srun` would look for Slurm."""
    earlier = env.get(HOSTS_PATH)  # A job that was submitted from an image has that image's PATH.
    return {"PATH": f"{_PLACE}:{env['PATH']}", HOSTS_PATH: earlier or f"{hosts_path}:{Path(sys.executable).parent}"}
