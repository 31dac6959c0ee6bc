"""Plain agents run on threads, and their calls cross to the worker's loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from remoor._client.blocking import wait


class Home:
    """The worker's loop, as seen from any thread."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def here(self) -> bool:
        return threading.get_ident() == self._thread

    def either(self, work: Coroutine[Any, Any, Any]) -> Any:
        """On the loop, something to await. On any other thread, its result."""
        return work if self.here else wait(self.loop, work)

    def soon(self, callback: Callable[..., object], *args: Any) -> None:
        """At once on the loop; from another thread, in order but without waiting."""
        if self.here:
            callback(*args)
        else:
            with suppress(RuntimeError):  # The loop has closed under an abandoned thread.
                self.loop.call_soon_threadsafe(callback, *args)

    async def in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        """A thread cannot be cancelled, so this waits for it even when it is.

        Each call has a daemon thread of its own: one that is stuck then holds up no other call,
        and no exit.
        """
        outcome: list[Any] = []
        finished = asyncio.Event()

        def run() -> None:
            try:
                outcome[:] = function(*args), None
            except BaseException as exc:
                outcome[:] = None, exc
            self.soon(finished.set)

        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(run,), name="remoor agent", daemon=True).start()
        try:
            await finished.wait()
        except asyncio.CancelledError:
            await finished.wait()  # A second cancellation abandons the thread.
        if outcome[1]:
            raise outcome[1]
        return outcome[0]
