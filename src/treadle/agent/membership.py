"""Who this agent is, whose it is, and the newest manager that it has obeyed."""

import uuid
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from treadle.config.state_dir import write_private
from treadle.model.errors import TreadleError

FORMAT_VERSION: Final = 1


class _Versioned(Struct, frozen=True):
    version: int


class Membership(_Versioned, frozen=True):
    agent_id: str
    cluster_id: str | None = None
    epoch: int = 0

    @staticmethod
    def load(path: Path) -> "Membership":
        if not path.exists():
            Membership(FORMAT_VERSION, uuid.uuid4().hex).save(path)
        content = path.read_bytes()
        try:
            version = msgspec.json.decode(content, type=_Versioned).version
            if version > FORMAT_VERSION:
                raise TreadleError(
                    f"{path} has format {version}, from a newer Treadle; this one reads {FORMAT_VERSION}"
                )
            return msgspec.json.decode(content, type=Membership)
        except msgspec.DecodeError as error:
            raise TreadleError(f"{path} is damaged: {error}") from None

    def save(self, path: Path) -> None:
        write_private(path, msgspec.json.encode(self))
