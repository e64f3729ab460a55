"""Messages on a stream: a four-byte length, then msgpack."""

import asyncio
from functools import cache
from typing import Any, Final, Generic, TypeVar

import msgspec

MAX_FRAME_BYTES: Final = 16 << 20
Incoming = TypeVar("Incoming")

_encode = msgspec.msgpack.Encoder().encode
_decoder_for = cache(msgspec.msgpack.Decoder)


class Unreadable(ConnectionError):
    """A frame that is too large, or that holds no message that this release knows."""


class Channel(Generic[Incoming]):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, incoming: Any) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder: msgspec.msgpack.Decoder[Incoming] = _decoder_for(incoming)

    @property
    def own_host(self) -> str:
        """The address of this end. That of a Unix socket is loopback."""
        address = self._writer.get_extra_info("sockname")
        return str(address[0]) if isinstance(address, tuple) else "127.0.0.1"

    def send(self, message: msgspec.Struct) -> None:
        """On a closed channel the message is dropped: both sides catch up when they next connect."""
        if not self._writer.is_closing():
            body = _encode(message)
            self._writer.write(len(body).to_bytes(4) + body)

    async def receive(self, timeout_s: float | None = None, limit_bytes: int = MAX_FRAME_BYTES) -> Incoming:
        """Every failure, the end of the stream and a timeout too, is an `OSError`."""
        try:
            async with asyncio.timeout(timeout_s):
                length = int.from_bytes(await self._reader.readexactly(4))
                if length > limit_bytes:
                    raise Unreadable(f"a frame of {length} bytes is over the limit of {limit_bytes}")
                return self._decoder.decode(await self._reader.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ConnectionError("the connection was closed") from None
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"a malformed message: {error}") from None

    def close(self) -> None:
        """After what was sent has gone."""
        self._writer.close()

    def abort(self) -> None:
        self._writer.transport.abort()
