"""Rootless Podman, with a store that is thrown away.

It starts in a user namespace that holds the user's one id. So it needs no subordinate ids, leaves no file that the
user cannot delete, and starts no pause process. A container's store is in memory, and goes with its last process.
"""

import grp
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from treadle.agent.images.engine import Engine, Source, mount_option
from treadle.model.images import Mount

# Podman needs to be root in its namespace. The task joins the outer one, where its user keeps their id.
_IN_NAMESPACES: Final = ["unshare", "--map-current-user", "unshare", "--map-root-user", "--mount", "sh", "-ec"]
_IN_MEMORY: Final = 'mount -t tmpfs -o mode=700 podman "$1"; cd "$1"; shift'
_SETTINGS: Final = """
export HOME="$PWD" XDG_RUNTIME_DIR="$PWD/run"
export CONTAINERS_CONF="$PWD/engine.conf" CONTAINERS_STORAGE_CONF="$PWD/storage.conf"
export _CONTAINERS_USERNS_CONFIGURED=done _CONTAINERS_ROOTLESS_UID=1 _CONTAINERS_ROOTLESS_GID=1
mkdir -m 700 run
printf '[engine]\\nlock_type="file"\\nevents_logger="none"\\ncgroup_manager="cgroupfs"\\n' >engine.conf
printf '[storage]\\ndriver="vfs"\\n' >storage.conf
program=$1 runtime=$2 driver=vfs; shift 2
podman() {
    "$program" --runtime="$runtime" --root="$HOME/$driver" --tmpdir="$HOME/$driver-tmp" \\
        --storage-driver=$driver --storage-opt=$driver.ignore_chown_errors=true "$@"
}
"""
_UNPACK: Final = """
root=$1 driver=overlay; shift
podman images >/dev/null 2>&1 || driver=vfs
image=$(podman pull --quiet "$@")
container=$(podman create --pull=never --network=host --image-volume=ignore --entrypoint=none "$image")
mkdir "$root"
{ podman export "$container" || : >failed; } | tar -x --no-same-owner --anchored --exclude='dev/?*' -C "$root"
test ! -e failed
podman image inspect --format='{{json .Config.Env}}' "$image"
"""
_RUN: Final = """
mkdir lower upper upper/etc spare root
mount --rbind "$1" lower
{ printf '%s\\n' "$2"; cat lower/etc/passwd || :; } >upper/etc/passwd 2>/dev/null
{ printf '%s\\n' "$3"; cat lower/etc/group || :; } >upper/etc/group 2>/dev/null
shift 3
while [ "$1" != -- ]; do mkdir -p "upper$1"; shift; done
shift
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=spare,userxattr image root
# Or the runtime would move its process to a cgroup of its own making, where the user may.
while read -r _ place kind _; do
    case $kind in cgroup*) mount -o remount,bind,ro "$place" ;; esac
done </proc/self/mounts
podman run "$@"
"""
_OPTIONS: Final = (
    *("--interactive", "--read-only", "--read-only-tmpfs=false", "--passwd=false", "--log-driver=none"),
    *(f"--{kind}=host" for kind in ("network", "pid", "ipc", "uts", "cgroupns")),
    *("--pids-limit=0", "--http-proxy=false", "--systemd=false", "--volume=/dev:/dev", "--volume=/sys:/sys"),
    *("--security-opt=unmask=ALL", "--security-opt=label=disable", "--security-opt=seccomp=unconfined"),
)
_APPTAINERS_START: Final = "/.singularity.d/actions/exec"


class Podman(Engine, frozen=True):
    runtime: str
    """The path of runc or crun."""

    def unpack(self, source: Source, root: Path, work: Path, env: dict[str, str]) -> dict[str, str]:
        options = [f"--authfile={source.auth_file}"] if source.auth_file else []
        options += ["--tls-verify=false"] * source.is_insecure
        name = f"{source.transport}:{'//' * (source.transport == 'docker')}{source.name}"
        script = [*_IN_NAMESPACES, _SETTINGS + _UNPACK, "sh", self.program, self.runtime]
        variables = json.loads(self.run([*script, str(root), *options, name], work, env))
        return dict(entry.split("=", 1) for entry in variables or () if "=" in entry)

    def container(self, root: str, mounts: Sequence[Mount], empty: str, user: tuple[str, str]) -> list[str]:
        (name, home), gid = user, os.getgid()
        group = name
        with suppress(KeyError):
            group = grp.getgrgid(gid).gr_name
        accounts = f"{name}:x:{os.getuid()}:{gid}::{home}:/bin/sh", f"{group}:x:{gid}:"
        script = [*_IN_NAMESPACES, _IN_MEMORY + _SETTINGS + _RUN, "sh", empty, self.program, self.runtime]
        options = [*_OPTIONS, *map(mount_option, mounts), "--rootfs", f"{empty}/root"]
        sets_variables = [_APPTAINERS_START] * os.path.lexists(root + _APPTAINERS_START)
        parents = _parents(root, [mount.target for mount in mounts] + ["/run/.containerenv"])
        return [*script, root, *accounts, *parents, "--", *options, *sets_variables]


def _parents(root: str, targets: list[str]) -> list[str]:
    """The image's folders in which mount points are made. The overlay gets its own, since they may be another's."""
    real = os.path.realpath(root)
    folders = {str(parent) for target in targets for parent in Path(target).parents[:-1]}
    return sorted(
        name for name in folders if os.path.realpath(real + name) == real + name and Path(real + name).is_dir()
    )
