"""An agent's way out: outputs gather into runs, and signals are numbered, paced and kept."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from remoor._link.link import Link
from remoor._worker.threads import Home
from remoor.protocol.client import ENTRY_WEIGHT
from remoor.protocol.link import Message, Ping
from remoor.protocol.policy import KIB, MIB
from remoor.protocol.worker import Allow, Output, Signal, weight

RUN_BYTES = 64 * KIB
MAX_BACKLOG = 16 * MIB
"""What `emit_nowait` may pile up beyond the agent's window."""
REST_PER_RUN = 0.0001
LONGEST_REST = 0.02
ASK_EVERY = 0.02
"""Outside a flood, how often a frame asks whether it has been read. The answer costs a wake-up."""
MAX_RUSHES = 50
TIME_SLICE = 0.002
"""For how long agents may emit without awaiting, before one is made to let the loop run."""


class Uplink:
    """A worker's sending side. While a frame of outputs is unread, the next ones gather."""

    def __init__(self, home: Home, clock: Callable[[], float] = time.monotonic) -> None:
        self.home = home
        self.clock = clock
        self.link: Link | None = None
        self.durable = False
        self.own_loop = False
        """The supervisor is not on this loop, so it can read while an agent blocks this one."""
        self.yield_at = 0.0
        self.emitter = ""
        self._gathering: list[Outbox] = []
        self._last: list[Outbox] = []
        self._unread = False
        self._ask_at = self._rush_at = -math.inf
        self._resting: asyncio.TimerHandle | None = None

    def connect(self, link: Link) -> None:
        self.link, link.on_ack = link, self._read
        self._flush()

    def send(self, message: Message) -> None:
        if self.link:
            self.link.send(message)

    def new_slice(self) -> None:
        self.yield_at = self.clock() + TIME_SLICE

    def hurry(self) -> None:
        """An agent is keeping the loop to itself, so the next pass may be a long way off."""
        self.new_slice()
        self._flush_if_read()

    def may_rush(self) -> bool:
        """Whether a turn's first output gets a frame of its own, at once.

        "Working on it" is often followed by a call that blocks the loop. But a worker that starts
        over `MAX_RUSHES` turns a second is not being blocked for long, and saves the frames.
        """
        if not self.own_loop or (now := self.clock()) < self._rush_at:
            return False
        self._rush_at = max(self._rush_at, now - 1) + 1 / MAX_RUSHES
        return True

    def gather(self, outbox: "Outbox") -> None:
        self._gathering.append(outbox)
        if not self._unread and len(self._gathering) == 1:
            # One pass later, so that a turn's last output and its end travel together.
            self.home.loop.call_soon(self.home.loop.call_soon, self._flush_if_read)

    def _read(self) -> None:
        """The supervisor has read the last frame. In a flood, the next one waits a little longer.

        A run costs the receivers as much as ten events do, so longer runs leave more of the CPU
        to the agents.
        """
        rest = min(len(self._gathering) * REST_PER_RUN, LONGEST_REST) if self._flooding() else 0
        if rest < 0.001:
            self._flush()
        elif not self._resting:
            self._resting = self.home.loop.call_later(rest, self._flush)

    def _flush_if_read(self) -> None:
        if self._gathering and not self._unread:
            self._flush()

    def _flush(self) -> None:
        if self._resting:
            self._resting.cancel()
        ask = self._flooding() or self.clock() >= self._ask_at
        self._last, self._gathering, self._resting = self._gathering, [], None
        sent = any([outbox.flush() for outbox in self._last])  # noqa: C419
        self._unread = sent and ask
        if sent and self.link:
            if ask:
                self._ask_at = self.clock() + ASK_EVERY
                self.link.send(Ping())
            self.link.flush()

    def _flooding(self) -> bool:
        """Sessions have more output each time."""
        return bool(self._gathering) and self._gathering[0] in self._last


class Outbox:
    """`room` is what the agent may still emit before it has to wait."""

    def __init__(self, uplink: Uplink, agent: str, window: int) -> None:
        self.room = self._window = window
        self.closed = False
        self._uplink = uplink
        self._agent = agent
        self._turn: str | None = None
        self._run: list[bytes] = []
        self._run_bytes = 0
        self._count = 0
        self._unsent: deque[Signal] = deque()
        self._sent: deque[tuple[int, int, Signal | None]] = deque()
        self._in_flight = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._posted: list[tuple[str | None, bytes]] = []
        self._posted_bytes = 0
        self._post_lock = threading.Lock()

    def add(self, turn: str | None, data: bytes) -> bool:
        """Take one output, on the loop. True: the agent should `pause` now."""
        size, uplink = len(data), self._uplink
        self.room -= size
        if self._run and turn is self._turn and self._run_bytes < RUN_BYTES:
            self._run.append(data)
            self._run_bytes += size
        else:
            self._begin_run(turn, data)
        if uplink.emitter is not self._agent:  # Agents take turns, so none is keeping the loop.
            uplink.emitter = self._agent
            return self.room <= 0
        return self.room <= 0 or uplink.clock() > uplink.yield_at

    def post(self, turn: str | None, data: bytes) -> bool:
        """`add`, from any other thread. One wake-up of the loop serves many outputs."""
        with self._post_lock:
            first = not self._posted
            self._posted.append((turn, data))
            self._posted_bytes += len(data)
        if first:
            self._uplink.home.soon(self._collect)
        return self.room <= self._posted_bytes

    @property
    def overflowing(self) -> bool:
        return self._posted_bytes - self.room > MAX_BACKLOG

    async def pause(self, unless: Callable[[], bool] = bool) -> None:
        """Let the loop run, and wait for room."""
        self._uplink.hurry()
        await asyncio.sleep(0)
        while self.room <= 0 and not unless():
            await self._change()

    def signal(self, kind: Callable[..., Signal], *fields: Any) -> int:
        """Send a signal, after every output so far. Returns its number."""
        self._collect()
        self._seal()
        self._count += 1
        signal = kind(self._agent, self._count, *fields)
        self._unsent.append(signal)
        self.room -= weight(signal)
        self.flush()
        return self._count

    async def empty(self) -> None:
        """Wait until all that was given to it has been sent."""
        self._collect()
        self._seal()
        self.flush()
        while self._unsent:
            await self._change()

    def flush(self) -> bool:
        """Send what the window admits, and say whether there was any."""
        if self._in_flight < self._window:
            self._seal()
        sent = False
        while self._unsent and not self.closed:
            if self._in_flight >= self._window and type(self._unsent[0]) is Output:
                break
            signal = self._unsent.popleft()
            self._in_flight += (cost := weight(signal))
            self._sent.append((signal.n, cost, signal if self._uplink.durable else None))
            self._uplink.send(signal)
            sent = True
        return sent

    def allow(self, m: Allow) -> None:
        self.room += m.window - self._window
        self._window = m.window
        while self._sent and self._sent[0][0] <= m.n:
            cost = self._sent.popleft()[1]
            self._in_flight -= cost
            self.room += cost
        if m.resend:
            for _, _, signal in self._sent:
                if signal:
                    self._uplink.send(signal)
        self.flush()
        self.wake()

    def close(self) -> None:
        self.closed = True
        self.wake()

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def _change(self) -> None:
        if self.closed:
            raise asyncio.CancelledError
        self._waiters.append(self._uplink.home.loop.create_future())
        await self._waiters[-1]

    def _begin_run(self, turn: str | None, data: bytes) -> None:
        self._seal()
        self._run, self._run_bytes = [data], len(data)
        first_of_turn, self._turn = turn is not self._turn, turn
        self.room -= ENTRY_WEIGHT
        link = self._uplink.link
        if first_of_turn and turn and link and self._uplink.may_rush() and self.flush():
            link.flush()
        if self._run:
            self._uplink.gather(self)

    def _collect(self) -> None:
        if self._posted:
            with self._post_lock:
                posted, self._posted, self._posted_bytes = self._posted, [], 0
            for turn, data in posted:
                self.add(turn, data)

    def _seal(self) -> None:
        if run := self._run:
            self._count += 1
            self._unsent.append(
                Output(self._agent, self._count, self._turn, len(run), b"".join(run))
            )
            run.clear()
