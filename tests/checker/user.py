"""A user makes calls through the public API, and records each with how it ended."""

import asyncio
from contextlib import aclosing, contextmanager, suppress

from remoor import RemoorError, TurnError
from tests.checker.plan import CONFINED, OWN_KEY

SLOW_EVENTS = 2
"""A slow reader pauses after this many of its events, and then catches up."""
SLOW_PAUSE = 1.5
REVISITS = 2
"""How many of its ended turns, and of its handles, a user goes back to at a time."""
INFO_FIELDS = (
    *("key", "state", "owners", "turn", "queued", "holds", "children", "names", "due_in"),
    *("config", "report"),
)


@contextmanager
def _unless_unavailable():
    """Go on after a refusal, except one that may have taken the client's whole `timeout`."""
    try:
        yield
    except RemoorError as refusal:
        if refusal.code == "unavailable":
            raise


class User:
    """Calls go through the handle that the user opened last, until that is detached or refused."""

    def __init__(self, workload, number, tenant):
        self.workload = workload
        self.history = workload.history
        self.number, self.tenant = number, tenant
        self.usual_key = OWN_KEY if number == CONFINED else "a"
        self.client = None
        self.sessions = []
        self.turns = []
        self.ended = []
        """Those of `turns` whose result it has had."""
        self.questions = []
        self.cursor = "start"

    async def connected(self):
        if self.client is None:
            self.client = asyncio.ensure_future(self._connect())
        client = self.client
        try:
            if not client.done():
                await asyncio.wait([client])  # It is shared, so it must outlive a cancelled call.
            return client.result()
        except RemoorError:
            if self.client is client:
                self.client = None
            raise

    async def _connect(self):
        client = await self.workload.connect(self.number, self.tenant)
        client.number = self.workload.new_token()
        return client

    @contextmanager
    def call(self, op, client=None, session=None, key=None, **fields):
        """Record the call in the block. One that has no `code` when the history ends has hung."""
        fact = self.history.record(
            "call",
            op=op,
            user=self.number,
            tenant=self.tenant,
            code=None,
            ended=None,
            client=session.client_number if session else client.number,
            key=session.key if session else key,
            session=session and session.id,
            handle=session and session.number,
            **fields,
        )
        try:
            yield fact
        except RemoorError as exc:
            fact.code, fact.message, fact.ended = exc.code, exc.message, self.history.clock()
            if exc.code in ("superseded", "session_rebound") and session in self.sessions:
                # Every other time the user keeps the dismissed handle, which must stay useless.
                session.dismissals += 1
                if session.dismissals > 1:
                    self.sessions.remove(session)
            raise
        else:
            fact.code, fact.ended = "ok", self.history.clock()
        finally:
            fact.session_after = session and session.id

    async def session(self):
        return self.sessions[-1] if self.sessions else await self.open(key=self.usual_key)

    def config(self, manner):
        return {"tenant": self.tenant, "tag": self.workload.new_token(), **manner}

    async def open(self, manner=(), watch=False, **how):
        client, config = await self.connected(), self.config(dict(manner))
        fields = {"key": how.get("key"), "how": how, "config": config, "created": None}
        with self.call("open", client, **fields) as fact:
            session = await client.open(config=config, **how)
            fact.handle = session.number = self.workload.new_token()
            fact.key, fact.session, fact.created = session.key, session.id, session.created
        session.client_number, session.dismissals = client.number, 0
        self.sessions.append(session)
        if watch:
            self.workload.watch(self.read_log(session, "start", True, 0))
        return session

    async def submit(self, script, follow="result", session=None, own_id=False, **how):
        """`follow` says how the user waits: for the "result" alone, reading "events" as they come,
        also "answering" their questions, reading them "slowly", or starting to read "late"."""
        session, token = session or await self.session(), self.workload.new_token()
        input = {"token": token, "tenant": self.tenant, "script": script}
        id = self.workload.new_turn_id(self.tenant) if own_id else None
        fields = {"token": token, "script": script, "how": how, "follow": follow}
        with self.call("submit", session=session, **fields) as fact:
            turn = await session.submit(input, id=id, **how)
            fact.turn = turn.id
        self.turns.append((session, turn, input))
        if follow != "result":
            pause = SLOW_PAUSE if follow in ("slowly", "late") else 0
            if follow == "late":
                await self.pause(session, pause)
            with suppress(RemoorError):
                reading = {"turn": turn.id, "after": None, "follow": True}
                await self.consume(session, aiter(turn), pause, follow == "answering", **reading)
        await self.result(session, turn, token)
        if (session, turn, input) in self.turns:  # Otherwise the user has left meanwhile.
            self.ended.append((session, turn, input))

    def own_input(self, token, script):
        """Return an input for a turn that a test submits, follows and perhaps cancels itself."""
        self.history.record("own turn", token=token, user=self.number, tenant=self.tenant)
        return {"token": token, "tenant": self.tenant, "script": script}

    async def result(self, session, turn, token):
        with self.call("result", session=session, token=token):
            try:
                outcome = {"status": "completed", "value": await turn.result(), "error": None}
            except TurnError as exc:
                outcome = {"status": exc.code, "value": None, "error": exc.message}
        self.history.record("outcome", tenant=self.tenant, turn=turn.id, token=token, **outcome)

    async def resubmit(self, altered, back=1):
        """Submit an earlier turn's id again, with the same input or an `altered` one."""
        if self.turns:
            await self._resubmit(*self.turns[-back:][0], altered)

    async def _resubmit(self, session, turn, input, altered=False):
        with self.call("resubmit", session=session, token=input["token"], altered=altered):
            again = await session.submit({**input, "more": 1} if altered else input, id=turn.id)
        await self.result(session, again, input["token"])

    async def revisit(self):
        """Find ended turns by their ids, as a client that has restarted would. To ask for their
        results, cancel them and submit them again must change nothing. Then write through the
        oldest handles, which must work unless they have been dismissed."""
        for ended in self.ended[-REVISITS:]:
            session, turn, input = ended
            for act, last in (
                (self.result, input["token"]),
                (self._cancel_turn, input),
                (self._resubmit, input),
            ):
                if ended in self.ended:  # The user may leave at any point.
                    with _unless_unavailable():
                        await act(session, session.turn(turn.id), last)
        for session in self.sessions[:REVISITS]:
            if session in self.sessions:
                with _unless_unavailable():
                    await self.report(session)

    async def read(self, after, follow, pause):
        after = self.cursor if after == "cursor" else after
        self.workload.watch(self.read_log(await self.session(), after, follow, pause))

    async def read_log(self, session, after, follow, pause):
        events = session.events(after, follow=follow)
        await self.consume(session, events, pause, turn=None, after=after, follow=follow)

    async def consume(self, session, events, pause, answering=False, **how):
        history, number, count = self.history, self.workload.new_token(), 0
        about = {"reader": number, "tenant": self.tenant, "key": session.key}
        who = {"user": self.number, "handle": session.number, "session": session.id}
        reader = history.record("reader", **about, **how, **who, pause=pause, code=None, ended=None)
        try:
            async with aclosing(events):
                async for event in events:
                    data = event.data
                    if event.kind == "output":
                        data.pop("pad", None)
                    session_id = event.cursor.rpartition(".")[0]
                    place = {"session": session_id, "seq": event.seq, "turn": event.turn}
                    told = {"what": event.kind, "data": data, "by": event.user}
                    history.record("event", **about, **place, **told)
                    self.cursor, count = event.cursor, count + 1
                    if event.kind == "question":
                        self.questions.append((session, data))
                        if answering:
                            self.workload.spawn(self.reply(session, data))
                    if pause and count <= SLOW_EVENTS:
                        await self.pause(session, pause)
        except RemoorError as exc:
            reader.code, reader.ended = exc.code, history.clock()
            raise
        reader.code, reader.ended = "ok", history.clock()

    async def pause(self, session, seconds):
        self.history.record("pause", handle=session.number, seconds=seconds)
        await asyncio.sleep(seconds)

    async def cancel(self):
        session = await self.session()
        with self.call("cancel", session=session):
            await session.cancel()

    async def cancel_turn(self, back=1):
        if self.turns:
            await self._cancel_turn(*self.turns[-back:][0])

    async def _cancel_turn(self, session, turn, input):
        with self.call("cancel_turn", session=session, token=input["token"]):
            await turn.cancel()

    async def answer(self):
        """Answer the open questions, or if there are none, the last one that this user has seen."""
        session = await self.session()
        client = await self.connected()
        with self.call("inspect", client, key=session.key) as fact:
            info = await client.inspect(session.key)
        self.saw(info, fact)
        for through, question in [(session, q) for q in info.questions] or self.questions[-1:]:
            await self.reply(through, question)

    async def reply(self, session, question):
        ask = question["value"]["ask"]
        answer = {"to": ask, "tag": self.workload.new_token(), "tenant": self.tenant}
        with self.call("answer", session=session, question=ask, answer=answer):
            await session.answer(question["id"], answer)

    async def reload(self, if_busy):
        session = await self.session()
        with self.call("reload", session=session, how={"if_busy": if_busy}):
            await session.reload(if_busy=if_busy)

    async def reconfigure(self, manner, **how):
        session, config = await self.session(), self.config(manner)
        with self.call("reconfigure", session=session, config=config, how=how):
            await session.reconfigure(config, **how)

    async def report(self, session=None):
        session, title = session or await self.session(), self.workload.new_token()
        with self.call("report", session=session, title=title):
            await session.report(tenant=self.tenant, title=title)

    async def hold(self, seconds):
        session = await self.session()
        with self.call("hold", session=session, taken=None, given_up=None) as fact:
            async with session.hold("a user"):
                fact.taken = self.history.clock()
                await asyncio.sleep(seconds)
                fact.given_up = self.history.clock()

    async def bind(self, name, key, expect=None):
        client = await self.connected()
        with self.call("bind", client, key=key, name=name, expect=expect):
            await client.bind(name, key, expect=expect)

    async def unbind(self, name, expect=None):
        client = await self.connected()
        with self.call("unbind", client, name=name, expect=expect):
            await client.unbind(name, expect=expect)

    async def detach(self):
        if self.sessions:
            session = self.sessions.pop()
            with self.call("detach", session=session):
                await session.detach()

    async def close(self, session=None):
        session = session or await self.session()
        if session in self.sessions:
            self.sessions.remove(session)
        with self.call("close", session=session):
            await session.close()

    async def leave(self):
        connecting, self.client = self.client, None
        self.sessions, self.turns, self.ended, self.questions = [], [], [], []
        if connecting:
            client = connecting.result() if connecting.done() else await connecting
            with self.call("leave", client):
                await client.aclose()

    async def look(self):
        client = await self.connected()
        with self.call("sessions", client) as fact:
            infos = await client.sessions()
            fact.listed = [info.id for info in infos]
        for info in infos:
            self.saw(info, fact)
        return infos

    async def trespass(self, call):
        """Make a call that reaches beyond this user's prefix. It is not recorded as a `call`,
        because the other checks should find that it has had no effect."""
        (op, how), client = call, await self.connected()
        with suppress(RemoorError):
            await getattr(client, op)(**how)
            self.history.record("trespass", user=self.number, op=op, how=how)

    async def peek(self):
        """Record every key and name that a listing shows to this user."""
        client, shown = await self.connected(), []
        for info in await client.sessions():
            shown += filter(None, [info.key, info.parent, *info.children, *info.names])
            shown += [question["session"] for question in info.questions]
        self.history.record("peek", user=self.number, shown=shown)

    def saw(self, info, call):
        seen = {field: getattr(info, field) for field in INFO_FIELDS}
        self.history.record("info", since=call.at, tenant=self.tenant, session=info.id, **seen)

    async def stand_by(self, going, pause):
        """While `going()`, do ordinary work in a new session of its own, one call at a time."""
        session = first_id = None
        while going():
            try:
                if session is None or session.id != first_id:  # A fault may have erased it.
                    session = await self.open(key=f"bystander-{self.workload.new_token()}")
                    first_id = session.id
                await self.submit([["emit", 2]], "events", session)
                await self.report()
            except RemoorError:
                session = None
            await asyncio.sleep(pause)

    async def flood(self, count, neighbour):
        """Send many requests at once, and record how many were still unanswered when one request of
        another user, sent just after them, had its answer."""
        neighbour, waiting = self.workload.user(neighbour), set(range(count))

        async def request(number):
            await self.turns[-1][1].status()
            waiting.remove(number)

        async def neighbours_request():
            await neighbour.turns[-1][1].status()
            self.history.record("flood", unanswered=len(waiting))

        if self.turns and neighbour.turns:
            await asyncio.gather(*map(request, range(count)), neighbours_request())
