"""Nodes that share one database: in this process, or as processes of `remoor serve`."""

import contextlib
from urllib.parse import urlsplit

import remoor
from tests.durability.rig import SCRIPTED, Site
from tests.support.agents import Scripted
from tests.support.postgres import query
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE

LONG_LEASE = 60
"""For a node that must keep its lease, however slow the machine is."""
SHORT_LEASE = 2
"""For a node that a test makes lose it."""


class Wire(Proxy):
    """A node's way to the database, which can be cut. Give the node `url` as its store."""

    def __init__(self, url):
        super().__init__(url)
        self._credentials = urlsplit(url).netloc.rpartition("@")[0]

    @property
    def url(self):
        return self.address.replace("://", f"://{self._credentials}@")

    def sever(self):
        """Neither end hears anything more, not even that the other has hung up."""
        self.stall()
        self.refusing = True

    def mend(self):
        self.refusing = False
        self.resume()


class Tables:
    """What the database says of the cluster."""

    url: str

    def nodes(self):
        """The fencing numbers, oldest first."""
        return [number for (number,) in query(self.url, "SELECT id FROM nodes ORDER BY id")]

    def leases(self):
        """The holder of each key."""
        return {key.decode(): node for key, node in query(self.url, "SELECT key, node FROM leases")}


class Cluster(Tables):
    """Supervisors in this process. Once they have stopped, they must have left no row behind."""

    def __init__(self, url):
        self.url = url
        self._running = []
        self._clients = contextlib.AsyncExitStack()
        self._wires = contextlib.AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, failure, *_):
        async with self._wires:
            await self._clients.aclose()
            while self._running:
                await self.stop(self._running[-1])
        assert failure or not self._joined() or (self.nodes(), self.leases()) == ([], {})

    async def add(self, agent=Scripted, *, policy=(), **options):
        policy = remoor.Policy(**{"lease": LONG_LEASE, "drain": 0} | dict(policy))
        node = remoor.Supervisor(agent, policy=policy, **{"store": self.url} | options)
        self._running.append(await node.__aenter__())
        return node

    async def stop(self, node):
        self._running.remove(node)
        await node.__aexit__(None, None, None)

    async def connect(self, node, tenant="default"):
        return await self._clients.enter_async_context(node.connect(tenant))

    async def dial(self, address, **options):
        client = remoor.connect(address, **{"timeout": PATIENCE} | options)
        return await self._clients.enter_async_context(client)

    async def join(self, **options):
        """A new node's client."""
        return await self.connect(await self.add(**options))

    async def wire(self):
        return await self._wires.enter_async_context(Wire(self.url))

    async def proxy(self, target, folder=None):
        return await self._wires.enter_async_context(Proxy(target, folder))

    def _joined(self):
        return query(self.url, "SELECT 1 FROM pg_tables WHERE tablename = 'leases'")


class Machines(Site, Tables):
    """Each node is a process tree with a socket of its own."""

    def __init__(self, launcher, folder, url):
        super().__init__(launcher, folder, url)
        self.url = url

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.launcher.ask("sweep")

    def socket(self, name):
        return f"ipc://{self.folder}/{name}.sock"

    async def node(self, name, agent=SCRIPTED, **options):
        return await self.serve(agent, listen=self.socket(name), **options)

    def client(self, *names, **options):
        return remoor.connect(list(map(self.socket, names)), **{"timeout": PATIENCE} | options)
