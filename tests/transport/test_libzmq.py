"""Facts about libzmq that the transports rely on, or work around."""

import os
import socket
import stat
from pathlib import Path

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from remoor.protocol.address import parse


@pytest.fixture
def router(raw, path):
    router = raw(zmq.ROUTER, router_mandatory=True, sndhwm=0)
    router.bind(f"ipc://{path}")
    return router


@pytest.fixture
def address(path):
    return parse(f"ipc://{path}")


def watch(raw, sock, events):
    sock.monitor(f"inproc://{id(sock)}", events)
    monitor = raw(zmq.PAIR)
    monitor.connect(f"inproc://{id(sock)}")
    return monitor


def test_a_bind_deletes_whatever_is_at_the_path(raw, path):
    Path(path).write_text("precious")
    raw(zmq.ROUTER).bind(f"ipc://{path}")
    assert stat.S_ISSOCK(os.lstat(path).st_mode)


def test_a_socket_that_we_bound_is_neither_replaced_nor_unlinked(raw, path):
    ours = socket.create_server(path, family=socket.AF_UNIX)
    before = os.lstat(path).st_ctime_ns
    router = raw(zmq.ROUTER, use_fd=ours.detach())
    router.bind(f"ipc://{path}")
    router.close()
    router.context.term()
    assert os.lstat(path).st_ctime_ns == before


def test_an_inode_is_not_reused_while_a_socket_is_bound_to_it(path):
    with socket.create_server(path, family=socket.AF_UNIX):
        first = os.lstat(path)
        os.unlink(path)
        with socket.create_server(path, family=socket.AF_UNIX):
            assert not os.path.samestat(first, os.lstat(path))


def test_a_frame_names_its_peers_user_and_the_monitors_descriptor(raw, router, wire, address):
    monitor = watch(raw, router, zmq.EVENT_ACCEPTED)
    wire(address).handshake().send(b"")
    _, frame = router.recv_multipart(copy=False)
    assert frame.get("Peer-Address") == f"localhost:{os.geteuid()}:{os.getegid()}:{os.getpid()}"
    assert frame.get(zmq.SRCFD) == recv_monitor_message(monitor)["value"]


def test_a_dead_peer_is_reported_before_its_close_and_is_unreachable_but_readable(
    raw, router, wire, address
):
    monitor = watch(raw, router, zmq.EVENT_DISCONNECTED)
    dead = wire(address).handshake(b"dead").send(b"last words")
    dead.socket.shutdown(socket.SHUT_WR)
    assert not dead.socket.recv(1)
    assert monitor.poll(0)
    wire(address).handshake()  # This peer may reuse the dead one's descriptor.
    assert router.poll(0)
    with pytest.raises(zmq.ZMQError) as caught:
        router.send(b"dead", zmq.SNDMORE | zmq.NOBLOCK)
    assert caught.value.errno == zmq.EHOSTUNREACH
    assert router.recv_multipart() == [b"dead", b"last words"]


def test_the_size_limit_is_for_each_part_and_not_for_the_message(raw, wire, address):
    router = raw(zmq.ROUTER, maxmsgsize=100)
    router.bind(str(address))
    wire(address).handshake().send(bytes(100), more=True).send(bytes(100))
    assert router.recv_multipart()[1:] == [bytes(100)] * 2


def test_the_descriptor_does_not_signal_a_message_that_a_call_has_noticed(router, wire, address):
    wire(address).handshake().send(b"unread")
    assert router.poll(30_000)
    assert not zmq.select([router.fileno()], [], [], 0)[0]
    assert router.recv_multipart()[1] == b"unread"
