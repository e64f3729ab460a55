"""Messages on a stream: a four-byte length, then msgpack."""

import asyncio
import socket
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any, Final, Generic, TypeVar

import msgspec

from treadle.protocol.tasks import within

MAX_FRAME_BYTES: Final = 16 << 20
BUFFERED_BYTES: Final = 1 << 20
Incoming = TypeVar("Incoming")
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_encode = msgspec.msgpack.Encoder().encode
_decoder_for = cache(msgspec.msgpack.Decoder)


class Unreadable(ConnectionError):
    """A frame that is too large, or that holds no message that this release knows."""


class Channel(Generic[Incoming]):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, incoming: Any) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder: msgspec.msgpack.Decoder[Incoming] = _decoder_for(incoming)
        self._unsent: deque[msgspec.Struct] = deque()

    @property
    def own_host(self) -> str:
        """The address of this end. That of a Unix socket is loopback."""
        address = self._writer.get_extra_info("sockname")
        return str(address[0]) if isinstance(address, tuple) else "127.0.0.1"

    @property
    def peer_certificate(self) -> bytes | None:
        return peer_certificate(self._writer)

    def send(self, message: msgspec.Struct) -> None:
        """On a closed channel the message is dropped: both sides catch up when they next connect."""
        if self._writer.is_closing():
            return
        if not self._unsent and self._writer.transport.get_write_buffer_size() < BUFFERED_BYTES:
            self._write(message)
            return
        # A job's launches share its command and environment until they are encoded, so they wait as they are.
        self._unsent.append(message)
        if len(self._unsent) == 1:
            self._flushing = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        with suppress(OSError):
            while self._unsent and not self._writer.is_closing():
                await self._writer.drain()
                await asyncio.sleep(0)
                self._write(self._unsent.popleft())

    def _write(self, message: msgspec.Struct) -> None:
        if not self._writer.is_closing():
            body = _encode(message)
            self._writer.write(len(body).to_bytes(4) + body)

    async def drain(self) -> None:
        await self._writer.drain()

    async def receive(self, timeout_s: float | None = None, limit_bytes: int = MAX_FRAME_BYTES) -> Incoming:
        """Every failure, the end of the stream and a timeout too, is an `OSError`."""
        if timeout_s is not None:
            return await within(self.receive(None, limit_bytes), timeout_s)
        try:
            length = int.from_bytes(await self._reader.readexactly(4))
            if length > limit_bytes:
                raise Unreadable(f"a frame of {length} bytes is over the limit of {limit_bytes}")
            return self._decoder.decode(await self._reader.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ConnectionError("the connection was closed") from None
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"a malformed message: {error}") from None

    def close(self) -> None:
        """Closes once the buffered messages are written."""
        self._writer.close()

    def abort(self) -> None:
        self._writer.transport.abort()


def socket_of(writer: asyncio.StreamWriter) -> socket.socket:
    """A peer may hang up at any moment, and a transport that has closed has none."""
    connection: socket.socket | None = writer.get_extra_info("socket")
    if connection is None:
        raise ConnectionResetError("the connection was closed")
    return connection


def peer_certificate(writer: asyncio.StreamWriter) -> bytes | None:
    tls = writer.get_extra_info("ssl_object")
    return tls.getpeercert(binary_form=True) if tls else None
