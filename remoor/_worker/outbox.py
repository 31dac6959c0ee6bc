"""How an agent's outputs and other signals leave the worker.

Each agent has an `Outbox`. It joins consecutive outputs into one `Output` signal, called a run,
because every signal costs the supervisor and the client far more than one more value in it does.
It numbers the signals, keeps them for a successor until they are committed, and makes the agent
wait when its window is full.

The worker has one `Uplink`, which decides when the outboxes send. While the supervisor has not read
the last frame, new outputs wait and their runs grow. So a busy system sends few, long runs, and an
idle one sends each output at once.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from remoor._link.link import Link
from remoor._worker.threads import LoopBridge
from remoor.protocol.client import ENTRY_WEIGHT
from remoor.protocol.link import Message, Ping, check_encodable
from remoor.protocol.policy import KIB, MIB
from remoor.protocol.worker import GATHER_SECONDS, Allow, Output, Signal, weight

RUN_BYTES = 64 * KIB
MAX_BACKLOG = 16 * MIB
"""What `emit_nowait` may pile up beyond the agent's window."""
MIN_RUNS_TO_GATHER = 10
"""A frame with fewer runs is cheap, and is not worth a wait."""
PING_EVERY = 0.02
"""How often a frame asks for an acknowledgement, unless agents flood. Each is a wake-up."""
MAX_EARLY_FRAMES = 50
"""How many turns a second get a frame for their first output alone."""
TIME_SLICE = 0.002
"""For how long agents may emit without awaiting, before one is made to let the loop run."""


class Uplink:
    """A worker's sending side, which all its agents share."""

    def __init__(
        self,
        bridge: LoopBridge,
        clock: Callable[[], float] = time.monotonic,
        own_loop: bool = False,
    ) -> None:
        self.bridge = bridge
        self.clock = clock
        self.link: Link | None = None
        self.on_connect: Callable[[], None] | None = None
        self.durable = False
        """A successor may come, and ask for the signals that were not committed."""
        self.own_loop = own_loop
        """The supervisor is not on this loop, so it can read while an agent blocks this one."""
        self.yield_at = 0.0
        self.last_emitter = ""
        self.holding_back = False
        """New outputs wait until the supervisor has read the last frame and `gathering` ends."""
        self.gathering: asyncio.TimerHandle | None = None
        self._waiting: list[Outbox] = []
        self._last_flushed: list[Outbox] = []
        self._ping_at = self._early_at = -math.inf

    def connect(self, link: Link) -> None:
        self.link, link.on_ack = link, self._acknowledged
        self._flush()
        if self.on_connect:
            self.on_connect()

    def send(self, message: Message) -> None:
        if self.link:
            self.link.send(message)

    def new_slice(self) -> None:
        self.yield_at = self.clock() + TIME_SLICE

    def flush_before_yield(self) -> None:
        """Send now, because an agent that emits without awaiting leaves the loop few passes."""
        self.new_slice()
        self._flush_if_read()

    def may_send_early(self) -> bool:
        """Whether a turn's first output gets a frame of its own, at once.

        "Working on it" is often followed by a call that blocks the loop. But a worker that starts
        many turns a second is not being blocked for long, so it can save those frames.
        """
        if not self.own_loop or (now := self.clock()) < self._early_at:
            return False
        self._early_at = max(self._early_at, now - 1) + 1 / MAX_EARLY_FRAMES
        return True

    def schedule(self, outbox: "Outbox") -> None:
        """Have this outbox flushed with the next frame."""
        self._waiting.append(outbox)
        if not self.holding_back and len(self._waiting) == 1:
            # Wait one more pass of the loop, so that a turn's last output and end share a frame.
            self.bridge.loop.call_soon(self.bridge.loop.call_soon, self._flush_if_read)

    def _acknowledged(self) -> None:
        """Send the next frame, after `GATHER_SECONDS` if many agents flood.

        A run costs the receivers as much as ten events do, so longer runs leave more of the CPU
        to the agents.
        """
        if len(self._waiting) < MIN_RUNS_TO_GATHER or not self._flooding():
            self._flush()
        elif not self.gathering:
            self.gathering = self.bridge.loop.call_later(GATHER_SECONDS, self._flush)

    def _flush_if_read(self) -> None:
        if self._waiting and not self.holding_back:
            self._flush()

    def _flush(self) -> None:
        ping = self._flooding() or self.clock() >= self._ping_at
        self._last_flushed, self._waiting = self._waiting, []
        sent = any([outbox.flush() for outbox in self._last_flushed])  # noqa: C419
        self.holding_back = sent and ping
        if self.gathering:
            self.gathering.cancel()
            self.gathering = None
        if sent and self.link:
            if ping:
                self._ping_at = self.clock() + PING_EVERY
                self.link.send(Ping())
            self.link.flush()

    def _flooding(self) -> bool:
        """Whether an agent that had output in the last frame has more already."""
        return bool(self._waiting) and self._waiting[0] in self._last_flushed


class Outbox:
    """One agent's signals. `room` is how many bytes it may still emit before it has to wait."""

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
        self.waiters: list[asyncio.Future[None]] = []
        self._posted: list[tuple[str | None, bytes]] = []
        self._posted_bytes = 0
        self._post_lock = threading.Lock()

    def add(self, turn: str | None, data: bytes) -> bool:
        """Take one output, on the loop. Return True if the agent should `pause` now."""
        size, uplink = len(data), self._uplink
        self.room -= size
        if self._run and turn is self._turn and self._run_bytes + size <= RUN_BYTES:
            self._run.append(data)
            self._run_bytes += size
        else:
            self._begin_run(turn, data)
        if uplink.last_emitter is not self._agent:
            # Another agent ran since this one's last output, so there is no need to read the clock.
            uplink.last_emitter = self._agent
            return self.room <= 0
        return self.room <= 0 or uplink.clock() > uplink.yield_at

    def post(self, turn: str | None, data: bytes) -> bool:
        """Do as `add` does, from any other thread. One wake-up of the loop serves many outputs."""
        with self._post_lock:
            first = not self._posted
            self._posted.append((turn, data))
            self._posted_bytes += len(data)
        if first:
            self._uplink.bridge.soon(self._add_posted)
        return self.room <= self._posted_bytes

    @property
    def overflowing(self) -> bool:
        return self._posted_bytes - self.room > MAX_BACKLOG

    async def pause(self, unless: Callable[[], bool] = bool) -> None:
        """Let the loop run, and wait for room."""
        self._uplink.flush_before_yield()
        await asyncio.sleep(0)
        while self.room <= 0 and not unless():
            await self._wait_for_change()

    def signal(self, kind: Callable[..., Signal], *fields: Any) -> int:
        """Send a signal after every output so far, and return its number.

        One that cannot be encoded raises `invalid` here, and takes no number. If it failed later,
        it would leave a hole in the numbering, and hold up the signals behind it.
        """
        if self._posted:
            self._add_posted()
        self._end_run()
        signal = kind(self._agent, self._count + 1, *fields)
        check_encodable(signal)
        self._count += 1
        self._unsent.append(signal)
        self.room -= weight(signal)
        self.flush()
        return self._count

    async def drain(self) -> None:
        """Wait until all that was given to it has been sent."""
        self._add_posted()
        self._end_run()
        self.flush()
        while self._unsent:
            await self._wait_for_change()

    def flush(self) -> bool:
        """Send what the window admits, and say whether there was any."""
        if self._run and self._in_flight < self._window:
            self._end_run()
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
        """Forget the signals that the supervisor has committed, and use the room they leave."""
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
        """Send nothing more. Whatever waits for room gets `CancelledError`."""
        self.closed = True
        self.wake()

    def wake(self) -> None:
        waiters, self.waiters = self.waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def _wait_for_change(self) -> None:
        if self.closed:
            raise asyncio.CancelledError
        self.waiters.append(self._uplink.bridge.loop.create_future())
        await self.waiters[-1]

    def _begin_run(self, turn: str | None, data: bytes) -> None:
        self._end_run()
        self._run, self._run_bytes = [data], len(data)
        first_of_turn, self._turn = turn is not self._turn, turn
        self.room -= ENTRY_WEIGHT
        if first_of_turn and turn:
            self._hurry()
        if self._run:
            self._uplink.schedule(self)

    def _hurry(self) -> None:
        """A turn's first output does not wait for others."""
        uplink = self._uplink
        if uplink.link and uplink.may_send_early():
            self.flush()
            uplink.link.flush()
        elif uplink.holding_back:
            self.flush()

    def _add_posted(self) -> None:
        with self._post_lock:
            posted, self._posted, self._posted_bytes = self._posted, [], 0
        for turn, data in posted:
            self.add(turn, data)

    def _end_run(self) -> None:
        if run := self._run:
            self._count += 1
            data, waited = b"".join(run), self._uplink.gathering is not None
            self._unsent.append(
                Output(self._agent, self._count, self._turn, len(run), data, waited)
            )
            run.clear()
