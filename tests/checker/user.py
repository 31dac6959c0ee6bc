"""A user: makes calls through the public API, and records each with how it ended."""

import asyncio
from contextlib import aclosing, contextmanager, suppress

from remoor import RemoorError, TurnError

SLOW_EVENTS = 2
"""A slow reader pauses after this many of its events, and then catches up."""


class User:
    """Calls go through the handle that it opened last, until that is detached or refused."""

    def __init__(self, workload, number, tenant):
        self.workload = workload
        self.history = workload.history
        self.number, self.tenant = number, tenant
        self.client = None
        self.sessions = []
        self.turns = []
        self.cursor = "start"

    async def connected(self):
        if self.client is None:
            self.client = asyncio.ensure_future(self.workload.connect(self.number, self.tenant))
        client = self.client
        try:
            if not client.done():
                await asyncio.wait([client])  # It is shared, so it must outlive a cancelled call.
            return client.result()
        except RemoorError:
            if self.client is client:
                self.client = None
            raise

    @contextmanager
    def call(self, op, session=None, **fields):
        """A call that has no `code` when the history ends has hung."""
        fact = self.history.record("call", op=op, user=self.number, tenant=self.tenant, **fields)
        fact.code = fact.ended = None
        if session:
            fact.key, fact.session, fact.handle = session.key, session.id, session.number
        try:
            yield fact
        except RemoorError as exc:
            fact.code, fact.message, fact.ended = exc.code, exc.message, self.history.clock()
            if exc.code in ("superseded", "session_rebound") and session in self.sessions:
                self.sessions.remove(session)
            raise
        else:
            fact.code, fact.ended = "ok", self.history.clock()
        finally:
            if session:
                fact.session_after = session.id

    async def session(self):
        return self.sessions[-1] if self.sessions else await self.open(key="a")

    def config(self, manner):
        return {"tenant": self.tenant, "tag": self.workload.new_token(), **manner}

    async def open(self, manner=(), watch=False, **how):
        client, config = await self.connected(), self.config(dict(manner))
        with self.call("open", how=how, config=config) as fact:
            session = await client.open(config=config, **how)
            fact.handle = session.number = self.workload.new_token()
            fact.key, fact.session, fact.created = session.key, session.id, session.created
        self.sessions.append(session)
        if watch:
            self.workload.watch(self.read_log(session, "start", True, 0))
        return session

    async def submit(self, script, follow="result", session=None, **how):
        session, token = session or await self.session(), self.workload.new_token()
        input = {"token": token, "tenant": self.tenant, "script": script}
        with self.call("submit", session, token=token, script=script, how=how) as fact:
            turn = await session.submit(input, **how)
            fact.turn = turn.id
        self.turns.append((session, turn, input))
        if follow != "result":
            pause = 0 if follow == "events" else 1.5
            if follow == "late":
                await asyncio.sleep(pause)
            with suppress(RemoorError):
                events = aiter(turn)
                await self.consume(session, events, pause, turn=turn.id, after=None, follow=True)
        await self.result(session, turn, token)

    async def result(self, session, turn, token):
        with self.call("result", session, token=token):
            try:
                outcome = {"status": "completed", "value": await turn.result(), "error": None}
            except TurnError as exc:
                outcome = {"status": exc.code, "value": None, "error": exc.message}
        self.history.record("outcome", tenant=self.tenant, turn=turn.id, token=token, **outcome)

    async def resubmit(self, altered):
        if self.turns:
            session, turn, input = self.turns[-1]
            with self.call("resubmit", session, token=input["token"], altered=altered):
                again = await session.submit({**input, "more": 1} if altered else input, id=turn.id)
            await self.result(session, again, input["token"])

    async def bystand(self):
        session = await self.open(key=self.workload.new_token())
        await self.submit([["emit", 2]], "events", session)

    async def read(self, after, follow, pause):
        after = self.cursor if after == "cursor" else after
        self.workload.watch(self.read_log(await self.session(), after, follow, pause))

    async def read_log(self, session, after, follow, pause):
        events = session.events(after, follow=follow)
        await self.consume(session, events, pause, turn=None, after=after, follow=follow)

    async def consume(self, session, events, pause, **how):
        history, number, count = self.history, self.workload.new_token(), 0
        about = {"reader": number, "tenant": self.tenant, "key": session.key}
        reader = history.record(
            "reader", **about, **how, pause=pause, session=session.id, code=None
        )
        try:
            async with aclosing(events):
                async for event in events:
                    data = event.data
                    if event.kind == "output":
                        data.pop("pad", None)
                    session_id = event.cursor.rpartition(".")[0]
                    place = {"session": session_id, "seq": event.seq, "turn": event.turn}
                    history.record("event", **about, **place, what=event.kind, data=data)
                    self.cursor, count = event.cursor, count + 1
                    if pause and count <= SLOW_EVENTS:
                        await asyncio.sleep(pause)
        except RemoorError as exc:
            reader.code = exc.code
            raise
        reader.code = "ok"

    async def cancel(self):
        session = await self.session()
        with self.call("cancel", session):
            await session.cancel()

    async def cancel_turn(self):
        if self.turns:
            session, turn, input = self.turns[-1]
            with self.call("cancel_turn", session, token=input["token"]):
                await turn.cancel()

    async def answer(self):
        session = await self.session()
        with self.call("inspect", session):
            info = await (await self.connected()).inspect(session.key)
        self.saw(info)
        for question in info.questions:
            ask = question["value"]["ask"]
            answer = {"to": ask, "tag": self.workload.new_token(), "tenant": self.tenant}
            with self.call("answer", session, question=ask, answer=answer):
                await session.answer(question["id"], answer)

    async def reload(self, if_busy):
        session = await self.session()
        with self.call("reload", session):
            await session.reload(if_busy=if_busy)

    async def reconfigure(self, manner, **how):
        session, config = await self.session(), self.config(manner)
        with self.call("reconfigure", session, config=config):
            await session.reconfigure(config, **how)

    async def report(self):
        session = await self.session()
        with self.call("report", session):
            await session.report(tenant=self.tenant, title=self.workload.new_token())

    async def hold(self, seconds):
        session = await self.session()
        with self.call("hold", session) as fact:
            async with session.hold("a user"):
                fact.taken = self.history.clock()
                await asyncio.sleep(seconds)
                fact.given_up = self.history.clock()

    async def bind(self, name, key, expect=None):
        client = await self.connected()
        with self.call("bind", name=name, key=key, expect=expect):
            await client.bind(name, key, expect=expect)

    async def unbind(self, name, expect=None):
        client = await self.connected()
        with self.call("unbind", name=name, expect=expect):
            await client.unbind(name, expect=expect)

    async def detach(self):
        if self.sessions:
            session = self.sessions.pop()
            with self.call("detach", session):
                await session.detach()

    async def close(self, session=None):
        session = session or await self.session()
        if session in self.sessions:
            self.sessions.remove(session)
        with self.call("close", session):
            await session.close()

    async def leave(self):
        client, self.client, self.sessions, self.turns = self.client, None, [], []
        if client:
            with self.call("leave"):
                await (await client).aclose()

    async def look(self):
        client = await self.connected()
        with self.call("sessions"):
            infos = await client.sessions()
        for info in infos:
            self.saw(info)
        return infos

    def saw(self, info):
        fields = (
            "key",
            "state",
            "owners",
            "turn",
            "queued",
            "holds",
            "children",
            "due_in",
            "config",
            "report",
        )
        seen = {field: getattr(info, field) for field in fields}
        self.history.record("info", tenant=self.tenant, session=info.id, **seen)
