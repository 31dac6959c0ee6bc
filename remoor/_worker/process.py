"""A worker process from its start to its exit, made to resemble a script that runs the agent."""

import asyncio
import atexit
import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context

from remoor import _fork
from remoor._link.stream import StreamChannel
from remoor._loop import EventLoop
from remoor._worker import loading
from remoor._worker.forking import exit_child
from remoor._worker.lifespan import Lifespan
from remoor._worker.logs import LogForwarder
from remoor._worker.threads import executor_for_each_agent
from remoor._worker.worker import Worker
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import bound
from remoor.protocol.worker import TO_WORKER, Setup

LEFTOVER_WAIT = 2.0
"""How long an exit waits for tasks and threads that agents left running, at most."""


def main() -> None:
    """Serve the supervisor whose link, and listener for successors, are the arguments."""
    faulthandler.enable()
    link, listener = _inherited_sockets()
    # Otherwise SIGINT would be raised inside whichever session's code happened to be running.
    _fork.reset_signals_in_children([signal.SIGINT])
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    first_frame = _read_frame(link)
    setup = TO_WORKER.decode(first_frame)[0] if first_frame else None
    if not isinstance(setup, Setup):
        return  # The supervisor went away before it said what to run.
    logs = LogForwarder()
    logs.install(setup.log_levels)

    # The agent's module may parse the command line.
    sys.argv[:] = map(os.fsdecode, setup.argv or sys.argv[:1])
    load = _load_now(setup)
    loop = _loop_of_the_import() or EventLoop()
    asyncio.set_event_loop(loop)

    async def serve() -> None:
        lifespan = Lifespan(load, copy_context())
        worker = Worker(StreamChannel(link), lifespan, listener=listener, own_loop=True)
        logs.attach(worker.uplink)
        worker.receive_frame(first_frame)
        await worker.wait()

    with executor_for_each_agent(loop), asyncio.Runner(loop_factory=lambda: loop) as runner:
        _run_despite_exits(runner.get_loop().create_task(serve()))
        logs.detach()
        _exit_within(min(bound(setup.kill_after) / 2, LEFTOVER_WAIT))


def _inherited_sockets() -> tuple[socket.socket, socket.socket | None]:
    link, *listeners = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
    for inherited in (link, *listeners):
        inherited.set_inheritable(False)
        _fork.close_in_children(inherited.fileno())
    return link, listeners[0] if listeners else None


def _read_frame(link: socket.socket) -> bytes:
    """Read one frame of a `StreamChannel` and nothing beyond it. It is empty if the link ends."""

    def read(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := link.recv(size - len(data))):
                raise ConnectionError
            data += part
        return bytes(data)

    link.setblocking(True)
    try:
        return read(int.from_bytes(read(4)))
    except ConnectionError:
        return b""


def _load_now(setup: Setup) -> Callable[[], loading.Program]:
    """Import while no loop is running, and return a function that gives the outcome."""
    outcome: Future[loading.Program] = Future()
    try:
        outcome.set_result(loading.load_from_setup(setup))
    except RemoorError as exc:
        outcome.set_exception(exc)
    return outcome.result


def _loop_of_the_import() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that the agent's module has asked for or set, if it is still open.

    The module may have tied its clients to that loop, or patched it as nest_asyncio does, which
    works only on asyncio's own. `get_event_loop` cannot tell us, since it would create one.
    """
    current = getattr(asyncio.get_event_loop_policy(), "_local", None)
    loop: asyncio.AbstractEventLoop | None = getattr(current, "_loop", None)
    return None if loop is None or loop.is_closed() else loop


def _run_despite_exits(main: asyncio.Task[None]) -> None:
    """Run the loop until `main` is done, even if agent code calls `sys.exit`.

    asyncio stops its loop when any task raises `SystemExit`, which would end the turns of all
    sessions. The task keeps the exception too, so whoever awaits it gets that once we resume.
    """
    pid = os.getpid()
    while not main.done():
        try:
            main.get_loop().run_until_complete(main)
        except (SystemExit, KeyboardInterrupt) as exc:
            if os.getpid() != pid:
                exit_child(exc)
            message = "agent code tried to end its worker, which goes on"
            logging.getLogger("remoor").warning(message, exc_info=exc)


def _exit_within(seconds: float) -> None:
    """Make sure that the `atexit` handlers start within this time.

    Python runs them only once the loop's tasks and all threads have ended. One stuck thread would
    keep an exporter from flushing until the supervisor killed us.
    """
    exiting = threading.Lock()  # Only the thread that takes it runs the handlers.

    def give_up_on_leftovers() -> None:
        if exiting.acquire(blocking=False):
            try:
                atexit.unregister(exiting.acquire)
                atexit._run_exitfuncs()
            finally:
                os._exit(0)

    atexit.register(exiting.acquire)  # The last to be registered is the first to run.
    timer = threading.Timer(seconds, give_up_on_leftovers)
    timer.daemon = True
    timer.start()
