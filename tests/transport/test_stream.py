"""The channel between a supervisor and a worker."""

import asyncio
import socket

import pytest
import uvloop

from remoor._link.stream import StreamChannel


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
