"""The lines of the Agent Client Protocol. A bad one must not cost the next."""

import asyncio

from remoor.acp._lines import LineTransport
from tests.fuzz.junk import JSON


class _Counting(LineTransport):
    refused = 0

    async def malformed(self, error):
        self.refused += 1


async def lines(junk, count, trail):
    refused = 0
    for _ in range(count):
        good = b'{"jsonrpc":"2.0","id":1,"method":"a","params":{"text":"\\ud83d\\ude00"}}'
        trail.append(junk.spoil(good, JSON).replace(b"\n", b" "))
        reader = asyncio.StreamReader()
        reader.feed_data(trail[-1] + b'\n{"id":"next"}\n')
        reader.feed_eof()
        peer = _Counting(reader, None)
        while (message := await peer.receive()) != {"id": "next"}:
            assert message is not None, "a bad line swallowed the one after it"
        refused += peer.refused
    return refused
