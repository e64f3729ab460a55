"""A user's password for a registry, from where `podman login`, `apptainer registry login` or `docker login` put it."""

import base64
import codecs
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from treadle.model.errors import TreadleError
from treadle.model.images import DOCKER_HUB, Reference

VARIABLES: Final = ("HOME", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG")
_HUB_KEY: Final = f"https://index.{DOCKER_HUB}/v1/"
_MAX_FILE_BYTES: Final = 1 << 20


class _Login(Struct):
    auth: str = ""


class _Logins(Struct, rename="camel"):
    auths: dict[str, _Login] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str = ""


class _HelpersAnswer(Struct, rename="pascal"):
    username: str
    secret: str


def find_login(reference: Reference, env: Mapping[str, str]) -> str | None:
    """`USER:PASSWORD` in base 64, from the first file that has one."""
    scopes = Path(reference.registry, reference.repository)
    for path in _files(env):
        logins = _read(path)
        by_scope = {_scope(key): login.auth for key, login in (logins.auths or {}).items()}
        if login := next(filter(None, (by_scope.get(str(scope)) for scope in (scopes, *scopes.parents))), None):
            if not re.fullmatch(r"[A-Za-z0-9+/=]+", login):
                raise TreadleError(f"the login for {reference.registry} in {path} is not base 64")
            return login
        helpers = {_scope(key): name for key, name in (logins.cred_helpers or {}).items()}
        if login := _ask_helper(helpers.get(reference.registry, logins.creds_store), reference.registry):
            return login
    return None


def auth_file(registry: str, login: str | None) -> bytes:
    """For an engine, which then looks nowhere else."""
    return msgspec.json.encode({"auths": {_key(registry): _Login(login)} if login else {}})


def _files(env: Mapping[str, str]) -> Iterator[Path]:
    home = env["HOME"]
    yield from (Path(name) for name in [env.get("REGISTRY_AUTH_FILE")] if name)
    yield from (Path(name, "containers/auth.json") for name in [env.get("XDG_RUNTIME_DIR")] if name)
    yield Path(env.get("XDG_CONFIG_HOME") or f"{home}/.config", "containers/auth.json")
    yield Path(home, ".apptainer/docker-config.json")
    yield Path(env.get("DOCKER_CONFIG") or f"{home}/.docker", "config.json")


def _read(path: Path) -> _Logins:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise TreadleError(f"cannot read the logins in {path}: it has over {_MAX_FILE_BYTES >> 20} MiB")
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8).strip() or b"{}", type=_Logins)
    except OSError:
        return _Logins()
    except (ValueError, RecursionError) as error:
        raise TreadleError(f"cannot read the logins in {path}: {error}") from None


def _key(registry: str) -> str:
    return _HUB_KEY if registry == DOCKER_HUB else registry


def _scope(key: str) -> str:
    """Old files have URLs, whose paths mean nothing."""
    scope = key.split("/")[2] if "://" in key else key
    return DOCKER_HUB if scope in (f"index.{DOCKER_HUB}", f"registry-1.{DOCKER_HUB}") else scope


def _ask_helper(name: str, registry: str) -> str | None:
    """Only one on the agent's PATH, since this runs outside any task's limits."""
    if not re.fullmatch(r"[\w.-]+", name):
        return None
    try:
        asked = [f"docker-credential-{name}", "get"]
        said = subprocess.run(asked, input=_key(registry).encode(), capture_output=True, check=True).stdout
        answer = msgspec.json.decode(said, type=_HelpersAnswer)
    except (OSError, subprocess.CalledProcessError, ValueError, RecursionError):
        return None
    return base64.b64encode(f"{answer.username}:{answer.secret}".encode()).decode()
