"""What each FPGA holds. No tool can read that back from a card, so the agent keeps a record."""

import asyncio
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.agent.versioned import read_versioned
from treadle.config.state_dir import write_private
from treadle.model.errors import InputError, TreadleError

VERSION = 1


class Loaded(Struct, frozen=True):
    ip_id: str | None
    sha256: str


class _Record(Struct):
    version: int
    boot_id: str
    cards: dict[str, Loaded]


class Contents:
    """A card that is not listed is blank or unknown. That is always safe to believe: it costs one programming."""

    def __init__(self, path: Path, boot_id: str) -> None:
        self._path = path
        self._boot_id = boot_id
        self._saved = self._read()
        self._writing = threading.Lock()
        self.cards = dict(self._saved)

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.cards.pop(key, None)

    async def save(self) -> None:
        if self.cards != self._saved or self._writing.locked():
            await asyncio.to_thread(self._write)

    def _read(self) -> dict[str, Loaded]:
        try:
            record = read_versioned(self._path, _Record, VERSION)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return {}
        except OSError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from None
        return record.cards if record.boot_id == self._boot_id else {}

    def _write(self) -> None:
        # The copy is taken under the lock, so that whichever thread writes last writes the latest.
        with self._writing:
            cards = dict(self.cards)
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_private(self._path, msgspec.json.encode(_Record(VERSION, self._boot_id, cards)))
            except OSError as error:
                raise TreadleError(f"cannot write {self._path}: {error.strerror}") from None
            self._saved = cards
