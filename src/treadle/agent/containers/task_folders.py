"""A private folder for each task that needs one, for its TMPDIR and the copy of its script.

The folder stays the agent's, and only what is in it is the user's. So no user can put a link where the agent writes.
"""

import asyncio
import os
import stat
import tempfile
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from treadle.agent.containers.launch_errors import NodeFault
from treadle.agent.containers.record import Accepted
from treadle.agent.places import open_to_users
from treadle.agent.removal import remove_tree
from treadle.agent.supervisor.script import script_files
from treadle.agent.supervisor.spec import Account
from treadle.model.errors import InputError, os_errors_as
from treadle.protocol.tasks import in_own_thread

_THREAD: Final = "treadle-folder"
REMOVAL_PATIENCE_S: Final = 10.0
"""Then the task's room is given away, and the removal goes on."""


class TaskFolders:
    def __init__(self, scratch: Path | None, prefix: str) -> None:
        """`prefix` sets this agent's folders apart from those of others that share the place."""
        self._has_scratch = scratch is not None
        self._parent = (
            _checked_scratch(scratch) if scratch else open_to_users(Path(tempfile.gettempdir()), Path("/tmp"))
        )
        self._prefix = f"{prefix}-task-"
        self._making: dict[str, Future[None]] = {}

    def named_for(self, accepted: Accepted, host: Accepted | None) -> Accepted:
        """It is recorded before it is made, under a name that nobody can guess and take first."""
        has_tmpdir = self._has_scratch and host is None
        if not (has_tmpdir or accepted.launch.script):
            return replace(accepted, tmpdir=host.tmpdir) if host else accepted
        folder = f"{self._parent}/{self._prefix}{os.urandom(5).hex()}"  # Short, to leave room for a socket's name.
        return replace(accepted, folder=folder, tmpdir=f"{folder}/tmp" if has_tmpdir else host and host.tmpdir)

    async def make(self, accepted: Accepted, account: Account) -> None:
        if folder := accepted.folder:
            making = self._making[folder] = in_own_thread(partial(_make, Path(folder), accepted, account), _THREAD)
            await asyncio.wrap_future(making)

    async def remove(self, accepted: Accepted) -> None:
        if folder := accepted.folder:
            removal = in_own_thread(partial(_remove, Path(folder), self._making.pop(folder, None)), _THREAD)
            with suppress(TimeoutError):
                async with asyncio.timeout(REMOVAL_PATIENCE_S):
                    await asyncio.wrap_future(removal)

    def sweep(self, live: Iterable[Accepted]) -> None:
        """Before any launch: remove those whose record a power cut took, or whose removal was cut short."""
        kept = {accepted.folder for accepted in live}
        strays = [path for path in self._parent.glob(f"{self._prefix}*") if str(path) not in kept]

        def remove_all() -> None:
            for path in strays:
                _remove(path, None)

        if strays:
            in_own_thread(remove_all, _THREAD)


def _checked_scratch(scratch: Path) -> Path:
    with os_errors_as(f"cannot use the scratch folder {scratch}"):
        if not scratch.is_dir():
            scratch.mkdir(parents=True)
            scratch.chmod(0o755)
        scratch = scratch.resolve()
        status = scratch.stat()
    if not os.access(scratch, os.W_OK | os.X_OK):
        raise InputError(f"the agent cannot write in the scratch folder {scratch}")
    is_sticky = status.st_mode & stat.S_ISVTX
    if os.geteuid() == 0 and (status.st_uid != 0 or (status.st_mode & 0o022 and not is_sticky)):
        raise InputError(f"users could replace tasks' folders in {scratch}: it must be root's, with mode 755 or 1777")
    return scratch


def _make(folder: Path, accepted: Accepted, account: Account) -> None:
    try:
        folder.mkdir(mode=0o700)
        for path, content in script_files(accepted.launch, folder).items() if accepted.launch.script else ():
            path.write_bytes(content)
            path.chmod(0o500)
        if accepted.tmpdir and (tmpdir := Path(accepted.tmpdir)).parent == folder:
            tmpdir.mkdir(mode=0o700)
        if account.credentials:
            for path in folder.iterdir():
                os.chown(path, account.credentials.uid, account.credentials.gid)
            folder.chmod(0o711)
    except OSError as error:
        raise NodeFault(f"cannot make a task's folder in {folder.parent}: {error.strerror}") from None


def _remove(folder: Path, making: Future[None] | None) -> None:
    if making:
        making.exception()  # A stop does not wait for it.
    with suppress(OSError):
        status = folder.lstat()
        if status.st_uid == os.geteuid() and stat.S_ISDIR(status.st_mode):  # After a reboot anyone may take the name.
            try:
                for path in folder.iterdir():  # Most have next to nothing in them, which is not worth a process.
                    path.rmdir() if path.name == "tmp" else path.unlink()
                folder.rmdir()
            except OSError:
                remove_tree(folder)
