"""A load generator for your own supervisor and agent.

It is open loop: turns arrive on a schedule whatever became of the earlier ones, and each is timed
from when it was due. A stall therefore shows in the percentiles instead of lowering the rate.
"""

import asyncio
import contextlib
import functools
import random
import secrets
import sys
import time
from collections import Counter
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from typing import Any

import remoor
from bench.meter import percentile
from bench.proxy import Proxy
from bench.trial import background, each

MAX_IN_FLIGHT = 50_000
"""Past this many unfinished turns an arrival is counted as `shed`, and not sent."""


@dataclass(frozen=True)
class Plan:
    address: str
    token: str | None
    server_key: str | None
    input: object
    connections: int
    sessions: int
    rate: float
    duration: float
    storm_every: float | None
    patience: float
    seed: int


@dataclass
class Tally:
    sent: int = 0
    outputs: int = 0
    storms: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    first_output: list[float] = field(default_factory=list)
    whole_turn: list[float] = field(default_factory=list)
    send_lag: list[float] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return {
            "sent": self.sent,
            "outcomes": dict(self.outcomes),
            "outputs": self.outputs,
            "storms": self.storms,
            "first_output_ms": _percentiles(self.first_output),
            "whole_turn_ms": _percentiles(self.whole_turn),
            "send_lag_ms": _percentiles(self.send_lag),
        }


def _percentiles(seconds: list[float]) -> dict[str, float]:
    ranks = {"p50": 50, "p90": 90, "p99": 99, "max": 100} if seconds else {}
    return {name: round(percentile(seconds, rank) * 1e3, 2) for name, rank in ranks.items()}


async def generate(plan: Plan) -> Tally:
    tally = Tally()
    prefix = f"load-{secrets.token_hex(4)}"
    connect = functools.partial(remoor.connect, token=plan.token, server_key=plan.server_key)
    # Connect directly first, because the proxy would hide a bad address or an unsafe socket.
    await (await connect(plan.address)).aclose()
    async with contextlib.AsyncExitStack() as stack:
        proxy = await stack.enter_async_context(Proxy(plan.address)) if plan.storm_every else None
        address = proxy.address if proxy else plan.address
        sessions: list[remoor.Session] = []
        for _ in range(plan.connections):
            client = await stack.enter_async_context(connect(address))
            for _ in range(plan.sessions):
                sessions.append(await client.open(f"{prefix}-{len(sessions)}"))
        try:
            async with background(_show_progress(tally)):
                async with background(_storm(proxy, plan, tally)):
                    turns = await _arrive(plan, sessions, tally)
                if turns:
                    await asyncio.wait(turns, timeout=plan.patience)
                for turn in list(turns):
                    turn.cancel()
                await asyncio.gather(*turns, return_exceptions=True)
        finally:
            with contextlib.suppress(remoor.RemoorError, TimeoutError):
                await asyncio.wait_for(each(sessions, lambda s: s.close()), plan.patience)
    if unfinished := tally.sent - tally.outcomes.total():
        tally.outcomes["unfinished"] = unfinished
    return tally


async def _arrive(
    plan: Plan, sessions: list[remoor.Session], tally: Tally
) -> set[asyncio.Task[None]]:
    """Start turns as a Poisson process, on each session in turn. Returns the unfinished ones."""
    chance = random.Random(plan.seed)
    turns: set[asyncio.Task[None]] = set()
    due = time.monotonic()
    end = due + plan.duration
    while (due := due + chance.expovariate(plan.rate)) < end:
        while (wait := due - time.monotonic()) > 0:
            await asyncio.sleep(max(wait, 0.001))
        tally.send_lag.append(-wait)
        session = sessions[tally.sent % len(sessions)]
        tally.sent += 1
        if len(turns) < MAX_IN_FLIGHT:
            turns.add(turn := asyncio.create_task(_take_turn(session, plan.input, due, tally)))
            turn.add_done_callback(turns.discard)
        else:
            tally.outcomes["shed"] += 1
        if tally.sent % 10 == 0:
            await asyncio.sleep(0)  # When we are behind, the turns must still get to run.
    return turns


async def _take_turn(session: remoor.Session, value: object, due: float, tally: Tally) -> None:
    try:
        outcome = await follow(await session.submit(value), due, tally)
    except remoor.RemoorError as error:
        outcome = error.code
    tally.outcomes[outcome] += 1


async def follow(events: AsyncIterable[remoor.Event], due: float, tally: Tally) -> str:
    """Read a turn to its end. Returns its status, or what was wrong with its events."""
    seq, fault, first = 0, None, True
    async for event in events:
        if event.kind == "gap":
            fault = fault or "gap"
            continue
        if event.seq <= seq:
            fault = "out_of_order"
        seq = event.seq
        if event.kind == "output":
            tally.outputs += 1
            if first:
                tally.first_output.append(time.monotonic() - due)
                first = False
        elif event.kind == "turn_ended":
            tally.whole_turn.append(time.monotonic() - due)
            return fault or str(event.data["status"])
    return fault or "unfinished"


async def _storm(proxy: Proxy | None, plan: Plan, tally: Tally) -> None:
    while proxy and plan.storm_every:
        await asyncio.sleep(plan.storm_every)
        proxy.drop()
        tally.storms += 1


async def _show_progress(tally: Tally) -> None:
    start, timed, outputs = time.monotonic(), 0, 0
    while True:
        await asyncio.sleep(1)
        ended = tally.outcomes.total()
        recent = tally.whole_turn[timed:]
        p99 = f"{percentile(recent, 99) * 1e3:.1f} ms" if recent else "-"
        print(
            f"{time.monotonic() - start:4.0f} s  sent {tally.sent}  in flight {tally.sent - ended}"
            f"  not completed {ended - tally.outcomes['completed']}  storms {tally.storms}"
            f"  last second: {tally.outputs - outputs} outputs, turn p99 {p99}",
            file=sys.stderr,
        )
        timed, outputs = len(tally.whole_turn), tally.outputs
