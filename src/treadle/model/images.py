"""How an image and its mounts are written. They are users' text: a tool gets only what has been parsed here."""

import re
from collections.abc import Mapping, Sequence
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.errors import InputError

EngineName = Literal["apptainer", "podman"]

DOCKER_HUB: Final = "docker.io"
DIGEST: Final = re.compile(r"sha256:[0-9a-f]{64}")
ANY_ENGINE: Final = "runs/images"
APPTAINER: Final = "runs/apptainer"
"""These two are labels that an agent gives its node, and that an image asks for."""
HOSTS_PATH: Final = "TREADLE_HOST_PATH"
"""Set for an allocation's command that runs in an image: where the node's own `treadle` and `srun` are."""
ROOTS_FOLDER: Final = "TREADLE_HOST_SOCKETS"
"""Set for those commands, to which root looks like any other user: a folder in which only root can make a socket."""

_FILE_SUFFIXES: Final = (".sif", ".simg", ".tar", ".tar.gz", ".tgz", ".sqsh", ".squashfs")
_WORD: Final = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY: Final = re.compile(rf"{_WORD}(?:\.{_WORD})*(?::[0-9]{{1,5}})?")
_COMPONENT: Final = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG: Final = re.compile(r"[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}")
_TRANSPORT: Final = re.compile(
    r"(?:oci|oci-archive|docker-archive|docker-daemon|containers-storage|dir|sif|tarball|ostree):|[a-z0-9+-]+://"
)
_MAX_NAME_LENGTH: Final = 255


class Reference(Struct, frozen=True):
    """An image in a registry, in full, so that no tool searches for it."""

    registry: str
    repository: str
    tag: str = "latest"
    digest: str | None = None
    """It counts in place of the tag."""

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}" + (f"@{self.digest}" if self.digest else f":{self.tag}")


class Mount(Struct, frozen=True):
    source: str
    target: str
    read_only: bool = False


def engine_labels(engines: Sequence[str]) -> dict[str, str]:
    return dict.fromkeys([ANY_ENGINE, *(f"runs/{name}" for name in engines)], "true") if engines else {}


def labels_needed(image: str | None) -> dict[str, str]:
    if image is None:
        return {}
    return {APPTAINER if image.startswith("/") and image.endswith(".sif") else ANY_ENGINE: "true"}


def pinned(image: str, digests: Mapping[str, str]) -> str:
    """In full, and by its digest if its job has one for that tag."""
    parsed = parse_image(image)
    if isinstance(parsed, Reference) and (digest := digests.get(str(parsed))):
        return str(replace(parsed, digest=digest))
    return str(parsed)


def is_path(text: str) -> bool:
    """Whether a user who writes this means a file or folder."""
    return text.startswith(("/", ".", "~")) or (text.endswith(_FILE_SUFFIXES) and not _TRANSPORT.match(text))


def parse_image(text: str) -> Reference | str:
    """A reference, or an absolute path."""
    if not text.isprintable():
        raise InputError(f"the image {text[:200]!r} has a character that cannot be printed")
    if not is_path(text):
        return _reference(text)
    if not text.startswith("/"):
        raise InputError(f"the image {text[:200]!r} must be an absolute path")
    return text


def _reference(text: str) -> Reference:
    def bad(problem: str) -> InputError:
        return InputError(f"{text[:200]!r} names no image: {problem}")

    rest = text.removeprefix("docker://")
    if _TRANSPORT.match(rest):
        raise bad("write a name in a registry, or the path of a file or folder, with no transport before it")
    rest, at, digest = rest.partition("@")
    if at and not DIGEST.fullmatch(digest):
        raise bad("after @ come sha256: and 64 hexadecimal digits")
    registry, separator, name = rest.partition("#" if "#" in rest else "/")  # Enroot's spelling has a #.
    if not (separator == "#" or (separator and (registry == "localhost" or re.search(r"[.:]", registry)))):
        registry, name = DOCKER_HUB, rest
    repository, colon, tag = name.partition(":")
    if len(registry) + len(repository) >= _MAX_NAME_LENGTH:
        raise bad(f"a name has at most {_MAX_NAME_LENGTH} characters")
    if not _REGISTRY.fullmatch(registry) or not (registry == "localhost" or re.search(r"[.:]", registry)):
        raise bad("a registry is a host name with a dot or a port")
    if not 0 < int(registry.partition(":")[2] or 443) < 1 << 16:
        raise bad("a port is from 1 to 65535")
    if not all(map(_COMPONENT.fullmatch, repository.split("/"))):
        raise bad("a name is lower-case letters and digits, joined by . _ - or /; a path starts with / or ./")
    if colon and not _TAG.fullmatch(tag):
        raise bad("a tag is up to 128 letters, digits and . _ -")
    if (registry := registry.lower()) in (DOCKER_HUB, f"index.{DOCKER_HUB}", f"registry-1.{DOCKER_HUB}"):
        registry, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
    return Reference(registry, repository, tag or "latest", digest or None)


def parse_mount(text: str) -> Mount:
    """`SOURCE[:TARGET][:ro|rw]`."""
    paths = text.split(":")
    mode = paths.pop() if len(paths) > 1 and paths[-1] in ("ro", "rw") else "rw"
    if len(paths) > 2 or not text.isprintable() or not all(path.startswith("/") for path in paths):
        raise InputError(f"{text[:200]!r} is no mount: write /SOURCE or /SOURCE:/TARGET, and then perhaps :ro")
    parts = [part for part in paths[-1].split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise InputError(f"{text[:200]!r} is no mount: its target lies below the image's root, and has no ..")
    return Mount(paths[0], "/" + "/".join(parts), mode == "ro")
