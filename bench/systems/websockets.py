"""A plain `websockets` server with the agent in it. MessagePack and no compression suit it best."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

import uvloop
from msgspec import msgpack
from websockets.asyncio import client, server

from bench.agent import Job, Turn, agent
from bench.systems import Connect, Connection, Multiplexed, announce
from bench.trial import Trial, background

encode = msgpack.Encoder().encode
decode = msgpack.Decoder().decode


async def handle(socket: server.ServerConnection) -> None:
    async def run_turn(key: str, job: Job) -> None:
        async for event in agent(Turn(job)):
            await socket.send(encode(("event", key, event)))
        await socket.send(encode(("done", key, None)))

    async with asyncio.TaskGroup() as turns:
        async for frame in socket:
            kind, key, job = decode(frame)  # type: ignore[arg-type]
            if kind == "turn":
                turns.create_task(run_turn(key, job))
            else:
                await socket.send(encode(("done", key, None)))


async def serve() -> None:
    async with server.serve(handle, "127.0.0.1", 0, compression=None) as listener:
        announce(f"ws://127.0.0.1:{next(iter(listener.sockets)).getsockname()[1]}")
        await listener.serve_forever()


@contextlib.asynccontextmanager
async def connect(address: str) -> AsyncIterator[Connection]:
    async with client.connect(address, compression=None, max_size=None, proxy=None) as socket:
        connection = Multiplexed(lambda message: socket.send(encode(message)))

        async def read() -> None:
            while True:
                connection.receive(*decode(await socket.recv(decode=False)))

        async with background(read()):
            yield connection
        connection.finish()


@contextlib.asynccontextmanager
async def start(trial: Trial) -> AsyncIterator[Connect]:
    async with trial.server("server", __name__) as process:
        yield functools.partial(connect, process.address)


if __name__ == "__main__":
    uvloop.run(serve())
