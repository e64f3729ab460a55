"""What Treadle needs of Apptainer and of Podman: to unpack an image into a folder, and to make a container of one."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final, Literal

from msgspec import Struct

from treadle.model.errors import TreadleError
from treadle.model.images import Mount

_QUOTED_CHARACTERS: Final = 600


class Source(Struct, frozen=True):
    """An image, in words that both engines take. No user's text is in it but a parsed reference."""

    transport: Literal["docker", "oci", "oci-archive", "docker-archive", "sif"]
    name: str
    auth_file: str = ""
    is_insecure: bool = False


class Engine(Struct, frozen=True, tag=True):
    """Its methods are called as the job's user."""

    program: str
    path: str
    """Where it finds its helpers."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def unpack(self, source: Source, root: Path, work: Path, env: dict[str, str]) -> dict[str, str]:
        """Make the folder `root`. Returns those of the image's variables that the folder does not hold."""
        raise NotImplementedError

    def container(self, root: str, mounts: Sequence[Mount], empty: str, user: tuple[str, str]) -> list[str]:
        """Put before a command, it runs that in a read-only container with this machine's processes and devices.

        `empty` is a folder to mount on, and `user` a name and a home. Killing its processes must leave nothing behind.
        """
        raise NotImplementedError

    def run(self, command: list[str], work: Path, env: dict[str, str]) -> str:
        """With a home of its own, so that no user's settings apply."""
        env = env | {"PATH": self.path, "HOME": str(work), "TMPDIR": str(work)}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=work, env=env)
        if done.returncode:
            raise self.failure(done.stderr)
        return done.stdout.decode(errors="replace")

    def failure(self, stderr: bytes) -> TreadleError:
        said = " ".join(stderr.decode(errors="replace").split())[-_QUOTED_CHARACTERS:]
        return TreadleError(f"{self.name} says: {said}" if said else f"{self.name} failed without a word")


def mount_option(mount: Mount) -> str:
    """Both engines read it as a line of CSV, so quotes keep a path's commas from starting another setting."""
    paths = (f"source={mount.source}", f"destination={mount.target}")
    quoted = ['"' + path.replace('"', '""') + '"' for path in paths]
    return ",".join(["--mount=type=bind", *quoted, *["ro"] * mount.read_only])
