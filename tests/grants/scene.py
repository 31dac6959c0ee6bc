"""What the tests of grants act on: a few related sessions, and ways to reach them with any grant.

The session under test is `KEY`. Its parent, its child, a name of it and a neighbour are outside
the prefix `ann/`, and all have `OUTSIDE` in them. One of its turns has failed with `SECRET`.
"""

import asyncio
import base64
import contextlib
import dataclasses
import tempfile
import uuid
from types import SimpleNamespace

import msgspec

import remoor
import remoor.web
from tests.contract.rig import address_of
from tests.support import postgres
from tests.support.checks import logged, raises, run
from tests.web.support import hosting, http_client

KEY, NAME = "ann/chat", "ann/tab"
OUTSIDE = "elsewhere"
SECRET = "hunter2"
POLICY = remoor.Policy(grace=600, drain=0, client_timeout=300, lease=300)


class Agent:
    def __init__(self, session):
        if session.config == {"start": "fail"}:
            raise ConnectionError(f"postgresql://app:{SECRET}@db")

    async def turn(self, turn):
        text = turn.input["text"] if isinstance(turn.input, dict) else turn.input
        if text == "fail":
            raise ConnectionError(f"postgresql://app:{SECRET}@db")
        if text == "ask":
            return await turn.ask("May I?")
        if text == "wait":
            await asyncio.Event().wait()
        await turn.emit(f"hello {turn.user}")
        return turn.user


AGENTS = {"chat": Agent, "other": Agent}


def token_for(grant):
    """The tests' tokens spell out their grant."""
    return base64.urlsafe_b64encode(msgspec.json.encode(grant)).decode()


async def authenticate(token):
    return msgspec.json.decode(base64.urlsafe_b64decode(token), type=remoor.Grant)


async def _grant_of_request(request):
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    return await authenticate(token) if token else None


@contextlib.asynccontextmanager
async def serving(setup):
    """`setup` is None for no store, "sqlite", "forwarded" for PostgreSQL with the sessions on
    another node, or "web-app" for `remoor.web.app` in front of the supervisor's socket."""
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp"))
        location = f"{folder}/store.db" if setup == "sqlite" else None
        if setup == "forwarded":
            location = stack.enter_context(postgres.shared().database())
            holder = remoor.Supervisor(AGENTS, store=location, policy=POLICY)
            await stack.enter_async_context(holder)
        listen = [f"ipc://{folder}/socket", "tcp://127.0.0.1:0", "http://127.0.0.1:0"]
        supervisor = remoor.Supervisor(
            AGENTS, store=location, policy=POLICY, listen=listen, auth=authenticate
        )
        await stack.enter_async_context(supervisor)
        if setup == "forwarded":
            supervisor._server._database.draining = True  # Every free key goes to the other node.
        if setup == "web-app":
            app = remoor.web.app(listen[0], auth=_grant_of_request)
            url = await stack.enter_async_context(hosting(app))
            supervisor = SimpleNamespace(connect=supervisor.connect, addresses=[url])
        yield supervisor


class Scene(contextlib.AsyncExitStack):
    """One tenant of a supervisor. `admin` is a client with all rights in it."""

    def __init__(self, supervisor, transport="in-process"):
        super().__init__()
        self.supervisor, self.transport = supervisor, transport
        self.tenant = uuid.uuid4().hex
        self.question = "none"
        """The id of the question that `KEY` has asked."""

    async def __aenter__(self):
        self.admin = await self.enter_async_context(self.supervisor.connect(self.tenant))
        self.push_async_callback(self._close_all)
        return self

    async def _close_all(self):
        for info in await self.admin.sessions():
            with contextlib.suppress(remoor.RemoorError):  # It has closed with its parent.
                await (await self.admin.open(info.key, create=False)).close()

    def grant(self, **fields):
        return remoor.Grant(self.tenant, **fields)

    async def connect(self, **fields):
        """A client with these fields in its grant, on the scene's transport."""
        if self.transport == "in-process":
            client = self.supervisor.connect(self.grant(**fields))
        else:
            address = address_of(self.supervisor, self.transport)
            client = remoor.connect(address, token=token_for(self.grant(**fields)), timeout=30)
        return await self.enter_async_context(client)

    async def http(self, **fields):
        client = http_client(address_of(self.supervisor, "http"), token_for(self.grant(**fields)))
        return await self.enter_async_context(client)

    async def set_up(self, asking=False):
        """With `asking`, both `KEY` and its child have a turn that waits for an answer."""
        admin = self.admin
        await admin.open(f"{OUTSIDE}-parent")
        self.session = session = await admin.open(KEY, parent=f"{OUTSIDE}-parent")
        self.child = await admin.open(f"{OUTSIDE}-child", parent=KEY)
        await admin.bind(NAME, KEY)
        await admin.bind(f"{OUTSIDE}-tab", KEY)
        await session.schedule("hello", id="later", after=3600)
        await run(session, "hello", id="greeting")
        with raises("failed", match=SECRET):
            await run(session, "fail", id="broken")
        if asking:
            await session.submit("ask", id="asking")
            self.question = (await logged(session, "question")).data["id"]
            await self.child.submit("ask")
            async with contextlib.aclosing(session.events("start")) as events:
                async for event in events:
                    if event.kind == "question" and event.data["id"] != self.question:
                        self.childs_question = event.data["id"]
                        break
        return self

    async def snapshot(self, but=()):
        """All that a request could change, in the sessions whose keys do not start with `but`."""
        fields = ("key", "id", "cursor", "names", "config", "report", "holds", "schedules")
        infos = [info for info in await self.admin.sessions() if not info.key.startswith(but)]
        return [[getattr(info, name) for name in fields] for info in infos]

    async def names_only(self, user):
        """Whether the log, the turns or the schedules of `KEY` name this user, and no other."""
        events = [event async for event in self.session.events("start", follow=False)]
        schedules = (await self.admin.inspect(KEY)).schedules
        facts = (*events, *await self.session.turns())
        users = {fact.user for fact in facts} | {schedule["user"] for schedule in schedules}
        return users == {None, user}


@dataclasses.dataclass(frozen=True)
class Case:
    """One use of a request or a route on `KEY`, and what it should take. `act` makes the call.

    This is written from the docs and not from the request's traits, which it is there to check.
    """

    act: object
    needs: str = ""
    """Some of the words "write", "configure", "answer", "agent", "no-prefix" and "node"."""
    outside: str = "not_found"
    """The refusal for a grant whose prefix does not have `KEY`, or "ok" if it finds nothing."""
    fails: str | None = None
    """The code that it gets even with all rights."""
    asking: bool = False
    names_user: bool = False
    """It leaves the grant's user on record in `KEY`."""
    names_agent: bool = False
    """It names the agent as a resource, so to a grant without that agent it is `not_found`."""
