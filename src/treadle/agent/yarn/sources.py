"""The file systems to which clients stage their files."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Final
from urllib.parse import unquote, urlsplit

import fsspec

from treadle.model.errors import InputError

_EXTRAS: Final = {"hdfs": "hdfs", "viewfs": "hdfs", "s3a": "s3", "s3": "s3"}


def split(url: str) -> tuple[str, str, str]:
    """The scheme, the authority and the path."""
    parts = urlsplit(url)
    if not parts.path.startswith("/"):
        raise InputError("that is not an absolute URL")
    return parts.scheme, parts.netloc, unquote(parts.path)


def driver(scheme: str) -> Any:
    if scheme != "file" and scheme not in _EXTRAS:
        raise InputError(f"a node reads file:, hdfs:, viewfs: and s3a: URLs, but not {scheme}:")
    try:
        if _EXTRAS.get(scheme) == "hdfs":
            from hdfs_native.fsspec import HdfsFileSystem  # fsspec's own choice needs a JVM.

            return HdfsFileSystem
        return fsspec.get_filesystem_class(scheme)
    except ImportError:
        raise InputError(f"this node has no driver for {scheme}:; pip install 'treadle[{_EXTRAS[scheme]}]'") from None


class Source:
    """One staged file, or a folder of them."""

    def __init__(self, url: str) -> None:
        scheme, authority, path = split(url)
        self._kind = _EXTRAS.get(scheme, "file")
        self._path = (authority + path if self._kind == "s3" else path).rstrip("/")
        self.name = self._path.rpartition("/")[2]
        host, _, port = authority.partition(":")
        where = {"host": host or None, "port": int(port) if port else None} if self._kind == "hdfs" else {}
        self._files = driver(scheme)(**where)
        self.is_folder: bool = self._files.info(self._path)["type"] == "directory"

    def check_unchanged(self, timestamp_ms: int) -> None:
        if self._kind == "file":
            found_ms = Path(self._path).stat().st_mtime_ns // 1_000_000
        elif self._kind == "s3" and self.is_folder:
            return  # It is only a prefix of names, and has no time.
        else:
            found_ms = round(self._files.modified(self._path).timestamp() * 1000)
        if timestamp_ms not in (found_ms, found_ms // 1000 * 1000):  # Java 8 sees whole seconds.
            raise InputError(
                f"it has changed since the application named it (its time was {timestamp_ms}, and is {found_ms})"
            )

    def contents(self) -> Iterator[tuple[str, bool]]:
        """Of a folder: each name relative to it, and whether that is a folder too."""
        for path, found in self._files.find(self._path, withdirs=True, detail=True).items():
            yield os.path.relpath(path, self._path), found["type"] == "directory"

    def open(self, below: str = "") -> IO[bytes]:
        path = f"{self._path}/{below}" if below else self._path
        if self._kind == "file" and not stat.S_ISREG(Path(path).stat().st_mode):
            raise InputError(f"{path} is not a plain file")
        file: IO[bytes] = self._files.open(path, "rb")
        return file
