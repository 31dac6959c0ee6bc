"""The routes about sessions: what each takes, and the client call that it makes.

The app and the OpenAPI schema are both made from `ROUTES`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from starlette.responses import Response

from remoor import Event, SessionInfo
from remoor.protocol.client import IfBusy, OnDisconnect, Seconds, Text
from remoor.protocol.errors import TurnError
from remoor.protocol.values import pack
from remoor.web._calls import Call
from remoor.web._json import reply
from remoor.web._stream import Following, stream_events


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt argument is refused, not ignored."""


class Opening(Arguments):
    config: Any = None
    on_disconnect: OnDisconnect | None = None


class Submission(Arguments):
    input: Any
    id: Text | None = None
    if_busy: IfBusy = "queue"
    timeout: Seconds | None = None


class Waiting(msgspec.Struct):
    wait: Annotated[float, msgspec.Meta(ge=0, le=300)] = 0


class Cancellation(Arguments):
    turn: Text | None = None


class Reloading(Arguments):
    if_busy: Literal["reject", "queue"] = "reject"


class Reconfiguration(Arguments):
    config: Any
    merge: bool = False
    if_busy: Literal["reject", "queue"] = "reject"


class Answer(Arguments):
    id: Text
    value: Any


class Accepted(msgspec.Struct):
    id: str


class Outcome(msgspec.Struct):
    id: str
    status: str
    value: Any
    error: str | None


async def list_sessions(call: Call, _: None) -> Response:
    """List the tenant's sessions."""
    return reply(await call.client.sessions())


async def open_session(call: Call, body: Opening) -> Response:
    """Create the session (201) unless it exists (200). `config` applies only on creation."""
    session = await call.open(create=True, config=body.config, on_disconnect=body.on_disconnect)
    return _describe(await call.client.inspect(call.key), 201 if session.created else 200)


async def inspect_session(call: Call, _: None) -> Response:
    """Describe the session. Its `id` is also the ETag."""
    info = await call.client.inspect(call.key)
    call.check_incarnation(info.id)
    return _describe(info, 200)


async def close_session(call: Call, _: None) -> None:
    """End the session and its children, and erase what was stored."""
    await (await call.open()).close()


async def submit(call: Call, body: Submission) -> Response:
    """Submit a turn, creating the session if need be. The same `id` again is the same turn."""
    pack(body.input, call.policy.value_bytes)  # Refuse bad input before a session is made for it.
    session = await call.open(create=True)
    turn = await session.submit(body.input, id=body.id, if_busy=body.if_busy, timeout=body.timeout)
    return reply(Accepted(turn.id), 202)


async def inspect_turn(call: Call, query: Waiting) -> Response:
    """The turn's status and result, after waiting up to `wait` seconds for its end."""
    session = await call.open("viewer" if call.grant.readonly else "caller")
    turn = session.turn(call.segment("id"))
    if query.wait:
        with suppress(TimeoutError, TurnError):
            await asyncio.wait_for(turn.result(), query.wait)
    return reply(Outcome(turn.id, **await turn.status()))


async def cancel(call: Call, body: Cancellation) -> None:
    """Cancel one turn, or the running turn and the queued ones."""
    session = await call.open()
    await (session.turn(body.turn).cancel() if body.turn else session.cancel())


async def reload(call: Call, body: Reloading) -> None:
    """Stop the agent and start a fresh one."""
    await (await call.open()).reload(if_busy=body.if_busy)


async def reconfigure(call: Call, body: Reconfiguration) -> None:
    """Replace the config, or merge keys into it, and reload."""
    await (await call.open()).reconfigure(body.config, merge=body.merge, if_busy=body.if_busy)


async def answer(call: Call, body: Answer) -> None:
    """Answer an open question. The first answer wins."""
    await (await call.open()).answer(body.id, body.value)


def _describe(info: SessionInfo, status: int) -> Response:
    return reply(info, status, {"etag": f'"{info.id}"'})


class Route(NamedTuple):
    """`takes` is the query of a GET, and the body otherwise. A handler's None is a 204."""

    method: str
    path: str
    handler: Callable[[Call, Any], Awaitable[Response | None]]
    takes: type | None = None
    gives: Any = None
    statuses: tuple[int, ...] = (204,)


SESSION = "/v1/sessions/{key}"
ROUTES = (
    Route("GET", "/v1/sessions", list_sessions, None, list[SessionInfo], (200,)),
    Route("PUT", SESSION, open_session, Opening, SessionInfo, (200, 201)),
    Route("GET", SESSION, inspect_session, None, SessionInfo, (200,)),
    Route("DELETE", SESSION, close_session),
    Route("POST", SESSION + "/turns", submit, Submission, Accepted, (202,)),
    Route("GET", SESSION + "/turns/{id}", inspect_turn, Waiting, Outcome, (200,)),
    Route("GET", SESSION + "/events", stream_events, Following, Event, (200,)),
    Route("POST", SESSION + "/cancel", cancel, Cancellation),
    Route("POST", SESSION + "/reload", reload, Reloading),
    Route("POST", SESSION + "/reconfigure", reconfigure, Reconfiguration),
    Route("POST", SESSION + "/answers", answer, Answer),
)
