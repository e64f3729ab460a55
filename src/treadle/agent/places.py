"""Where an agent keeps what its users must reach."""

import os
import stat
from pathlib import Path


def open_to_users(folder: Path, fallback: Path) -> Path:
    """A root agent's own temporary folder may be closed to them."""
    is_open = os.geteuid() != 0 or all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))
    return folder if is_open else fallback
