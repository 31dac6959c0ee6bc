"""Who may use an `ipc` path, and what happens when it changes under a server."""

import asyncio
import os
import shutil
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zmq

from remoor._link import dialing
from remoor._link.dialing import dial
from remoor.protocol.address import parse
from remoor.protocol.errors import RemoorError
from remoor.supervisor.transport import zmq_listener
from remoor.supervisor.transport.socket_file import SocketFile
from tests.support.waiting import until
from tests.transport.support import UNSAFE, receive


@pytest.fixture(autouse=True)
def watchful_server(monkeypatch):
    monkeypatch.setattr(zmq_listener, "WATCH_SECONDS", 0.01)


def leave_stale(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(path)


async def test_missing_folders_and_the_socket_are_private_whatever_the_umask(serve, socket_folder):
    umask = os.umask(0)
    try:
        serve(address=f"ipc://{socket_folder}/a/b/socket")
    finally:
        os.umask(umask)
    modes = [
        stat.S_IMODE(os.stat(f"{socket_folder}/{p}").st_mode) for p in ("a", "a/b", "a/b/socket")
    ]
    assert modes == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("cause", UNSAFE)
async def test_both_ends_refuse_an_unsafe_path_and_leave_it_alone(serve, path, cause, monkeypatch):
    leave_stale(path)
    UNSAFE[cause](path, monkeypatch)
    before = os.lstat(path)
    with pytest.raises(RemoorError, match=f"unsafe_socket: .*{cause}"):
        await dial(parse(f"ipc://{path}"), None)
    with pytest.raises(RemoorError, match=f"unsafe_socket: .*{cause}"):
        serve()
    assert os.lstat(path).st_ctime_ns == before.st_ctime_ns


async def test_a_swap_after_the_check_is_caught_on_the_connection(raw, path, monkeypatch):
    impostor = raw(zmq.ROUTER)
    impostor.bind(f"ipc://{path}")
    monkeypatch.setattr(dialing, "check_path", os.lstat)
    monkeypatch.setattr(os, "geteuid", lambda uid=os.geteuid(): uid + 1)  # noqa: B008
    attempt = asyncio.create_task(dial(parse(f"ipc://{path}"), None))
    impostor.send_multipart(await receive(impostor))
    with pytest.raises(RemoorError, match=r"unsafe_socket: .* run by another user"):
        await attempt


async def test_a_peer_of_another_user_is_not_accepted(serve, wire, monkeypatch):
    server = serve()
    monkeypatch.setattr(os, "geteuid", lambda uid=os.geteuid(): uid + 1)  # noqa: B008
    await until(wire(server.address).handshake().send(b"").is_cut)
    assert not server.peers


async def test_a_stale_socket_is_taken_over_and_a_live_one_is_not(serve, path):
    leave_stale(path)
    first = serve()
    with pytest.raises(RemoorError, match="already listening"):
        serve()
    assert await (await first.dial()).works()
    assert len(first.peers) == 1


def test_of_servers_that_start_at_once_exactly_one_gets_the_path(path):
    start = threading.Barrier(4)

    def claim(file):
        start.wait()
        try:
            return file, file.bind()
        except RemoorError:
            return None

    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):  # Each round's winner leaves a stale socket for the next.
            [(file, bound)] = filter(None, list(pool.map(claim, map(SocketFile, [path] * 4))))
            with bound:
                assert file.is_ours()


@pytest.mark.parametrize("damage", ["unlinked", "folder removed", "stale in its place"])
async def test_a_vanished_socket_is_bound_again_and_connections_stay(
    serve, socket_folder, path, damage
):
    server = serve()
    client = await server.dial()
    for _ in range(2):
        shutil.rmtree(socket_folder) if damage == "folder removed" else os.unlink(path)
        if damage == "stale in its place":
            leave_stale(path)
        await until(lambda: is_listening(path))
        assert await (await server.dial()).works()
    assert await client.works()
    await server.close()
    assert not server.displaced and not os.path.lexists(path)


def is_listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


@pytest.mark.parametrize("noticed", [True, False])
async def test_a_displaced_server_leaves_its_successors_socket(serve, path, noticed):
    old = serve()
    os.unlink(path)
    new = serve()
    if noticed:
        await until(lambda: old.displaced)
    await old.close()
    assert await (await new.dial()).works()
    assert len(old.displaced) == noticed and not new.displaced


async def test_a_file_in_the_sockets_place_displaces_the_server_and_is_kept(serve, path):
    server = serve()
    os.unlink(path)
    Path(path).write_text("precious")
    await until(lambda: server.displaced)
    await server.close()
    assert Path(path).read_text() == "precious"


async def test_closing_twice_spares_a_successor_on_the_same_inode(serve, path):
    old = serve()
    await old.close()
    serve()
    await old.close()
    assert is_listening(path)
