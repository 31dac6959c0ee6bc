"""What `Channel` promises, on both ends of each transport."""

import asyncio
import gc
import os
import resource
import socket
import sys
import textwrap

import pytest
import zmq

from remoor._link import dialing
from remoor._link.curve import keygen
from remoor._link.dialing import dial
from remoor.protocol.address import parse
from remoor.protocol.errors import RemoorError
from tests.support.waiting import PATIENCE, until
from tests.transport.support import MAX_FRAME, End, in_use, receive

every_kind = pytest.mark.parametrize("kind", ["ipc", "tcp", "curve"])
FRAMES = [b"%d" % number for number in range(200)] + [os.urandom(MAX_FRAME), b"last"]


async def python(script, *args):
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", textwrap.dedent(script), *map(str, args), stdout=-1, stdin=-1
    )


@every_kind
async def test_frames_travel_both_ways_in_order(serve, kind):
    client = await serve(kind).dial()
    for frame in FRAMES * 3:
        client.channel.write(frame)
    await until(lambda: len(client.frames) == 3 * len(FRAMES))
    assert client.frames == FRAMES * 3


@every_kind
async def test_a_client_that_closes_delivers_its_last_frames_first(serve, kind):
    server = serve(kind)
    server.echo = False
    client = await server.dial()
    for frame in FRAMES:
        client.channel.write(frame)
    client.channel.close()
    client.channel.write(b"too late")
    await until(lambda: server.peers[0].losses)
    assert server.peers[0].frames == FRAMES
    assert not client.losses


@every_kind
@pytest.mark.parametrize("whole", [False, True], ids=["channel", "listener"])
async def test_a_server_that_closes_delivers_its_last_frames_first(serve, kind, whole):
    server = serve(kind)
    client, other = await server.dial(), await server.dial()
    peer = server.peers[0]
    for frame in FRAMES:
        peer.channel.write(frame)
    if whole:
        await server.listener.close()
    else:
        peer.channel.close()
    await until(lambda: client.losses)
    assert client.frames == FRAMES
    assert await other.works() is not whole
    assert (len(client.losses), len(peer.losses)) == (1, whole)


async def test_what_comes_before_open_is_kept_and_so_is_the_loss(serve):
    server = serve()
    channel = await dial(server.address, None)
    server.peers[0].channel.write(b"early")
    await server.listener.close()
    client = End(channel)
    assert not client.frames
    await until(lambda: client.losses)
    assert client.frames == [b"early"]


async def test_a_server_that_dies_is_lost_after_what_it_had_sent(raw, path):
    router = raw(zmq.ROUTER, linger=10_000, sndhwm=0)
    router.bind(f"ipc://{path}")
    attempt = asyncio.create_task(dial(parse(f"ipc://{path}"), None))
    id, greeting = await receive(router)
    assert (len(id), greeting) == (16, b"")
    router.send_multipart([id, b""])
    client = End(await attempt)
    for _ in range(2000):
        router.send_multipart([id, b"x"])
    router.close()
    router.context.term()  # The loop has stood still, and all of it is unread.
    await until(lambda: client.losses)
    assert client.frames == [b"x"] * 2000


async def test_a_connection_never_moves_to_the_next_server(serve):
    first = serve()
    client = await first.dial()
    await first.listener.close()
    second = serve()
    client.channel.write(b"meant for the first")
    assert await (await second.dial()).works()
    assert len(second.peers) == 1


@pytest.mark.parametrize("kind", ["ipc", "tcp"])
async def test_a_client_that_dies_is_lost_after_what_it_had_sent(serve, wire, kind):
    server = serve(kind)
    server.echo = False
    dying = wire(server.address).handshake().send(b"").send(b"last words")
    dying.socket.shutdown(socket.SHUT_WR)
    await until(lambda: server.peers and server.peers[0].losses)
    assert server.peers[0].frames == [b"last words"]


async def test_a_receiver_that_raises_does_not_leave_the_others_unread(serve):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, info: errors.append(info))
    server = serve()
    faulty, other = await server.dial(), await server.dial()
    server.peers[0].frame = lambda frame: 1 / 0
    for _ in range(10):
        faulty.channel.write(b"x")
    assert await other.works()
    await until(lambda: len(errors) == 10)


@pytest.mark.parametrize("state", ["absent", "no folder", "stale", "refused"])
async def test_dialling_nobody_is_unavailable(path, state):
    address = f"ipc://{path}" + "/deeper" * (state == "no folder")
    with socket.socket(socket.AF_INET if state == "refused" else socket.AF_UNIX) as unused:
        if state == "stale":
            unused.bind(path)
        if state == "refused":
            unused.bind(("127.0.0.1", 0))
            address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RemoorError, match="unavailable: no supervisor is listening"):
            await dial(parse(address), None)


async def test_a_server_that_hangs_up_is_tried_once(path):
    attempts = []

    def hang_up(_, writer):
        attempts.append(writer.close())

    async with await asyncio.start_unix_server(hang_up, path):
        with pytest.raises(RemoorError, match=r"unavailable: .* hung up"):
            await dial(parse(f"ipc://{path}"), None)
    assert len(attempts) == 1


async def test_a_server_that_never_answers_is_given_up(path, monkeypatch):
    monkeypatch.setattr(dialing, "DIAL_SECONDS", 0.05)
    mute = socket.create_server(path, family=socket.AF_UNIX)
    with mute, pytest.raises(RemoorError, match=r"unavailable: .* no answer"):
        await dial(parse(f"ipc://{path}"), None)


@pytest.mark.parametrize(
    ("kind", "key", "hint"),
    [
        ("curve", keygen()[0], "server_key is its public key"),
        ("curve", None, "pass its public key as server_key"),
        ("tcp", keygen()[0], "check that it has a secret_key"),
    ],
    ids=["wrong key", "no key", "needless key"],
)
async def test_a_failed_curve_handshake_names_the_likely_cause(serve, kind, key, hint):
    server = serve(kind)
    with pytest.raises(RemoorError, match=hint):
        await dial(server.address, key)
    assert not server.peers


def test_beyond_loopback_a_key_is_required_before_any_socket_is_made(serve, monkeypatch):
    monkeypatch.setattr(zmq.Context, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    with pytest.raises(RemoorError, match=r"invalid: .* without server_key"):
        asyncio.run(dial(parse("tcp://supervisor.invalid:1"), None))
    with pytest.raises(RemoorError, match=r"invalid: .* needs a secret_key"):
        serve(address="tcp://supervisor.invalid:1")


async def test_a_busy_port_is_refused_and_a_closed_one_is_free_at_once(serve):
    first = serve(address="tcp://localhost:0")
    client = await first.dial()
    with pytest.raises(RemoorError, match=r"cannot listen on .*already in use"):
        serve(address=str(first.address))
    assert await client.works()
    await first.listener.close()
    assert await (await serve(address=str(first.address)).dial()).works()


async def test_nothing_is_left_of_listeners_refusals_and_cancelled_dials(serve, path):
    warm = serve("tcp")
    await warm.dial()  # The process's context stays.
    await warm.close()
    gc.collect()
    descriptors, threads = in_use()
    for passes in range(30):
        server = serve()
        with pytest.raises(RemoorError):
            serve()
        attempt = asyncio.create_task(server.dial())
        for _ in range(passes):
            await asyncio.sleep(0)
        attempt.cancel()
        await asyncio.wait([attempt])
        await server.close()
    await until(lambda: in_use()[0] <= descriptors and in_use()[1] <= threads)
    assert not os.path.lexists(path)


async def test_a_thousand_connections_take_no_more_threads_than_one(serve):
    server = serve()
    count = min(1100, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 300) // 5)
    await server.dial()
    threads = in_use()[1]
    clients = await asyncio.gather(*(server.dial() for _ in range(count)))
    for number, client in enumerate(clients):
        client.channel.write(b"%d" % number)
    await until(lambda: all(client.frames for client in clients))
    assert [client.frames for client in clients] == [[b"%d" % n] for n in range(count)]
    assert in_use()[1] <= threads
    for client in server.clients:
        client.channel.close()
    await until(lambda: all(peer.losses for peer in server.peers))


@pytest.mark.parametrize("ending", ["close", "abandon", "collect", "fork"])
async def test_a_process_exits_whatever_it_leaves_open(serve, socket_folder, ending):
    server = serve()
    server.echo = False
    process = await python(
        """
        import asyncio, gc, os, sys
        from remoor._link.dialing import dial
        from remoor.protocol.address import parse
        from remoor.supervisor.transport.zmq_listener import Listener

        async def main(ending=sys.argv[3]):
            channel = await dial(parse(sys.argv[1]), None)
            channel.write(bytes(1_000_000))
            if ending == "close":
                return channel.close()
            own = parse(sys.argv[2])
            listener = Listener(own, id, secret_key=None, max_frame=99, on_displaced=id)
            return (channel, listener, await dial(own, None)) if ending != "collect" else None

        kept = asyncio.run(main())
        gc.collect()
        if sys.argv[3] == "fork":
            if not os.fork():
                sys.exit(asyncio.run(main("close")))
            assert os.wait()[1] == 0
        """,
        *(server.address, f"ipc://{socket_folder}/own", ending),
    )
    try:
        assert await asyncio.wait_for(process.wait(), PATIENCE) == 0
    finally:
        if process.returncode is None:
            process.kill()
    await until(lambda: all(peer.losses for peer in server.peers))
    if ending in ("close", "fork"):
        assert server.peers[-1].frames == [bytes(1_000_000)]


async def test_a_server_short_of_descriptors_turns_newcomers_away_and_lives(path):
    process = await python(
        """
        import asyncio, resource, sys
        from remoor.protocol.address import parse
        from remoor.supervisor.transport.zmq_listener import Listener

        async def main():
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, 100))
            accept = lambda channel: (channel.admit(), channel.write(b"welcome"))
            Listener(parse(sys.argv[1]), accept, secret_key=None, max_frame=99, on_displaced=id)
            print(flush=True)
            await asyncio.to_thread(sys.stdin.read)

        asyncio.run(main())
        """,
        f"ipc://{path}",
    )
    await process.stdout.readline()
    clients = []
    try:
        for _ in range(120):
            try:
                clients.append(client := End(await dial(parse(f"ipc://{path}"), None)))
            except RemoorError:
                continue
            await until(lambda: client.frames or client.losses)
        assert 32 < sum(not client.losses for client in clients) < 100
    finally:
        process.stdin.close()
        for client in clients:
            client.channel.close()
    assert await process.wait() == 0
