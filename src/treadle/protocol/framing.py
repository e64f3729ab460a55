"""Messages on a stream: a four-byte length, then msgpack."""

import asyncio
from typing import Any, Final, Generic, TypeVar

import msgspec

MAX_FRAME_BYTES: Final = 16 << 20
Incoming = TypeVar("Incoming")

_encode = msgspec.msgpack.Encoder().encode


class Channel(Generic[Incoming]):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, incoming: Any) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder: msgspec.msgpack.Decoder[Incoming] = msgspec.msgpack.Decoder(incoming)

    def send(self, message: msgspec.Struct) -> None:
        """On a closed channel the message is dropped: both sides catch up when they next connect."""
        if not self._writer.is_closing():
            body = _encode(message)
            self._writer.write(len(body).to_bytes(4) + body)

    async def receive(self) -> Incoming:
        """Raises `ConnectionError` at the end of the stream, and for a frame that is too large or malformed."""
        try:
            length = int.from_bytes(await self._reader.readexactly(4))
            if length > MAX_FRAME_BYTES:
                raise ConnectionError(f"a frame of {length} bytes is over the limit of {MAX_FRAME_BYTES}")
            return self._decoder.decode(await self._reader.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ConnectionError("the connection was closed") from None
        except msgspec.DecodeError as error:
            raise ConnectionError(f"a malformed message: {error}") from None

    def close(self) -> None:
        self._writer.close()
