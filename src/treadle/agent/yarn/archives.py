"""Unpacking, with nothing written outside the folder.

A link may point anywhere, as a packed virtual environment's `bin/python` does, but nothing is written through one
that leads out. tarfile's own filters refuse such links, and early releases of Python 3.11 have none.
"""

import os
import re
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Final

from treadle.model.errors import InputError
from treadle.model.units import format_memory

MAX_FILES: Final = 1_000_000
ZIP_SUFFIXES: Final = (".zip", ".jar")
TAR_SUFFIXES: Final = (".tar", ".tar.gz", ".tgz")
_FILE_MODE: Final = 0o555
"""As in YARN, all may be run and none changed. Who can reach a file is up to the folders above it."""


class Folder:
    """A place to fill, with a limit on what goes in."""

    def __init__(self, root: Path, limit_mib: int) -> None:
        self._root = root.resolve()
        self._limit_mib = limit_mib
        self._bytes = 0
        self._files = 0

    def inside(self, name: str) -> Path:
        path = self._root / name
        if ".." in Path(name).parts or not Path(os.path.realpath(path.parent)).is_relative_to(self._root):
            raise InputError(f"{name[:200]!r} would lie outside its folder")
        return path

    def make_room(self, name: str) -> Path:
        path = self.inside(name)
        self._files += 1
        if self._files > MAX_FILES:
            raise InputError(f"it has more than {MAX_FILES:,} files")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_directory(self, name: str) -> None:
        if Path(name).parts:
            self.make_room(name).mkdir(exist_ok=True)

    def add_file(self, name: str, source: IO[bytes]) -> None:
        with os.fdopen(os.open(self.vacant(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, _FILE_MODE), "wb") as file:
            while data := source.read(4 << 20):
                self._bytes += len(data)
                if self._bytes > self._limit_mib << 20:
                    raise InputError(f"it is larger than this node's limit of {format_memory(self._limit_mib)}")
                file.write(data)

    def vacant(self, name: str) -> Path:
        """Of two entries with one name, the later stands."""
        path = self.make_room(name)
        path.unlink(missing_ok=True)
        return path


def unzip(archive: Path, folder: Folder, pattern: str = "") -> None:
    wanted = re.compile(pattern or "(?s).*")
    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            if not wanted.fullmatch(entry.filename):
                continue
            if entry.is_dir():
                folder.add_directory(entry.filename)
            else:
                with opened.open(entry) as source:
                    folder.add_file(entry.filename, source)


def untar(archive: Path, folder: Folder) -> None:
    with tarfile.open(archive) as opened:
        for entry in opened:
            name = entry.name
            if entry.isdir():
                folder.add_directory(name)
            elif entry.issym():
                folder.vacant(name).symlink_to(entry.linkname)
            elif entry.islnk():
                os.link(folder.inside(entry.linkname), folder.vacant(name), follow_symlinks=False)
            elif entry.isfile() and (source := opened.extractfile(entry)):
                folder.add_file(name, source)
            else:
                raise InputError(f"{entry.name[:200]!r} is a device or a pipe")
