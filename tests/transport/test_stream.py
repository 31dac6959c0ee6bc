"""The channel between a supervisor and a worker."""

import asyncio
import socket
import tracemalloc
from contextlib import closing

import pytest
import uvloop

from remoor._link.stream import READ_BYTES, StreamChannel


class Recorder(asyncio.Queue):
    frame = lost = asyncio.Queue.put_nowait


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_peer_that_dies_with_our_bytes_unread_is_read_to_the_end_and_then_lost(run):
    async def main():
        ours, theirs = socket.socketpair()
        channel = StreamChannel(ours)
        channel.open(seen := Recorder())
        channel.write(b"never read")
        theirs.sendall((4).to_bytes(4) + b"last")
        theirs.close()
        async with asyncio.timeout(10):
            return [await seen.get(), await seen.get()]

    assert run(main()) == [b"last", "the peer closed the connection"]


async def test_reading_a_small_frame_allocates_no_large_block():
    """A large block that is shrunk to fit after each read fragments the heap."""
    ours, theirs = socket.socketpair()
    channel = StreamChannel(ours)
    channel.open(seen := Recorder())

    async def read_one():
        theirs.sendall((5).to_bytes(4) + b"small")
        assert await seen.get() == b"small"

    with theirs, closing(channel):
        await read_one()  # A thread's first read makes its buffer.
        tracemalloc.start()
        try:
            await read_one()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < READ_BYTES / 2
