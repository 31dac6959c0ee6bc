import pytest
import zmq

from remoor._link.curve import keygen
from tests.transport.support import Server, Wire


@pytest.fixture
def path(socket_folder):
    return f"{socket_folder}/socket"


@pytest.fixture
async def serve(path):
    servers = []

    def serve(kind="ipc", *, address=None, **options):
        address = address or (f"ipc://{path}" if kind == "ipc" else "tcp://127.0.0.1:0")
        servers.append(Server(address, keygen() if kind == "curve" else (None, None), **options))
        return servers[-1]

    yield serve
    for server in servers:
        await server.close()


@pytest.fixture
def wire():
    wires = []

    def wire(address):
        wires.append(Wire(address))
        return wires[-1]

    yield wire
    for each in wires:
        each.socket.close()


@pytest.fixture
def raw():
    """Makes plain ZeroMQ sockets."""
    context, sockets = zmq.Context(), []

    def raw(kind, **options):
        sockets.append(sock := context.socket(kind))
        for name, value in {"linger": 0, "rcvtimeo": 30_000, **options}.items():
            setattr(sock, name, value)
        return sock

    yield raw
    for sock in sockets:
        if not sock.closed:
            sock.disable_monitor()
    context.destroy()
