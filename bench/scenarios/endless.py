"""A turn that streams, and is verified, until something ends it."""

import asyncio
from typing import Self

import remoor
from bench.trial import until
from bench.verify import Check, require


class Endless:
    def __init__(self, turn: remoor.Turn, check: Check) -> None:
        self.turn = turn
        self.check = check
        self._flowing = asyncio.Event()
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, session: remoor.Session, check: Check) -> Self:
        """Returns once the first event has arrived."""
        self = cls(await session.submit(check.job), check)
        await self._flowing.wait()
        return self

    async def advance(self, events: int) -> None:
        """Wait for that many more events, or for the end."""
        wanted = self.check.seen + events
        await until(lambda: self.check.seen >= wanted or self._reader.done())

    async def cancel(self) -> None:
        await self.turn.cancel()
        await self.ended("cancelled")

    async def ended(self, status: str) -> None:
        """Wait for the reader to catch up, and judge what it saw."""
        actual = await self._reader
        require(actual == status, f"a turn ended {actual}, not {status}")
        self.check.finish(cut_short=True)

    async def _read(self) -> str:
        try:
            outputs = self.turn.outputs()
            self.check.see(await anext(outputs))
            self._flowing.set()
            async for event in outputs:
                self.check.see(event)
        except remoor.TurnError as error:
            return error.code
        finally:
            self._flowing.set()
        return "completed"
