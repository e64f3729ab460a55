"""What kind of image a path holds. Its content decides, since an engine would take any other file for a recipe."""

import gzip
import shutil
import stat
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from treadle.agent.images.engine import Source
from treadle.model.errors import TreadleError

_NAME: Final = "image"
_GZIP_MAGIC: Final = b"\x1f\x8b"
_SIF_MAGIC: Final = b"SIF_MAGIC"
_SIF_MAGIC_AT: Final = 32


class Folder(Struct, frozen=True, tag=True):
    """An image that is unpacked, and is used where it lies."""

    root: str
    env: dict[str, str] = {}


class _Process(Struct):
    env: list[str] = []


class _Bundle(Struct):
    process: _Process


def unpacked(path: Path) -> Folder | None:
    if not path.is_dir() or (path / "oci-layout").exists():
        return None
    if not ((path / "config.json").is_file() and (path / "rootfs").is_dir()):
        return Folder(str(path.resolve()))
    try:  # A bundle, as `umoci unpack` leaves it.
        entries = msgspec.json.decode((path / "config.json").read_bytes(), type=_Bundle).process.env
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TreadleError(f"its config.json is not an OCI bundle's: {error}") from None
    return Folder(str((path / "rootfs").resolve()), dict(entry.split("=", 1) for entry in entries if "=" in entry))


def version_of(path: Path) -> str:
    """It changes when the image does."""
    file = path / "index.json" if path.is_dir() else path
    found = file.stat()
    if not stat.S_ISREG(found.st_mode):
        raise TreadleError("it is neither a file nor a folder")
    file.open("rb").close()  # A user who may no longer read it gets no copy from the cache.
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {path.resolve()}"


def source_at(path: Path, work: Path) -> Source:
    """It gets a plain name in the engine's directory, `work`: a colon in a path would begin a tag."""
    link = work / _NAME
    if path.is_dir():
        link.symlink_to(path)
        return Source("oci", _NAME)
    with path.open("rb") as file:
        start = file.read(_SIF_MAGIC_AT + len(_SIF_MAGIC))
    names: set[str] = set()
    with suppress(tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        if start.startswith(_GZIP_MAGIC):  # Engines differ in which archives they unzip.
            with gzip.open(path) as packed, link.open("wb") as copy:
                shutil.copyfileobj(packed, copy)
        else:
            link.symlink_to(path)
        if start[_SIF_MAGIC_AT:] == _SIF_MAGIC:
            return Source("sif", _NAME)
        with tarfile.open(link, "r:") as archive:
            names = {member.name.removeprefix("./") for member in archive}
    if "manifest.json" in names:
        return Source("docker-archive", _NAME)
    if "oci-layout" in names:
        return Source("oci-archive", _NAME)
    raise TreadleError("it is neither a SIF file nor a whole archive such as `docker save` and `podman save` write")
