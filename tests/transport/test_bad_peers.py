"""A peer that misbehaves loses its own connection, and nobody else notices."""

import asyncio
import contextlib
import os
import random
import socket

import pytest

from remoor._link import pump
from remoor.supervisor.transport import zmq_router
from tests.support.waiting import until
from tests.transport.support import MAX_FRAME, Wire

pytestmark = pytest.mark.parametrize("kind", ["ipc", "tcp"])

MISDEEDS = {
    "http": lambda wire: wire.socket.sendall(b"GET / HTTP/1.1\r\n\r\n"),
    "noise": lambda wire: wire.socket.sendall(random.Random(1).randbytes(4096)),
    "no routing id": lambda wire: wire.handshake(b"").send(b""),
    "short routing id": lambda wire: wire.handshake(b"s" * 15).send(b""),
    "no greeting": lambda wire: wire.handshake().send(b"hello"),
    "multipart greeting": lambda wire: wire.handshake().send(b"", more=True).send(b""),
    "multipart": lambda wire: wire.handshake().send(b"").send(b"a", more=True).send(b"b"),
    "oversized": lambda wire: (
        wire.handshake().send(b"").socket.sendall(b"\x02" + (MAX_FRAME + 1).to_bytes(8))
    ),
}


@pytest.fixture(autouse=True)
def patient_server(monkeypatch):
    """So that no test passes merely because an unauthenticated peer's time ran out."""
    monkeypatch.setattr(zmq_router, "UNAUTHENTICATED_SECONDS", 3600)


@pytest.mark.parametrize("misdeed", MISDEEDS)
async def test_bad_traffic_costs_only_its_sender(serve, wire, kind, misdeed):
    server = serve(kind)
    bystander = await server.dial()
    MISDEEDS[misdeed](culprit := wire(server.address))
    await until(culprit.is_cut)
    assert await bystander.works()
    await until(lambda: all(peer.losses for peer in server.peers[1:]))
    assert not any(peer.frames for peer in server.peers[1:])
    assert len(server.peers) == 1 or misdeed in ("multipart", "oversized")


async def test_a_routing_id_in_use_cannot_be_taken_over(serve, wire, kind):
    server = serve(kind)
    owner = wire(server.address).handshake(b"i" * 16).send(b"")
    await until(lambda: server.peers)
    wire(server.address).handshake(b"i" * 16).send(b"").send(b"impostor").socket.close()
    assert await (await server.dial()).works()
    owner.send(b"owner")
    await until(lambda: owner.is_cut() or b"owner" in owner.received)
    assert (server.peers[0].frames, server.peers[0].losses) == ([b"owner"], [])


async def test_close_hangs_up_on_a_peer_that_ignores_the_goodbye(serve, wire, kind, monkeypatch):
    monkeypatch.setattr(zmq_router, "LINGER_SECONDS", 0.05)
    server = serve(kind)
    deaf = wire(server.address).handshake().send(b"")
    await until(lambda: server.peers)
    bystander = await server.dial()
    server.peers[0].channel.close()
    deaf.send(b"still here")
    await until(deaf.is_cut)
    assert (server.peers[0].frames, server.peers[0].losses) == ([], [])
    assert await bystander.works()


async def test_a_peer_is_not_disconnected_for_an_earlier_one_with_the_same_descriptor(
    serve, wire, kind
):
    """The loop stands still while peers come and go, so it reads them on reused descriptors."""
    server = serve(kind)
    heirs = []
    for number in range(40):
        dead = wire(server.address).handshake().send(b"").send(b"a", more=True).send(b"b")
        dead.socket.shutdown(socket.SHUT_WR)
        assert not dead.socket.recv(1)
        heirs.append(wire(server.address).handshake().send(b"").send(b"%d" % number))
    await until(lambda: sum(bool(peer.losses or peer.frames) for peer in server.peers) == 80)
    marker = wire(server.address).handshake().send(b"no greeting")
    await until(marker.is_cut)  # Any other disconnect would have come before this one.
    assert not any(heir.is_cut() for heir in heirs)
    assert sum(bool(peer.losses) for peer in server.peers) == 40


async def test_a_flood_is_read_a_little_at_a_time_and_others_get_their_turn(serve, wire, kind):
    server = serve(kind)
    server.echo = False
    flooder = wire(server.address).handshake().send(b"")
    await until(lambda: server.peers)
    server.echo = True
    bystander, flood = await server.dial(), server.peers[0].frames
    sending = asyncio.create_task(asyncio.to_thread(flooder.socket.sendall, b"\x00\x01x" * 30_000))
    await until(lambda: flood)
    assert await bystander.works()
    most = 0
    while (before := len(flood)) < 30_000:
        await asyncio.sleep(0)
        most = max(most, len(flood) - before)
    await sending
    assert most <= 2 * (pump.PASS_BYTES // pump.FRAME_COST + 1)  # Two reads may fall in one pass.


async def test_only_an_unauthenticated_peer_has_a_time_limit(serve, wire, kind, monkeypatch):
    monkeypatch.setattr(zmq_router, "UNAUTHENTICATED_SECONDS", 0.05)
    server = serve(kind)
    while True:  # On a busy machine, even an honest peer can miss so short a limit.
        with contextlib.suppress(Exception):
            if await (admitted := await server.dial()).works():
                break
    server.admit = False
    peers = [wire(server.address), wire(server.address).handshake().send(b"").send(b"hi")]
    await until(lambda: all(peer.is_cut() for peer in peers))
    assert await admitted.works()


async def test_one_unauthenticated_peer_too_many_ends_the_oldest(serve, wire, kind, monkeypatch):
    monkeypatch.setattr(zmq_router, "MAX_UNAUTHENTICATED", 3)
    server = serve(kind)
    admitted = await server.dial()
    peers = [wire(server.address).handshake() for _ in range(5)]
    await until(lambda: peers[0].is_cut() and peers[1].is_cut())
    assert await admitted.works()
    assert not any(peer.is_cut() for peer in peers[2:])


async def test_an_unauthenticated_peer_may_send_only_a_little(serve, kind):
    server = serve(kind, admit=False)
    client = await server.dial()
    client.channel.write(hello := os.urandom(8192))
    await until(lambda: client.frames == [hello])
    for _ in range(20):
        client.channel.write(hello)
    await until(lambda: client.losses and server.peers[0].losses)
    assert sum(map(len, server.peers[0].frames)) <= zmq_router.UNAUTHENTICATED_BYTES


async def test_an_unauthenticated_peers_endless_message_is_cut_short(serve, wire, kind):
    server = serve(kind, admit=False)
    bystander = await server.dial()
    endless = wire(server.address).handshake()

    def pour():
        for _ in range(200):
            endless.socket.sendall(Wire.pack(b"x" * 100, more=True) * 10_000)

    with pytest.raises(ConnectionError):
        await asyncio.to_thread(pour)
    assert await bystander.works()
