"""A user who submits one script, and records all that it is shown."""

import asyncio
import contextlib
from typing import NamedTuple

from remoor import RemoorError, TurnError
from tests.resumption import scripts

RETRY_SECONDS = 0.2
TURN = "t"


class Errand(NamedTuple):
    """What one user does."""

    script: list
    think: float = 0
    """For how long it lets each question wait."""
    absent: bool = False
    schedules: tuple = ()
    """The timing of each, such as `{"after": 1}`."""
    at: float = 0

    def __str__(self):
        return f"{self.at:9.3f}  {self!r}"


def draw_errand(chance, longest_wait):
    one, absent = chance.choice, chance.random() < 0.4
    script = scripts.draw(chance, fickle=not absent, longest_sleep=longest_wait)
    schedules = tuple(
        {one(("after", "after", "every")): one((1, 2, 4)) * longest_wait / 3}
        for _ in range(one((0, 0, 0, 1, 2)))
    )
    return Errand(script, one((0, 0.1, 0.5, 2)) * longest_wait / 3, absent, schedules)


class User:
    """`connect()` gives a new client, and `finished(key, place)` reads the agent's facts.

    A user who is `absent` goes away after its last answer, and calls nothing until the agent has
    finished. So nothing but the supervisor can wake its turn. Every user waits like that for its
    schedules to fire.
    """

    def __init__(self, history, connect, finished, key, errand):
        self.history, self.connect, self.finished, self.key = history, connect, finished, key
        self.script, self.think, self.absent = errand.script, errand.think, errand.absent
        self._to_answer = scripts.count(self.script, "ask") + scripts.count(self.script, "steer")
        self._answered = set()
        self._to_schedule = {f"schedule {n}": when for n, when in enumerate(errand.schedules)}
        self._firings = [
            f"{id} {2 if 'every' in when else 1}" for id, when in self._to_schedule.items()
        ]

    async def run(self):
        self.history.record("submitted", key=self.key, script=self.script)
        await self._retried(self._attend)
        for place in [""] * self.absent + self._firings:
            while not self.finished(self.key, place):
                await asyncio.sleep(RETRY_SECONDS)
        await self._retried(self._look_back)

    async def close(self):
        async def close(session):
            await session.close()

        with contextlib.suppress(RemoorError):  # A retry finds that the session has gone.
            await self._retried(close, create=False)

    async def _retried(self, visit, create=True):
        """Some faults may refuse a call. None may lose a session or fail a turn."""
        while True:
            try:
                async with self.connect() as client:
                    self._client = client
                    return await visit(await client.open(self.key, create=create))
            except RemoorError as error:
                if error.code not in ("unavailable", "capacity"):
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def _attend(self, session):
        await session.submit(self.script, id=TURN)
        for id, when in list(self._to_schedule.items()):
            self.history.record("scheduled", key=self.key, place=id, when=when)
            await session.schedule({"schedule": id}, id=id, **when)
            del self._to_schedule[id]
        tasks = [asyncio.create_task(self._answer_all(session))]
        if not self.absent:
            tasks.append(asyncio.create_task(self._read("live", self.key, session.turn(TURN))))
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _answer_all(self, session):
        async with contextlib.aclosing(aiter(session.turn(TURN))) as events:
            while not (self.absent and len(self._answered) == self._to_answer):
                if (event := await anext(events)).kind == "turn_ended":
                    return
                if event.kind == "question" and event.data["value"]["kind"] != "in vain":
                    await self._answer(session, event.data["id"], event.data["value"])

    async def _answer(self, session, id, question):
        if id in self._answered:
            return
        await asyncio.sleep(self.think)
        if question["kind"] == "steer":
            place = question["place"]
            await session.submit(place, id=f"steer {place}", if_busy="steer")
        try:
            await session.answer(id, question)
        except RemoorError as error:
            if error.code != "conflict":  # It was withdrawn, or an earlier try has got through.
                raise
        self._answered.add(id)

    async def _read(self, reader, key, turn):
        shown = []

        def erase(positions):
            for position in positions:
                shown[position] = None

        with contextlib.suppress(TurnError):
            async for output in turn.outputs(on_withdraw=erase):
                shown.append(output)
        outputs = [output for output in shown if output is not None]
        erased = len(shown) - len(outputs)
        self.history.record("read", key=key, reader=reader, outputs=outputs, erased=erased)

    async def _look_back(self, session):
        await self._audit(self.key, session.turn(TURN))
        for key in (await self._client.inspect(self.key)).children:
            async with await self._client.open(key, role="viewer") as child:
                async with contextlib.aclosing(child.events(after="start")) as events:
                    id = (await anext(events)).turn
                await self._audit(key, child.turn(id))

    async def _audit(self, key, turn):
        events = [event async for event in turn]
        await self._read("late", key, turn)
        self.history.record("log", key=key, events=events)
