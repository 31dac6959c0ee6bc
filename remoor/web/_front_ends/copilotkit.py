"""The routes of a CopilotKit runtime, so that a page needs only `runtimeUrl`."""

from typing import Literal

import msgspec
from starlette.responses import Response

from remoor import TurnInfo
from remoor.protocol.client import DEFAULT_AGENT
from remoor.protocol.errors import RemoorError
from remoor.web._calls import Call
from remoor.web._front_ends import ag_ui
from remoor.web._front_ends.ag_ui import RunRequest
from remoor.web._front_ends.ag_ui_views import ReplyMessages, RunStream
from remoor.web._front_ends.bodies import parse_request, read_chat_body, skipped, with_example
from remoor.web._front_ends.chats import Chat
from remoor.web._front_ends.outline import Outline
from remoor.web._front_ends.reading import Reading
from remoor.web._json import Reply, decode, encode
from remoor.web._stream_writer import HEADERS, MEDIA_TYPE

RUNTIME_VERSION = "1.85.0"
"""The release of CopilotKit whose runtime these routes stand in for."""


class AgentDescription(msgspec.Struct):
    name: str
    description: str = ""


class RuntimeInfo(msgspec.Struct, rename="camel"):
    version: str
    agents: dict[str, AgentDescription]
    telemetry_disabled: bool = True


class StopRequest(msgspec.Struct, rename="camel"):
    run_id: str | None = None


class EnvelopeParameters(msgspec.Struct, rename="camel"):
    agent_id: str = DEFAULT_AGENT
    thread_id: str = ""


class Envelope(msgspec.Struct):
    """A call of the single endpoint. `body` is what the method's own route takes."""

    method: Literal["info", "agent/run", "agent/connect", "agent/stop"]
    params: EnvelopeParameters = msgspec.field(default_factory=EnvelopeParameters)
    body: msgspec.Raw = skipped()


async def copilotkit_info(call: Call, _: None) -> Response:
    """The agents that the caller may use. An agent that is served alone is `default`."""
    agents = {name: AgentDescription(name) for name in call.client.agents}
    return Reply(RuntimeInfo(RUNTIME_VERSION, agents))


async def copilotkit_run(call: Call, _: None) -> Response:
    """An AG-UI run of this agent."""
    return await ag_ui.run(call, _served(call, call.segment("agent")), await read_chat_body(call))


async def copilotkit_connect(call: Call, _: None) -> Response:
    """Send the thread's messages, and follow its current turn. This starts nothing."""
    _served(call, call.segment("agent"))
    return await _connect(call, await read_chat_body(call))


async def copilotkit_stop(call: Call, body: StopRequest) -> None:
    """Cancel the thread's turn, which also ends its stream."""
    _served(call, call.segment("agent"))
    await _stop(call, call.segment("thread"), body)


async def copilotkit_call(call: Call, _: None) -> Response | None:
    """Any of CopilotKit's other routes, for a client that is set to use a single endpoint."""
    with with_example('{"method": "info"}'):
        envelope = decode(await read_chat_body(call), Envelope)
    if envelope.method == "info":
        return await copilotkit_info(call, None)
    agent, body = _served(call, envelope.params.agent_id), bytearray(envelope.body)
    if envelope.method == "agent/run":
        return await ag_ui.run(call, agent, body)
    if envelope.method == "agent/connect":
        return await _connect(call, body)
    stop = StopRequest() if body == b"null" else decode(body, StopRequest)
    await _stop(call, envelope.params.thread_id, stop)
    return None


async def _connect(call: Call, body: bytearray) -> Response:
    request, _ = await parse_request(call, body, RunRequest, ag_ui.EXAMPLE)
    chat = await Chat.find(call, request.thread_id)
    if not (chat and (current := await chat.current_turn_id())):
        return Response(b"", headers=HEADERS, media_type=MEDIA_TYPE)

    turn_of_call: dict[str, str] = {}

    async def render(turn: TurnInfo, outline: Outline) -> list[bytes]:
        reply = ReplyMessages(call, turn.id, turn_of_call)
        if turn.id != current:
            await Reading(call, outline, reply, follow=False).run()
        return [*map(encode, [await ag_ui.user_message(call, turn), *reply.messages])]

    earlier = await chat.history(render, up_to=current)
    view = RunStream(call, current, request.thread_id, request.run_id, earlier)
    view.begin_with_snapshot()
    view.read = Reading(call, await chat.outline(current), view).run
    return view


async def _stop(call: Call, thread_id: str, request: StopRequest) -> None:
    if chat := await Chat.find(call, thread_id):
        await chat.stop(request.run_id)


def _served(call: Call, agent: str) -> str:
    if agent not in call.client.agents:
        names = ", ".join(map(repr, call.client.agents))
        raise RemoorError("not_found", f"there is no agent {agent!r:.80} for you; use {names}")
    return agent
