"""A noisy tenant, in a process of its own: `python -m bench.noisy LOAD SCALE ADDRESS URL`.

A load sets itself up, and returns a function that does one round. The process prints a line when it
is set up, and does rounds once it has read one. Each round checks that its work was really done.
"""

import asyncio
import contextlib
import io
import itertools
import os
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import aiohttp
import uvloop

import remoor
from bench import processes
from bench.trial import each, until
from bench.verify import require

TOKEN = "noisy"
SECONDS = 5
"""Rounds are repeated until this has passed, unless one returns True."""
KIB, MIB = 2**10, 2**20

Round = Callable[[], Awaitable[bool | None]]


async def agent(turn: Any) -> Any:
    match turn.input:
        case {"remember": count}:
            history = turn.session.state.setdefault("history", [])
            history.extend(os.urandom(KIB // 2).hex() for _ in range(count))
            return len(history)
        case {"emit": count, "size": size}:
            text = os.urandom(KIB // 2).hex() * (size // KIB)
            for _ in range(count):
                await turn.emit(text)
    return turn.input if isinstance(turn.input, int) else None


class Tenant(NamedTuple):
    address: str
    client: remoor.Client
    http: aiohttp.ClientSession
    scale: float

    def size(self, full: int) -> int:
        return max(2, round(full * self.scale))

    async def listing(self) -> int:
        async with self.http.get("/v1/sessions") as response:
            return (await response.read()).count(b'"due_in"')


async def run(session: remoor.Session, input: object = None) -> Any:
    return await (await session.submit(input)).result()


async def large_configs(tenant: Tenant) -> Round:
    count = tenant.size(100)
    for number in range(count):
        await tenant.client.open(f"s{number}", config=os.urandom(MIB))

    async def list_them() -> None:
        require(len(await tenant.client.sessions()) == count, "the listing is short")
        require(await tenant.listing() == count, "the listing over HTTP is short")

    return list_them


async def large_config(tenant: Tenant) -> Round:
    session = await tenant.client.open(config=os.urandom(MIB))
    return lambda: run(session)


async def long_history(tenant: Tenant) -> Round:
    session = await tenant.client.open()
    lengths = itertools.count(await run(session, {"remember": KIB}) + 1)

    async def add() -> None:
        require(await run(session, {"remember": 1}) == next(lengths), "the history is wrong")

    return add


async def many_listings(tenant: Tenant) -> Round:
    count = tenant.size(1000)
    await each(range(count), lambda number: tenant.client.open(f"s{number}"))

    async def list_at_once() -> None:
        counts = await asyncio.gather(*(tenant.listing() for _ in range(tenant.size(200))))
        require(set(counts) == {count}, "a listing is short")

    return list_at_once


async def long_listing(tenant: Tenant) -> Round:
    count = tenant.size(100_000)
    await each(range(count), lambda number: _leave(tenant, f"s{number}"))

    async def list_them() -> None:
        require(await tenant.listing() == count, "the listing is short")

    return list_them


async def long_log(tenant: Tenant) -> Round:
    session = await tenant.client.open()
    await run(session, {"emit": tenant.size(256), "size": MIB})

    async def close() -> bool:
        await session.close()
        await asyncio.sleep(2 * tenant.scale)  # The log may be erased after the reply.
        return True

    return close


async def opens(tenant: Tenant) -> Round:
    async def flood() -> bool:
        await asyncio.gather(*(tenant.client.open(f"s{n}") for n in range(tenant.size(20_000))))
        return True

    return flood


async def kept_sessions(tenant: Tenant) -> Round:
    numbers = itertools.count()

    async def fill() -> None:
        await each(range(tenant.size(1000)), lambda _: _leave(tenant, f"s{next(numbers)}"))

    await fill()
    return fill


async def _leave(tenant: Tenant, key: str) -> None:
    await (await tenant.client.open(key, on_disconnect="keep")).detach()


async def small_lists(tenant: Tenant) -> Round:
    body = b'{"input": [' + b"[]," * 5_000_000 + b"[]]}"

    async def post() -> None:
        async with tenant.http.post("/v1/sessions/s/turns", data=io.BytesIO(body)) as response:
            require(response.status == 413, f"the body got {response.status}")

    return post


async def stalled_streams(tenant: Tenant) -> Round:
    keys = (f"s{number}" for number in itertools.count())

    async def stall() -> None:
        session = await tenant.client.open(next(keys))
        path = f"/v1/sessions/{session.key}/events?role=viewer&after=start"
        async with contextlib.AsyncExitStack() as streams:
            for _ in range(tenant.size(40)):
                response = await streams.enter_async_context(tenant.http.get(path))
                require(response.status == 200, f"a stream got {response.status}")
            await run(session, {"emit": 6, "size": 8 * MIB})

    return stall


async def crowds(tenant: Tenant) -> Round:
    session = await tenant.client.open("s")
    for _ in range(100):  # Memory keeps fewer outcomes than this, so the store has to be asked.
        await run(session)

    async def ask(id: str) -> None:
        [answer] = await asyncio.gather(session.turn(id).status(), return_exceptions=True)
        require(getattr(answer, "code", None) == "not_found", f"a missing turn gave {answer!r}")

    async def wait_and_leave() -> None:
        await asyncio.gather(*(ask(f"t{number}") for number in range(tenant.size(2000))))
        async with remoor.connect(tenant.address, tenant="noisy") as client:
            opening = (client.open("s", role="viewer") for _ in range(tenant.size(4000)))
            readers = [viewer.events() for viewer in await asyncio.gather(*opening)]
            await asyncio.gather(run(session), *map(anext, readers))
        await until(nobody_views)

    async def nobody_views() -> bool:
        return not (await tenant.client.inspect("s")).viewers

    return wait_and_leave


async def main(load: str, scale: str, address: str, url: str) -> None:
    async with (
        remoor.connect(address, tenant="noisy", timeout=None) as client,
        aiohttp.ClientSession(
            url,
            headers={"authorization": f"Bearer {TOKEN}"},
            connector=aiohttp.TCPConnector(limit=0),
        ) as http,
    ):
        one_round = await globals()[load](Tenant(address, client, http, float(scale)))
        print("set up", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        ends_at = time.monotonic() + SECONDS * float(scale)
        while not await one_round() and time.monotonic() < ends_at:
            pass
    print("done", flush=True)


if __name__ == "__main__":
    processes.die_with_parent()
    processes.allow_many_files()
    uvloop.run(main(*sys.argv[1:]))
