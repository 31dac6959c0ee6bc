"""remoor in each of its setups, through its command line and its public interface."""

import contextlib
import functools
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

import remoor
from bench.agent import agent
from bench.systems import Connect, Connection
from bench.trial import Server, Trial, each
from bench.verify import Check

TOKEN = secrets.token_hex(16)

CALL_TIMEOUT = 60


def serve(
    trial: Trial,
    *flags: str,
    name: str = "server",
    agent: str = "bench.agent:agent",
    **options: str,
) -> contextlib.AbstractAsyncContextManager[Server]:
    """`remoor serve`, with `options` as flags that replace our defaults."""
    options = {
        "listen": f"ipc://{trial.folder}/{name}",
        "workers": str(trial.order.workers),
        "store": "none",
        # The caps must not end a measurement.
        "max_sessions": "never",
        "grace": "1h",
    } | options
    valued = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    return trial.server(name, "remoor", "serve", agent, *valued, *flags)


def client_of(address: str, **options: Any) -> Any:
    return remoor.connect(address, timeout=CALL_TIMEOUT, **options)


async def run(session: remoor.Session, check: Check) -> None:
    turn = await session.submit(check.job)
    async for event in turn.outputs():
        check.see(event)
    check.finish()


class RemoorConnection:
    def __init__(self, client: remoor.Client) -> None:
        self.client = client
        self.sessions: dict[str, remoor.Session] = {}

    async def open(self, key: str) -> None:
        self.sessions[key] = await self.client.open(key)

    async def run(self, key: str, check: Check) -> None:
        await run(self.sessions[key], check)


@contextlib.asynccontextmanager
async def connect(make_client: Callable[..., Any], *address: str) -> AsyncIterator[Connection]:
    async with make_client(*address) as client:
        yield RemoorConnection(client)


@contextlib.asynccontextmanager
async def plain(trial: Trial) -> AsyncIterator[Connect]:
    async with serve(trial) as server:
        yield functools.partial(connect, client_of, server.address)


@contextlib.asynccontextmanager
async def sqlite(trial: Trial) -> AsyncIterator[Connect]:
    async with serve(trial, store=str(trial.folder / "store.db")) as server:
        yield functools.partial(connect, client_of, server.address)


@contextlib.asynccontextmanager
async def websocket(trial: Trial) -> AsyncIterator[Connect]:
    async with serve(trial, listen="http://127.0.0.1:0", token=TOKEN) as server:
        address = server.address.replace("http://", "ws://")
        yield functools.partial(connect, functools.partial(client_of, token=TOKEN), address)


@contextlib.asynccontextmanager
async def embedded(trial: Trial) -> AsyncIterator[Connect]:
    async with remoor.Supervisor(agent) as supervisor:
        yield functools.partial(connect, supervisor.connect)


@contextlib.asynccontextmanager
async def cluster(trial: Trial, size: int) -> AsyncIterator[list[tuple[Server, remoor.Client]]]:
    """Nodes on one database, and a client of each, in a tenant that is emptied at the end."""
    assert trial.order.postgres
    tenant = f"bench-{secrets.token_hex(4)}"
    async with contextlib.AsyncExitStack() as stack:
        nodes = []
        for number in range(size):
            node = serve(trial, name=f"node-{number}", store=trial.order.postgres)
            server = await stack.enter_async_context(node)
            client = await stack.enter_async_context(client_of(server.address, tenant=tenant))
            nodes.append((server, client))
        yield nodes

        async def erase(info: remoor.SessionInfo) -> None:
            await (await client.open(info.key, create=False)).close()

        await each(await client.sessions(), erase)


class ForwardedConnection(RemoorConnection):
    """A session is held by the node that is first asked for it, so another client asks first."""

    def __init__(self, client: remoor.Client, at_holder: remoor.Client) -> None:
        super().__init__(client)
        self._at_holder = at_holder

    async def open(self, key: str) -> None:
        first = await self._at_holder.open(key)
        await super().open(key)
        await first.detach()


@contextlib.asynccontextmanager
async def direct(trial: Trial) -> AsyncIterator[Connect]:
    async with cluster(trial, 2) as [(_, at_holder), _]:
        yield lambda: contextlib.nullcontext(RemoorConnection(at_holder))


@contextlib.asynccontextmanager
async def forwarded(trial: Trial) -> AsyncIterator[Connect]:
    async with cluster(trial, 2) as [(_, at_holder), (_, elsewhere)]:
        yield lambda: contextlib.nullcontext(ForwardedConnection(elsewhere, at_holder))
