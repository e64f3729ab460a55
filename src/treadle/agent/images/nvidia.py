"""NVIDIA's libraries must match the node's driver, so no image brings them. An image for ROCm brings its own."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Final

from treadle.model.images import Mount

_PLACE: Final = "/.treadle/nvidia"
_LIBRARY: Final = re.compile(
    r"^\s*(lib(?:cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|\w+_nvidia)\.so[\d.]*) \(.*64.*\) => (/.*)$",
    re.MULTILINE,
)
_SYSTEM_PATH: Final = "/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin"


def driver_mounts() -> list[Mount]:
    ldconfig = shutil.which("ldconfig", path=_SYSTEM_PATH)
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout if ldconfig else ""
    return mounts_for(listing, shutil.which("nvidia-smi", path=_SYSTEM_PATH))


def mounts_for(listing: str, tool: str | None) -> list[Mount]:
    """`listing` is the output of `ldconfig -p`, where the first of a name counts."""
    files = {name: path for name, path in reversed(_LIBRARY.findall(listing)) if Path(path).exists()}
    files |= {"nvidia-smi": tool} if tool and files else {}
    return [Mount(path, f"{_PLACE}/{name}", read_only=True) for name, path in sorted(files.items())]


def variables(env: dict[str, str]) -> dict[str, str]:
    """They come last, so that an image's CUDA compatibility libraries still count."""
    return {name: f"{env[name]}:{_PLACE}" if env.get(name) else _PLACE for name in ("PATH", "LD_LIBRARY_PATH")}
