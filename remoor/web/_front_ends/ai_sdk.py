"""The routes for the Vercel AI SDK's `useChat` and `DefaultChatTransport`, in versions 6 and 7."""

from typing import Any, Literal

import msgspec
from starlette.responses import Response

from remoor import TurnInfo
from remoor.protocol.errors import RemoorError
from remoor.supervisor.transport import descriptors
from remoor.web._calls import Call, read_query
from remoor.web._front_ends import chats
from remoor.web._front_ends.ai_sdk_views import ASK_TOOL, REPLY_SUFFIX, ChunkStream, ReplyMessage
from remoor.web._front_ends.bodies import Id, parse_request, read_chat_body, read_member, skipped
from remoor.web._front_ends.chats import AgentChoice, Chat, Message
from remoor.web._front_ends.outline import Outline
from remoor.web._front_ends.reading import Reading
from remoor.web._front_ends.view import Json
from remoor.web._json import Reply, encode

EXAMPLE = (
    '{"id": "chat-1", "messages": [{"id": "m1", "role": "user",'
    ' "parts": [{"type": "text", "text": "Hello"}]}]}'
)
_PARTS_WANTED = 'A message needs "parts", such as [{"type": "text", "text": "Hello"}]'


class UIMessage(msgspec.Struct, gc=False):
    """A message as the AI SDK keeps it."""

    id: str
    role: str
    parts: msgspec.Raw = skipped()


class ChatRequest(msgspec.Struct, rename="camel"):
    """What `useChat` posts. Other fields are allowed, and reach the agent in `turn.context`."""

    id: Id
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class _Approval(msgspec.Struct):
    id: str
    approved: bool | None = None


class _Part(msgspec.Struct, rename="camel"):
    """The fields that are read of any kind of part."""

    type: str
    text: str = ""
    url: str | None = None
    media_type: str = "application/octet-stream"
    filename: str | None = None
    state: str | None = None
    tool_call_id: str | None = None
    provider_executed: bool | None = None
    approval: _Approval | None = None
    output: msgspec.Raw = skipped()


async def ai_sdk_chat(call: Call, _: None) -> Response:
    """Run the newest user message, or take the answers in the last reply, and stream the reply."""
    request, context = await parse_request(call, await read_chat_body(call), ChatRequest, EXAMPLE)
    agent = read_query(call.request, AgentChoice).agent
    regenerate = request.trigger == "regenerate-message"
    reply = None if regenerate else _continued_reply(request)
    if reply:
        parts = _parts_of(reply)
        seen, answers = _questions_in(parts)
        if answers:
            chat = await Chat.open(call, request.id, agent, create=False)
            outline = await chat.outline(reply.id.removesuffix(REPLY_SUFFIX))
            if await chat.answer(outline, answers, context) or _question_id(parts[-1]):
                return _stream(call, outline, seen)
            return _stream_again(call, outline)

    message = _newest_message(call, request.messages)
    chat = await Chat.open(call, request.id, agent, create=True)
    known = await chat.newest_version(message)
    outline, ran = await chat.submit(message, known, context, regenerate=regenerate)
    if reply and not ran:  # The page would append a replay to what it has of the reply.
        return _empty_stream(call, outline)
    return _stream(call, outline)


async def ai_sdk_stream(call: Call, _: None) -> Response:
    """Stream the current or newest reply from its start. If there is none, the status is 204."""
    descriptors.check_room_for_stream()
    chat = await Chat.find(call, call.segment("id"))
    if not (chat and (turn_id := await chat.current_turn_id())):
        return Response(status_code=204)
    if call.request.method == "HEAD":
        return _empty_stream(call, await chat.outline(turn_id))
    return _stream(call, await chat.outline(turn_id))


async def ai_sdk_messages(call: Call, _: None) -> Response:
    """The chat as a list of `UIMessage`s, without what was edited away. A new chat has none."""

    async def render(turn: TurnInfo, outline: Outline) -> list[bytes]:
        reply = ReplyMessage(call, turn.id)
        await Reading(call, outline, reply, follow=False).run()
        user = encode(await _user_message(call, turn))
        return [user, encode(reply.message)] if reply.has_begun else [user]

    chat = await Chat.find(call, call.segment("id"))
    return Reply([*map(msgspec.Raw, await chat.history(render))] if chat else [])


def _stream(call: Call, outline: Outline, seen: frozenset[str] = frozenset()) -> Response:
    view = ChunkStream(call, outline.turn.id, seen, continues=bool(seen))
    view.read = Reading(call, outline, view, seen).run
    return view


def _stream_again(call: Call, outline: Outline) -> Response:
    """Replace the reply. The page repeats an answer, and has an unknown part of what followed."""
    view = ChunkStream(call, outline.turn.id, continues=True)
    view.take_back()
    view.read = Reading(call, outline, view).run
    return view


def _empty_stream(call: Call, outline: Outline) -> Response:
    async def read() -> None:
        view.end("completed", None)

    view = ChunkStream(call, outline.turn.id, continues=True)
    view.read = read
    return view


def _continued_reply(request: ChatRequest) -> UIMessage | None:
    """The assistant message to which the page will add the response, if there is one."""
    named = (message for message in reversed(request.messages) if message.id == request.message_id)
    message = next(named, request.messages[-1]) if request.messages else None
    return message if message and message.role == "assistant" else None


def _questions_in(parts: list[_Part]) -> tuple[frozenset[str], dict[str, Any]]:
    """Return the ids of the questions that the page has, and the answers that it is giving."""
    questions = {id: part for part in parts if (id := _question_id(part))}
    answers: dict[str, Any] = {}
    for id, part in questions.items():
        if part.approval and part.state == "approval-responded":
            if part.approval.approved is None:
                raise RemoorError("invalid", 'an approval needs "approved": true or false')
            answers[id] = part.approval.approved
        elif part.approval or part.provider_executed:  # The server has settled this one.
            continue
        elif part.state == "output-available":
            answers[id] = read_member(part.output, Any, "Send JSON", mark=b",")
        elif part.state == "output-error":
            raise RemoorError("invalid", "a question needs an output, and not an error; send one")
    return frozenset(questions), answers


def _question_id(part: _Part) -> str | None:
    if part.approval:
        return part.approval.id
    return part.tool_call_id if part.type == f"tool-{ASK_TOOL}" else None


def _newest_message(call: Call, messages: list[UIMessage]) -> Message:
    users = (message for message in reversed(messages) if message.role == "user")
    newest, previous = next(users, None), next(users, None)
    if newest is None:
        why = f"the request has no user message and no answer. Send a body like {EXAMPLE}"
        raise RemoorError("invalid", why)
    parts = _parts_of(newest)
    texts = [part.text for part in parts if part.type == "text" and part.text]
    files = [_file(part) for part in parts if part.type == "file"]
    if not (texts or files):
        raise RemoorError("invalid", f"the user message has no text or file. {_PARTS_WANTED}")
    input = chats.checked_input(call, chats.make_input(texts, files))
    return Message(newest.id, input, previous.id if previous else None)


def _parts_of(message: UIMessage) -> list[_Part]:
    parts: list[_Part] = read_member(message.parts, list[_Part], _PARTS_WANTED)
    return parts


def _file(part: _Part) -> Json:
    if not part.url:
        raise RemoorError("invalid", 'a file part needs a "url", which may be a data: URL')
    return {"url": part.url, "media_type": part.media_type, "name": part.filename}


async def _user_message(call: Call, turn: TurnInfo) -> Json:
    text, files = await chats.split_input(call, turn.input)
    parts: list[Json] = [
        {"type": "file", "url": file["url"], "mediaType": file["media_type"]}
        | ({"filename": file["name"]} if file.get("name") else {})
        for file in files
    ]
    if text or not parts:
        parts.append({"type": "text", "text": text})
    return {"id": chats.message_id(turn.id), "role": "user", "parts": parts}
