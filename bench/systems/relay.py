"""A bare batched ZeroMQ relay: client, relay, worker. It routes by key and promises nothing.

It has no log, flow control, fencing or liveness, so it shows what the two hops alone cost.
"""

import asyncio
import contextlib
import functools
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

import uvloop
import zmq
from msgspec import Raw, msgpack

from bench.agent import Job, Turn, agent
from bench.systems import Connect, Connection, Message, Multiplexed, announce
from bench.trial import Trial

# Plain ints: arithmetic on pyzmq's enums costs more than the calls that they go into.
EVENTS, POLLIN, SNDMORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE)

encode = msgpack.Encoder().encode
decode_whole = msgpack.Decoder(list[Message]).decode
decode_envelopes = msgpack.Decoder(list[tuple[str, str, Raw]]).decode


class Port:
    """A raw socket on the loop. All that is sent to a peer in one pass travels as one frame."""

    def __init__(self, kind: int, on_frame: Callable[[bytes, bytes], None]) -> None:
        self.socket: Any = zmq.Context.instance().socket(kind)
        for option in zmq.SNDHWM, zmq.RCVHWM, zmq.LINGER:
            self.socket.set(option, 0)
        self._routed = kind == zmq.ROUTER
        self._on_frame = on_frame
        self._batches: dict[bytes, list[Message]] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self.socket.FD, self._read)

    def send(self, message: Message, peer: bytes = b"") -> None:
        if batch := self._batches.get(peer):
            batch.append(message)
            return
        if not self._batches:
            self._loop.call_soon(self._flush)
        self._batches[peer] = [message]

    def close(self) -> None:
        self._loop.remove_reader(self.socket.FD)
        self.socket.close()

    def _flush(self) -> None:
        batches, self._batches = self._batches, {}
        for peer, batch in batches.items():
            if self._routed:
                self.socket.send(peer, SNDMORE)
            self.socket.send(encode(batch))
        self._read()  # The descriptor is edge-triggered, and a send can swallow the edge.

    def _read(self) -> None:
        while self.socket.get(EVENTS) & POLLIN:
            peer = self.socket.recv() if self._routed else b""
            self._on_frame(peer, self.socket.recv())


async def work(address: str) -> None:
    async def run_turn(key: str, job: Job) -> None:
        async for event in agent(Turn(job)):
            port.send(("event", key, event))
        port.send(("done", key, None))

    def on_frame(_: bytes, frame: bytes) -> None:
        for kind, key, job in decode_whole(frame):
            if kind == "turn":
                turns[key] = asyncio.create_task(run_turn(key, job))
            else:
                port.send(("done", key, None))

    turns: dict[str, asyncio.Task[None]] = {}
    port = Port(zmq.DEALER, on_frame)
    port.socket.bind(address)
    announce(address)
    await asyncio.Future()


async def relay(address: str, worker_address: str) -> None:
    def from_client(peer: bytes, frame: bytes) -> None:
        for message in decode_envelopes(frame):
            owners[message[1]] = peer
            worker.send(message)

    def from_worker(_: bytes, frame: bytes) -> None:
        for message in decode_envelopes(frame):
            clients.send(message, owners[message[1]])

    owners: dict[str, bytes] = {}
    clients, worker = Port(zmq.ROUTER, from_client), Port(zmq.DEALER, from_worker)
    clients.socket.bind(address)
    worker.socket.connect(worker_address)
    announce(address)
    await asyncio.Future()


@contextlib.asynccontextmanager
async def connect(address: str) -> AsyncIterator[Connection]:
    def on_frame(_: bytes, frame: bytes) -> None:
        for kind, key, body in decode_whole(frame):
            connection.receive(kind, key, body)

    with contextlib.closing(Port(zmq.DEALER, on_frame)) as port:
        connection = Multiplexed(port.send)
        port.socket.connect(address)
        yield connection
        connection.finish()


@contextlib.asynccontextmanager
async def start(trial: Trial) -> AsyncIterator[Connect]:
    front, back = f"ipc://{trial.folder}/relay", f"ipc://{trial.folder}/worker"
    async with (
        trial.server("worker", __name__, "work", back),
        trial.server("server", __name__, "relay", front, back),
    ):
        yield functools.partial(connect, front)


if __name__ == "__main__":
    roles: dict[str, Any] = {"work": work, "relay": relay}
    uvloop.run(roles[sys.argv[1]](*sys.argv[2:]))
