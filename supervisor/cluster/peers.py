"""The encrypted links between nodes. Each forwarded client travels in a tunnel on one of them.

There is one link for each pair of nodes and each direction. A node publishes its address, its CURVE
key and a secret in the database. The key proves the node's identity to whoever connects. Knowing
the secret proves that the connecting side can read the database, and so belongs to the cluster.
"""

import asyncio
import hmac
import itertools
import secrets
from collections import deque
from collections.abc import Callable

import msgspec

from remoor._link.channel import Channel
from remoor._link.curve import keygen
from remoor._link.dialing import dial
from remoor._link.link import Link
from remoor._link.tunnel import Tunnels
from remoor._log import log
from remoor.actors import messages
from remoor.actors.storage import Holder
from remoor.protocol.address import Address, parse
from remoor.protocol.client import FRAME_SLACK, Hello, Info, Infos
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import VERSION, Ping
from remoor.protocol.peer import PEER, Survey
from remoor.protocol.worker import Tunnel
from remoor.supervisor.node import Node
from remoor.supervisor.transport.frontend import HELLO_BYTES, Admission
from remoor.supervisor.transport.zmq_listener import Listener

DIAL_SECONDS = 1.5
MAX_REPORTED = 256

_decode_label = msgspec.json.Decoder(tuple[Grant, tuple[str, ...]]).decode
"""A tunnel's label carries the grant and the lineage of the client that is forwarded in it."""


class Peers:
    """This node's port for other nodes, and the links that it has opened to them.

    A link on which nothing arrives for `silence_timeout` seconds counts as lost.
    """

    def __init__(self, address: Address, silence_timeout: float, value_bytes: int) -> None:
        public, private = keygen()
        self._max_frame = value_bytes + 2 * FRAME_SLACK
        self._listener = Listener(
            address,
            self._accept,
            secret_key=private,
            max_frame=self._max_frame,
            on_displaced=lambda: None,
        )
        self.identity = Holder(0, self._listener.address, public, secrets.token_hex(32))
        """What this node publishes in the database. The database assigns the number."""
        self._silence_timeout = silence_timeout
        self._node: Node | None = None
        self._dialled: dict[int, asyncio.Task[Outgoing]] = {}
        self._accepted: set[Link] = set()
        self._reported: deque[int] = deque(maxlen=MAX_REPORTED)
        """The nodes that have been logged as unreachable, so that each is logged only once."""

    def serve(self, node: Node | None) -> None:
        """Close all links, and pass new ones to `node`. Between two epochs, `node` is None."""
        self._node = node
        for link in list(self._accepted):
            link.lost("the epoch has ended")
        for task in list(self._dialled.values()):
            if not task.cancel() and not task.cancelled() and not task.exception():
                task.result().link.lost("the epoch has ended")
        self._dialled.clear()

    async def close(self) -> None:
        self.serve(None)
        await self._listener.close()

    async def reach(self, holder: Holder) -> "Outgoing":
        """Return the link to `holder`, connecting if need be. Raises `unavailable` on failure."""
        if self._node is None:
            raise RemoorError("unavailable", "the epoch has ended")
        task = self._dialled.get(holder.node)
        if task is None:
            task = self._dialled[holder.node] = asyncio.create_task(self._dial(holder))
        await asyncio.wait([task])
        if task.cancelled():
            raise RemoorError("unavailable", "the epoch has ended")
        return task.result()

    async def _dial(self, holder: Holder) -> "Outgoing":
        task, outgoing = asyncio.current_task(), None

        def forget() -> None:
            if self._dialled.get(holder.node) is task:
                del self._dialled[holder.node]

        try:
            async with asyncio.timeout(DIAL_SECONDS):
                outgoing = Outgoing(await dial(parse(holder.address), holder.public_key), forget)
                await outgoing.authenticate(holder.secret, self._silence_timeout)
        except BaseException as exc:
            forget()
            if outgoing:
                outgoing.link.close()
            if isinstance(exc, TimeoutError | RemoorError):
                raise self._unreachable(holder, exc) from None
            raise
        if holder.node in self._reported:
            self._reported.remove(holder.node)
        return outgoing

    def _unreachable(self, holder: Holder, cause: Exception) -> RemoorError:
        why = cause.message if isinstance(cause, RemoorError) else "it did not answer"
        if holder.node not in self._reported:
            self._reported.append(holder.node)
            log.warning("node unreachable", node=holder.node, address=holder.address, reason=why)
        return RemoorError("unavailable", why)

    def _accept(self, channel: Channel) -> None:
        def admit(hello: object) -> None:
            secret = (hello.token or "") if isinstance(hello, Hello) else ""
            if not (
                self._node and hmac.compare_digest(secret.encode(), self.identity.secret.encode())
            ):
                link.drop(RemoorError("unauthorized", "this is not a node of this cluster"))
                return
            channel.admit()
            link.on_message, link.max_frame = receive, self._max_frame

        def receive(message: object) -> None:
            if isinstance(message, Tunnel):
                tunnels.receive(message)
            elif isinstance(message, Survey) and self._node:
                reply = lambda infos: link.send(Infos(message.id, infos))  # noqa: E731
                self._node.directory.tell(messages.Survey(message.tenant, message.keys, reply))

        def lost(why: RemoorError) -> None:
            self._accepted.discard(link)
            tunnels.close_all()

        link = Link(channel, PEER, admit, lost)
        link.max_frame = HELLO_BYTES
        link.watch(self._silence_timeout)
        tunnels = Tunnels(link, self._tunnel_opened)
        self._accepted.add(link)

    def _tunnel_opened(self, label: str, channel: Channel) -> None:
        grant, lineage = _decode_label(label)
        if self._node:
            self._node.frontend.accept(channel, Admission(grant, lineage=lineage, forwarded=True))
        else:
            channel.close()


class Outgoing:
    """A link that this node opened to another."""

    def __init__(self, channel: Channel, on_lost: Callable[[], None]) -> None:
        self.link = Link(channel, PEER, self._receive, self._lost)
        self._on_lost = on_lost
        self._tunnels = Tunnels(self.link)
        self._numbers = itertools.count(1)
        self._surveys: dict[int, asyncio.Future[list[Info]]] = {}
        self._answered = asyncio.Event()

    async def authenticate(self, secret: str, silence_timeout: float) -> None:
        """Present the other node's secret. Raises `unavailable` if that node hangs up."""
        self.link.on_ack = self._answered.set
        self.link.send(Hello(VERSION, "node", secret))
        self.link.send(Ping())
        await self._answered.wait()
        if self.link.closed:
            raise RemoorError("unavailable", "it is not serving")
        self.link.watch(silence_timeout)

    def tunnel(self, peer: messages.Peer) -> Channel:
        """Open a connection on which the other node gives `peer` the rights that it has here."""
        return self._tunnels.open(msgspec.json.encode((peer.grant, peer.lineage)).decode())

    async def survey(self, tenant: str, keys: list[str]) -> list[Info]:
        """Ask the other node to describe these sessions. Returns none if the link is lost."""
        if self.link.closed:
            return []
        number = next(self._numbers)
        self._surveys[number] = asyncio.get_running_loop().create_future()
        self.link.send(Survey(number, tenant, keys))
        try:
            return await self._surveys[number]
        finally:
            del self._surveys[number]

    def _receive(self, message: object) -> None:
        if isinstance(message, Tunnel):
            self._tunnels.receive(message)
        elif isinstance(message, Infos):
            self._settle(message.id, message.infos)

    def _settle(self, number: int, infos: list[Info]) -> None:
        if (reply := self._surveys.get(number)) and not reply.done():
            reply.set_result(infos)

    def _lost(self, why: RemoorError) -> None:
        self._on_lost()
        self._answered.set()
        self._tunnels.close_all()
        for number in self._surveys:
            self._settle(number, [])
