"""The agent that both versions serve. Its input is a list: a method's name, and its arguments."""

import asyncio
import os

import remoor


class Agent:
    def __init__(self, session):
        self.session = session

    async def turn(self, turn):
        name, *arguments = turn.input
        return await getattr(self, name)(turn, *arguments)

    async def say(self, turn, *values):
        """Emits each value, adds them to those in `state`, and returns all so far."""
        for value in values:
            await turn.emit(value)
        self.session.state["said"] = [*self.session.state.get("said", []), *values]
        return self.session.state["said"]

    async def ask(self, turn, *questions):
        """Takes steers and a hold, and emits the answer to each question. Returns the steers."""
        steers = []
        turn.on_steer(steers.append)
        with self.session.hold("an approval"):
            for question in questions:
                await turn.emit(await turn.ask(question, timeout=3000))
        return steers

    async def count(self, turn, file):
        """Emits 0, 1, 2... until `file` exists, and returns how many that were."""
        number = 0
        while not os.path.exists(file):
            await turn.emit(number)
            number += 1
            await asyncio.sleep(0.005)
        return number

    async def linger(self, turn, file):
        """Ignores being cancelled until `file` exists."""
        await turn.emit("lingering")
        while not os.path.exists(file):
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                await turn.emit("not yet")

    async def delegate(self, turn, key, file):
        """Runs `count` in a child, through the agent's own client."""
        child = await self.session.client.open(key, parent=self.session.key)
        return await (await child.submit(["count", file])).result()

    async def where(self, turn):
        """Which copy of remoor runs this turn."""
        return remoor.__file__

    async def fail(self, turn):
        raise ValueError("the agent broke")

    async def die(self, turn):
        os._exit(3)
