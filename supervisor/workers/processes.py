"""Starts worker processes under keepers, and reconnects to those that outlived a supervisor."""

import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack

from remoor._link.channel import Channel
from remoor._link.stream import StreamChannel
from remoor.protocol.policy import Policy
from remoor.supervisor.workers.keeper import Keeper
from remoor.supervisor.workers.memory import find_keepers
from remoor.supervisor.workers.run_folder import RunFolder

WORKER = ".worker"
KEEPER = ".keeper"
"""In the run folder, a worker's two sockets have its name and these suffixes."""


class Processes:
    """Makes the connections to worker processes for a `Pool`.

    Given a `folder`, each worker and its keeper listen there, and wait `successor_timeout` seconds
    for a successor once their supervisor has gone.
    """

    def __init__(self, folder: RunFolder | None, policy: Policy) -> None:
        self._folder = folder
        self._policy = policy
        self._keeper_pids: dict[str, int] = {}

    def start(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, Keeper]:
        """Start a worker. Raises `OSError` if the system refuses."""
        folder = self._folder
        ours, theirs = socket.socketpair()
        with ExitStack() as on_error, ExitStack() as passed:
            on_error.enter_context(ours)
            descriptors, listener = [passed.enter_context(theirs).fileno()], None
            if folder:
                descriptors.append(passed.enter_context(folder.listen(name + WORKER)).fileno())
                listener = passed.enter_context(folder.listen(name + KEEPER))
            keeper = Keeper.start(
                [sys.executable, "-u", "-P", "-m", "remoor._worker", *map(str, descriptors)],
                pass_fds=descriptors,
                listener=listener,
                successor_timeout=self._policy.successor_timeout,
                on_output=on_output,
                on_exit=on_exit,
                leftovers=[folder.file(name + end) for end in (WORKER, KEEPER)] if folder else [],
            )
            on_error.pop_all()
        return StreamChannel(ours), keeper

    def survivors(self) -> list[str]:
        """Return the names of the workers that have a socket in the folder. Some may be dead."""
        if not (folder := self._folder):
            return []
        names = folder.names(WORKER)
        if self._policy.worker_memory:
            self._keeper_pids = find_keepers([folder.file(name + KEEPER) for name in names])
        return names

    def reconnect(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, Keeper | None]:
        """Connect to a surviving worker, or raise `OSError` if it is dead.

        A worker that runs inside its supervisor's process, with `workers=0`, has no keeper.
        """
        folder = self._folder
        assert folder is not None
        try:
            keeper = Keeper.adopt(
                folder.connect(name + KEEPER), on_output=on_output, on_exit=on_exit
            )
            keeper.pid = self._keeper_pids.get(folder.file(name + KEEPER))
        except OSError:
            keeper = None
            folder.remove(name + KEEPER)
        try:
            return StreamChannel(folder.connect(name + WORKER)), keeper
        except OSError:
            if keeper:
                keeper.kill()
                keeper.release()
            folder.remove(name + WORKER)
            raise
