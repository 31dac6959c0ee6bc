"""A use of every request of the protocol. `test_matrix.py` tries each with each kind of grant.

A case's function gets an `Actor`, and returns all that the client was shown.
"""

from contextlib import aclosing

from remoor.protocol import client as c
from tests.grants.scene import KEY, NAME, Case
from tests.support.checks import collect, first, history, run

CASES: dict[type[c.Request], list[Case]] = {}


class Actor:
    def __init__(self, client, scene, readonly):
        self.client, self.question = client, scene.question
        self._role = "viewer" if readonly else "owner"

    async def session(self):
        return await self.client.open(KEY, role=self._role, create=False)


def case(*kinds, **expected):
    def register(act):
        for kind in kinds:
            CASES.setdefault(kind, []).append(Case(act, **expected))

    return register


def _shown_by_open(session):
    return session.id, session._handle._facts


@case(c.Open)
async def view(me):
    return _shown_by_open(await me.client.open(KEY, role="viewer"))


@case(c.Open, needs="write", outside="forbidden")
async def join(me):
    return _shown_by_open(await me.client.open(KEY))


@case(c.Open, needs="write")
async def join_by_name(me):
    return _shown_by_open(await me.client.open(name=NAME, create=False))


@case(c.Open, needs="write")
async def take_over(me):
    return _shown_by_open(await me.client.open(KEY, create=False, takeover=True))


@case(c.Open, needs="write agent", outside="forbidden")
async def create(me):
    await me.client.open("ann/new")


@case(c.Open, needs="write agent", outside="forbidden")
async def create_by_name(me):
    await me.client.open(name="ann/new")


@case(c.Open, needs="write agent configure", outside="forbidden")
async def create_with_a_config(me):
    await me.client.open("ann/new", config={"model": "large"})


@case(c.Open, needs="write agent")
async def create_a_child(me):
    await me.client.open(parent=KEY, key=f"{me.client.prefix}child")


@case(c.List, outside="ok")
async def list_all(me):
    return await me.client.sessions()


@case(c.List, outside="ok")
async def list_a_page(me):
    page = await me.client.sessions(prefix="ann", order="recent", limit=1)
    return page, page.next


@case(c.Inbox, outside="ok", asking=True)
async def inbox(me):
    page = await me.client.questions(limit=2)
    return page, page.next


@case(c.Inspect, asking=True)
async def inspect(me):
    return await me.client.inspect(KEY)


@case(c.Purge, needs="write", outside="ok")
async def purge(me):
    return await me.client.purge("ann/")


@case(c.Bind, needs="write", outside="forbidden")
async def bind(me):
    await me.client.bind("ann/new", KEY)


@case(c.Bind, needs="write")
async def bind_a_name_of_ones_own(me):
    await me.client.bind(f"{me.client.prefix}new", KEY)


@case(c.Unbind, needs="write")
async def unbind(me):
    await me.client.unbind(NAME)


@case(c.Unbind, needs="write", outside="conflict")
async def unbind_if_unchanged(me):
    await me.client.unbind(NAME, expect=KEY)


@case(c.Unname, needs="node", outside="forbidden")
async def unname(me):
    await me.client._call(c.Unname, KEY, NAME, "any", "not_found")


@case(c.Submit, needs="write agent", names_user=True)
async def submit(me):
    return await run(await me.session(), "hello")


@case(c.Submit, needs="write agent", fails="failed", names_user=True)
async def submit_and_read(me):
    turn = await (await me.session()).submit("fail")
    return [output async for output in turn.outputs()]


@case(c.Submit, needs="write agent", asking=True, names_user=True)
async def steer(me):
    await (await me.session()).submit("hello", if_busy="steer")


@case(c.Submit, needs="write agent", names_user=True)
async def edit(me):
    return await run(await me.session(), "hello", replaces="broken")


@case(c.Await)
async def status(me):
    return await (await me.session()).turn("broken").status()


@case(c.Await, fails="failed")
async def result(me):
    await (await me.session()).turn("broken").result()


@case(c.Unread, asking=True)
async def stop_reading(me):
    async with aclosing((await me.session()).events("start")) as events:
        return await anext(events)


@case(c.History)
async def turns(me):
    return await (await me.session()).turns()


@case(c.Locate, needs="write agent")
async def fork(me):
    return await history(await (await me.session()).fork())


@case(c.Cancel, needs="write", asking=True, names_user=True)
async def cancel(me):
    session = await me.session()
    await session.cancel()
    return [event async for event in session.turn("asking")]


@case(c.Credit, asking=True)
async def follow(me):
    async with aclosing((await me.session()).events("start")) as events:
        question = await first(events, "question")
        events._reader._send_credit()  # So short a log would not need any.
        return question, await anext(events)


@case(c.Read, asking=True)
async def read(me):
    return await history(await me.session())


@case(c.Read, asking=True)
async def read_from_an_unknown_cursor(me):
    return await collect((await me.session()).events(f"{0:016}.1", follow=False))


@case(c.Answer, needs="write answer", asking=True, names_user=True)
async def answer(me):
    await (await me.session()).answer(me.question, True)


@case(c.Reconfigure, needs="write agent")
async def reload(me):
    await (await me.session()).reload()


@case(c.Reconfigure, needs="write agent configure", fails="failed")
async def reconfigure(me):
    await (await me.session()).reconfigure({"start": "fail"})


@case(c.Report, needs="write")
async def report(me):
    session = await me.session()
    await session.report(title="Refund")
    return _shown_by_open(session)


@case(c.Hold, needs="write")
async def hold(me):
    async with (await me.session()).hold("uploading"):
        pass


@case(c.Schedule, needs="write agent", names_user=True)
async def schedule(me):
    await (await me.session()).schedule("hello", after=3600)


@case(c.Unschedule, needs="write")
async def unschedule(me):
    await (await me.session()).unschedule("later")


@case(c.Detach)
async def detach(me):
    await (await me.session()).detach()


@case(c.Close, needs="write", asking=True)
async def close(me):
    await (await me.session()).close()
