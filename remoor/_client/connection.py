"""A client's one link to a supervisor: made, greeted, watched, and made again."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from remoor._client.pending import Call, Lane
from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.link import VERSION
from remoor.protocol.policy import bound
from remoor.protocol.values import MAX_VALUE_BYTES, digest

if TYPE_CHECKING:
    from remoor._client.handle import Handle
    from remoor._client.reader import Reader

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 2.0
ATTEMPT_TIMEOUT = 10.0
"""For one attempt to connect and be welcomed."""


class Stopped(RemoorError):
    """From a `dial`: there will be no supervisor to reach again."""


class Connection:
    def __init__(
        self,
        dial: Callable[[], Awaitable[Channel]],
        *,
        token: str | None = None,
        tenant: str | None = None,
        timeout: float | None = 10,
        reconnect: float | None = None,
        chance: random.Random | None = None,
    ) -> None:
        self.chance = chance or random.SystemRandom()
        self.hello = c.Hello(VERSION, f"{self.chance.getrandbits(64):016x}", token, tenant)
        self.alias = digest(self.hello.client.encode()).hex()[:16]
        """For ids that others see. Whoever knew `hello.client` could displace its handles."""
        self.timeout = timeout
        self.welcome: c.Welcome | None = None
        """From the supervisor last reached."""
        self.error: RemoorError | None = None
        """Set when the client is closed, or has given up."""
        self.link: Link | None = None
        self.lane = Lane(self)
        self.handles: dict[int, Handle] = {}
        self.iterating: dict[Reader, None] = {}
        self.replies: dict[int, Callable[[Any], None]] = {}
        self.next_id = itertools.count(1).__next__
        self._dial = dial
        self._reconnect = reconnect
        self._trouble = "it has not answered"
        self._served = False
        self._task: asyncio.Task[None] | None = None

    @property
    def limit(self) -> int:
        return self.welcome.max_message_bytes if self.welcome else MAX_VALUE_BYTES

    def start(self) -> None:
        """Connect in the background. Calls wait for it."""
        if self._task is None and self.error is None:
            self.loop = asyncio.get_running_loop()
            self._settled = asyncio.Event()
            self._task = self.loop.create_task(self._run(), name="remoor client")

    async def connect(self) -> None:
        self.start()
        try:
            async with asyncio.timeout(self.timeout):
                if self.error is None:
                    await self._settled.wait()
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

    async def call(self, call: Call) -> Any:
        self.start()
        self.lane.add(call)
        return await call.wait()

    def send(self, request: c.Request, on_reply: Callable[[Any], None] | None = None) -> None:
        if self.link:
            if on_reply:
                self.replies[request.id] = on_reply
            self.link.send(request)

    def forget(self, id: int, on_reply: Callable[[Any], None]) -> None:
        if self.replies.get(id) == on_reply:
            del self.replies[id]

    def pauses(self, longest: float = LONGEST_PAUSE) -> Iterator[float]:
        """Backoff, with jitter so that a crowd of clients does not return all at once."""
        pause = FIRST_PAUSE
        while True:
            yield pause * self.chance.uniform(0.5, 1)
            pause = min(pause * 1.5, longest)

    def unreachable(self) -> RemoorError:
        why = "the session could not be attached again" if self.link else self._trouble
        return RemoorError("unavailable", f"no supervisor served this within the timeout: {why}")

    async def _run(self) -> None:
        pauses, give_up = self.pauses(), bound(None)
        while True:
            began = self.loop.time()
            try:
                lost = await self._greet()
            except RemoorError as exc:
                why = exc
                if why.code != "unavailable" or isinstance(why, Stopped):
                    self._end(why)
                    return
            else:
                why = await self._serve(lost)
                give_up = self.loop.time() + bound(self._reconnect)
                # A server that accepts and then closes at once earns no fresh start.
                if self._served or self.loop.time() - began > LONGEST_PAUSE:
                    pauses = self.pauses()
            self._trouble = why.message
            if self.loop.time() >= give_up:
                self._end(RemoorError("unavailable", f"gave up reconnecting: {why.message}"))
                return
            await asyncio.sleep(min(next(pauses), give_up - self.loop.time()))

    async def _greet(self) -> asyncio.Future[RemoorError]:
        """Connect and be welcomed. The future says why the link was then lost."""
        lost: asyncio.Future[RemoorError] = self.loop.create_future()
        greeted = asyncio.Event()

        def on_lost(why: RemoorError) -> None:
            if not lost.done():
                lost.set_result(why)
            greeted.set()
            if self.link is link:
                self._suspend(why)

        def on_welcome(message: object) -> None:
            if isinstance(message, c.Welcome) and self.error is None:
                self._resume(link, message)
                greeted.set()

        self._served, before = False, self.welcome
        try:
            async with asyncio.timeout(ATTEMPT_TIMEOUT):
                link = Link(await self._dial(), c.TO_CLIENT, on_welcome, on_lost)
                try:
                    link.send(self.hello)
                    await greeted.wait()
                except BaseException:
                    link.close()
                    on_lost(RemoorError("unavailable", "it did not answer"))
                    raise
        except TimeoutError:
            raise RemoorError("unavailable", "it did not answer") from None
        if self.welcome is before:
            raise lost.result()
        return lost

    async def _serve(self, lost: asyncio.Future[RemoorError]) -> RemoorError:
        """Until the link is lost, tell the supervisor which slow readers are still moving."""
        assert self.welcome is not None
        patience = self.welcome.reader_timeout
        while not lost.done():
            await asyncio.wait([lost], timeout=patience and patience / 3)
            for reader in self.iterating:
                reader.show_progress()
        return lost.result()

    def _resume(self, link: Link, welcome: c.Welcome) -> None:
        self.link, self.welcome = link, welcome
        link.on_message = self._receive
        link.watch(welcome.client_timeout)
        self._settled.set()
        for handle in list(self.handles.values()):
            handle.check_store(welcome.store)
            handle.attach()
        self.lane.check_store(welcome.store)
        self.lane.resume()

    def _suspend(self, why: RemoorError) -> None:
        self.link = None
        self.replies.clear()
        for lane in (self.lane, *self.handles.values()):
            was_up = lane.up
            lane.suspend()
            if was_up and why.code in ("invalid", "too_large"):
                lane.fail(why)  # Sending it all again would end the next link too.

    def _receive(self, message: Any) -> None:
        self._served = True
        if isinstance(message, c.Reply):
            if on_reply := self.replies.get(message.id):
                on_reply(message)
            elif isinstance(message, c.Opened) and message.handle not in self.handles:
                self.send(c.Detach(self.next_id(), False, message.handle))  # Nobody waits for it.
        elif handle := self.handles.get(getattr(message, "handle", 0)):
            handle.receive(message)

    def _end(self, why: RemoorError) -> None:
        if self.error:
            return
        self.error = why
        if self.link:
            self.link.close()
        self._suspend(why)
        for lane in (self.lane, *self.handles.values()):
            lane.fail(why)
        self.handles.clear()
        if self._task:
            self._settled.set()
