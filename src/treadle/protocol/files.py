"""The files by which a manager tells others where it is, and how to know it."""

import base64
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from treadle.model.errors import InputError
from treadle.model.principal import Principal

Version = Annotated[int, Meta(ge=1, le=1)]


class Address(Struct, frozen=True):
    host: str
    port: Annotated[int, Meta(ge=1, le=65535)]

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class YarnAddresses(Struct, frozen=True):
    rpc: Address
    containers: Address
    web: Address
    proxy: Address
    """Masters' own pages are served from another origin than ours."""


class Endpoints(Struct, kw_only=True):
    version: Version = 1
    http: str
    """On loopback only."""
    https: str | None = None
    yarn_rest: str | None = None


class JoinFile(Struct, kw_only=True):
    """All that an agent needs. Whoever holds it can become a node, and so vouch for any user."""

    version: Version = 1
    managers: list[Address]
    authority: str
    token: str
    store: str | None = None
    """Without its password. The last resort, for finding a manager that came after this file."""


class Access(Struct, kw_only=True):
    """All that a client needs."""

    version: Version = 1
    managers: Annotated[list[Address], Meta(min_length=1)]
    authority: str
    token: str
    store: str | None = None

    def as_line(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()

    @staticmethod
    def from_line(line: str) -> "Access":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode("".join(line.split())), type=Access)
        except ValueError:
            raise InputError("that is not a whole login line, as `treadle token create` prints it") from None


class Peer(Struct, frozen=True):
    """A manager, as the others on its store know it."""

    id: str
    api: Address
    agents: Address
    owner: Principal
    owner_token_digest: str
    """So that the token in any manager's directory works on the leader."""
    knows: tuple[str, ...] = ()
    """The managers that its files name."""
    yarn: YarnAddresses | None = None
