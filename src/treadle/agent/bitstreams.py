"""A private copy of a job's bitstream. The vendor's tool runs as the agent, so it never sees the user's own file."""

import hashlib
import subprocess
from pathlib import Path
from typing import Final

from treadle.agent.plan import Account
from treadle.model.errors import TreadleError

MAX_BITSTREAM_BYTES: Final = 2 << 30


def copy_bitstream(source: Path, sha256: str, account: Account, copy: Path, timeout_s: float) -> None:
    """Blocks. A process of the user's own reads the file: root would see too much, and on NFS too little."""
    user = account.credentials
    with copy.open("w+b") as file:
        try:
            reader = subprocess.run(
                ["head", "-c", str(MAX_BITSTREAM_BYTES + 1), "--", source],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
                env={"PATH": "/usr/bin:/bin"},
                cwd="/",
                user=user.uid if user else None,
                group=user.gid if user else None,
                extra_groups=user.groups if user else None,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise TreadleError(f"cannot read the bitstream {source} within {timeout_s:g}s") from None
        if reader.returncode:
            reason = reader.stderr.decode(errors="replace").strip().rpartition(": ")[2]
            raise TreadleError(f"cannot read the bitstream {source} as {account.name}: {reason}")
        if copy.stat().st_size > MAX_BITSTREAM_BYTES:
            raise TreadleError(f"the bitstream {source} is larger than {MAX_BITSTREAM_BYTES >> 30} GiB")
        file.seek(0)
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256.lower():
            raise TreadleError(f"the bitstream {source} has changed since the job was submitted")
