"""`python-socketio` on aiohttp, with the agent in the server and the WebSocket transport only."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

import socketio  # type: ignore[import-untyped]
import uvloop
from aiohttp import web

from bench.agent import Job, Turn, agent
from bench.systems import Connect, Connection, Multiplexed, announce
from bench.trial import Trial


async def serve() -> None:
    server = socketio.AsyncServer(async_mode="aiohttp", transports=["websocket"])

    async def on_open(sid: str, key: str, _: None) -> None:
        await server.emit("done", (key, None), to=sid)

    async def on_turn(sid: str, key: str, job: Job) -> None:
        async for event in agent(Turn(job)):
            await server.emit("event", (key, event), to=sid)
        await server.emit("done", (key, None), to=sid)

    server.on("open", on_open)
    server.on("turn", on_turn)
    app = web.Application()
    server.attach(app)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    announce(f"http://127.0.0.1:{runner.addresses[0][1]}")
    await asyncio.Future()


@contextlib.asynccontextmanager
async def connect(address: str) -> AsyncIterator[Connection]:
    client = socketio.AsyncClient(reconnection=False, handle_sigint=False)
    connection = Multiplexed(lambda message: client.emit(message[0], message[1:]))
    for kind in "event", "done":
        client.on(kind, functools.partial(connection.receive, kind))
    await client.connect(address, transports=["websocket"], wait_timeout=30)
    try:
        yield connection
        connection.finish()
    finally:
        await client.disconnect()


@contextlib.asynccontextmanager
async def start(trial: Trial) -> AsyncIterator[Connect]:
    async with trial.server("server", __name__) as process:
        yield functools.partial(connect, process.address)


if __name__ == "__main__":
    uvloop.run(serve())
