"""Apptainer, in a user namespace, so that it needs no setuid helper and no FUSE."""

from collections.abc import Sequence
from pathlib import Path

from treadle.agent.images.engine import Engine, Source, mount_option
from treadle.model.images import Mount


class Apptainer(Engine, frozen=True):
    def unpack(self, source: Source, root: Path, work: Path, env: dict[str, str]) -> dict[str, str]:
        name = {"sif": "", "docker": "docker://"}.get(source.transport, f"{source.transport}:") + source.name
        options = ["--sandbox", "--disable-cache", "--notest", *["--no-https"] * source.is_insecure]
        options += [f"--authfile={source.auth_file}"] if source.auth_file else []
        own = {"APPTAINER_CONFIGDIR": str(work / "settings"), "APPTAINER_CACHEDIR": str(work / "cache")}
        self.run([self.program, "--silent", "build", *options, str(root), name], work, env | own)
        return {}

    def container(self, root: str, mounts: Sequence[Mount], empty: str, user: tuple[str, str]) -> list[str]:
        options = ["--userns", "--no-eval", "--no-mount=home,cwd,tmp", "--pwd=/", *map(mount_option, mounts)]
        # Nobody can make that folder, so it reads no settings of the user's and writes none.
        return ["env", "APPTAINER_CONFIGDIR=/proc/none", self.program, "--silent", "exec", *options, root]
