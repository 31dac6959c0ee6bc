"""The two ends of a connection, as the tests see them."""

import os
import socket

import zmq

from remoor._link.dialing import dial
from remoor.protocol.address import parse
from remoor.supervisor.transport.zmq_listener import Listener
from tests.support.waiting import PATIENCE, until

MAX_FRAME = 1024 * 1024


def in_use():
    """This process's descriptors and threads."""
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


class End:
    """Records what a channel delivers."""

    def __init__(self, channel, *, echo=False):
        self.channel, self.echo = channel, echo
        self.frames, self.losses = [], []
        channel.open(self)

    def frame(self, frame):
        assert not self.losses, "a frame came after the loss"
        self.frames.append(frame)
        if self.echo:
            self.channel.write(frame)

    def lost(self, reason):
        self.losses.append(reason)

    async def works(self):
        """Whether an echoing peer still answers."""
        probe = os.urandom(8)
        self.channel.write(probe)
        await until(lambda: probe in self.frames or self.losses)
        return not self.losses


class Server:
    """A listener that echoes, with the clients that were made for it."""

    def __init__(self, address, keys=(None, None), *, admit=True):
        self.public, secret = keys
        self.admit, self.echo = admit, True
        self.peers, self.clients, self.displaced = [], [], []
        self.listener = Listener(
            parse(address),
            self.accept,
            secret_key=secret,
            max_frame=MAX_FRAME,
            on_displaced=lambda: self.displaced.append(True),
        )
        self.address = parse(self.listener.address)

    def accept(self, channel):
        self.peers.append(End(channel, echo=self.echo))
        if self.admit:
            channel.admit()

    async def dial(self):
        client = End(await dial(self.address, self.public))
        self.clients.append(client)
        return client

    async def close(self):
        for client in self.clients:
            client.channel.close()
        await self.listener.close()


class Wire:
    """Speaks ZMTP by hand on a plain socket, to do what libzmq would not."""

    def __init__(self, address):
        ipc = address.scheme == "ipc"
        self.socket = socket.socket(socket.AF_UNIX if ipc else socket.AF_INET)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(address.path if ipc else (address.host, address.port))
        self.received = b""

    def handshake(self, routing_id=None):
        """Blocks only for libzmq's own thread, so it works while the loop stands still."""
        routing_id = b"w" + os.urandom(15) if routing_id is None else routing_id
        ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER\x08Identity"
        ready += len(routing_id).to_bytes(4) + routing_id
        self.socket.sendall(b"\xff" + bytes(8) + b"\x7f\x03\x00NULL".ljust(55, b"\0"))
        self.socket.sendall(bytes([4, len(ready)]) + ready)
        self._exactly(64)
        self._exactly(self._exactly(2)[1])
        return self

    def send(self, frame, *, more=False):
        self.socket.sendall(self.pack(frame, more=more))
        return self

    @staticmethod
    def pack(frame, *, more=False):
        return bytes([2 + more]) + len(frame).to_bytes(8) + frame

    def is_cut(self):
        self.socket.setblocking(False)
        try:
            while data := self.socket.recv(1 << 20):
                self.received += data
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        finally:
            self.socket.settimeout(PATIENCE)
        return True

    def _exactly(self, size):
        data = b""
        while len(data) < size:
            data += (more := self.socket.recv(size - len(data)))
            assert more, "the server hung up"
        return data


async def receive(sock):
    """The next message of a raw ZeroMQ socket."""
    await until(lambda: sock.poll(0, zmq.POLLIN))
    return sock.recv_multipart()


def _symlink(path, _):
    os.rename(path, f"{path}-real")
    os.symlink(f"{path}-real", path)


def _plain_file(path, _):
    os.unlink(path)
    os.close(os.open(path, os.O_CREAT))


UNSAFE = {
    "is a symlink": _symlink,
    "is not a socket": _plain_file,
    "no permission": lambda path, _: os.chmod(path, 0),
    "others can write": lambda path, _: os.chmod(os.path.dirname(path), 0o770),
    "another user": lambda path, patch: patch.setattr(os, "geteuid", lambda: os.getuid() + 1),
}
"""Ways to make the socket at a path unsafe. Each key is text that the refusal must contain."""
