"""`RemoteBackend`: a supervisor in another process, which the app reaches over `ipc`.

Each request and each WebSocket gets a connection of its own, which begins with an `ActAs`. The
supervisor then enforces that grant, as it would a token's. Nothing is opened before the first
request, so a server such as gunicorn may build the app and then fork.
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, fields

import msgspec

from remoor import Client
from remoor._client.connection import HANDSHAKE_SECONDS, Connection
from remoor._link import dialing
from remoor._link.channel import Channel
from remoor._link.link import FRAME_WEIGHT, Link
from remoor._log import log
from remoor.protocol import client as c
from remoor.protocol.address import parse
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import acknowledged
from remoor.protocol.policy import Policy, backoff
from remoor.supervisor.stats import Stats
from remoor.supervisor.transport.access import Auth
from remoor.supervisor.transport.descriptors import raise_limit
from remoor.supervisor.transport.frontend import MAX_BACKLOG_BYTES

WAIT_SECONDS = 10
"""How long a request waits for a supervisor that is away, as during a restart."""
POLICY_SECONDS = 1
"""How long the supervisor's policy is taken to hold. The next supervisor may have another."""


class RemoteBackend:
    def __init__(self, address: str, tokens: Auth | None) -> None:
        self.tokens = tokens
        self._address = parse(address)
        if self._address.scheme != "ipc":
            why = f"the app needs its supervisor's ipc:// address, not {self._address}"
            raise RemoorError("invalid", why)
        self._policy = Policy()
        self._policy_expires = -math.inf
        self._fetching: asyncio.Task[RemoorError | None] | None = None
        self._last_failure: str | None = None
        raise_limit()  # Each connection takes four descriptors.

    async def policy(self) -> Policy:
        """Requests that wait for the supervisor share one series of attempts to reach it."""
        give_up_at = time.monotonic() + WAIT_SECONDS
        attempts = 0
        while time.monotonic() >= self._policy_expires:
            if self._fetching is None or self._fetching.done():
                pause = backoff(0.02, 0.5, attempts)
                self._fetching = asyncio.create_task(self._fetch_policy(pause))
            refusal = await asyncio.shield(self._fetching)
            if refusal is None:
                break
            if not refusal.retryable or time.monotonic() >= give_up_at:
                raise RemoorError(refusal.code, refusal.message)
            attempts += 1
        return self._policy

    async def is_ready(self) -> bool:
        return (await self._probe()).ready

    async def health(self) -> "_Health":
        return _Health(await self._probe(with_stats=True))

    def client(self, grant: Grant) -> Client:
        connection = Connection(
            lambda: self._dial_as(grant),
            tenant=grant.tenant,
            timeout=WAIT_SECONDS,
            reconnect=WAIT_SECONDS,
        )
        return Client(connection)

    async def accept(self, channel: Channel, grant: Grant) -> None:
        _Relay(channel, await self._dial_as(grant), self._policy.value_bytes + MAX_BACKLOG_BYTES)

    async def _fetch_policy(self, pause: float) -> RemoorError | None:
        """Return why the policy could not be fetched, after `pause`, or None if it was."""
        try:
            self._policy = (await self._probe()).policy
        except RemoorError as exc:
            await asyncio.sleep(pause)
            return exc
        self._policy_expires = time.monotonic() + POLICY_SECONDS
        return None

    async def _probe(self, with_stats: bool = False) -> c.Status:
        answers: asyncio.Queue[object] = asyncio.Queue()
        link = Link(await self._dial(), c.TO_CLIENT, answers.put_nowait, answers.put_nowait)
        try:
            link.send(c.Probe(with_stats))
            link.watch(HANDSHAKE_SECONDS)
            answer = await answers.get()
        finally:
            link.close()
        if isinstance(answer, c.Status):
            return answer
        if isinstance(answer, RemoorError) and answer.code == "unavailable":
            raise _unreachable()
        raise c.too_old(frozenset({"act_as"}))

    async def _dial_as(self, grant: Grant) -> Channel:
        channel = await self._dial()
        channel.write(msgspec.msgpack.encode([c.ActAs(grant)]))
        return channel

    async def _dial(self) -> Channel:
        """The cause of a failure goes to the log and not to the caller, since it names a path."""
        try:
            channel = await dialing.dial(self._address, None)
        except RemoorError as exc:
            if exc.message != self._last_failure:
                log.warning("the supervisor cannot be reached", reason=exc.message)
            self._last_failure = exc.message
            raise _unreachable() from None
        self._last_failure = None
        return channel


def _unreachable() -> RemoorError:
    return RemoorError("unavailable", "the supervisor cannot be reached; try again")


class _Health:
    def __init__(self, status: c.Status) -> None:
        self.ready = status.ready
        self._counts = status.stats

    def stats(self) -> Stats:
        known = {field.name for field in fields(Stats)}  # A newer supervisor may count more.
        return Stats(**{name: value for name, value in self._counts.items() if name in known})


class _Relay:
    """Passes frames between a WebSocket and the supervisor, until either closes.

    The link between the client and the supervisor bounds what flows to the client. A client might
    ignore acknowledgements, so it is dropped once the supervisor has not read `max_unread` of it.
    """

    def __init__(self, client: Channel, supervisor: Channel, max_unread: int) -> None:
        self._client, self._supervisor = client, supervisor
        self._max_unread = max_unread
        self._sent = self._read = 0
        client.open(_Receiver(self._from_client, self._close))
        supervisor.open(_Receiver(self._from_supervisor, self._close))

    def _from_client(self, frame: bytes) -> None:
        self._sent += len(frame) + FRAME_WEIGHT
        if self._sent - self._read > self._max_unread:
            self._close("the client sends too fast")
        else:
            self._supervisor.write(frame)

    def _from_supervisor(self, frame: bytes) -> None:
        self._read = max(self._read, acknowledged(frame))
        self._client.write(frame)

    def _close(self, reason: str) -> None:
        self._client.close()
        self._supervisor.close()


@dataclass
class _Receiver:
    frame: Callable[[bytes], None]
    lost: Callable[[str], None]
