"""The variables by which a container asks YARN for Docker. What cannot be honoured is refused by its name."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple

from treadle.model.errors import InputError
from treadle.model.images import parse_image, parse_mount

_PREFIX: Final = "YARN_CONTAINER_RUNTIME_"
_TYPE: Final = f"{_PREFIX}TYPE"
_IMAGE: Final = f"{_PREFIX}DOCKER_IMAGE"
_MOUNTS: Final = f"{_PREFIX}DOCKER_MOUNTS"
_MAX_MOUNTS: Final = 64
_AS_IT_IS_HERE: Final = {
    f"{_PREFIX}DOCKER_CONTAINER_NETWORK": "host",
    f"{_PREFIX}DOCKER_CONTAINER_PID_NAMESPACE": "host",
    f"{_PREFIX}DOCKER_DELAYED_REMOVAL": "false",
    f"{_PREFIX}DOCKER_RUN_OVERRIDE_DISABLE": "false",
    f"{_PREFIX}DOCKER_RUN_PRIVILEGED_CONTAINER": "false",
    f"{_PREFIX}DOCKER_SERVICE_MODE": "false",
    f"{_PREFIX}YARN_SYSFS_ENABLE": "false",
}


class DockerRequest(NamedTuple):
    image: str
    mounts: tuple[str, ...]


def docker_request(env: Mapping[str, str]) -> DockerRequest | None:
    """As in YARN, the other variables mean nothing without the type."""
    if (kind := env.get(_TYPE, "")) in ("", "default"):
        return None
    if kind != "docker":
        raise InputError(f"{_TYPE} is {kind[:50]!r}; write docker for an image, or default")
    for name, value in env.items():
        is_dockers = name.startswith(_PREFIX) and not name.startswith(f"{_PREFIX}RUNC_")
        if is_dockers and name not in (_TYPE, _IMAGE, _MOUNTS) and value.lower() not in ("", _AS_IT_IS_HERE.get(name)):
            advice = f"leave it out, or write {_AS_IT_IS_HERE[name]}" if name in _AS_IT_IS_HERE else "leave it out"
            raise InputError(f"{name[:100]} is {value[:50]!r}, which containers here cannot honour; {advice}")
    name = _IMAGE
    try:
        parse_image(image := env.get(_IMAGE, ""))
        name = _MOUNTS
        mounts = tuple(_mount(text) for text in env.get(_MOUNTS, "").split(",") if text)
        if len({parse_mount(mount).target for mount in mounts}) < len(mounts) or len(mounts) > _MAX_MOUNTS:
            raise InputError(f"give at most {_MAX_MOUNTS} mounts, each with a target of its own")
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return DockerRequest(image, mounts)


def _mount(text: str) -> str:
    """Mounts here are private in any case. No other kind of propagation is had."""
    return re.sub(r"(:r[ow])\+r?private$|:r?private$", r"\1", text)
