"""Worker processes: starting one under a keeper, and reaching one that outlived its supervisor."""

import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack

from remoor._link.channel import Channel
from remoor._link.stream import StreamChannel
from remoor.supervisor.keepers import Keeper
from remoor.supervisor.run_folder import RunFolder

WORKER = ".worker"
KEEPER = ".keeper"


class Processes:
    """With a `folder`, each worker and its keeper listen there for a successor."""

    def __init__(self, folder: RunFolder | None, linger: float | None) -> None:
        self._folder = folder
        self._linger = linger

    def start(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, Keeper]:
        folder = self._folder
        ours, theirs = socket.socketpair()
        with ExitStack() as on_error, ExitStack() as passed:
            on_error.enter_context(ours)
            descriptors, door = [passed.enter_context(theirs).fileno()], None
            if folder:
                descriptors.append(passed.enter_context(folder.listen(name + WORKER)).fileno())
                door = passed.enter_context(folder.listen(name + KEEPER))
            keeper = Keeper.start(
                [sys.executable, "-u", "-P", "-m", "remoor._worker", *map(str, descriptors)],
                pass_fds=descriptors,
                door=door,
                linger=self._linger,
                on_output=on_output,
                on_exit=on_exit,
                leftovers=[folder.file(name + end) for end in (WORKER, KEEPER)] if folder else [],
            )
            on_error.pop_all()
        return StreamChannel(ours), keeper

    def survivors(self) -> list[str]:
        return self._folder.names(WORKER) if self._folder else []

    def reach(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, Keeper | None]:
        """Raises `OSError` if the worker is dead. One in a supervisor's process has no keeper."""
        folder = self._folder
        assert folder is not None
        try:
            keeper = Keeper.adopt(
                folder.connect(name + KEEPER), on_output=on_output, on_exit=on_exit
            )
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
