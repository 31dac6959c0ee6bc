"""The routes about sessions: what each takes, and the client call that it makes.

The app and the OpenAPI schema are both made from `ROUTES`.
"""

import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict
from urllib.parse import quote, urlencode

import msgspec
from starlette.responses import Response

from remoor import Event, SessionInfo, TurnInfo
from remoor._client.checks import pack_context
from remoor.protocol.client import (
    Count,
    IfBusy,
    OnDisconnect,
    Order,
    Prefix,
    Seconds,
    SessionState,
    Text,
    Timing,
)
from remoor.protocol.timing import first_firing
from remoor.protocol.values import Packed, pack
from remoor.web._calls import Call
from remoor.web._front_ends import ag_ui, ai_sdk, copilotkit
from remoor.web._front_ends.ai_sdk import UIMessage
from remoor.web._front_ends.chats import AgentChoice
from remoor.web._front_ends.copilotkit import RuntimeInfo, StopRequest
from remoor.web._json import Reply
from remoor.web._stream import Following, stream_events

Context = Annotated[Any, msgspec.Meta(extra_json_schema={"type": ["object", "null"]})]
"""Its type is not `dict`, because a large one is left packed."""


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """The base of each route's arguments. A misspelt argument is refused, and not ignored."""


class Listing(msgspec.Struct):
    limit: Count | None = None
    after: str | None = None
    prefix: Prefix = ""
    state: SessionState | None = None
    order: Order = "key"


class Paging(msgspec.Struct):
    limit: Count | None = None
    after: str | None = None


class Purging(Arguments):
    prefix: Prefix


class Opening(Arguments):
    config: Any = None
    on_disconnect: OnDisconnect | None = None
    agent: Text | None = None


class Submission(Arguments):
    input: Any
    id: Text | None = None
    if_busy: IfBusy = "queue"
    timeout: Seconds | None = None
    agent: Text | None = None
    replaces: Text | None = None
    target: Text | None = None
    context: Context = None


class TurnListing(msgspec.Struct):
    last: Count = 20
    before: Text | None = None
    before_number: Count | None = None


class Forking(Arguments):
    key: Text | None = None
    at: Text | None = None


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
    context: Context = None


class Scheduling(Arguments):
    input: Any
    id: Text | None = None
    after: Seconds | None = None
    at: Seconds | None = None
    every: Seconds | None = None
    cron: Text | None = None
    tz: Text = "UTC"
    if_busy: IfBusy = "queue"
    agent: Text | None = None


class Accepted(msgspec.Struct):
    id: str


class Question(TypedDict):
    """The data of a `question` event. `session` is the key of the session that asked."""

    id: str
    value: Any
    session: str
    choices: NotRequired[list[Any]]
    users: NotRequired[list[str]]


class Purged(msgspec.Struct):
    count: int


class Outcome(msgspec.Struct):
    id: str
    status: str
    value: Any
    error: str | None


async def list_sessions(call: Call, query: Listing) -> Response:
    """List the tenant's sessions. If more follow, the `Link` header leads to the next page."""
    page = await call.client.sessions(**msgspec.structs.asdict(query))
    return Reply(list(page), headers=_link_to_next(call, page.next))


async def list_questions(call: Call, query: Paging) -> Response:
    """The open questions that the caller may answer, oldest first, and paged as sessions are."""
    page = await call.client.questions(limit=query.limit, after=query.after)
    return Reply(list(page), headers=_link_to_next(call, page.next))


async def purge(call: Call, body: Purging) -> Response:
    """Close and erase every session whose key starts with `prefix`, leaving no trace of them."""
    return Reply(Purged(await call.client.purge(body.prefix)))


async def open_session(call: Call, body: Opening) -> Response:
    """Create the session (201) unless it exists (200). `config` applies only on creation."""
    session = await call.open(
        create=True, config=body.config, on_disconnect=body.on_disconnect, agent=body.agent
    )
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
    # Packing them now refuses a bad input or context before a session is made for it.
    input = Packed(pack(body.input, call.policy.value_bytes))
    pack_context(body.context)
    session = await call.open(create=body.replaces is None, agent=body.agent)
    turn = await session.submit(
        input,
        id=body.id,
        if_busy=body.if_busy,
        timeout=body.timeout,
        replaces=body.replaces,
        target=body.target,
        context=body.context,
    )
    return Reply(Accepted(turn.id), 202)


async def list_turns(call: Call, query: TurnListing) -> Response:
    """The `last` turns, or those just before the turn `before`. The oldest comes first."""
    session = await call.open("viewer" if call.grant.readonly else "caller")
    return Reply(await session.turns(**msgspec.structs.asdict(query)))


async def inspect_turn(call: Call, query: Waiting) -> Response:
    """The turn's status and result, after waiting up to `wait` seconds for its end."""
    session = await call.open("viewer" if call.grant.readonly else "caller")
    turn = session.turn(call.segment("id"))
    if query.wait:
        await call.wait_for(turn.result(), query.wait)
    return Reply(Outcome(turn.id, **await turn.status()))


async def fork(call: Call, body: Forking) -> Response:
    """Create the session `key`, with this one's history up to the turn `at` or the last one."""
    session = await (await call.open()).fork(body.key, at=body.at)
    return _describe(await call.client.inspect(session.key), 201)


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
    await (await call.open()).answer(body.id, body.value, context=body.context)


def _link_to_next(call: Call, after: str | None) -> dict[str, str]:
    """The link has no host, which a proxy in front of this app would make wrong."""
    if after is None:
        return {}
    query = urlencode({**call.request.query_params, "after": after})
    return {"link": f'<{quote(call.request.scope["path"])}?{query}>; rel="next"'}


async def schedule(call: Call, body: Scheduling) -> Response:
    """Schedule an input, creating the session if need be. The same `id` again replaces."""
    # These checks refuse a bad request before a session is made for it.
    input = Packed(pack(body.input, call.policy.value_bytes))
    timing = Timing(body.after, body.at, body.every, body.cron, body.tz)
    first_firing(timing, time.time())
    session = await call.open(create=True, agent=body.agent)
    when = msgspec.structs.asdict(timing)
    id = await session.schedule(input, id=body.id, if_busy=body.if_busy, **when)
    return Reply(Accepted(id), 201)


async def unschedule(call: Call, _: None) -> None:
    """Remove a schedule, if there is one with this id."""
    await (await call.open()).unschedule(call.segment("id"))


def _describe(info: SessionInfo, status: int) -> Response:
    return Reply(info, status, {"etag": f'"{info.id}"'})


class Route(NamedTuple):
    """`takes` is the type of a GET's query, or of another method's body, and `gives` that of the
    response. A handler that returns None answers 204. With `reads_body`, the handler decodes its
    own body, and `query` is the type of the query that it reads."""

    method: str
    path: str
    handler: Callable[[Call, Any], Awaitable[Response | None]]
    takes: type | None = None
    gives: Any = None
    statuses: tuple[int, ...] = (204,)
    reads_body: bool = False
    query: type | None = None
    also_gives: type | None = None
    """The type of a JSON response that a route may give in place of its stream."""


ChatEvents = NewType("ChatEvents", str)
"""Stands for a stream of server-sent events in a chat protocol's own format."""


def _chat_route(path: str, handler: Any, takes: type, query: type | None = None) -> Route:
    return Route("POST", path, handler, takes, ChatEvents, (200,), reads_body=True, query=query)


SESSION = "/v1/sessions/{key}"
AI_SDK = "/v1/ai-sdk/chat"
COPILOTKIT = "/v1/copilotkit/agent/{agent}"
ROUTES = (
    Route("GET", "/v1/sessions", list_sessions, Listing, list[SessionInfo], (200,)),
    Route("GET", "/v1/questions", list_questions, Paging, list[Question], (200,)),
    Route("POST", "/v1/purge", purge, Purging, Purged, (200,)),
    Route("PUT", SESSION, open_session, Opening, SessionInfo, (200, 201)),
    Route("GET", SESSION, inspect_session, None, SessionInfo, (200,)),
    Route("DELETE", SESSION, close_session),
    Route("POST", SESSION + "/turns", submit, Submission, Accepted, (202,)),
    Route("GET", SESSION + "/turns", list_turns, TurnListing, list[TurnInfo], (200,)),
    Route("GET", SESSION + "/turns/{id}", inspect_turn, Waiting, Outcome, (200,)),
    Route("GET", SESSION + "/events", stream_events, Following, Event, (200, 204)),
    Route("POST", SESSION + "/fork", fork, Forking, SessionInfo, (201,)),
    Route("POST", SESSION + "/cancel", cancel, Cancellation),
    Route("POST", SESSION + "/reload", reload, Reloading),
    Route("POST", SESSION + "/reconfigure", reconfigure, Reconfiguration),
    Route("POST", SESSION + "/answers", answer, Answer),
    Route("POST", SESSION + "/schedules", schedule, Scheduling, Accepted, (201,)),
    Route("DELETE", SESSION + "/schedules/{id}", unschedule),
    _chat_route(AI_SDK, ai_sdk.ai_sdk_chat, ai_sdk.ChatRequest, AgentChoice),
    Route("GET", AI_SDK + "/{id}/stream", ai_sdk.ai_sdk_stream, None, ChatEvents, (200, 204)),
    Route("GET", AI_SDK + "/{id}/messages", ai_sdk.ai_sdk_messages, None, list[UIMessage], (200,)),
    _chat_route("/v1/ag-ui", ag_ui.ag_ui_run, ag_ui.RunRequest, AgentChoice),
    Route("GET", "/v1/copilotkit/info", copilotkit.copilotkit_info, None, RuntimeInfo, (200,)),
    _chat_route(COPILOTKIT + "/run", copilotkit.copilotkit_run, ag_ui.RunRequest),
    _chat_route(COPILOTKIT + "/connect", copilotkit.copilotkit_connect, ag_ui.RunRequest),
    Route("POST", COPILOTKIT + "/stop/{thread}", copilotkit.copilotkit_stop, StopRequest),
    _chat_route("/v1/copilotkit", copilotkit.copilotkit_call, copilotkit.Envelope)._replace(
        statuses=(200, 204), also_gives=RuntimeInfo
    ),
)
