"""The files by which a manager tells others where it is."""

from typing import Annotated

from msgspec import Meta, Struct

Version = Annotated[int, Meta(ge=1, le=1)]


class Endpoints(Struct, kw_only=True):
    version: Version = 1
    http: str


class JoinFile(Struct, kw_only=True):
    version: Version = 1
    socket: str
