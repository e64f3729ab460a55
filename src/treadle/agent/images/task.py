"""A task in an image: which of the node's files it sees, and whose variables count."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Final

from msgspec import Struct

from treadle.agent.images import host_commands, nvidia
from treadle.agent.images.apptainer import Apptainer
from treadle.agent.images.entering import enter
from treadle.agent.images.podman import Podman
from treadle.model.errors import TreadleError
from treadle.model.images import Mount
from treadle.protocol.agent import Launch

_DEFAULT_PATH: Final = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_THE_IMAGES_OWN: Final = re.compile(
    r"/|/(etc|opt|var|run|usr|usr/local)|(/usr(/local)?)?/(s?bin|lib(64)?)|/(dev|proc|sys)(/.*)?"
)
"""A directory or home here would hide the image's programs. The last three are there in any case."""
_HOSTS_SOFTWARE: Final = re.compile(
    r"(LD_|CONDA_|_CE_|LMOD_|MODULE|BASH_FUNC_|PYENV_).*|(|PYTHON|CLASS|MAN|C|LIBRARY_|PKG_CONFIG_|NODE_|LOC)PATH"
    r"|PYTHONHOME|VIRTUAL_ENV|(JAVA|CUDA|R|GEM)_HOME|GOROOT|R_LIBS.*|PERL5LIB|BASH_ENV|SHELL"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
)
"""Variables that point at what is installed on the submitter's machine. Inherited ones stay outside."""


class Image(Struct, frozen=True):
    """One that is ready on this node."""

    engine: Apptainer | Podman
    root: str
    env: dict[str, str]
    empty: str
    commands: str
    """These two are folders of the cache."""


def enter_image(
    image: Image,
    launch: Launch,
    user: tuple[str, str],
    folders: Iterable[str],
    env: Mapping[str, str],
    defaults: Collection[str],
    set_by_node: Collection[str],
) -> dict[str, str]:
    """It keeps the current directory, and the `folders`. Returns `env` as the image changes it."""
    assert launch.image
    cwd = os.getcwd()  # noqa: PTH109
    driver = nvidia.driver_mounts() if launch.assignment.gpus else []
    commands = host_commands.mounts(image.commands) if launch.is_room else []
    shared = ["/tmp", "/var/tmp", env.get("HOME", ""), env.get("TMPDIR", ""), cwd, *folders]
    try:
        mounts = _mounts([*launch.image.mounts, *driver, *commands], shared)
        own = enter(image.engine, image.root, mounts, image.empty, user) | image.env
        os.chdir(cwd)
    except (TreadleError, OSError) as error:
        lacks_shell = not (os.path.lexists(f"{image.root}/bin/sh") or os.path.islink(f"{image.root}/bin"))  # noqa: PTH114
        problem = "it has no /bin/sh" if lacks_shell else error
        raise TreadleError(f"cannot start the image {launch.image.name}: {problem}") from None
    inherited = {*launch.image.inherited, *(os.fsdecode(entry).partition("=")[0] for entry in launch.binary_env)}
    inherited -= {*launch.explicit_env, *set_by_node}
    yielding = inherited | ({"PATH", *defaults} - {*launch.env, *set_by_node})
    kept = {name: value for name, value in env.items() if not (name in inherited and _HOSTS_SOFTWARE.fullmatch(name))}
    merged = kept | {"PATH": _DEFAULT_PATH} | own | {name: env[name] for name in env.keys() - yielding}
    merged |= nvidia.variables(merged) if driver else {}
    return merged | (host_commands.variables(merged, env["PATH"]) if commands else {})


def _mounts(asked: list[Mount], shared: Iterable[str]) -> list[Mount]:
    """Outer ones first. What was asked for has the last word on all that lies below its target."""
    for mount in asked:
        try:
            Path(mount.source).stat()
        except OSError as error:
            raise TreadleError(f"cannot mount {mount.source}: {error.strerror}") from None
    folders = {os.path.normpath(path) for path in shared if path.startswith("/") and os.access(path, os.F_OK)}
    usual = [
        Mount(path, path)
        for path in folders
        if not _THE_IMAGES_OWN.fullmatch(path) and not any(Path(path).is_relative_to(each.target) for each in asked)
    ]
    return sorted([*usual, *asked], key=lambda mount: Path(mount.target).parts)
