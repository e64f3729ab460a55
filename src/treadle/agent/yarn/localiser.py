"""The process that fetches a container's resources and lays out its working directory, as the job's user.

It reads an `Order` from its standard input. If it fails, its standard output says why.
"""

import encodings.cp437  # noqa: F401  zipfile would import this, and tarfile the next, too late.
import fcntl
import gzip  # noqa: F401
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from treadle.agent import linux
from treadle.agent.yarn.archives import TAR_SUFFIXES, ZIP_SUFFIXES, Folder, untar, unzip
from treadle.agent.yarn.orders import READY, SCRIPT, TOKENS, Fetch, Order, Workplace
from treadle.agent.yarn.sources import Source, driver, split
from treadle.model.errors import InputError, TreadleError
from treadle.protocol.yarn import LocalResource


def follow(order: Order) -> None:
    for fetch in order.fetches:
        with suppress(InputError, ValueError):  # Loaded now, since the user may have no right to read the agent's Python.
            if not Path(fetch.entry, READY).exists():
                driver(split(fetch.resource.url)[0])
    if user := order.credentials:
        os.setgroups(user.groups)
        os.setgid(user.gid)
        os.setuid(user.uid)
    linux.die_with_parent()
    os.umask(0o022)
    os.environ.update(order.env)
    for fetch in order.fetches:
        try:
            _fill(Path(fetch.entry), fetch.resource, order.limit_mib)
        except Exception as error:  # Drivers and damaged archives raise all sorts.
            if order.workplace:
                raise TreadleError(f"cannot localise {fetch.resource.url[-200:]}: {_in_words(error)}") from None
    if order.workplace:
        try:
            _lay_out(order.workplace, order.fetches, order.limit_mib)
        except (OSError, ValueError, InputError) as error:
            raise TreadleError(f"cannot lay out the container's working directory: {error}") from None


def _in_words(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    return (isinstance(error, OSError) and error.strerror) or str(error) or type(error).__name__


def _fill(entry: Path, resource: LocalResource, limit_mib: int) -> None:
    """Of containers that want one entry at once, the first fetches it and the others wait."""
    if (entry / READY).exists():
        return
    entry.mkdir(parents=True, exist_ok=True)
    lock, draft = os.open(entry, os.O_RDONLY), entry / "draft"
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (entry / READY).exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            _fetch(resource, draft, limit_mib)
            draft.rename(entry / READY)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        os.close(lock)


def _fetch(resource: LocalResource, draft: Path, limit_mib: int) -> None:
    """Leaves one file or folder in `draft`, named as the source is."""
    source = Source(resource.url)
    source.check_unchanged(resource.timestamp_ms)
    target, suffixed = draft / source.name, source.name.lower().endswith
    if source.is_folder:
        target.mkdir()
        folder = Folder(target, limit_mib)
        for name, is_folder in source.contents():
            if is_folder:
                folder.add_directory(name)
            else:
                with source.open(name) as file:
                    folder.add_file(name, file)
        return
    with source.open() as file:
        Folder(draft, limit_mib).add_file(source.name, file)
    if resource.kind == "file" or not suffixed(ZIP_SUFFIXES + TAR_SUFFIXES):
        return
    packed = target.rename(draft / "packed")
    target.mkdir()
    folder = Folder(target, limit_mib)
    if suffixed(TAR_SUFFIXES):
        untar(packed, folder)
    elif resource.kind == "pattern" and suffixed(".jar"):
        unzip(packed, folder, resource.pattern)
        packed.rename(target / source.name)
    else:
        unzip(packed, folder)
    packed.unlink(missing_ok=True)


def _lay_out(workplace: Workplace, fetches: list[Fetch], limit_mib: int) -> None:
    directory = Path(workplace.directory)
    directory.mkdir(mode=0o700)
    (directory / "tmp").mkdir()
    (directory / SCRIPT).write_text(workplace.script)
    (directory / TOKENS).touch(mode=0o600)
    (directory / TOKENS).write_bytes(workplace.tokens)
    folder = Folder(directory, limit_mib)
    for fetch in fetches:
        (content,) = Path(fetch.entry, READY).iterdir()
        folder.make_room(fetch.resource.link).symlink_to(content)


if __name__ == "__main__":
    try:
        follow(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Order))
    except TreadleError as failure:
        print(failure)
        sys.exit(1)
