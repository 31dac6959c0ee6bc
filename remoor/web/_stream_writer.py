"""`StreamWriter`: writes a stream of server-sent events to a reader that may be slow or gone."""

import asyncio
import math
import time
from functools import partial

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from remoor.protocol.policy import bound
from remoor.web._calls import Call
from remoor.web._stream_memory import Holder

HEARTBEAT_SECONDS = 15
HEARTBEAT = b":\n\n"
BUFFER_BYTES = 64 * 1024
MEDIA_TYPE = "text/event-stream"
HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class StreamWriter(Response):
    """One task gathers events while another writes, so what is ready leaves in one chunk.

    A subclass gathers. It adds to `_buffer` and calls `_wake_writer` or `_write_now`, and awaits
    `_wait_until_written` whenever the buffer is over `BUFFER_BYTES`.
    """

    media_type = MEDIA_TYPE

    def __init__(self, call: Call, headers: dict[str, str] | None = None) -> None:
        self.status_code = 200
        self.init_headers({**HEADERS, **(headers or {})})
        self._call = call
        self._buffer = bytearray()
        self._large = memoryview(b"")
        """What is left to write of a large event. It comes after `_buffer`."""
        self._loop = asyncio.get_running_loop()
        self._waiting: asyncio.Future[None] | None = None
        """The writing task waits for this while it has nothing to do."""
        self._written_at = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._emptied = asyncio.Event()
        self._complete = False
        self._memory = call.shared.stream_memory

    async def _gather(self) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._holder = Holder(self._call.grant.tenant, end=task.cancel)
        self._call.client._connection.on_large_entry = partial(self._memory.hold, self._holder)
        self._send_message = send
        gathering = asyncio.create_task(self._gather())
        gathering.add_done_callback(lambda _: self._wake_writer())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async with asyncio.timeout(None) as writing:
                self._watch(writing)
                await self._write(gathering)
            gathering.result()
            self._complete = True
            await send({"type": "http.response.body", "body": b""})
        except OSError:
            pass  # The reader has gone, or stopped reading. It can resume.
        finally:
            if self._timer:
                self._timer.cancel()
            self._call.client._connection.on_large_entry = None
            self._large = memoryview(b"")
            self._memory.release_all(self._holder)
            gathering.cancel()
            await asyncio.wait([gathering])

    def _wake_writer(self) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(None)

    async def _write_now(self) -> None:
        """For `_gather`, before it waits for more. This saves waking the other task for a token."""
        if self._waiting and not self._waiting.done():
            await self._write_chunk()

    async def _write(self, gathering: asyncio.Task[None]) -> None:
        while self._buffer or self._large or not gathering.done():
            if not (self._buffer or self._large):
                self._waiting = self._loop.create_future()
                await self._waiting
            if self._large or len(self._buffer) >= BUFFER_BYTES:
                await self._call.wait_for_slice()
            await self._write_chunk()

    async def _write_chunk(self) -> None:
        """This runs for every token, so its time limit is left to `_watch`."""
        chunk = self._take_chunk() or HEARTBEAT
        self._holder.writing_since = self._written_at = time.monotonic()
        await self._send_message({"type": "http.response.body", "body": chunk, "more_body": True})
        self._holder.writing_since = math.inf

    def _watch(self, writing: asyncio.Timeout) -> None:
        """Send a heartbeat if the stream is quiet, and end it if a write has taken too long."""
        now, patience = time.monotonic(), bound(self._call.policy.client_timeout)
        heartbeat = min(HEARTBEAT_SECONDS, patience / 3)
        if now >= self._holder.writing_since + patience:
            writing.reschedule(self._loop.time())
            return
        if (due_in := self._written_at + heartbeat - now) <= 0:
            due_in = heartbeat
            if self._holder.writing_since == math.inf:
                self._wake_writer()
        self._timer = self._loop.call_later(due_in, self._watch, writing)

    def _take_chunk(self) -> bytes:
        chunk = bytes(self._buffer)
        self._buffer.clear()
        if self._large:
            chunk += self._large[:BUFFER_BYTES]
            self._large = self._large[BUFFER_BYTES:] or memoryview(b"")  # Let go of it at the end.
        if not self._large:
            self._emptied.set()
        return chunk

    async def _wait_until_written(self) -> None:
        self._wake_writer()
        self._emptied.clear()
        await self._emptied.wait()
