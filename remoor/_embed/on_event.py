"""Turns the operator's `on_event` function into what the supervisor's `Notifier` calls."""

import asyncio
import concurrent.futures
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from remoor._client.data import Event, unpack_or_bytes
from remoor._worker import loading
from remoor.actors.storage import Notification
from remoor.protocol import cursor
from remoor.protocol.errors import RemoorError
from remoor.supervisor.notifier import Deliver

OnEvent = Callable[[str, str, Event], object]

ASYNC_CALL_SECONDS = 60
"""An async call that takes longer is cancelled, and has failed. A thread cannot be cancelled."""


def deliver_to(on_event: OnEvent | str) -> Deliver:
    function: Any = loading.import_if_name(on_event)
    _check(function)

    async def deliver(notification: Notification) -> None:
        tenant, key, id, entry = notification
        place, data = cursor.write(id, entry.seq), unpack_or_bytes(entry.data)
        event = Event(entry.seq, place, entry.kind, entry.turn, data, entry.time, entry.user)
        call = partial(function, tenant, key, event)
        result = call() if loading.is_async(function) else await _on_a_thread(call)
        if inspect.isawaitable(result):
            async with asyncio.timeout(ASYNC_CALL_SECONDS):
                await result

    return deliver


def _check(function: Any) -> None:
    try:
        inspect.signature(function).bind("tenant", "key", "event")
    except TypeError:
        why = f"on_event must be a function of (tenant, key, event), not {function!r:.80}"
        raise RemoorError("invalid", why) from None
    except ValueError:  # Some built-in functions do not state their signature.
        pass


async def _on_a_thread(call: Callable[[], object]) -> object:
    """This does not use the loop's pool of threads.

    Slow calls would fill that pool and so hold up `auth`, and one that hangs there would keep the
    process from exiting.
    """
    outcome: concurrent.futures.Future[object] = concurrent.futures.Future()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(call())
        except StopIteration as error:  # An asyncio future refuses this one, and would never end.
            outcome.set_exception(RuntimeError(f"on_event raised {error!r}"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="remoor on_event", daemon=True).start()
    return await asyncio.wrap_future(outcome)
