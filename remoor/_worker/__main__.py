"""A worker process: `python -m remoor._worker LINK_FD [DOOR_FD]`."""

import faulthandler
import os
import socket
import sys

import uvloop

from remoor._link.stream import StreamChannel
from remoor._worker.worker import Worker


async def serve(link: socket.socket, door: socket.socket | None = None) -> None:
    await Worker(StreamChannel(link), door=door).wait()
    os._exit(0)  # An agent's stuck thread or task must not keep the process alive.


if __name__ == "__main__":
    faulthandler.enable()
    sockets = [socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:]]
    for inherited in sockets:
        inherited.set_inheritable(False)
    del sys.argv[1:]
    uvloop.run(serve(*sockets))
