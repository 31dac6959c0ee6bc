"""What a contract test works with: a supervisor that it shares, and a tenant of its own."""

import asyncio
import contextlib
import uuid
from typing import NamedTuple

import pytest

import remoor
from tests.support.checks import collect, raises
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until

POOL = 1
"""One worker, so that neighbours in a pool really do share a process."""
WORKERS = (0, POOL, "per-session")
TRANSPORTS = ("in-process", "ipc", "tcp", "ws")
KEY = "chat"

only = pytest.mark.only
serving = pytest.mark.serving.with_args

killable = only(workers=(POOL, "per-session"))
shared_workers = only(workers=(0, POOL))
remote = only(transport=("ipc", "tcp", "ws"))
storeless = only(stored=(False,))
stored = only(stored=(True,))
agentless = only(workers=(0,))
"""For a test with a policy of its own that starts no agent: workers would only cost time."""

SMALL_MESSAGE = 64 * 1024
tight_limits = serving(
    max_queue=2,
    max_children=2,
    max_depth=2,
    max_restarts=1,
    question_timeout=0.1,
    max_message_bytes=SMALL_MESSAGE,
)
"""Limits that don't disturb each other's tests, so that those can share their supervisors."""


class Cell(NamedTuple):
    """One cell of the matrix."""

    workers: int | str
    transport: str
    store: str | None
    """One of "sqlite", "postgres" and "forwarded": PostgreSQL, through another node."""

    def __str__(self):
        return "-".join(str(axis) for axis in self if axis is not None)


def authenticate(token):
    """The tests' tokens spell out their grant: `tenant/readonly/configure`."""
    tenant, readonly, configure = token.split("/")
    return remoor.Grant(tenant, readonly == "True", configure == "True")


def address_of(supervisor, transport):
    scheme = "http" if transport == "ws" else transport
    (address,) = (a for a in supervisor.addresses if a.startswith(scheme))
    return address.replace("http://", "ws://") + "/v1/ws" if transport == "ws" else address


class Rig:
    def __init__(self, supervisor, cell, folder):
        self.supervisor = supervisor
        self.policy = supervisor.policy
        self.workers, self.transport, self.stored = cell.workers, cell.transport, bool(cell.store)
        self.tenant = uuid.uuid4().hex
        self._tenants = {self.tenant}
        self._folder = folder
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        self.client = await self.connect()
        return self

    async def __aexit__(self, *_):
        """Leave the supervisor as it was found, for the next test."""
        async with asyncio.timeout(PATIENCE):
            await self._stack.aclose()
            for tenant in self._tenants:
                async with self.supervisor.connect(tenant) as client:
                    keys = [info.key for info in await client.sessions()]
                    await asyncio.gather(*(_close(client, key) for key in keys))

    async def connect(self, tenant=None, *, readonly=False, configure=True, via=None, **options):
        """Another client, on this cell's transport."""
        tenant = tenant or self.tenant
        self._tenants.add(tenant)
        if self.transport == "in-process":
            client = self.supervisor.connect(remoor.Grant(tenant, readonly, configure))
        else:
            if self.transport == "ipc":
                options["tenant"] = tenant
            else:
                options["token"] = f"{tenant}/{readonly}/{configure}"
            address = via.address if via else address_of(self.supervisor, self.transport)
            client = remoor.connect(address, **{"timeout": 30} | options)
        return await self._stack.enter_async_context(client)

    async def proxy(self):
        proxy = Proxy(address_of(self.supervisor, self.transport), self._folder)
        return await self._stack.enter_async_context(proxy)

    async def proxied(self, **options):
        """Another client, and the proxy that it connects through."""
        proxy = await self.proxy()
        return await self.connect(via=proxy, **options), proxy

    async def open(self, key=KEY, **options):
        return await self.client.open(key, **options)

    async def open_elsewhere(self, key=KEY, **options):
        """Open on a connection of its own."""
        return await (await self.connect()).open(key, **options)

    async def info(self, key=KEY):
        return await self.client.inspect(key)

    async def keys(self):
        return sorted(info.key for info in await self.client.sessions())

    async def until_info(self, condition, key=KEY):
        async def holds():
            infos = await self.client.sessions()
            return next((info for info in infos if info.key == key and condition(info)), None)

        return await until(holds)

    async def until_gone(self, key=KEY):
        async def gone():
            try:
                await self.info(key)
            except remoor.RemoorError as error:
                return error.code == "not_found"
            return False

        await until(gone)

    async def until_reaped(self, key=KEY):
        if self.stored:
            await self.until_info(lambda info: info.state == "hibernated", key)
        else:
            await self.until_gone(key)


async def assert_every_call_raises(code, handle):
    for call in (
        lambda: handle.submit("stale"),
        handle.turns,
        handle.fork,
        handle.cancel,
        handle.reload,
        lambda: handle.reconfigure({"model": "stale"}),
        lambda: handle.report(title="stale"),
        lambda: handle.answer("q", "stale"),
        handle.hold("stale").__aenter__,
        lambda: collect(handle.events(follow=False)),
        handle.close,
    ):
        with raises(code):
            await call()


async def _close(client, key):
    try:
        await (await client.open(key, role="caller", create=False)).close()
    except remoor.RemoorError as error:
        if error.code != "not_found":
            raise
