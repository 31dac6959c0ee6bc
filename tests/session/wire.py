"""The far end of a link inside the process, for a test to play a supervisor or a client."""

import asyncio

from remoor._link.channel import MemoryChannel
from remoor._link.link import Link


async def settle():
    """Let all that is under way in this process happen. It involves no timer and no thread."""
    for _ in range(50):
        await asyncio.sleep(0)


class Wire:
    """Give `channel` to the part that is under test."""

    def __init__(self, codec):
        ours, self.channel = MemoryChannel.pair()
        self.messages = []
        self.link = Link(ours, codec, self.messages.append, lambda why: None)

    async def send(self, *messages):
        for message in messages:
            self.link.send(message)
        await settle()

    def got(self, kind):
        return [message for message in self.messages if isinstance(message, kind)]
