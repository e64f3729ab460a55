"""A private folder for each task that needs one. It holds the copy of the task's script."""

import asyncio
import os
import stat
import tempfile
from pathlib import Path

from treadle.agent.containers.record import Accepted
from treadle.agent.removal import remove_tree
from treadle.agent.supervisor.script import script_files
from treadle.agent.supervisor.spec import Account
from treadle.model.errors import TreadleError
from treadle.protocol.agent import Launch


class TaskFolders:
    def __init__(self) -> None:
        self._parent = _temporary_folder()

    def name_for(self, launch: Launch, marker: str) -> str | None:
        """It is recorded before it is made, so no crash leaves it behind. Nobody can guess it, and take it first."""
        return str(self._parent / f"{marker}-{os.urandom(8).hex()}") if launch.script else None

    async def make(self, accepted: Accepted, account: Account) -> None:
        if accepted.folder:
            making = asyncio.ensure_future(asyncio.to_thread(_make, Path(accepted.folder), accepted.launch, account))
            try:
                await asyncio.shield(making)
            except asyncio.CancelledError:
                await asyncio.gather(making, return_exceptions=True)  # Or it could appear after its removal.
                raise

    async def remove(self, accepted: Accepted) -> None:
        if accepted.folder:
            await asyncio.to_thread(_remove, Path(accepted.folder))


def _temporary_folder() -> Path:
    """A root agent's own may be closed to its users."""
    folder = Path(tempfile.gettempdir())
    is_open = os.geteuid() != 0 or all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))
    return folder if is_open else Path("/tmp")


def _make(folder: Path, launch: Launch, account: Account) -> None:
    """The folder stays the agent's, so that the user can put no link where the agent will write."""
    try:
        folder.mkdir(mode=0o700)
        for path, content in script_files(launch, folder).items():
            path.write_bytes(content)
            path.chmod(0o500)
            if account.credentials:
                os.chown(path, account.credentials.uid, account.credentials.gid)
        if account.credentials:
            folder.chmod(0o711)
    except OSError as error:
        raise TreadleError(f"cannot make the task's folder in {folder.parent}: {error.strerror}") from error


def _remove(folder: Path) -> None:
    try:
        if folder.lstat().st_uid == os.geteuid():  # After a reboot, anyone may have taken the name.
            for path in folder.iterdir():
                path.unlink()
            folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError:
        remove_tree(folder)
