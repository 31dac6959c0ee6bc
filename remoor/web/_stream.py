"""A session's events as server-sent events, in a form that a browser's `EventSource` can resume.

An `EventSource` reconnects whenever a stream ends, and gives up at any status but 200. So a
temporary refusal is sent as an empty stream, which makes it try again. A stream that is over ends
with the id `end`; the reconnect that carries this id is answered 204, which makes it stop.

Firefox and WebKit ignore the id of a block that has no data. So an `EventSource` gets the ids at
the start and the end of a stream in blocks of the kind `cursor`, which a page need not listen for.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal, cast

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from remoor import Event
from remoor._client.iterators import EventIterator
from remoor.protocol import cursor
from remoor.protocol.client import Text
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import Packed
from remoor.supervisor.transport import descriptors
from remoor.web._calls import Call
from remoor.web._json import encode, problem
from remoor.web._stream_writer import BUFFER_BYTES, HEADERS, MEDIA_TYPE, StreamWriter

END = "end"
RETRY = b"retry: 1000\n"


Place = Annotated[
    str, msgspec.Meta(extra_json_schema={"pattern": f"^({cursor.START}|{cursor.PATTERN})$"})
]
"""The handler checks the pattern itself, because its message says what a cursor is."""


class Following(msgspec.Struct):
    after: Place | None = None
    role: Literal["owner", "viewer"] | None = None
    create: bool = True
    follow: bool = True
    until: str | None = None
    agent: Text | None = None


async def stream_events(call: Call, query: Following) -> Response:
    """Stream the events after a cursor, or after `start`, up to the first of the kind `until`."""
    resumed = call.request.headers.get("last-event-id")
    if resumed == END:
        return Response(status_code=204)
    if query.follow and not query.until and (task := asyncio.current_task()):
        if call.shared.leaving:
            return empty_stream()
        call.shared.endless_streams.add(task)
        task.add_done_callback(call.shared.endless_streams.discard)
    descriptors.check_room_for_stream()
    after = resumed or query.after
    if after not in (None, cursor.START):
        cursor.read(after)
    role = query.role or ("viewer" if call.grant.readonly else "owner")
    if call.request.method == "HEAD":  # An owner could create the session, or by leaving end it.
        role = "viewer"
    try:
        create = query.create and role == "owner"
        session = await call.open(role, create=create, agent=query.agent)
    except RemoorError as exc:
        # After a restart with no store, a viewer waits for an owner to recreate the session.
        if (
            exc.code == "not_found"
            and role == "viewer"
            and resumed
            and is_event_source(call.request)
        ):
            return empty_stream()
        raise
    # The stream starts with this id, so a reconnect before the first event misses nothing.
    after = after or (await call.client.inspect(call.key)).cursor
    events = session.events(after, follow=query.follow and call.request.method != "HEAD")
    return _EventStream(call, events, after, query.until)


def is_event_source(request: Request) -> bool:
    """Whether this request may come from an `EventSource`, which only ever gets a stream."""
    asks_for_stream = request.method == "GET" and request.scope["path"].endswith("/events")
    return asks_for_stream and MEDIA_TYPE in request.headers.get("accept", "")


def empty_stream() -> Response:
    """A response that makes an `EventSource` try again in a second."""
    return Response(RETRY + b"\n", headers=HEADERS, media_type=MEDIA_TYPE)


class _EventStream(StreamWriter):
    def __init__(
        self, call: Call, events: AsyncGenerator[Event, None], after: str, until: str | None
    ) -> None:
        super().__init__(call)
        self._events = cast(EventIterator, events)
        self._until = until
        self._buffer += RETRY + _id_block(call.request, after)

    async def _gather(self) -> None:
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    if type(event.data) is Packed:
                        await self._gather_large(event)
                    else:
                        self._buffer += _block(event, encode(event))
                    if event.kind == self._until:
                        break
                    del event  # A quiet stream would keep its last event, which may be large.
                    if len(self._buffer) >= BUFFER_BYTES:
                        await self._wait_until_written()
                    elif self._buffer and not events.has_more:
                        await self._write_now()
        except RemoorError as exc:
            if exc.retryable or exc.code == "unauthorized":
                return  # The reader keeps its place, and may come back with another token.
            self._buffer += b"event: detached\ndata: %b\n\n" % encode(problem(exc))
        self._buffer += _id_block(self._call.request, END)

    async def _gather_large(self, event: Event) -> None:
        async def render() -> bytes:
            return _block(event, await self._call.encode(event))

        if self._buffer:  # Earlier events must not wait for the conversion.
            self._wake_writer()
        self._large = memoryview(await self._memory.block(self._holder, event.data.data, render))
        await self._wait_until_written()
        self._memory.release(self._holder, event.data.data)


def _id_block(request: Request, id: str) -> bytes:
    """Only set the id. Other readers get no data here, since they may take all data for events."""
    if not is_event_source(request):
        return f"id: {id}\n\n".encode()
    data = encode({"kind": "cursor", "cursor": id})
    return b"id: %b\nevent: cursor\ndata: %b\n\n" % (id.encode(), data)


def _block(event: Event, json: bytes) -> bytes:
    return b"%b%b\n\n" % (f"id: {event.cursor}\nevent: {event.kind}\ndata: ".encode(), json)
