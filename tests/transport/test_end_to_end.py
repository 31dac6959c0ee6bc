"""The transports under a real supervisor and a real client."""

import asyncio
import os
import socket
import time
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
import zmq

import remoor
from remoor._link.curve import keygen
from remoor._link.dialing import dial
from remoor.protocol.address import parse
from remoor.supervisor.transport import zmq_listener
from tests.support.agents import echo
from tests.support.waiting import PATIENCE, until
from tests.transport.support import UNSAFE, End, receive

pack, unpack = msgspec.msgpack.encode, msgspec.msgpack.decode
HELLO = ["hello", 1, "raw"]
POLICY = remoor.Policy(max_message_bytes=1024)


async def works(client):
    turn = await (await client.open("bystander")).submit("hi")
    return [output async for output in turn.outputs()] == ["hi"]


class RawClient(End):
    def send(self, *messages):
        self.channel.write(pack(messages))

    async def expect(self, tag):
        def found():
            return [m for frame in self.frames for m in unpack(frame) if m[0] == tag]

        return (await until(found))[0]


@pytest.fixture
def address(path, monkeypatch):
    monkeypatch.setattr(zmq_listener, "WATCH_SECONDS", 0.01)
    return f"ipc://{path}"


@pytest.fixture
async def supervisor(address):
    async with remoor.Supervisor(echo, listen=[address], policy=POLICY) as supervisor:
        yield supervisor


@pytest.fixture
async def raw_client(supervisor, address):
    client = RawClient(await dial(parse(address), None))
    yield client
    client.channel.close()


BAD_FRAMES = {
    "garbage": b"\xc1garbage",
    "truncated": pack([["list", 1, False, "after"]])[:-2],
    "not a list": pack({"tag": "list"}),
    "wrong type": pack([["inspect", "one", False, 7]]),
    "lying length": b"\xdd\xff\xff\xff\xff",
    "oversized": pack([["list", 1, False, "x" * 2_000_000]]),
    "deeply nested": b"\x91\x95\xa4list\x01\xc2\xa0" + b"\x91" * 500_000 + b"\xc0",
}


@pytest.mark.parametrize("welcomed", [False, True], ids=["unauthenticated", "welcomed"])
@pytest.mark.parametrize("name", BAD_FRAMES)
async def test_a_bad_frame_costs_only_its_sender(supervisor, address, raw_client, name, welcomed):
    async with remoor.connect(address, reconnect=0) as bystander:
        if welcomed:
            raw_client.send(HELLO)
            await raw_client.expect("welcome")
        raw_client.channel.write(BAD_FRAMES[name])
        await until(lambda: raw_client.losses and supervisor.stats().connections == 1)
        assert await works(bystander)


async def test_a_newer_clients_fields_and_messages_are_tolerated(raw_client):
    raw_client.send([*HELLO, None, None, "a new field"])
    await raw_client.expect("welcome")
    raw_client.send(
        ["teleport", 1, False], ["wave"], ["list", 2, False, "", None, "", None, "key", {"new": 1}]
    )
    assert (await raw_client.expect("refused"))[1:3] == [1, "version"]
    assert (await raw_client.expect("infos"))[1:3] == [2, []]


async def test_a_newer_supervisors_fields_messages_and_events_are_tolerated(serve):
    server = serve()
    server.echo = False

    async def play():
        [peer] = await until(lambda: server.peers)
        while frames := await until(lambda: peer.frames):
            for tag, id, *rest in unpack(frames.pop(0)):
                if tag == "hello":
                    reply = ["welcome", 1, "epoch", "store", "default", 1024, None, None, []]
                elif tag == "open":
                    reply = ["opened", id, rest[1], "k", "a" * 16, "a" * 16, True, 0, 0, None, None]
                elif tag == "read":
                    entry = [1, 1, "omen", None, pack(7), None, None, "new"]
                    reply = ["events", id, [entry], True, None]
                else:
                    continue
                peer.channel.write(pack([["wave", "hi"], [*reply, "a new field"]]))

    playing = asyncio.create_task(play())
    async with remoor.connect(str(server.address), reconnect=0, timeout=PATIENCE) as client:
        events = [event async for event in (await client.open("k")).events("start")]
    playing.cancel()
    assert [(event.kind, event.data) for event in events] == [("omen", 7)]


async def test_a_wrong_version_is_told_so(raw_client):
    raw_client.send(["hello", 99, "raw"])
    assert (await raw_client.expect("bye"))[1] == "version"
    await until(lambda: raw_client.losses)


async def test_a_peer_that_goes_silent_is_pinged_and_then_lost(address, wire):
    policy = remoor.Policy(client_timeout=0.5)
    async with remoor.Supervisor(echo, listen=[address], policy=policy) as supervisor:
        frozen = wire(parse(address)).handshake().send(b"").send(pack([HELLO]))
        await until(lambda: frozen.is_cut() or b"welcome" in frozen.received)
        frozen.send(pack([["open", 1, False, 1, "k", None, "owner", True, False, None, "close"]]))
        await until(lambda: frozen.is_cut() or b"opened" in frozen.received)
        await until(lambda: not supervisor.stats().connections)
        async with supervisor.connect() as client, asyncio.timeout(PATIENCE):
            while await client.sessions():
                await asyncio.sleep(0.01)
        frozen.is_cut()
        frozen.socket.close()
    assert b"opened" in frozen.received and b"ping" in frozen.received


async def test_a_client_backs_off_from_a_server_that_accepts_and_closes(address, path):
    attempts = []

    def hang_up(_, writer):
        attempts.append(time.monotonic())
        writer.close()

    async with await asyncio.start_unix_server(hang_up, path):
        connecting = asyncio.ensure_future(remoor.connect(address, timeout=None))
        await until(lambda: len(attempts) >= 8)
        connecting.cancel()
        await asyncio.wait([connecting])
    pauses = [later - earlier for earlier, later in pairwise(attempts)]
    assert min(pauses) > 0.005 and pauses[6] > 0.1  # A busy machine only lengthens them.


@pytest.mark.parametrize("cause", UNSAFE)
async def test_an_unsafe_socket_is_never_connected_to(address, path, cause, monkeypatch):
    with socket.create_server(path, family=socket.AF_UNIX) as trap:
        UNSAFE[cause](path, monkeypatch)
        with pytest.raises(remoor.RemoorError, match=f"unsafe_socket: .*{cause}"):
            await remoor.connect(address, token="secret")
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


async def test_another_users_server_gets_no_token(address, raw, monkeypatch):
    impostor = raw(zmq.ROUTER)
    impostor.bind(address)
    connecting = asyncio.ensure_future(remoor.connect(address, token="secret"))
    id, greeting = await receive(impostor)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # After the path was checked.
    impostor.send_multipart([id, greeting])
    with pytest.raises(remoor.RemoorError, match=r"unsafe_socket: .* run by another user"):
        await connecting
    assert greeting == b"" and not impostor.poll(50)


@pytest.mark.parametrize("keys", [(None, None), keygen()], ids=["plain", "curve"])
async def test_tcp_admits_by_token_and_curve_hides_it(keys):
    public, secret = keys
    overheard = bytearray()
    options = {"auth": {"open-sesame": "acme"}, "secret_key": secret}
    async with remoor.Supervisor(echo, listen=["tcp://127.0.0.1:0"], **options) as supervisor:
        [address] = supervisor.addresses

        async def copy(reader, writer):
            while data := await reader.read(65536):
                overheard.extend(data)
                writer.write(data)
            writer.close()

        async def tap(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", parse(address).port)
            await asyncio.gather(
                copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True
            )

        for token in (None, "wrong"):
            with pytest.raises(remoor.RemoorError, match="unauthorized"):
                await remoor.connect(address, token=token, server_key=public)
        async with await asyncio.start_server(tap, "127.0.0.1") as proxy:
            tapped = f"tcp://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            async with remoor.connect(tapped, token="open-sesame", server_key=public) as client:
                assert client.tenant == "acme" and await works(client)
    assert (b"open-sesame" in overheard) == (secret is None)


async def test_an_unlinked_socket_strands_nobody(supervisor, address, path):
    async with remoor.connect(address, reconnect=0) as early:
        os.unlink(path)
        async with remoor.connect(address, timeout=PATIENCE) as late:
            assert await works(early) and await works(late)


async def test_the_clients_of_a_displaced_supervisor_move_to_its_successor(
    address, socket_folder, path
):
    elsewhere = Path(socket_folder, "elsewhere")
    async with (
        remoor.Supervisor(echo, listen=[address]) as old,
        remoor.Supervisor(echo, listen=[f"ipc://{elsewhere}"]) as new,
        remoor.connect(address, timeout=PATIENCE) as client,
    ):
        session = await client.open("idle")
        elsewhere.rename(path)
        with pytest.raises(remoor.RemoorError):
            await asyncio.wait_for(old.wait(), PATIENCE)
        await until(lambda: new.stats().sessions.get("idle"))
        assert await (await session.submit("hi")).result() is None
