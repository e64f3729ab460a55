import asyncio
import socket

from treadle.protocol.agent import LogChunk
from treadle.protocol.framing import BUFFERED_BYTES, Channel


def test_messages_for_a_slow_peer_wait_unencoded_and_keep_their_order():
    async def exchange():
        streams = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
        sender, receiver = (Channel(reader, writer, LogChunk) for reader, writer in streams)
        shared = bytes(1 << 20)
        for number in range(30):
            sender.send(LogChunk(number, 0, shared if number % 2 else b""))
        buffered = streams[0][1].transport.get_write_buffer_size()
        return buffered, [(await receiver.receive(30)).request for _ in range(30)]

    buffered, received = asyncio.run(exchange())
    assert (buffered < 3 * BUFFERED_BYTES, received) == (True, list(range(30)))
