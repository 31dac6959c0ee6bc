"""`Connection`: keeps one link to a supervisor open, and makes it again when it is lost."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Protocol

from remoor._fork import call_in_children
from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import VERSION
from remoor.protocol.policy import bound
from remoor.protocol.values import MAX_VALUE_BYTES, digest

MIN_BACKOFF_SECONDS = 0.02
MAX_BACKOFF_SECONDS = 2.0
HANDSHAKE_SECONDS = 10.0
"""How long one attempt may take to connect and receive the supervisor's `Welcome`."""


class Stopped(RemoorError):
    """Raised by a `dial` function to say that there will never be a supervisor to reach again."""


class Observer(Protocol):
    """Something that has requests under way, and so must know when the link comes and goes."""

    def connected(self, welcome: c.Welcome) -> None:
        """A link is open, and requests may be sent."""

    def disconnected(self, why: RemoorError) -> None:
        """The link is lost, and no reply to an earlier request will come."""

    def fail(self, why: RemoorError) -> None:
        """There will be no further link."""


class HandleObserver(Observer, Protocol):
    def receive(self, message: object) -> None:
        """Take a message about this handle that is not the reply to a request."""


def forked_error() -> RemoorError:
    return RemoorError(
        "unavailable", "this belongs to the process that forked this one; connect again here"
    )


class Connection:
    """`dial` makes one attempt to connect. `timeout` and `reconnect` are those of `connect`.

    `chance` is the source of ids and jitter, which the simulator seeds.
    """

    def __init__(
        self,
        dial: Callable[[], Awaitable[Channel]],
        *,
        token: str | None = None,
        tenant: str | None = None,
        user: str | None = None,
        timeout: float | None = 10,
        reconnect: float | None = None,
        chance: random.Random | None = None,
    ) -> None:
        self.random = chance or random.SystemRandom()
        self.hello = c.Hello(VERSION, f"{self.random.getrandbits(64):016x}", token, tenant, user)
        self.public_id = digest(self.hello.client.encode()).hex()[:16]
        """Names this client in turn ids, which other clients see. `hello.client` must stay
        secret, because whoever knew it could displace this client's handles."""
        self.timeout = timeout
        self.welcome: c.Welcome | None = None
        """The `Welcome` of the supervisor that was last reached."""
        self.error: RemoorError | None = None
        """Set when the client has been closed, or has given up reconnecting."""
        self.link: Link | None = None
        self.observers: list[Observer] = []
        self.handles: dict[int, HandleObserver] = {}
        """The handles that should be attached, by number. They are observers too."""
        self.progress_reporters: dict[Callable[[], None], None] = {}
        """An ordered set of functions that are called three times in each `reader_timeout`."""
        self.replies: dict[int, Callable[[Any], None]] = {}
        """For each request on the present link, by id, the function that takes its replies."""
        self.keeps_packed = False
        """Whether large values are returned as `Packed`. The web app converts them by itself."""
        self.trace: dict[str, str] | None = None
        """The trace of the HTTP request or the command for which this client submits."""
        self.on_large_entry: Callable[[str, c.Entry], None] | None = None
        """Gets the incarnation and the entry, as soon as a reader receives one large event."""
        self.next_id = itertools.count(1).__next__
        self._missing_features: frozenset[str] = frozenset()
        self._dial = dial
        self._reconnect = reconnect
        self._last_failure = "it has not answered"
        self._link_was_useful = False
        self._task: asyncio.Task[None] | None = None

    @property
    def limit(self) -> int:
        """The size of the largest value that the supervisor accepts."""
        return self.welcome.max_message_bytes if self.welcome else MAX_VALUE_BYTES

    def start(self) -> None:
        """Begin to connect in the background, unless that has begun already."""
        if self._task is None and self.error is None:
            self.loop = asyncio.get_running_loop()
            self._connected_or_failed = asyncio.Event()
            self._task = self.loop.create_task(self._run(), name="remoor client")
            call_in_children(self, Connection._disown)

    async def connect(self) -> None:
        """Wait for the first link. If there is none within `timeout`, close and raise."""
        self.start()
        try:
            async with asyncio.timeout(self.timeout):
                if self.error is None:
                    await self._connected_or_failed.wait()
        except TimeoutError:
            self._end(self.unreachable())
        except asyncio.CancelledError:
            await self.close()
            raise
        if self.error:
            await self.close()
            raise self.error

    async def close(self) -> None:
        self._end(RemoorError("unavailable", "this client is closed; connect again"))
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def revoke(self, why: RemoorError) -> None:
        """Fail every call with `why`, and have the supervisor give the owned sessions a grace."""
        if self.link:
            self.link.close(RemoorError(c.REVOKED, why.message))
        self._end(why)

    def send(self, request: c.Request, on_reply: Callable[[Any], None] | None = None) -> None:
        """Send a request once, if there is a link.

        Raises `invalid` if it cannot be encoded, and `version` if this supervisor would ignore a
        part of it. That is checked for each attempt, since the last may have gone to another.
        """
        if self.link:
            if self._missing_features:
                request.check_features(self._missing_features)
            self.link.send(request)
            if on_reply:
                self.replies[request.id] = on_reply

    def forget(self, id: int, on_reply: Callable[[Any], None]) -> bool:
        """Stop passing the replies to request `id` to `on_reply`. False if none was expected.

        The function is compared because a submit's reader takes over the submit's id.
        """
        if expected := self.replies.get(id) == on_reply:
            del self.replies[id]
        return expected

    def backoff(self, longest: float = MAX_BACKOFF_SECONDS) -> Iterator[float]:
        """Growing delays, with jitter so that many clients do not all return at once."""
        delay = MIN_BACKOFF_SECONDS
        while True:
            yield delay * self.random.uniform(0.5, 1)
            delay = min(delay * 1.5, longest)

    def unreachable(self) -> RemoorError:
        """The error for a call that could not be sent within `timeout`."""
        why = "the session could not be attached again" if self.link else self._last_failure
        return RemoorError("unavailable", f"no supervisor served this within the timeout: {why}")

    async def _run(self) -> None:
        delays, give_up_at = self.backoff(), bound(None)
        while True:
            began = self.loop.time()
            try:
                lost = await self._handshake()
            except RemoorError as exc:
                why = exc
                if why.code != "unavailable" or isinstance(why, Stopped):
                    self._end(why)
                    return
            else:
                why = await self._report_progress_until(lost)
                give_up_at = self.loop.time() + bound(self._reconnect)
                # Keep backing off from a server that accepts and then closes at once.
                if self._link_was_useful or self.loop.time() - began > MAX_BACKOFF_SECONDS:
                    delays = self.backoff()
            self._last_failure = why.message
            if self.loop.time() >= give_up_at:
                self._end(RemoorError("unavailable", f"gave up reconnecting: {why.message}"))
                return
            await asyncio.sleep(min(next(delays), give_up_at - self.loop.time()))

    async def _handshake(self) -> asyncio.Future[RemoorError]:
        """Connect, send `Hello` and wait for `Welcome`. The future gets why the link then ends."""
        lost: asyncio.Future[RemoorError] = self.loop.create_future()
        answered = asyncio.Event()

        def on_lost(why: RemoorError) -> None:
            if not lost.done():
                lost.set_result(why)
            answered.set()
            if self.link is link:
                self._disconnected(why)

        def on_welcome(message: object) -> None:
            if isinstance(message, c.Welcome) and self.error is None:
                if unknown := message.missing_features() & self.hello.features_used():
                    link.close()
                    on_lost(c.too_old(unknown))
                    return
                self._connected(link, message)
                answered.set()

        self._link_was_useful, previous_welcome = False, self.welcome
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                link = Link(await self._dial(), c.TO_CLIENT, on_welcome, on_lost)
                try:
                    link.send(self.hello)
                    await answered.wait()
                except BaseException:
                    link.close()
                    on_lost(RemoorError("unavailable", "it did not answer"))
                    raise
        except TimeoutError:
            raise RemoorError("unavailable", "it did not answer") from None
        if self.welcome is previous_welcome:
            raise lost.result()
        return lost

    async def _report_progress_until(self, lost: asyncio.Future[RemoorError]) -> RemoorError:
        assert self.welcome is not None
        reader_timeout = self.welcome.reader_timeout
        while not lost.done():
            await asyncio.wait([lost], timeout=reader_timeout and reader_timeout / 3)
            for report in self.progress_reporters:
                report()
        return lost.result()

    def _all_observers(self) -> list[Observer]:
        return [*self.handles.values(), *self.observers]

    def _connected(self, link: Link, welcome: c.Welcome) -> None:
        self.link, self.welcome = link, welcome
        self._missing_features = welcome.missing_features()
        link.on_message = self._receive
        link.watch(welcome.client_timeout)
        self._connected_or_failed.set()
        for observer in self._all_observers():
            observer.connected(welcome)

    def _disconnected(self, why: RemoorError) -> None:
        self.link = None
        self.replies.clear()
        for observer in self._all_observers():
            observer.disconnected(why)

    def _receive(self, message: Any) -> None:
        self._link_was_useful = True
        if isinstance(message, c.Reply):
            if on_reply := self.replies.get(message.id):
                on_reply(message)
            elif isinstance(message, c.Opened) and message.handle not in self.handles:
                # The open was cancelled. Left attached, it would own the session for ever.
                self.send(c.Detach(self.next_id(), False, message.handle))
        elif handle := self.handles.get(getattr(message, "handle", 0)):
            handle.receive(message)

    def _disown(self) -> None:
        """In a forked child, refuse every call, and say nothing on the parent's link."""
        if self.link:
            self.link.closed = True
        self.error, self.link, self._task = forked_error(), None, None

    def _end(self, why: RemoorError) -> None:
        if self.error:
            return
        self.error = why
        if self.link:
            self.link.close()
        self._disconnected(why)
        for observer in self._all_observers():
            observer.fail(why)
        self.handles.clear()
        if self._task:
            self._connected_or_failed.set()
